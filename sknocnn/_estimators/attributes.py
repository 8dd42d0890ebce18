"""The public attributes of a fit, and the formula that they spell."""

from typing import Any

import numpy as np

from .._data.layout import Layout
from .._device import to_numpy
from .._fit.conclusion import Fit
from .._fit.settings import architecture
from .._inference.hessian import least_curvature
from .._inference.standard_errors import standard_errors
from .._model.formula import Formula, Weights, to_formula
from .._model.losses import Loss
from .._model.network import Network
from .._model.terms import LINEAR, POOLINGS
from .._stream.batches import Memory
from .._typing import Array
from ..activations import get_activation
from . import storage
from .parameters import asked_poolings
from .summary import dump_summary


def fitted_attributes(estimator: Any, fit: Fit, memory: Memory) -> dict[str, Any]:
    """Everything that a fit sets on the estimator."""
    model = fit.model
    attributes = _formula_attributes(
        estimator, model.formula, model.network, model.loss
    )
    attributes["_state"] |= storage.dump(model, memory) | dump_summary(fit)
    alpha = model.penalty.alpha
    if not model.network.n_kernels:
        slopes = [w for n, w in model.network.slices.items() if n in LINEAR]
        alpha = np.median(model.penalty.strengths[slopes[-1]]) if slopes else np.inf
    alpha *= model.loss.n_targets * model.survey.weight / model.n_effective
    least = fit.least_curvature
    optional = {"coef_path_": fit.coef_path, "search_results_": fit.search_results}
    attributes |= {name: value for name, value in optional.items() if value is not None}
    return attributes | {
        "n_effective_": float(model.n_effective),
        "init_coef_": fit.init_coef,
        "coef_std_": standard_errors(model, fit.sandwich),
        "hessian_min_eig_": least_curvature(model) if least is None else least,
        "alpha_": float(alpha if isinstance(estimator.alpha, str) else estimator.alpha),
        "loss_curve_": [float(value * model.loss.unit) for value in fit.losses],
        "n_iter_": len(fit.losses),
        "converged_": bool(fit.converged),
    }


def interim_attributes(estimator: Any, network: Network, loss: Loss) -> dict[str, Any]:
    """For a callback: the formula, with nothing left over from an earlier fit."""
    count = 0 if isinstance(estimator.n_kernels, str) else int(estimator.n_kernels)
    formula = to_formula(network, loss, count)
    unknown = np.full(formula.coef.shape, np.nan)
    return _formula_attributes(estimator, formula, network, loss) | {
        "init_coef_": unknown,
        "coef_std_": unknown,
        "hessian_min_eig_": np.nan,
        "alpha_": np.nan,
        "n_effective_": np.nan,
        "search_results_": {},
        "loss_curve_": [],
        "n_iter_": 0,
        "converged_": False,
    }


def _formula_attributes(
    estimator: Any, formula: Formula, network: Network, loss: Loss
) -> dict[str, Any]:
    layout, weights = formula.layout, formula.weights
    is_read = _read_patches(layout, estimator.padding)
    by_patch = np.zeros((len(is_read), *weights.output_weights.shape[1:]))
    by_patch[is_read] = weights.output_weights
    arrays: dict[str, Any] = {
        "output_weights_": by_patch,
        "max_weights_": weights.max_weights,
        "linear_coef_": weights.linear,
        "gap_coef_": weights.gaps,
        "intercept_": weights.intercept,
    }
    if layout.is_ragged:
        means, totals = np.split(weights.linear[:-1], 2)
        arrays |= {"linear_coef_": means, "total_coef_": totals}
        arrays |= {
            "length_coef_": weights.linear[-1],
            "mean_weights_": weights.mean_weights,
        }
    if len(weights.intercept) == 1 and not loss.has_target_axis:
        arrays = {
            n: a[..., 0].copy() if a.ndim > 1 else float(a[0])
            for n, a in arrays.items()
        }

    pooling = tuple(name for name in POOLINGS if name in network.weights)
    is_ruled_out = estimator.architecture == "plain" or not (
        estimator.linear or layout.n_controls
    )
    return arrays | {
        "coef_": formula.coef.copy(),
        "kernel_bias_": formula.kernel_bias.copy(),
        "architecture_": architecture(network),
        "linear_": bool(set(LINEAR) & set(network.weights)),
        "pooling_": pooling and (asked_poolings(estimator.pooling) or pooling),
        "kernel_size_": layout.window[0],
        "stride_": layout.window[1],
        "n_kernels_": len(formula.coef),
        "_state": storage.dump_formula(
            formula, loss, estimator.padding, not is_ruled_out
        ),
    }


def user_formula(estimator: Any) -> Formula:
    """From the public attributes, so that they are what predicts."""
    state = estimator._state
    layout = storage.load_layout(state)
    n_axes = estimator.max_weights_.ndim - 1
    coef, bias = estimator.coef_, estimator.kernel_bias_
    if not (is_numpy := isinstance(coef, np.ndarray)):
        coef, bias = to_numpy(coef), to_numpy(bias)

    def by_output(values: Any) -> Array:
        values = np.asarray(values if is_numpy else to_numpy(values))
        return values if n_axes else values[..., None]

    by_patch = by_output(estimator.output_weights_)
    linear = by_output(estimator.linear_coef_)
    peaks = by_output(estimator.max_weights_)
    means = np.zeros(peaks.shape)
    if layout.is_ragged:
        rest = by_output(estimator.total_coef_), by_output(estimator.length_coef_)[None]
        linear, means = np.vstack([linear, *rest]), by_output(estimator.mean_weights_)
    elif len(by_patch) != layout.n_patches:
        by_patch = by_patch[_read_patches(layout, state["padding"])]
    intercept, gaps = by_output(estimator.intercept_), by_output(estimator.gap_coef_)
    weights = Weights(by_patch, means, peaks, linear, intercept, gaps)
    activation = get_activation(state["activation"])
    return Formula(layout, activation, coef, bias, weights)


def _read_patches(layout: Layout, padding: bool) -> Array:
    """Which of the user's patches the kernels read: padding far from the data, not."""
    down, across = np.indices(storage.with_padding(layout, padding).grid)
    return ((down < layout.grid[0]) & (across < layout.grid[1])).ravel()
