"""How many kernels the data support."""

from dataclasses import replace

from .._init.resizing import grown, has_spares
from .descents import descend
from .judge import choose
from .moves import narrowed, simplified
from .problem import Problem
from .recover import restarted
from .search import Search
from .settings import MOST_KERNELS
from .starts import Starts
from .trial import EXACT, NOISELESS, Trial


def with_best_count(search: Search, linear_loss: float) -> Search:
    """Take kernels away, until the noise has doubled. Then add some, up to two more
    than the best count."""
    problem, trials = search.problem, [search.chosen]
    if not search.chosen.network.n_kernels:
        return replace(search, starts=Starts(problem, 1))

    def best_after(count: int, last: Trial) -> Trial:
        trial = restarted(problem, _resized(problem, last, count), linear_loss)
        trials.append(simplified(problem, trial)[0])
        return choose(trials, problem.settings)

    best = last = first = search.chosen
    for count in reversed(range(1, first.network.n_kernels)):
        if trials[-1].noise > 2 * best.noise + EXACT:
            break
        best = best_after(count, trials[-1])
    for count in range(first.network.n_kernels + 1, MOST_KERNELS + 1):
        if count > best.network.n_kernels + 2 or best.is_finished:
            break
        best, last = best_after(count, last), trials[-1]
    starts = Starts(problem, best.network.n_kernels)
    best = replace(best, start=next(iter(starts)))
    return Search(problem, starts, (*search.trials, *trials), best, search.is_teacher)


def without_spare_kernels(problem: Problem, best: Trial) -> Trial:
    """Without noise, copies of a kernel share its work, and no ridge merges them."""
    first, settings = best, problem.settings
    adds_constant = settings.activation.function(0 * best.network.kernels[:, :1]).any()
    if adds_constant and not settings.may_be_free:  # Even a zero kernel would.
        return best
    while best.noise < NOISELESS and (count := best.network.n_kernels - 1) > 0:
        is_sound = best.is_exact and best.is_identified
        if is_sound and not has_spares(best.network, best.data.target):
            break
        trial = _resized(problem, best, count)
        if not (trial.is_exact or trial.noise < 2 * best.noise):
            break
        best = trial
    return best if best is first or adds_constant else simplified(problem, best)[0]


def _resized(problem: Problem, trial: Trial, count: int) -> Trial:
    """With one kernel more, or one fewer."""
    data, like = trial.data, trial.network
    if count > like.n_kernels:
        wider = grown(like, 1, data.rows, problem.generator("grow", count))
        trial = descend(problem, data, wider, start=trial.start)
        if problem.settings.may_be_free:
            return trial
    start = narrowed(problem, trial, like, count)
    penalty = problem.penalty(start, min(trial.noise, 1))
    return descend(problem, data, start, penalty, start=trial.start)
