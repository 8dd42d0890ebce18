"""Gradient descent preconditioned by a damped Gauss-Newton matrix."""

import numpy as np

from .._linalg import cholesky, solve
from .._typing import Array
from .base import Descent, Objective, Observer, Penalty

# For a target of unit variance: below this loss, failing to halve it in so many steps.
_CREEPING = ((1e-5, 50), (1e-9, 10))


def minimise(
    objective: Objective,
    start: Array,
    penalty: Penalty,
    *,
    max_iter: int,
    tol: float,
    valley_tol: float = 0.0,
    damping: float = 1e-2,
    extrapolate: bool = False,
    observe: Observer | None = None,
) -> Descent:
    """Descend until less than `tol` times the loss is left to gain.

    `valley_tol` takes its place in a curved valley, where steps must be damped and
    the parameters are loosely determined anyway. `damping` is the first step's,
    relative to the mean curvature. With `extrapolate`, what is left to gain is judged
    from how fast the steps shrink, which saves a pass where passes are dear.
    """
    parameters, local = start, objective.evaluate(start)
    losses: list[float] = []
    least_damping = 30 * float(np.finfo(local.curvature.dtype).eps)
    growth, accuracy, last_promise = 3.0, 1.0, 0.0
    good_steps = 3  # In a row; the first damping is a guess, which none has justified.
    damping = first_damping = max(damping, least_damping)
    moved, has_missed = True, False

    def finish(converged: bool) -> Descent:
        return Descent(parameters, local, losses, converged, damping)

    if not local.is_finite:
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
            if not damping < 1e30:
                return finish(False)
            damping = least_damping = 10 * damping
            continue
        step = -solve(factor, gradient)
        held_back = damping * scale * float(step @ step) / 2
        promise = held_back - float(gradient @ step) / 2

        in_valley = has_missed and held_back > 0.1 * promise
        enough = max(tol, valley_tol * in_valley) * local.loss + objective.floor
        # A small step proves nothing if needless damping is what made it small.
        is_damped = good_steps >= 3 and held_back > 0.1 * promise > 0
        if promise <= enough and is_damped and damping > least_damping:
            damping = max(damping / 100, least_damping)
            continue
        has_steps = len(losses) < max_iter
        is_reliable = abs(accuracy - 1) < 0.25 and promise < 0.01 * local.loss
        # The next promise should shrink by as much as this one did.
        is_last = promise <= enough or (
            extrapolate and is_reliable and promise**2 < enough * last_promise
        )
        if is_last and is_reliable and has_steps and (losses or extrapolate):
            # So short a step, so well predicted, needs no pass to confirm it.
            parameters, local = parameters + step, local.shifted(step)
            losses.append(local.loss)
            if observe:
                observe(parameters, losses[-1])
        is_last = is_last or _is_creeping(losses)
        if is_last or not has_steps or not np.isfinite(promise):
            return finish(is_last)

        trial = objective.evaluate(parameters + step)
        gain = local.loss - trial.loss - _rise(ridge, parameters, step)
        accuracy = gain / promise if trial.is_finite else -1.0
        good_steps = good_steps + 1 if accuracy > 0.5 else 0
        if accuracy > 0:
            parameters, local, moved = parameters + step, trial, True
            losses.append(local.loss)
            # Nielsen's rule, let off more quickly after a run of good steps.
            change = 1 - (2 * min(accuracy, 1) - 1) ** 3
            damping *= max(change, 0.1 if good_steps > 3 else 0.33)
            damping, growth, last_promise = max(damping, least_damping), 3.0, promise
            if observe and observe(parameters, local.loss):
                break
        else:
            # Below this, more damping would barely shorten the step that failed.
            bites = 0.2 * promise / (scale * float(step @ step))
            damping, growth = max(damping * growth, bites), 2 * growth
        if accuracy < 0.25:
            has_missed = True
            if objective.sharpen(parameters, step):
                local, moved = objective.evaluate(parameters), True
                damping, has_missed = first_damping, False
    return finish(True)


def _is_creeping(losses: list[float]) -> bool:
    """Whether a negligible loss is only inching toward a minimum at infinity."""
    return any(
        len(losses) > steps and losses[-1 - steps] / 2 < losses[-1] < negligible
        for negligible, steps in _CREEPING
    )


def _rise(ridge: Array, parameters: Array, step: Array) -> float:
    """How much a step adds to the penalty."""
    return float((ridge * step) @ (parameters + step / 2))
