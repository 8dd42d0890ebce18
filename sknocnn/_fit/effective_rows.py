"""Which rows are held out together, and how many independent rows they are worth.

Both follow from a fit's errors: first a ridge's, and then those of the chosen model.
"""

from dataclasses import replace

from .._data.dependence import Suspects
from .._data.sample import Sample, Worth
from .._inference.held_out import measure_worth
from .._model.network import Network
from .._optim.curvature import Inverse
from .._optim.objective import HeldRows
from .arena import Arena, Candidate
from .baseline import linear_models
from .problem import Problem


def counted_by_ridge(problem: Problem) -> Problem:
    sample, suspects = problem.sample, problem.suspects
    if suspects is not None:
        sample = replace(sample, clusters=suspects.clusters())
    if sample.is_simple:
        return problem
    return counted_by(linear_models(Arena(replace(problem, sample=sample), sample))[0])


def counted_by(candidate: Candidate) -> Problem:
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
        sample = replace(sample, clusters=suspects.clusters(errors))
    if sample.is_simple:
        return replace(sample, worth=Worth(len(sample)))
    return replace(sample, worth=measure_worth(network, inverse, rows, sample))
