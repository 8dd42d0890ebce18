"""From a minimum on a subsample to the minimum on all rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from .._optim.curvature import Curvature
from .._optim.gauss_newton import Stopping, resume
from .._optim.objective import MeanLoss, Source
from .._optim.penalty import IDENTIFIED
from .._optim.products import DENSE_SIDE
from .._optim.quasi_newton import polished
from .._typing import Array
from .descents import BRIEF_STEPS, refitted, valley_tolerance
from .problem import Problem
from .schedule import tolerance
from .settings import DEFAULT_TOL
from .trial import NEGLIGIBLE, Trial

_CLOSER = 20  # Times as near their minimum as `tol` says, for identified kernels.
_CHEAP_VALUES = 4_000_000
_SAME_CURVATURE = 0.03  # For so short a move, beside the parameters.
_SINGLE_NOISE = 1e-5  # Single precision will do for any noise above it.


def finish(problem: Problem, trial: Trial, is_teacher: bool) -> Trial:
    """Descend on the whole sample, and then on all rows if there are more."""
    if len(trial.data.sample) < len(problem.sample) and not trial.is_exact:
        problem.monitor.begin("subsample")
        trial = refitted(problem, trial, problem.compared)
    problem.monitor.begin("all rows")
    trial = eased(problem, trial, is_teacher)
    if trial.data.sample.is_whole:
        rows = trial.data.rows_in(precision(problem, trial))
        trial = to_minimum(problem, trial, rows, is_teacher)
    trial = trial if is_teacher else _past_saddles(problem, trial)
    if trial.data.sample.is_whole:
        return trial
    return on_all_rows(problem, trial, is_teacher)


def on_all_rows(problem: Problem, trial: Trial, is_teacher: bool) -> Trial:
    rows = problem.all_rows(precision(problem, trial))
    return to_minimum(problem, trial, rows, is_teacher)


def to_minimum(problem: Problem, trial: Trial, rows: Source, is_teacher: bool) -> Trial:
    """Follow the gradient of the rows, with the trial's curvature if it will do."""
    network, own = trial.network, MeanLoss(trial.network, rows)
    is_more = rows.n_rows > len(trial.data.sample)
    if not (is_more or (trial.is_firm and trial.noise > NEGLIGIBLE)):
        return _continued(problem, trial, own, is_teacher)
    cheap = replace(own, curvature=_kept_curvature(trial))
    if not is_more or len(network.parameters) > DENSE_SIDE:
        return _continued(problem, trial, cheap, is_teacher)
    # Identified kernels need only a few steps, if the curvature is right.
    n_steps = BRIEF_STEPS // 2 if trial.is_identified else BRIEF_STEPS
    trial = _continued(problem, trial, cheap, is_teacher, n_steps)
    if trial.descent.converged and not _is_held_back(trial):
        return trial

    # The sample has missed something, such as a rare feature.
    found = _continued(problem, trial, own, is_teacher)
    if is_teacher and found.is_firm and not trial.is_firm:  # All rows identify it.
        return _continued(problem, eased(problem, found, is_teacher), own, is_teacher)
    return found


def eased(problem: Problem, trial: Trial, is_teacher: bool) -> Trial:
    """A teacher's firm kernels aim at the minimum of the loss itself."""
    penalty = trial.penalty.eased() if is_teacher and trial.is_firm else trial.penalty
    if not (trial.network.n_kernels or problem.sample.is_whole):
        # The held-out choice of a ridge was for fewer rows.
        penalty = replace(penalty, is_adaptive=problem.settings.alpha is None)
    return replace(trial, descent=replace(trial.descent, penalty=penalty))


def precision(problem: Problem, trial: Trial) -> Any:
    """Single precision will do where the noise, and `tol`, are far above rounding.

    Identified kernels are the result, and get double precision if it costs little.
    """
    is_rough = _SINGLE_NOISE < trial.noise < 1 / _SINGLE_NOISE
    is_small = trial.data.sample.is_whole or _is_cheap(problem, trial)
    is_result = is_small and trial.identification > IDENTIFIED
    is_single = is_rough and not is_result and problem.settings.tol >= DEFAULT_TOL
    return problem.compared.dtype if is_single else np.float64


