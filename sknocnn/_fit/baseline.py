"""The linear models that kernels must beat, with their ridges set by held-out loss."""

from dataclasses import replace

import numpy as np

from .._inference.ridge_path import ALPHAS, best_ridge
from .._model.terms import LINEAR, TERMS
from .arena import Arena, Candidate

_ROWS_A_SLOPE = 2
_STRIDE = 3.0
_MOST_STRIDES = 12


def linear_models(arena: Arena) -> list[Candidate]:
    """A ridge on all columns, and one whose slopes are the same in every patch."""
    settings, models = arena.problem.settings, [first_ridge(arena)]
    n_lines = arena.rows.n_effective * len(arena.rows.loss.contrasts)
    # Whitened slopes need rows. With a fixed alpha there is nothing to choose.
    is_open = (
        settings.alpha is None and n_lines >= _ROWS_A_SLOPE * arena.problem.frame.size
    )
    if is_open and set(LINEAR) <= settings.required | settings.optional:
        shared = _ridge(arena, "shared")
        models += [shared] if "shared" in shared.network.weights else []
    return models


def first_ridge(arena: Arena) -> Candidate:
    """The first of `linear_models`; the constant, if the settings allow no slopes."""
    terms = arena.problem.settings.required | arena.problem.settings.optional
    return _ridge(arena, next((n for n in LINEAR[::-1] if n in terms), "intercept"))


def _ridge(arena: Arena, name: str) -> Candidate:
    settings, rows, target = arena.problem.settings, arena.rows, arena.target
    no_kernels = np.empty((0, arena.problem.frame.size))
    constant = arena.network(no_kernels, settings.required & {"controls"})
    network = constant.with_terms([*constant.weights, name])
    if network.weights.keys() == constant.weights.keys() or settings.alpha is not None:
        return arena.descend(network)

    features = rows.stack(lambda batch: TERMS[name].features(no_kernels, batch))
    fixed = rows.stack(lambda batch: constant.jacobian(constant.forward(batch))[:, 0])
    alpha, noise = best_ridge(
        features,
        fixed[:, :: network.n_outputs],
        target.values,
        target.shares,
        arena.sample,
    )
    if alpha == ALPHAS[-1] and name not in settings.required:
        return arena.descend(constant)
    noise = noise if rows.loss.has_dispersion else 1.0
    alpha *= float(np.mean(rows.loss.fisher(0 * target.values, rows.y)[:, 0, 0]))
    penalty = replace(
        arena.penalty(network, noise),
        is_adaptive=False,
        precisions={name: alpha / noise},
    )
    found = arena.descend(network, penalty)
    return found if rows.loss.is_quadratic else _walked(found, name)


def _walked(best: Candidate, name: str) -> Candidate:
    """The working target only approximates another loss: go on while that helps."""
    for factor in (_STRIDE, 1 / _STRIDE):
        first = best
        for _ in range(_MOST_STRIDES):
            precisions = {name: factor * best.penalty.precisions[name]}
            penalty = replace(best.penalty, precisions=precisions)
            trial = best.arena.descend(best.network, penalty)
            gain = best.held_out_loss - trial.held_out_loss
            if np.any(best.arena.rows.loss.smoothing):
                # A few labels or events can favour a weak ridge by luck.
                slopes = [_evidence_slope(each, name) for each in (best, trial)]
                gain += np.log(factor) * np.mean(slopes)
            if not gain > 0:
                break
            best = trial
        if best is not first:
            break
    return best


def _evidence_slope(candidate: Candidate, name: str) -> float:
    """Of the log marginal likelihood by the log of the ridge α, in units of the loss.

    That is (noise · degrees of freedom − α ‖slopes‖²) / 2n (MacKay, 1992).
    """
    where, penalty = candidate.network.slices[name], candidate.penalty
    degrees = candidate.determined[where].sum()
    noise = candidate.descent.local.noise(degrees, candidate.n_effective)
    size = penalty.strengths[where] @ candidate.network.parameters[where] ** 2
    return float(noise * degrees - size) / (2 * candidate.n_effective)
