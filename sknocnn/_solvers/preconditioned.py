"""Gradient descent preconditioned by a damped Gauss-Newton matrix."""

import numpy as np

from .._linalg import cholesky, solve
from .._typing import Array
from .base import Descent, Local, Objective, Observer, Penalty


def minimise(
    objective: Objective,
    start: Array,
    penalty: Penalty,
    *,
    max_iter: int,
    tol: float,
    damping: float = 1e-2,
    trust_last_step: bool = False,
    observe: Observer | None = None,
) -> Descent:
    """Descend until less than `tol` times the loss is left to gain.

    `damping` is the first step's, relative to the mean curvature. With
    `trust_last_step`, a step that ends a run of well-predicted ones is taken without
    the pass over the data that would confirm it.
    """
    parameters, local = start, objective.evaluate(start)
    losses: list[float] = []
    least_damping = 30 * float(np.finfo(local.curvature.dtype).eps)
    growth, accuracy, last_promise = 3.0, 1.0, 0.0
    damping, moved = max(damping, least_damping), True

    def finish(converged: bool) -> Descent:
        return Descent(parameters, local, losses or [local.loss], converged, damping)

    if not _is_finite(local):
        return finish(False)
    while local.loss > objective.floor:
        if moved:
            penalty.adapt(parameters, local, objective.n_rows)
            ridge = penalty.strengths / objective.n_rows
            gradient = local.gradient + ridge * parameters
            scale = float(local.curvature.trace()) / len(parameters) + 1e-30
        moved = False
        factor = cholesky(local.curvature, ridge + damping * scale)
        if factor is None:
            damping *= 10
            continue
        step = -solve(factor, gradient)
        held_back = damping * scale * float(step @ step) / 2
        promise = held_back - float(gradient @ step) / 2

        enough = tol * local.loss + objective.floor
        if not promise > enough:
            # A small step proves nothing if needless damping is what made it small.
            if accuracy < 0.5 or held_back < 0.1 * promise or damping <= least_damping:
                return finish(True)
            if not promise > 0:
                return finish(True)
            damping = max(damping / 100, least_damping)
            continue
        if len(losses) >= max_iter:
            return finish(False)
        if (
            trust_last_step
            and abs(accuracy - 1) < 0.1
            and promise**2 < enough * last_promise
            and promise < 0.01 * local.loss
        ):
            parameters = parameters + step
            losses.append(local.loss - promise - _rise(ridge, parameters - step, step))
            if observe:
                observe(parameters, losses[-1])
            return finish(True)

        trial = objective.evaluate(parameters + step)
        gain = local.loss - trial.loss - _rise(ridge, parameters, step)
        accuracy = gain / promise if _is_finite(trial) else -1.0
        if accuracy > 0:
            parameters, local, moved = parameters + step, trial, True
            losses.append(local.loss)
            damping *= max(0.1, 1 - (2 * min(accuracy, 1) - 1) ** 3)
            damping, growth, last_promise = max(damping, least_damping), 3.0, promise
            if observe and observe(parameters, local.loss):
                break
        else:
            # Below this, more damping would barely shorten the step that failed.
            bites = 0.2 * promise / (scale * float(step @ step))
            damping, growth = max(damping * growth, bites), 2 * growth
        if accuracy < 0.25 and objective.sharpen():
            local, moved = objective.evaluate(parameters), True
    return finish(True)


def _rise(ridge: Array, parameters: Array, step: Array) -> float:
    """How much a step adds to the penalty."""
    return float((ridge * step) @ (parameters + step / 2))


def _is_finite(local: Local) -> bool:
    return bool(np.isfinite(local.loss + float(local.curvature.trace())))
