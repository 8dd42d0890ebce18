"""Gradient descent preconditioned by a damped Gauss-Newton matrix.

With g and G the penalised gradient and curvature, a step is −(G + damping)⁻¹ g. Every
few steps the penalty adapts. Near an exact fit, steps bend to follow a curved valley.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from .._typing import Array
from .objective import Objective, Quadratic
from .penalty import IDENTIFIED, Penalty, identification

# Called after each step with the parameters and the loss. True stops the descent.
Observer = Callable[[Array, float], bool]

_LEAST_DAMPING = 1e-15
_LINEAR_DAMPING = 1e-4  # The loss is all but quadratic in the slopes and the intercept.
_WELL_PREDICTED = 0.75  # The share of its promise that a step must keep.
_STEPS_AN_UPDATE = 3
_UPDATES_TO_SETTLE = 12  # From then on they shrink, so that the penalty cannot cycle.
_STEADY = 0.05  # In the mean square change of the strengths' logarithms.
_NEAR = 0.01  # A last step's length, beside the parameters'.
_CREEP_STEPS, _VALLEY_STEPS = 12, 48  # To halve the loss; if identified, the second.
_TEN_DIGITS = 1e-20  # A dispersion that is not worth creeping beyond.


class Stopping(NamedTuple):
    """A descent ends when less than `tol` times the dispersion is left to gain.

    In a curved valley steps must be damped, and the parameters are loosely determined
    anyway, so `valley_tol` applies. A dispersion below `negligible` must keep halving.
    Without a `valley_tol`, identified kernels get far more steps for that.

    With `extrapolate`, the quadratic stands in for passes over the rows: the penalty
    settles on it, and a short and well predicted last step is not confirmed.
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
    local: Quadratic
    penalty: Penalty
    damping: float = 1e-2  # Beside the mean curvature.
    losses: tuple[float, ...] = ()
    degrees_of_freedom: float = 0.0
    converged: bool = False


class _Step(NamedTuple):
    vector: Array
    promise: float  # The gain that the quadratic predicts.
    held_back: float  # The part of it that is owed to damping.

    @property
    def is_damped(self) -> bool:
        return self.held_back > 0.1 * self.promise


class _Control(NamedTuple):
    """The damping of Nielsen (1999), and what the last step showed."""

    damping: float
    growth: float = 3.0
    accuracy: float = 1.0  # The gain, over the promise.
    promise: float = 0.0

    @property
    def is_needless(self) -> bool:
        return self.accuracy > _WELL_PREDICTED and self.damping > _LEAST_DAMPING

    def after(self, step: _Step, accuracy: float) -> "_Control":
        if accuracy > 0:
            change = max(1 - (2 * min(accuracy, 1) - 1) ** 3, 0.2)
            damping = max(self.damping * change, _LEAST_DAMPING)
            return _Control(damping, accuracy=accuracy, promise=step.promise)
        # Below this, more damping would barely shorten the step that failed.
        bites = 0.1 * self.damping * step.promise / (step.held_back + 1e-300)
        damping = max(self.damping * self.growth, bites)
        return _Control(damping, 2 * self.growth, -1.0, self.promise)


def minimise(
    objective: Objective,
    start: Array,
    penalty: Penalty,
    stopping: Stopping,
    damping: float = 1e-2,
    observe: Observer | None = None,
) -> Descent:
    state = Descent(start, objective.evaluate(start), penalty, damping)
    return resume(objective, state, stopping, observe)


def resume(
    objective: Objective, state: Descent, stopping: Stopping, observe: Observer | None
) -> Descent:
    """Go on with a descent of this objective. Its steps count toward `max_iter`."""
    if not (state.local.is_finite and len(state.parameters)):
        return replace(state, converged=not len(state.parameters))
    n_updates, rate = 0, 1.0
    while True:
        if stopping.extrapolate:
            state = anticipated(objective, state, rate)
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


def anticipated(objective: Objective, state: Descent, rate: float = 1.0) -> Descent:
    """With the penalty that would be steady at the minimum of the quadratic."""
    for _ in range(_UPDATES_TO_SETTLE * state.penalty.is_adaptive):
        step = _step(objective, state, state.damping).vector
        ahead = _moved(state, step, state.local.shifted(step))
        ahead, is_steady = _adapt(objective, replace(ahead, converged=True), rate)
        if is_steady:
            break
        state = replace(state, penalty=ahead.penalty)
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
    used = state.penalty.rows_a_degree * state.degrees_of_freedom
    return state.local.noise(used, objective.n_effective)


