"""The linear models that kernels must beat, with their ridges set by held-out loss."""

from dataclasses import replace

import numpy as np

from .._model.terms import TERMS
from .._typing import Array
from .arena import Arena, Candidate

_ALPHAS = np.logspace(-6, 6, 37)
_ROWS_A_SLOPE = 2
_STRIDE = 3.0
_MOST_STRIDES = 8


def linear_models(arena: Arena) -> list[Candidate]:
    """A ridge on all columns, and one whose slopes are the same in every patch."""
    settings = arena.problem.settings
    names = [
        n for n in ("columns", "shared") if n in settings.required | settings.optional
    ]
    n_lines = arena.rows.n_independent * len(arena.rows.loss.contrasts)
    # Whitened slopes need rows. With a fixed alpha there is nothing to choose.
    if settings.alpha is not None or n_lines < _ROWS_A_SLOPE * arena.problem.frame.size:
        names = names[:1]
    first, *others = [_ridge(arena, name) for name in names or [None]]
    return [first, *(model for model in others if "shared" in model.network.weights)]


def _ridge(arena: Arena, name: str | None) -> Candidate:
    settings, rows = arena.problem.settings, arena.rows
    no_kernels = np.empty((0, arena.problem.frame.size))
    constant = arena.network(no_kernels, settings.required & {"controls"})
    network = constant.with_terms([*constant.weights, name or "intercept"])
    if name not in network.weights or settings.alpha is not None:
        return arena.descend(network)

    features = rows.stack(lambda batch: TERMS[name].features(no_kernels, batch))
    fixed = rows.stack(lambda batch: constant.jacobian(constant.forward(batch))[:, 0])
    alpha, noise = _leave_one_out(arena, features, fixed[:, :: network.n_outputs])
    if alpha == _ALPHAS[-1] and name not in settings.required:
        return arena.descend(constant)
    noise = noise if rows.loss.has_dispersion else 1.0
    alpha *= float(np.mean(rows.loss.fisher(0 * arena.target.values, rows.y)[:, 0, 0]))
    penalty = replace(
        arena.penalty(network, noise),
        is_adaptive=False,
        precisions={name: alpha / noise},
    )
    found = arena.descend(network, penalty)
    return found if rows.loss.is_quadratic else _walked(found, name)


def _leave_one_out(arena: Arena, features: Array, fixed: Array) -> tuple[float, float]:
    """The best strength for the working target, and its held-out mean square error."""
    target, sample, n_rows = arena.target, arena.sample, arena.rows.n_independent
    root = np.sqrt(target.shares * n_rows)[:, None]
    span, _ = _principal_axes(root * fixed)
    design, values = (
        weighted - span @ (span.T @ weighted)
        for weighted in (root * features, root * target.values)
    )
    axes, variances = _principal_axes(design)
    # A fit that can all but interpolate must keep its leverages clear of 1.
    least = 1e-4 * max(variances.min(initial=np.inf) / 10, 1)
    alphas = _ALPHAS[
        _ALPHAS > 0.99 * min(least, 1) * (2 * len(variances) > len(sample))
    ]
    kept = variances[:, None] / (variances[:, None] + alphas)
    leverages = (span**2).sum(axis=1, keepdims=True) + axes**2 @ kept
    slack = root * np.maximum(1 - leverages / sample.n_independent[:, None], 1e-12)
    losses = sum(
        sample.tempered_shares
        @ ((y[:, None] - axes @ (kept.T * (y @ axes)).T) / slack) ** 2
        for y in values.T
    )
    best = len(alphas) - 1 - np.argmin(losses[::-1])
    return float(alphas[best]), float(np.clip(losses[best], 1e-30, 1))


def _principal_axes(design: Array) -> tuple[Array, Array]:
    """The left singular vectors, and squared values, from the smaller Gram matrix."""
    is_tall = len(design) >= design.shape[1]
    values, vectors = np.linalg.eigh(
        design.T @ design if is_tall else design @ design.T
    )
    is_real = values > 1e-13 * values[-1] + 1e-20
    values, vectors = values[is_real], vectors[:, is_real]
    return design @ (vectors / np.sqrt(values)) if is_tall else vectors, values


def _walked(best: Candidate, name: str) -> Candidate:
    """The working target only approximates another loss: go on while that helps."""
    for factor in (1 / _STRIDE, _STRIDE):
        first = best
        for _ in range(_MOST_STRIDES):
            precisions = {name: factor * best.penalty.precisions[name]}
            penalty = replace(best.penalty, precisions=precisions)
            trial = best.arena.descend(best.network, penalty)
            if not trial.held_out_loss < best.held_out_loss:
                break
            best = trial
        if best is not first:
            break
    return best
