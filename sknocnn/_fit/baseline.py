"""The linear models that kernels must beat, with their ridges set by held-out loss."""

from dataclasses import replace

import numpy as np

from .._inference.ridge_path import ALPHAS, best_ridge
from .._model.jacobian import factored_jacobian
from .._model.terms import LINEAR, TERMS
from .descents import continued, descend
from .held import Held
from .problem import Problem
from .trial import Trial

_ROWS_A_SLOPE = 2
_STRIDE, _MOST_STRIDES = 3.0, 12


def linear_models(problem: Problem, data: Held) -> list[Trial]:
    """A ridge on all columns, and one whose slopes are the same in every patch."""
    settings, models = problem.settings, [first_ridge(problem, data)]
    n_equations = models[0].n_effective * len(problem.loss.contrasts)
    n_equations /= problem.loss.n_targets
    # Whitened slopes need rows. With a fixed alpha there is nothing to choose.
    has_rows = n_equations >= _ROWS_A_SLOPE * problem.frame.size
    if has_rows and settings.alpha is None and set(LINEAR) <= settings.terms:
        shared = _ridge(problem, data, "shared")
        models += [shared] if "shared" in shared.network.weights else []
    return models


def first_ridge(problem: Problem, data: Held) -> Trial:
    """The first of `linear_models`; the constant, if the settings allow no slopes."""
    terms = problem.settings.terms
    name = next((name for name in LINEAR[::-1] if name in terms), "intercept")
    return _ridge(problem, data, name)


def _ridge(problem: Problem, data: Held, name: str) -> Trial:
    settings, loss = problem.settings, problem.loss
    no_kernels = np.empty((0, problem.frame.size))
    constant = problem.network(no_kernels, settings.required & {"controls"})
    network = constant.with_terms(
        [*constant.weights, name, *settings.required & {"gaps"}]
    )
    names = [each for each in network.weights if each not in constant.weights]
    if not names or settings.alpha is not None:
        return descend(problem, data, network)

    rows, target = data.rows, data.target
    features = rows.stack(
        lambda batch: np.hstack([TERMS[n].features(no_kernels, batch) for n in names])
    )
    fixed = rows.stack(
        lambda b: factored_jacobian(constant, constant.forward(b)).features
    )
    alphas, noises, _ = best_ridge(
        features, fixed, target.values, target.shares, data.sample
    )
    if alphas.min() == ALPHAS[-1] and name not in settings.required:
        return descend(problem, data, constant)
    fisher = loss.fisher(0 * target.values, rows.y)
    noise = 1.0 if loss.has_labels else float(np.mean(noises * loss.target_weights))
    curvatures = (
        np.einsum("naa->na", fisher.dense()) if loss.has_labels else fisher.weights
    )
    precisions = alphas * curvatures.mean(axis=0)[: len(alphas)] / noise
    penalty = problem.penalty(network, noise * loss.n_targets)
    penalty = replace(
        penalty, is_adaptive=False, precisions=dict.fromkeys(names, precisions)
    )
    found = descend(problem, data, network, penalty)
    return found if loss.is_quadratic else _walked(problem, found)


def _walked(problem: Problem, best: Trial) -> Trial:
    """The working target only approximates another loss: go on while that helps."""
    for factor in (_STRIDE, 1 / _STRIDE):
        first = best
        for _ in range(_MOST_STRIDES):
            precisions = {n: factor * old for n, old in best.penalty.precisions.items()}
            penalty = replace(best.penalty, precisions=precisions)
            trial = continued(problem, best.under(penalty))
            gain = best.held_out_loss - trial.held_out_loss
            if np.any(problem.loss.smoothing):
                # A few labels or events can favour a weak ridge by luck.
                slopes = [_evidence_slope(each) for each in (best, trial)]
                gain += np.log(factor) * np.mean(slopes)
            if not gain > 0:
                break
            best = trial
        if best is not first:
            break
    return best


def _evidence_slope(trial: Trial) -> float:
    """Of the log marginal likelihood by the log of the ridge α, in units of the loss.

    That is (noise · degrees of freedom − α ‖slopes‖²) / 2n (MacKay, 1992).
    """
    where = np.r_[*(trial.network.slices[name] for name in trial.penalty.precisions)]
    degrees = trial.determined[where].sum()
    noise = trial.local.noise(degrees, trial.n_effective)
    size = trial.penalty.strengths[where] @ trial.network.parameters[where] ** 2
    return float(noise * degrees - size) / (2 * trial.n_effective)