def _descend(
    objective: Objective, state: Descent, stopping: Stopping, observe: Observer | None
) -> tuple[Descent, bool]:
    """Take a few steps under one prior, and say whether the descent must stop."""
    last, control = len(state.losses) + _STEPS_AN_UPDATE, _Control(state.damping)
    state = replace(state, converged=False)
    is_worth_following = cache(partial(_is_worth_following, objective, state, stopping))
    while len(state.losses) < last:
        # 1. Is there anything left to fit?
        dispersion = state.local.dispersion
        is_negligible = dispersion < stopping.negligible
        is_idle = is_negligible and _is_creeping(state, is_worth_following)
        if dispersion <= objective.floor or is_idle:
            return replace(state, converged=True), True

        # 2. Does a step promise enough?
        step = _step(objective, state, control.damping)
        tol = max(stopping.tol, stopping.valley_tol * step.is_damped)
        enough = (tol * dispersion + objective.floor) / 2
        # A small step proves nothing if needless damping is what made it small.
        if step.promise <= enough and step.is_damped and control.is_needless:
            control = control._replace(damping=control.damping / 30)
            continue
        has_steps = len(state.losses) < stopping.max_iter
        if has_steps and _is_last(step, state, control, stopping, enough):
            state = _moved(state, step.vector, state.local.shifted(step.vector))
            has_stopped = bool(observe and observe(state.parameters, state.local.loss))
            return replace(state, converged=True), has_stopped
        if step.promise <= enough:
            return replace(state, converged=True), False
        if not (has_steps and np.isfinite(step.promise)):
            return state, True

        # 3. Try it.
        vector = step.vector
        ceiling = state.local.loss - _rise(objective, state, vector)
        end = objective.evaluate(
            state.parameters + vector, np.inf if is_negligible else ceiling
        )
        accuracy = _gain(objective, state, vector, end) / step.promise
        if is_negligible and accuracy < _WELL_PREDICTED and is_worth_following():
            vector, end = _bent(
                objective, replace(state, damping=control.damping), step, end
            )
            accuracy = _gain(objective, state, vector, end) / step.promise
        control = control.after(step, accuracy)

        # 4. Keep it if the loss fell. The ridge then falls with the noise.
        if accuracy > 0:
            state = _moved(state, vector, end)
            noise = min(_noise(objective, state), state.penalty.noise)
            penalty = state.penalty.with_noise(noise)
            state = replace(state, damping=control.damping, penalty=penalty)
            if observe and observe(state.parameters, end.loss):
                return state, True
    return state, False


def _is_last(
    step: _Step, state: Descent, control: _Control, stopping: Stopping, enough: float
) -> bool:
    """Whether the step may be taken unseen, since the next would promise too little."""
    is_reliable = abs(control.accuracy - 1) < 0.25 and not step.is_damped
    if not (stopping.extrapolate and is_reliable):
        return False
    # Along a symmetry, a step can be long though it promises little.
    length = np.linalg.norm(step.vector) / np.linalg.norm(state.parameters)
    # The next promise should shrink by as much as this one did.
    shrinkage = step.promise / max(control.promise, step.promise, 1e-300)
    is_short = length < _NEAR and step.promise < 0.005 * state.local.dispersion
    return bool(is_short and shrinkage * step.promise < enough)


def _bent(
    objective: Objective, state: Descent, step: _Step, trial: Quadratic
) -> tuple[Array, Quadratic]:
    """A better step than the one that led to `trial`, and its end.

    A straight step climbs the wall of a curved valley. Further steps on the same damped
    problem lead back to the floor, for as long as each is much shorter than the last.
    """
    vector = change = step.vector
    wanted = _WELL_PREDICTED * step.promise
    while -np.inf < (gain := _gain(objective, state, vector, trial)) < wanted:
        bend = _step(objective, _moved(state, vector, trial), state.damping, vector)
        is_short = np.linalg.norm(bend.vector) < np.linalg.norm(change) / 2
        if not (is_short and gain + bend.promise > wanted):
            break
        vector, change = vector + bend.vector, bend.vector
        trial = objective.evaluate(state.parameters + vector)
    return vector, trial


def _step(
    objective: Objective, state: Descent, factor: float, taken: Array | float = 0.0
) -> _Step:
    """The damping also counts against a part of the step that is `taken` already."""
    local, ridge = state.local, state.penalty.strengths / objective.n_effective
    damping = factor * _damping_scales(state)
    gradient = local.gradient + ridge * state.parameters
    vector = -local.curvature.inverse(ridge + damping).solve(gradient + damping * taken)
    held_back = float(damping @ vector**2) / 2
    promise = held_back - float((gradient - damping * taken) @ vector) / 2
    return _Step(vector, promise, held_back)


def _damping_scales(state: Descent) -> Array:
    """The kernels, and each term's weights in each target, are damped beside their own
    curvature."""
    scales = state.local.curvature.diagonal().astype(float)
    network = state.penalty.network
    for name, where in network.slices.items():
        own = scales[where].reshape(
            -1, 1 if name == "kernels" else state.local.n_targets
        )
        own[:] = own.sum(axis=0) / max(len(own), 1)
    scales = np.maximum(scales, 1e-3 * scales.sum() / len(scales) + 1e-30)
    return scales * np.where(network.is_nonlinear, 1, _LINEAR_DAMPING)


def _gain(objective: Objective, state: Descent, step: Array, end: Quadratic) -> float:
    if not end.is_finite:
        return -np.inf
    return state.local.loss - end.loss - _rise(objective, state, step)


def _rise(objective: Objective, state: Descent, step: Array) -> float:
    """Of the penalty."""
    ridge = state.penalty.strengths / objective.n_effective
    return float((ridge * step) @ (state.parameters + step / 2))


def _moved(state: Descent, step: Array, local: Quadratic) -> Descent:
    losses = (*state.losses, local.loss)
    return replace(
        state, parameters=state.parameters + step, local=local, losses=losses
    )


def _is_creeping(state: Descent, is_worth_following: Callable[[], bool]) -> bool:
    """Whether the loss has stopped halving, as it does toward a minimum at infinity."""

    def has_stalled(n_steps: int) -> bool:
        losses = state.losses
        return len(losses) > n_steps and losses[-1] > losses[-1 - n_steps] / 2

    if not has_stalled(_CREEP_STEPS):
        return False
    is_done = state.local.dispersion < _TEN_DIGITS or has_stalled(_VALLEY_STEPS)
    return is_done or not is_worth_following()


def _is_worth_following(
    objective: Objective, state: Descent, stopping: Stopping
) -> bool:
    """A curved valley is, if the kernels are wanted and are identified."""
    if stopping.valley_tol:
        return False
    ridge = state.penalty.strengths / objective.n_effective
    determined = state.local.curvature.inverse(ridge).determined()
    return identification(state.penalty.network, determined) > IDENTIFIED
