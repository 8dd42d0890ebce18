"""Gradient descent preconditioned by a damped Gauss-Newton matrix.

The damping follows Nielsen (1999). The penalty adapts as the descent goes. Near an
exact fit, steps bend to follow a curved valley.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from .._typing import Array
from .objective import Local, Objective
from .penalty import Penalty, identification

# Called after each step with the parameters and the loss. True stops the descent.
Observer = Callable[[Array, float], bool]

_LEAST_DAMPING = 1e-15
_LINEAR_DAMPING = 1e-4  # The loss is all but quadratic in the slopes and the intercept.
_STEPS_AN_UPDATE = 3
_UPDATES_TO_SETTLE = 12  # From then on they shrink, so that the penalty cannot cycle.
_STEADY = 0.05  # In the mean square change of the strengths' logarithms.
_NEAR = 0.01
_CREEP_STEPS = 12
_TEN_DIGITS = (
    1e-20  # A dispersion that is not worth creeping beyond, identified or not.
)
IDENTIFIED = 0.97
_WELL_PREDICTED = 0.75  # The share of its promise that a step must keep.


class Stopping(NamedTuple):
    """A descent ends when less than `tol` times the dispersion is left to gain.

    In a curved valley steps must be damped, and the parameters are loosely determined
    anyway, so `valley_tol` applies. A dispersion below `negligible` must keep halving,
    unless the data identify the kernels, which are then followed to their minimum.
    With `extrapolate`, a short and well predicted last step gets no pass to confirm it.
    """

    max_iter: int
    tol: float
    valley_tol: float = 0.0
    negligible: float = 0.0
    extrapolate: bool = False


@dataclass(frozen=True)
class Descent:
    """Where a descent stands. `losses` has the loss after each step."""

    parameters: Array
    local: Local
    penalty: Penalty
    damping: float = 1e-2  # Beside the mean curvature.
    losses: tuple[float, ...] = ()
    degrees_of_freedom: float = 0.0
    n_evaluations: int = 1
    converged: bool = False


class _Step(NamedTuple):
    vector: Array
    promise: float  # The gain that the quadratic predicts.
    held_back: float  # The part of it that is owed to damping.


def minimise(
    objective: Objective,
    start: Array,
    penalty: Penalty,
    stopping: Stopping,
    damping: float = 1e-2,
    observe: Observer | None = None,
) -> Descent:
    state = Descent(start, objective.evaluate(start), penalty, damping)
    if not (state.local.is_finite and len(start)):
        return replace(state, converged=not len(start))
    n_updates = 0
    while True:
        state, has_stopped = _descend(objective, state, stopping, observe)
        if state.local.dispersion <= objective.floor:
            # Even with no step taken, the ridge must vanish with the noise.
            penalty = state.penalty.with_noise(_noise(objective, state))
            return replace(state, penalty=penalty, converged=True)
        if has_stopped:
            return state
        rate = min(1, _UPDATES_TO_SETTLE / (n_updates := n_updates + 1)) ** 2
        state, is_steady = _adapt(objective, state, rate)
        if state.converged and is_steady:
            return state


def _adapt(objective: Objective, state: Descent, rate: float) -> tuple[Descent, bool]:
    """Update the penalty, and say whether that mattered."""
    penalty, n_rows = state.penalty, objective.n_effective
    if not penalty.is_adaptive:
        return state, True
    determined = state.local.curvature.inverse(penalty.strengths / n_rows).determined()
    state = replace(state, degrees_of_freedom=float(determined.sum()))
    new = penalty.updated(state.parameters, determined, rate)
    new = new.with_noise(penalty.noise ** (1 - rate) * _noise(objective, state) ** rate)
    change = np.log((new.strengths + 1e-300) / (penalty.strengths + 1e-300))
    # Only parameters that data and ridge share between them can feel a change.
    felt = determined * (1 - determined)
    if state.converged and not felt @ change**2 >= _STEADY * (felt.sum() + 1):
        return state, True
    return replace(state, penalty=new), False


def _noise(objective: Objective, state: Descent) -> float:
    used = state.penalty.optimism * state.degrees_of_freedom
    return state.local.noise(used, objective.n_effective)


def _descend(
    objective: Objective, state: Descent, stopping: Stopping, observe: Observer | None
) -> tuple[Descent, bool]:
    """Take a few steps under one prior, and say whether the descent must stop."""
    last = len(state.losses) + _STEPS_AN_UPDATE
    growth, accuracy, last_promise = 3.0, 1.0, 0.0
    state = replace(state, converged=False)
    is_identified = cache(partial(_is_identified, objective, state))
    while len(state.losses) < last:
        is_negligible = state.local.dispersion < stopping.negligible
        is_idle = is_negligible and _is_creeping(state.losses)
        is_idle = is_idle and (
            state.local.dispersion < _TEN_DIGITS or not is_identified()
        )
        if state.local.dispersion <= objective.floor or is_idle:
            return replace(state, converged=True), True
        step = _step(objective, state)
        is_damped = step.held_back > 0.1 * step.promise
        tol = max(stopping.tol, stopping.valley_tol * is_damped)
        enough = (tol * state.local.dispersion + objective.floor) / 2
        # A small step proves nothing if needless damping is what made it small.
        is_needless = accuracy > _WELL_PREDICTED and state.damping > _LEAST_DAMPING
        if step.promise <= enough and is_damped and is_needless:
            state = replace(state, damping=state.damping / 30)
            continue
        has_steps = len(state.losses) < stopping.max_iter
        # The next promise should shrink by as much as this one did.
        is_last = np.square(step.promise) < enough * max(last_promise, step.promise)
        is_reliable = abs(accuracy - 1) < 0.25 and not is_damped
        # Along a symmetry, a step can be long though it promises little.
        is_near = np.linalg.norm(step.vector) < _NEAR * np.linalg.norm(state.parameters)
        is_short = is_near and step.promise < 0.005 * state.local.dispersion
        if stopping.extrapolate and is_last and is_reliable and is_short and has_steps:
            state = _moved(state, step.vector, state.local.shifted(step.vector))
            has_stopped = bool(observe and observe(state.parameters, state.local.loss))
            return replace(state, converged=True), has_stopped
        if step.promise <= enough:
            return replace(state, converged=True), False
        if not (has_steps and np.isfinite(step.promise)):
            return state, True

        vector, n_bends = step.vector, 0
        trial = objective.evaluate(state.parameters + vector)
        accuracy = _gain(objective, state, vector, trial) / step.promise
        if is_negligible and accuracy < _WELL_PREDICTED and is_identified():
            vector, trial, n_bends = _bent(objective, state, step, trial)
            accuracy = _gain(objective, state, vector, trial) / step.promise
        state = replace(state, n_evaluations=state.n_evaluations + 1 + n_bends)
        if not accuracy > 0:
            # Below this, more damping would barely shorten the step that failed.
            bites = 0.1 * state.damping * step.promise / (step.held_back + 1e-300)
            state = replace(state, damping=max(state.damping * growth, bites))
            growth, accuracy = 2 * growth, -1.0
            continue
        change = max(1 - (2 * min(accuracy, 1) - 1) ** 3, 0.2)
        state = _moved(state, vector, trial)
        noise = min(_noise(objective, state), state.penalty.noise)
        state = replace(
            state,
            damping=max(state.damping * change, _LEAST_DAMPING),
            penalty=state.penalty.with_noise(noise),
        )
        growth, last_promise = 3.0, step.promise
        if observe and observe(state.parameters, trial.loss):
            return state, True
    return state, False


def _bent(
    objective: Objective, state: Descent, step: _Step, trial: Local
) -> tuple[Array, Local, int]:
    """A better step than the one that led to `trial`, its end, and the evaluations.

    A straight step climbs the wall of a curved valley. Further steps on the same damped
    problem lead back to the floor, for as long as each is much shorter than the last.
    """
    vector = change = step.vector
    wanted, count = _WELL_PREDICTED * step.promise, 0
    while -np.inf < (gain := _gain(objective, state, vector, trial)) < wanted:
        bend = _step(objective, _moved(state, vector, trial), vector)
        is_short = np.linalg.norm(bend.vector) < np.linalg.norm(change) / 2
        if not (is_short and gain + bend.promise > wanted):
            break
        vector, change = vector + bend.vector, bend.vector
        trial, count = objective.evaluate(state.parameters + vector), count + 1
    return vector, trial, count


def _step(objective: Objective, state: Descent, taken: Array | float = 0.0) -> _Step:
    """The damping also counts against a part of the step that is `taken` already."""
    local, ridge = state.local, state.penalty.strengths / objective.n_effective
    damping = state.damping * _damping_scales(state)
    gradient = local.gradient + ridge * state.parameters
    vector = -local.curvature.inverse(ridge + damping).solve(gradient + damping * taken)
    held_back = float(damping @ vector**2) / 2
    promise = held_back - float((gradient - damping * taken) @ vector) / 2
    return _Step(vector, promise, held_back)


def _damping_scales(state: Descent) -> Array:
    """The kernels, and each term's weights, are damped beside their own curvature."""
    scales = state.local.curvature.diagonal().astype(float)
    for where in state.penalty.network.slices.values():
        scales[where] = scales[where].sum() / max(where.stop - where.start, 1)
    scales = np.maximum(scales, 1e-3 * scales.mean() + 1e-30)
    return scales * np.where(state.penalty.is_nonlinear, 1, _LINEAR_DAMPING)


def _gain(objective: Objective, state: Descent, step: Array, trial: Local) -> float:
    if not trial.is_finite:
        return -np.inf
    ridge = state.penalty.strengths / objective.n_effective
    rise = float((ridge * step) @ (state.parameters + step / 2))
    return state.local.loss - trial.loss - rise


def _moved(state: Descent, step: Array, local: Local) -> Descent:
    losses = (*state.losses, local.loss)
    return replace(
        state, parameters=state.parameters + step, local=local, losses=losses
    )


def _is_creeping(losses: tuple[float, ...]) -> bool:
    """As a loss does toward a minimum at infinity."""
    return len(losses) > _CREEP_STEPS and losses[-1] > losses[-1 - _CREEP_STEPS] / 2


def _is_identified(objective: Objective, state: Descent) -> bool:
    ridge = state.penalty.strengths / objective.n_effective
    determined = state.local.curvature.inverse(ridge).determined()
    return identification(state.penalty.network, determined) > IDENTIFIED
