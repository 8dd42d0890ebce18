"""The stages of a fit, in order.

draw ─ prepare ─ tensor start ─ descend ─ teacher? ─ no ─ restart ─ heat ─┐
                                             └─ yes ──────────────────────┤
                          conclude ─ pass over all rows ─ grow the sample ┘
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from .._data.dependence import Suspects, find_suspects
from .._data.training import Training
from .._inference.fitted import Model
from .._inference.wild import ignored
from .._model.network import Network
from .baseline import linear_models
from .conclusion import Fit, concluded
from .descents import BRIEF_STEPS, refitted
from .effective_rows import counted_again, counted_by_pilot, is_near_count
from .faint import finished
from .gaps import with_gap_term, without_bias
from .kernel_count import with_best_count, without_spare_kernels
from .paper import by_fixed_steps, leaves_choices
from .predict import heat
from .problem import Drawn, Problem, draw, prepare
from .recover import from_starts, with_restarts
from .rescaling import is_far, rescaled
from .results import as_lines
from .search import Search
from .settings import Monitor, Settings
from .starts import Starts, given_starts
from .trial import NEGLIGIBLE

_FIRST_KERNELS = 6  # Under "auto".


def fit_rows(
    rows: Training,
    settings: Settings,
    monitor: Monitor,
    seed: int,
    earlier: Model | None,
) -> Fit:
    """Fit from scratch, or with an `earlier` model as the first start."""
    drawn = draw(rows, settings, monitor, seed)
    read_and_fit = _best_reading if drawn.has_wild_cells else _fit
    fit = read_and_fit(drawn, earlier)
    if monitor.is_watching:
        worth = f"The rows are worth {fit.model.n_effective:,.0f} independent ones."
        for line in (worth, *as_lines(fit.search_results or {})):
            monitor.note(line)
    return fit


def _best_reading(drawn: Drawn, earlier: Model | None) -> Fit:
    """Read wild cells as missing: all, those that y seems to ignore, or none."""
    wild, monitor, readings = drawn.wild, drawn.monitor, {"no": drawn}
    fits = {"all": _fit(drawn.without(wild), earlier)}
    some = ignored(wild, fits["all"].model, drawn.sample.block)
    if some.occur_in(drawn.survey) and not np.array_equal(some.bounds, wild.bounds):
        readings["some"] = drawn.without(some)
    for name, reading in readings.items():
        if not monitor.has_stopped:
            with suppress(ValueError):  # Values that overflow are no signal.
                fits[name] = _fit(reading, earlier)
    best = min(fits, key=lambda name: fits[name].held_out_loss)
    monitor.note(f"Held-out loss is least with {best} wild cells read as missing.")
    return fits[best]


def _fit(drawn: Drawn, earlier: Model | None) -> Fit:
    problem = prepare(drawn)
    if problem.settings.fixed_step is not None:
        # The default solver settles whatever was left on "auto".
        is_open = leaves_choices(problem.settings)
        pilot = finished(_settled(problem, earlier)) if is_open else None
        return by_fixed_steps(problem, earlier, pilot)
    search = with_gap_term(
        _settled(problem, earlier), partial(_settled, earlier=earlier)
    )
    return concluded(*finished(search))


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
        search = _completed(_begun(search.problem, given))
    found = rescaled(search)
    if not is_far(found.problem.loss, search.problem.loss):
        return found
    given = [n for n in (found.chosen.network, *given) if n.n_kernels]
    return rescaled(_completed(_begun(found.problem, given)))


def _begun_at_scale(problem: Problem, given: Sequence[Network]) -> Search:
    """A loss that follows the size of the errors finds it from the first descents."""
    search = _begun(problem, given)
    if not search.trials or (found := rescaled(search)) is search:
        return search
    return from_starts(
        found.problem,
        replace(search.starts, problem=found.problem),
        [found.chosen.network, *given],
    )


def _begun(problem: Problem, given: Sequence[Network]) -> Search:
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
    if count is None:
        return with_best_count(search, linear_loss)
    return replace(search, winner=without_spare_kernels(problem, search.chosen))
