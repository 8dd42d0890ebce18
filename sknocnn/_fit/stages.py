"""The stages of a search, in order.

tensor start ─ descend ─ count the rows ─ teacher? ─ no ─ restart ─ heat ─ gap term
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from .._data.dependence import Suspects, find_suspects
from .._inference.fitted import Model
from .._model.network import Network
from .baseline import linear_models
from .descents import BRIEF_STEPS, refitted
from .effective_rows import counted_again, counted_by_pilot, is_near_count
from .gaps import with_gap_term, without_bias
from .kernel_count import with_best_count, without_spare_kernels
from .predict import heat
from .problem import Problem
from .recover import from_starts, tested, with_restarts
from .rescaling import is_far, rescaled
from .search import Search
from .starts import Starts, given_starts
from .trial import NEGLIGIBLE

_FIRST_KERNELS = 6  # Under "auto".


def searched(problem: Problem, earlier: Model | None = None) -> Search:
    """From scratch, or with an `earlier` model as the first start."""
    return with_gap_term(_settled(problem, earlier), partial(_settled, earlier=earlier))


def _settled(problem: Problem, earlier: Model | None) -> Search:
    """Search; and again, if the chosen model's errors change the problem."""
    problem.monitor.begin("search")
    given = given_starts(problem, earlier)
    first, suspects = _counted(without_bias(_begun_at_scale(problem, given)))
    search = counted_again(_completed(first), suspects)
    was_clustered = first.problem.sample.clusters is not None
    is_cleared = was_clustered and search.problem.sample.clusters is None
    counts = first.problem.n_effective, search.problem.n_effective
    if is_cleared and not is_near_count(*counts):
        # What the pilot could not fit has passed for noise that rows share.
        search = _completed(begun(search.problem, given))
    found = rescaled(search)
    if not is_far(found.problem.loss, search.problem.loss):
        return found
    given = [n for n in (found.chosen.network, *given) if n.n_kernels]
    return rescaled(_completed(begun(found.problem, given)))


def _begun_at_scale(problem: Problem, given: Sequence[Network]) -> Search:
    """A loss that follows the size of the errors finds it from the first descents."""
    search = begun(problem, given)
    if not search.trials or (found := rescaled(search)) is search:
        return search
    return from_starts(
        found.problem,
        replace(search.starts, problem=found.problem),
        [found.chosen.network, *given],
    )


def begun(problem: Problem, given: Sequence[Network] = ()) -> Search:
    """The tensor start, and the descents from it."""
    count = problem.settings.n_kernels
    starts = Starts(problem, _FIRST_KERNELS if count is None else count)
    if count == 0:
        return Search(problem, starts)
    return from_starts(problem, starts, given)


def _counted(search: Search) -> tuple[Search, Suspects | None]:
    """The search so far, on rows that count for what they are worth."""
    problem = search.problem
    if search.is_teacher and search.chosen.is_exact and search.chosen.is_identified:
        return search, None  # There is no noise to share.
    suspects = find_suspects(problem.sample, problem.settings.layout)
    if search.is_teacher:
        return search, suspects
    counted = counted_by_pilot(problem, suspects, search.trials)
    if counted is problem:
        return search, suspects
    data = counted.searched
    trials = (refitted(counted, t, data, BRIEF_STEPS, True) for t in search.trials)
    return Search(counted, search.starts, tuple(trials)), suspects


def _completed(search: Search) -> Search:
    """Unless there is a teacher: restarts, a heat, and restarts of a new winner.
    Then the kernel count."""
    problem, count = search.problem, search.problem.settings.n_kernels
    if count == 0:
        return search.including(*linear_models(problem, problem.compared))
    linear = (
        [] if search.is_teacher and count else linear_models(problem, problem.searched)
    )
    linear_loss = min((model.held_out_loss for model in linear), default=0)
    search = with_restarts(search, search.trials, linear_loss)
    if not search.is_teacher:
        if problem.searched is not problem.compared:
            linear = linear_models(problem, problem.compared)
        known = [trial.network.weights.keys() for trial in (*search.trials, *linear)]
        search = heat(search, linear)
        if search.chosen.network.weights.keys() not in known:
            search = with_restarts(search, [search.chosen], linear_loss, NEGLIGIBLE)
        elif search.chosen.network.n_kernels and search.chosen.is_firm:
            search = tested(search, search.chosen)  # It took more rows to show.
    if count is None:
        return with_best_count(search, linear_loss)
    return replace(search, winner=without_spare_kernels(problem, search.chosen))
