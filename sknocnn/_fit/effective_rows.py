"""Which rows are held out together, and how many independent rows they are worth.

Both follow from a fit's errors: first a pilot's, and then those of the chosen model.
"""

from collections.abc import Sequence
from dataclasses import replace

from .._data.dependence import Suspects
from .._data.sample import Sample, Worth
from .._inference.held_out import measure_worth
from .._model.network import Network
from .._optim.curvature import Inverse
from .._optim.objective import HeldRows
from .baseline import first_ridge, linear_models
from .descents import BRIEF_STEPS, refitted
from .judge import beats, choose
from .problem import Problem
from .search import Search
from .trial import Trial

_SLIGHT = 0.5  # So little sharing, or change in the count, hides no kernels.


def counted_by_pilot(
    problem: Problem, suspects: Suspects | None, trials: Sequence[Trial]
) -> Problem:
    """By a ridge, or by the best of the first `trials` if that clearly beats it.

    What a ridge cannot fit is alike in rows that are alike, as shared noise is.
    """
    sample = problem.sample if suspects is None else suspects.clustered(problem.sample)
    if sample.clusters is None:
        return problem
    ridge = first_ridge(problem, replace(problem.compared, sample=sample))
    by_ridge = _counted_by(ridge, problem, suspects)
    worth = by_ridge.sample.worth
    if not trials or worth.sharing < _SLIGHT:
        return by_ridge
    # Kernels get the benefit of the doubt, but are judged on the same clusters.
    sample = replace(by_ridge.sample, worth=Worth(worth.n_separate))
    data = replace(ridge.data, sample=sample)
    best = min(trials, key=lambda trial: trial.noise)
    kernels = refitted(problem, best, data, BRIEF_STEPS, is_rough=True)
    is_better = beats(kernels, replace(ridge, data=data))
    return _counted_by(kernels, problem, suspects) if is_better else by_ridge


def counted_again(search: Search, suspects: Suspects | None) -> Search:
    """With the chosen model fitted to the whole sample, at the count that it shows."""
    problem, chosen, sample = search.problem, search.chosen, search.problem.sample
    is_linear, is_unseen = not chosen.network.n_kernels, search.is_teacher and suspects
    is_counted = is_linear and sample.clusters is not None
    if is_counted or (sample.is_simple and not is_unseen):
        return search
    if len(chosen.data.sample) < len(sample):
        chosen = refitted(problem, chosen, problem.compared)
    problem = _counted_by(chosen, problem, suspects)
    if is_linear:
        winner = choose(linear_models(problem, problem.compared), problem.settings)
    else:
        winner = refitted(problem, chosen, problem.compared, BRIEF_STEPS, is_rough=True)
    return replace(search, problem=problem, winner=winner)


def is_near_count(first: float, second: float) -> bool:
    """Whether so many effective rows would show about the same."""
    return max(first, second) < (1 + _SLIGHT) * min(first, second)


def _counted_by(trial: Trial, problem: Problem, suspects: Suspects | None) -> Problem:
    """The trial is on the problem's whole sample."""
    fit = trial.network, trial.inverse, trial.data.rows
    return replace(problem, sample=counted(trial.data.sample, suspects, *fit))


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
