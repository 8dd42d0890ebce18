"""The last pass over all rows: the gradient, the Hessian and the scores together."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._inference.hessian import FullPass, full_pass, residual_effect
from .._inference.score_test import Additions, Observed
from .._optim.gauss_newton import anticipated
from .._optim.objective import MeanLoss, PassingRows, Quadratic
from .._optim.products import DENSE_SIDE
from .._typing import Array
from .finish import eased, precision
from .problem import Problem
from .settings import DEFAULT_TOL
from .trial import Trial

# The last step's usual length, beside the parameters, up to which it ends within about
# a tenth of a standard error. Kinks make the gradient rough.
_LONGEST_STEP, _LONGEST_OVER_KINKS = 0.025, 0.005
_SLIGHT_EFFECT = 0.003  # Of the Hessian's residual term, on its least eigenvalue.
_ROUNDING = 1e-12  # The step after an exact fit, if it is exact on all rows too.
# These hold a step still along a symmetry; the second, though the ridge has changed.
_DAMPING, _FIRM_DAMPING = 1e-8, 1e-5


class Finished(NamedTuple):
    trial: Trial
    local: Quadratic  # Of the true targets.
    hessian: Array | None
    observed: Observed | None  # The scores of the additions that were offered.


def is_dense(trial: Trial) -> bool:
    """Whether its Hessian is small enough to be formed."""
    return trial.network.slices["kernels"].stop <= DENSE_SIDE


def last_pass(problem: Problem, trial: Trial, offered: Additions) -> Finished:
    """At the minimum on all rows, if the Hessian or any score is wanted."""
    if not trial.local.is_finite:
        raise ValueError(
            "The loss overflows on these data. Rescale X and y, or use "
            'architecture="auto".'
        )
    rows, seen = _true_rows(problem, trial), FullPass(trial.local, None, [])
    if problem.settings.compute_hessian and is_dense(trial):
        problem.monitor.begin("Hessian")
        seen = full_pass(trial.network, rows, offered)
    elif trial.is_firm and not trial.is_on_all_rows:  # Its curvature may be an old one.
        objective = MeanLoss(trial.network, trial.data.rows)
        own = objective.evaluate(trial.network.parameters)
        seen = seen._replace(local=trial.local._replace(curvature=own.curvature))
    elif offered.names:
        seen = seen._replace(scores=offered.of_rows(trial.network, rows))
    return Finished(
        trial, seen.local, seen.hessian, _observed(problem, trial, offered, seen)
    )


def in_few_passes(
    problem: Problem, trial: Trial, offered: Additions, is_near: bool = False
) -> Finished | None:
    """A teacher takes a Newton step on the sample, and its last in the pass itself.

    If that one would be long, a step along the gradient of all rows comes between. One
    that `is_near` already, but for a faint new term, needs only the pass.
    None if the kernels or the Hessian would still end too far from their limits.
    """
    settings, first = problem.settings, trial.network
    has_steps = problem.most_steps(settings.max_iter) > len(trial.descent.losses) + 3
    if trial.data.sample.is_whole or not (has_steps and is_dense(trial)):
        return None
    if trial.is_exact and not settings.compute_hessian:  # The gradient will do.
        return None
    trial, rows = eased(problem, trial, is_teacher=True), _true_rows(problem, trial)
    longest = _LONGEST_OVER_KINKS if first.activation.has_jump else _LONGEST_STEP
    if trial.is_exact:
        longest = _ROUNDING
    elif problem.sample.is_whole or settings.tol < DEFAULT_TOL:
        return None
    else:
        effect = residual_effect(first, trial.local, trial.data.rows, rows.n_effective)
        if effect > _SLIGHT_EFFECT:
            return None
        trial = trial if is_near else _brought_near(problem, trial, rows, longest)

    problem.monitor.begin("all rows")
    seen = full_pass(trial.network, rows, offered, with_residual=False)
    problem.monitor.begin("Hessian")
    damping = _FIRM_DAMPING if is_near else _DAMPING
    if is_near:  # The new term has yet to find its ridge.
        state = replace(trial.descent, local=seen.local, damping=damping)
        trial = trial.under(anticipated(MeanLoss(first, rows), state).penalty)
    found, length = _stepped(problem, trial, seen.local, rows.n_effective, damping)
    if not length <= 2 * longest:
        return None
    hessian = seen.hessian if settings.compute_hessian else None
    if hessian is not None and not trial.is_exact:
        # The sample tells how the step has changed it.
        sample = problem.sample_rows(rows.dtype)
        ends = (
            MeanLoss(first, sample).evaluate(t.network.parameters)
            for t in (trial, found)
        )
        before, after = (end.curvature.dense(first.slices["kernels"]) for end in ends)
        hessian = hessian + (after - before)
    found = replace(found, is_on_all_rows=True)
    return Finished(
        found, found.local, hessian, _observed(problem, trial, offered, seen)
    )


def _brought_near(
    problem: Problem, trial: Trial, rows: PassingRows, longest: float
) -> Trial:
    """Within about the `longest` step of the minimum on all rows."""
    problem.monitor.begin("subsample")
    sample, network = problem.sample_rows(rows.dtype), trial.network
    local = MeanLoss(network, sample).evaluate(network.parameters)
    trial, length = _stepped(problem, trial, local, sample.n_effective)
    # The distance from a sample's minimum goes with 1 / √(its rows).
    if not length * np.sqrt(len(trial.data.sample) / sample.n_rows) > longest:
        return trial
    problem.monitor.begin("all rows")
    cheap = MeanLoss(network, rows, lambda _: local.curvature)
    end = cheap.evaluate(trial.network.parameters)
    return _stepped(problem, trial, end, rows.n_effective)[0]


def _true_rows(problem: Problem, trial: Trial) -> PassingRows:
    dtype = np.float64 if problem.sample.is_whole else precision(problem, trial)
    return replace(problem.all_rows(dtype), loss=problem.loss.unsmoothed)


def _observed(
    problem: Problem, trial: Trial, offered: Additions, seen: FullPass
) -> Observed | None:
    pull = trial.penalty.strengths / problem.n_effective * trial.network.parameters
    summary = seen.local.gradient + pull, problem.n_effective, seen.local.noise(0, 1)
    return Observed(offered, seen.scores, *summary) if seen.scores else None


def _stepped(
    problem: Problem,
    trial: Trial,
    local: Quadratic,
    n_effective: float,
    damping: float = _DAMPING,
) -> tuple[Trial, float]:
    """At the minimum of `local`, which is of so many rows; and the step's length."""
    if not local.is_finite:
        return trial, np.inf
    start, ridge = trial.network.parameters, trial.penalty.strengths / n_effective
    shift = ridge + damping * local.curvature.diagonal().mean()
    step = -local.curvature.inverse(shift).solve(local.gradient + ridge * start)
    local = local.shifted(step)
    losses = (*trial.descent.losses, local.loss)
    descent = replace(
        trial.descent, parameters=start + step, local=local, losses=losses
    )
    trial = replace(
        trial.after(replace(descent, converged=True)), n_effective=n_effective
    )
    problem.monitor.step(local.loss, trial.network, problem.loss)
    return trial, float(np.linalg.norm(step) / np.linalg.norm(start))