def _kept_curvature(trial: Trial) -> Callable[[Array], Curvature]:
    """That of the trial's rows, formed anew only once the parameters have moved."""
    anchor, known = trial.network.parameters, trial.local.curvature
    sampled = MeanLoss(trial.network, trial.data.rows)

    def curvature(parameters: Array) -> Curvature:
        distance = np.linalg.norm(parameters - anchor)
        is_near = distance <= _SAME_CURVATURE * np.linalg.norm(anchor)
        return known if is_near else sampled.evaluate(parameters).curvature

    return curvature


def _continued(
    problem: Problem,
    trial: Trial,
    objective: MeanLoss,
    is_teacher: bool,
    n_steps: int | None = None,
) -> Trial:
    """To the user's `tol`."""
    earlier, rows = trial.descent, objective.source
    left = problem.settings.max_iter - len(earlier.losses)
    n_steps = problem.most_steps(min(n_steps or left, left))
    is_more = rows.n_rows > len(trial.data.sample)
    tolerances = _tolerances(problem, trial, rows, is_teacher)
    stopping = Stopping(n_steps, *tolerances, NEGLIGIBLE, extrapolate=is_more)
    state = replace(earlier, losses=())
    if rows is not trial.data.rows:
        # Few rows make a rough loss, which called for damping that more rows will not.
        damping = min(earlier.damping, 1e-3 / 100**trial.identification)
        local = objective.evaluate(state.parameters)
        state = replace(state, local=local, damping=damping)
    observe = problem.monitor.observer(trial.network, problem.loss)
    descent = resume(objective, state, stopping, observe)
    # The loss after the last earlier step is restated on these rows.
    losses = (*(earlier.losses + descent.losses)[:-1], descent.local.loss)
    trial = trial.after(replace(descent, losses=losses))
    return replace(trial, n_effective=rows.n_effective, is_on_all_rows=is_more)


def _tolerances(
    problem: Problem, trial: Trial, rows: Source, is_teacher: bool
) -> tuple[float, float]:
    """A `Stopping`'s `tol` and `valley_tol`."""
    settings = problem.settings
    valley_tol = max(settings.tol, valley_tolerance(trial, settings.tol))
    if trial.is_imitation or trial.identification <= IDENTIFIED:
        # Predictions do not need the parameters, but only a share of the loss.
        return valley_tol / 2, valley_tol
    tol = tolerance(settings, len(trial.network.parameters), rows.n_effective)
    # Over kinks, coming closer takes many steps, so they must be cheap.
    is_dear = rows.n_rows > len(trial.data.sample) and not _is_cheap(problem, trial)
    if not (is_dear and settings.activation.has_jump):
        tol /= _CLOSER
    return tol, valley_tol * (trial.penalty.is_flexible and not is_teacher)


def _is_cheap(problem: Problem, trial: Trial) -> bool:
    """Whether a pass over all rows takes only milliseconds."""
    return problem.survey.n_rows * trial.network.width < _CHEAP_VALUES


def _is_held_back(trial: Trial) -> bool:
    """Whether, by its own curvature, an undamped step would gain a standard error."""
    left = trial.gradient @ trial.inverse.solve(trial.gradient)
    error = trial.local.dispersion * len(trial.gradient) / trial.n_effective
    error /= trial.local.n_targets
    return not trial.is_exact and bool(left > error)


def _past_saddles(problem: Problem, trial: Trial) -> Trial:
    """A plain network that cannot fit y keeps errors that bend the loss. Gauss-Newton
    steps do not see that, and can stop at a saddle."""
    network, settings = trial.network, problem.settings
    n_steps = problem.most_steps(settings.max_iter - len(trial.descent.losses))
    is_smooth = network.is_plain and not network.activation.has_jump
    is_bent = is_smooth and len(network.parameters) > 0
    if not (is_bent and n_steps > 0 and NEGLIGIBLE < trial.noise < np.inf):
        return trial
    objective = MeanLoss(network, trial.data.rows_in(np.float64))
    observe = problem.monitor.observer(network, problem.loss)
    return trial.after(
        polished(objective, trial.descent, n_steps, settings.tol, observe)
    )
