"""From the minimum to the fitted model, with its Hessian and its noise."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._data.sample import Sample
from .._inference.fitted import Model, importance
from .._inference.least_eigenvalue import least_by_products
from .._inference.standard_errors import Sandwich
from .._model.formula import OneLength, to_formula
from .._model.losses import Quantile
from .._model.network import Network
from .._model.terms import POOLINGS
from .._typing import Array
from ..metrics import match_kernels
from .last_pass import Finished, is_dense
from .problem import Problem
from .results import search_results
from .search import Search
from .spread import with_spread
from .trial import Trial


@dataclass(frozen=True)
class Fit:
    model: Model
    losses: tuple[float, ...]
    converged: bool
    init_coef: Array
    search_results: dict[str, Any] | None = None  # Of the last search.
    sample: Sample | None = None  # Of the rows. It is never stored.
    sandwich: Sandwich | None = None  # Nor is this.
    coef_path: Array | None = None
    least_curvature: float | None = None  # Of a Hessian that was too large to form.

    @property
    def held_out_loss(self) -> float:
        """In the user's units."""
        results = self.search_results or {}
        return results["held_out_loss"][results["chosen"]].item()


def concluded(search: Search, end: Finished) -> Fit:
    problem = replace(search.problem, loss=search.problem.loss.unsmoothed)
    chosen, found, n_kernels = search.chosen, end.trial, search.starts.n_kernels
    network, data = found.network, found.data
    if isinstance(data.loss, Quantile) and not network.is_plain:
        network = _recentred(network, data.loss, chosen)
    curvature = end.local.curvature.without_rows(found.n_effective)
    model = Model(
        network=network,
        loss=problem.loss.bounded(problem.survey.y_high),
        penalty=found.penalty,
        local=end.local._replace(curvature=curvature),
        survey=problem.survey,
        n_effective=found.n_effective,
        degrees_of_freedom=found.degrees_of_freedom,
        noise_ratio=1.0,
        importance=importance(
            data.rows.stack(network.contributions), data.sample.shares
        ),
        hessian=end.hessian,
        gaps=problem.gaps,
        n_kernels=n_kernels,
        one_length=_one_length(problem),
    )
    model = with_spread(model, problem, chosen)
    losses = (*found.descent.losses[:-1], end.local.loss)
    first = first_kernels(to_formula(found.start, model.loss, n_kernels).coef, model)
    judged = found if found.is_on_all_rows else chosen
    results = search_results(search.trials, judged)
    fit = Fit(model, losses, found.descent.converged, first, results, problem.sample)
    sample, is_uneven = chosen.data.sample, bool(model.noise_curves)
    if sample.clusters is not None or problem.loss.n_targets > 1 or is_uneven:
        errors = Sandwich(sample, chosen.data.rows, chosen.held_out.raw, is_uneven)
        fit = replace(fit, sandwich=errors)
    if problem.settings.compute_hessian and not is_dense(found):
        problem.monitor.begin("Hessian")
        is_held = data.sample.is_whole and not np.any(data.loss.smoothing)
        rows = data.rows_in(np.float64) if is_held else problem.all_rows(np.float64)
        fit = replace(fit, least_curvature=least_by_products(model, rows))
    return fit


def _one_length(problem: Problem) -> OneLength | None:
    layout, asked = problem.settings.layout, problem.settings.terms & set(POOLINGS)
    if not (layout.is_ragged and "columns" in problem.settings.terms):
        return None
    lengths = set(map(len, problem.sample.block.X))
    if len(lengths) > 1 or asked not in ({"sum"}, {"mean"}):
        return None
    return OneLength(lengths.pop(), is_total="sum" in asked)


def _recentred(network: Network, loss: Quantile, chosen: Trial) -> Network:
    """A quantile must hold on new rows, as a small sample's nearly are."""
    rows, sample = chosen.data.rows, chosen.data.sample
    raw = chosen.held_out.raw if sample.is_whole else rows.stack(network.predict)
    # A new row is one more among these, and so may be the furthest of them all.
    used = 2 / sample.worth.n_effective
    return network.shifted(loss.recentring(rows.y - raw, sample.shares, used))


def first_kernels(first: Array, model: Model) -> Array:
    """The start's kernels, each beside the one that it is nearest to."""
    coef = model.formula.coef
    first = np.pad(first, ((0, max(len(coef) - len(first), 0)), (0, 0)))[: len(coef)]
    if not (len(coef) and np.isfinite(first).all()):
        return first
    return first[match_kernels(coef + 1e-150, first)[0]]
