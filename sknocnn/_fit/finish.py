"""From a minimum on the subsample to the minimum on all rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._init.resizing import random_kernels
from .._model.network import Network
from .._model.terms import LINEAR, POSITIONS
from .._optim.curvature import Curvature
from .._optim.gauss_newton import Stopping, minimise
from .._optim.objective import MeanLoss, Objective
from .._optim.products import DENSE_SIDE, ByProducts
from .._typing import Array
from .arena import NEGLIGIBLE, Arena, Candidate
from .judge import beats, record
from .search import suspects
from .starts import Starts

_CLOSER = 20
_TYPICAL_LOG_LOSS = 0.3
_CHEAP_VALUES = 4_000_000
_SAMPLED_STEPS = 12
_PROBES = 12


def finish(candidate: Candidate) -> Candidate:
    """Descend on the whole sample, and then on all rows if there are more."""
    problem = candidate.arena.problem
    arena = candidate.arena
    if len(arena.sample) < len(problem.sample) and not candidate.is_exact:
        problem.monitor.begin("subsample")
        arena = Arena(problem, problem.sample)
        candidate = candidate.continued(arena)
    if not candidate.network.n_kernels and not arena.sample.is_whole:
        # The held-out choice of a ridge was for fewer rows.
        penalty = replace(candidate.penalty, is_adaptive=problem.settings.alpha is None)
        candidate = replace(
            candidate, descent=replace(candidate.descent, penalty=penalty)
        )
    return _on_all_rows(candidate)


def _on_all_rows(candidate: Candidate) -> Candidate:
    arena, network = candidate.arena, candidate.network
    problem, dtype, candidate = arena.problem, precision(candidate), _eased(candidate)
    problem.monitor.begin("all rows")
    if candidate.is_exact or arena.sample.is_whole:
        few = arena.rows_in(dtype)
        if candidate.is_exact:  # More rows would teach nothing: polish on a few first.
            candidate = _continued(candidate, MeanLoss(network, few))
        if arena.sample.is_whole:
            return _continued(candidate, MeanLoss(network, few))

    rows, sampled = problem.all_rows(dtype), MeanLoss(network, arena.rows)
    anchor, held = candidate.descent.parameters, candidate.descent.local.curvature

    def curvature(parameters: Array) -> Curvature:
        is_near = np.linalg.norm(parameters - anchor) <= 0.03 * np.linalg.norm(anchor)
        return held if is_near else sampled.evaluate(parameters).curvature

    found = _continued(candidate, MeanLoss(network, rows, curvature), _SAMPLED_STEPS)
    if found.descent.converged and not _is_held_back(found):
        return found
    # The sample has missed something, such as a rare feature.
    is_large = isinstance(held, ByProducts) and len(anchor) > DENSE_SIDE
    exact = MeanLoss(network, rows, curvature if is_large else None)
    found = _continued(found, exact)
    # All rows may identify kernels that the sample did not.
    return (
        _continued(_eased(found), exact) if found.doubt < candidate.doubt / 2 else found
    )


def _eased(candidate: Candidate) -> Candidate:
    """Identified kernels are the result, and aim at the minimum of the loss itself."""
    doubt = candidate.penalty.doubt * candidate.doubt**2
    penalty = replace(candidate.penalty, doubt=doubt)
    return replace(candidate, descent=replace(candidate.descent, penalty=penalty))


def _is_held_back(found: Candidate) -> bool:
    """Whether, by its own curvature, an undamped step would gain a standard error."""
    gradient, dispersion = found.gradient, found.descent.local.dispersion
    left = gradient @ found.inverse.solve(gradient)
    error = dispersion * len(gradient) / found.n_effective
    return not found.is_exact and bool(left > error)


def _continued(
    candidate: Candidate, objective: Objective, n_steps: int = 10**9
) -> Candidate:
    arena, problem = candidate.arena, candidate.arena.problem
    settings, earlier = problem.settings, candidate.descent
    size, n_rows = len(earlier.parameters), objective.n_effective
    # Where the kernels are the result, aim closer while passes are cheap. Where they
    # are not, predictions need no more than a fixed share of the loss.
    is_cheap, doubt = n_rows * candidate.network.width < _CHEAP_VALUES, candidate.doubt
    tol = settings.tolerance(size, n_rows) / _CLOSER ** (is_cheap * (1 - doubt))
    if (
        not problem.loss.has_dispersion
    ):  # Near separation, a share of the loss is nothing.
        doubt *= max(1, _TYPICAL_LOG_LOSS / (earlier.local.loss + 1e-3))
    stopping = Stopping(
        arena.steps(min(n_steps, settings.max_iter - len(earlier.losses))),
        max(tol, settings.tol * doubt * candidate.doubt / 2),
        settings.tol * doubt,
        NEGLIGIBLE,
        extrapolate=not arena.sample.is_whole,
    )
    # Few rows make a rough loss, which called for damping that more rows will not.
    damping = min(earlier.damping, 1e-3 / 100**candidate.identification)
    observe = arena.observer(candidate.network)
    descent = minimise(
        objective, earlier.parameters, earlier.penalty, stopping, damping, observe
    )
    # The loss after the last earlier step is restated on these rows.
    losses = (*(earlier.losses + descent.losses)[:-1], descent.local.loss)
    network = candidate.network.with_parameters(descent.parameters)
    descent = replace(descent, losses=losses)
    return replace(
        candidate,
        network=network,
        descent=descent,
        n_effective=n_rows,
        is_on_all_rows=not arena.sample.is_whole,
    )


def precision(candidate: Candidate) -> Any:
    """Single precision will do where the noise, and `tol`, are far above rounding."""
    arena = candidate.arena
    is_rough = 1e-5 < candidate.noise < 1e5 and arena.problem.settings.tol >= 1e-4
    is_result = arena.sample.is_whole and candidate.identification > 0.9
    return arena.rows.dtype if is_rough and not is_result else np.float64


def with_what_all_rows_show(best: Candidate, starts: Starts) -> Candidate:
    """All rows can show a term, or kernels, that the sample could not."""
    problem = best.arena.problem
    # About the most that a term can explain, of y's variance, unseen by the sample.
    unseen = (
        best.noise
        * (len(problem.survey.low) + best.network.width)
        / len(problem.sample)
    )
    if problem.sample.is_whole or (best.doubt > 0.5 and unseen < problem.settings.tol):
        return best
    while not (best.is_exact or problem.monitor.has_stopped):
        rows = problem.all_rows(precision(best)), best.descent.local.gradient
        probes = None
        if (
            problem.settings.may_be_free
            and not best.network.n_kernels
            and starts.n_kernels
        ):
            probes = random_kernels(problem.frame, _PROBES, problem.generator(7))
        for name in suspects(best, probes, rows):
            record([best, trial := _with(name, best, starts)])
            if beats(trial, best):
                best = trial
                break
        else:
            break
    return best


def _with(name: str, best: Candidate, starts: Starts) -> Candidate:
    arena, network, start = best.arena, best.network, best.start
    settings, terms = arena.problem.settings, {*best.network.weights, name}
    for family in (POSITIONS, LINEAR):
        terms |= set(family) & settings.optional if name in family else set()
    richer: Network = network.with_terms(terms | settings.required)
    if name == "kernels":
        richer = start = starts.free(settings.first_terms, arena.target)
    penalty = arena.penalty(richer, best.descent.local.dispersion)
    if not network.is_plain and name != "kernels":
        penalty = replace(
            penalty, level=best.penalty.level, precisions=best.penalty.precisions
        )
    return _on_all_rows(arena.descend(richer, penalty, n_steps=0, start=start))
