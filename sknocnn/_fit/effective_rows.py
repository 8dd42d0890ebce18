"""Which rows are held out together, and how many independent rows they are worth.

Both follow from a fit's errors: first a pilot's, and then those of the chosen model.
"""

from dataclasses import replace

from .._data.dependence import Suspects, find_suspects
from .._data.sample import Sample, Worth
from .._inference.held_out import measure_worth
from .._model.network import Network
from .._optim.curvature import Inverse
from .._optim.objective import HeldRows
from .arena import Arena, Candidate
from .baseline import first_ridge, linear_models
from .judge import beats, choose
from .problem import Problem
from .starts import Starts

_SLIGHT = 0.5  # So little sharing hides no kernels.
_N_KERNELS = 8  # Under "auto".
_STEPS = 25


def counted_by_pilot(problem: Problem) -> Problem:
    """By a ridge, or by a brief fit of kernels if that clearly beats it.

    What a ridge cannot fit is alike in rows that are alike, as shared noise is.
    """
    sample, settings = problem.sample, problem.settings
    if (suspects := find_suspects(sample, settings.layout)) is not None:
        problem = replace(problem, suspects=suspects)
        sample = suspects.clustered(sample)
    if sample.is_simple:
        return problem
    if sample.clusters is None:  # Kish's count of uneven weights will do for a search.
        worth = Worth(1 / float(sample.capped_shares**2 @ (1 / sample.counts)))
        return replace(problem, sample=replace(sample, worth=worth))
    ridge = first_ridge(Arena(replace(problem, sample=sample), sample))
    problem = _counted_by(ridge)
    if settings.n_kernels == 0 or problem.sample.worth.sharing < _SLIGHT:
        return problem
    # Kernels get the benefit of the doubt, but are judged on the same clusters.
    sample = replace(problem.sample, worth=Worth(problem.sample.worth.n_separate))
    arena = Arena(problem, sample)
    starts = Starts(arena, settings.n_kernels or _N_KERNELS)
    start = starts.free(settings.first_terms, arena.target)
    kernels = arena.descend(start, n_steps=_STEPS, is_rough=True)
    is_better = beats(kernels, replace(ridge, arena=arena))
    return _counted_by(kernels) if is_better else problem


def counted_again(chosen: Candidate) -> Candidate:
    """The chosen model, fitted to the whole sample at the count that it shows."""
    problem, is_linear = chosen.arena.problem, not chosen.network.n_kernels
    if problem.sample.is_simple or (is_linear and problem.sample.clusters is not None):
        return chosen
    if len(chosen.arena.sample) < len(problem.sample):
        chosen = chosen.continued(Arena(problem, problem.sample))
    problem = _counted_by(chosen)
    arena = Arena(problem, problem.sample)
    return choose(linear_models(arena)) if is_linear else chosen.continued(arena)


def _counted_by(candidate: Candidate) -> Problem:
    """The candidate is on the problem's whole sample."""
    arena, problem = candidate.arena, candidate.arena.problem
    fit = candidate.network, candidate.inverse, arena.rows
    return replace(problem, sample=counted(arena.sample, problem.suspects, *fit))


def counted(
    sample: Sample,
    suspects: Suspects | None,
    network: Network,
    inverse: Inverse,
    rows: HeldRows,
) -> Sample:
    """The sample, with the clusters and the worth that this fit's errors show."""
    if suspects is not None:
        errors = rows.loss.gradient(rows.stack(network.predict), rows.y)
        sample = suspects.clustered(sample, errors)
    if sample.is_simple:
        return replace(sample, worth=Worth(len(sample)))
    return replace(sample, worth=measure_worth(network, inverse, rows, sample))
