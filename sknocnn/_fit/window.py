"""Choosing the window: a screen of all, first descents on some, and searches on few."""

from dataclasses import replace
from math import inf
from typing import Any, NamedTuple

from .._data.dependence import find_suspects
from .descents import BRIEF_STEPS
from .effective_rows import counted_by_pilot
from .judge import is_clear
from .problem import Drawn, Problem, prepare
from .results import screen_results, search_results
from .schedule import plan
from .screen import Screened, screened
from .search import Search
from .settings import Settings
from .stages import begun, searched

_SCREEN_ROWS, _SEARCH_ROWS = 700, 2000
_N_PROBED, _PROBE_KERNELS = 3, 4
_FEW_ROWS = 200
_LONGEST_PROBED = 128  # Entries in a patch.


class Choice(NamedTuple):
    settings: Settings
    search: Search | None  # If it was a full one, on all rows.
    others: list[dict[str, Any]]  # The results of the windows that lost.


def best_window(drawn: Drawn) -> Choice:
    """To beat patches that do not overlap, any others must be clearly better."""
    problem = _problem(drawn, drawn.settings, _SCREEN_ROWS)
    suspects = find_suspects(problem.sample, problem.settings.layout)
    problem = counted_by_pilot(problem, suspects, ())
    ranked = screened(problem)
    others = [screen_results(each, problem) for each in ranked]
    finalists = _finalists(drawn, ranked, problem)
    if len(finalists) == 1:
        return Choice(finalists[0], None, others)

    best = searched(_problem(drawn, finalists[0], _SEARCH_ROWS))
    sample, loss = best.problem.sample, best.problem.loss
    is_reusable = sample.is_whole and drawn.settings.fixed_step is None
    choice = Choice(finalists[0], best if is_reusable else None, others)
    searches = [best]
    for settings in [] if best.is_teacher else finalists[1:]:
        brief = replace(settings, max_iter=min(settings.max_iter, BRIEF_STEPS))
        searches.append(rival := searched(_problem(drawn, brief, _SEARCH_ROWS)))
        gains = best.losses_under(loss) - rival.losses_under(loss)
        is_lower = sample.judged_shares @ gains > 0
        if is_lower if choice.settings.layout.overlaps else is_clear(gains, sample):
            best, choice = rival, Choice(settings, None, others)
    for search in searches:
        if search is not best:
            others.append(search_results(search.trials, search.chosen))
    return choice


def _finalists(
    drawn: Drawn, ranked: list[Screened], problem: Problem
) -> list[Settings]:
    """The simplest first."""
    best, sample = ranked[0], problem.sample
    apart = [each for each in ranked if not each.settings.layout.overlaps]
    whole = [each for each in apart[_N_PROBED:] if _is_whole_row(each.settings)]
    probe, loss = _probed(drawn, [each.settings for each in apart[:_N_PROBED] + whole])
    if loss == 0:
        return [probe]
    # On few rows the screen is unsure, and searches are cheap.
    count = _N_PROBED if len(sample) < _FEW_ROWS else 1
    found = [each.settings for each in ranked[:count]]
    if apart and not is_clear(apart[0].losses - best.losses, sample):
        found.append(apart[0].settings)
    if loss < sample.judged_shares @ best.losses * problem.loss.unit:
        found.append(probe)
    return sorted({each.layout: each for each in found}.values(), key=_complexity)


def _probed(drawn: Drawn, windows: list[Settings]) -> tuple[Settings, float]:
    """The best after first descents, and its held-out loss: 0 for an exact teacher.

    Random kernels miss a few sharp ones, which descent finds.
    """
    best, least = drawn.settings, inf
    for settings in sorted(windows, key=_complexity):
        if settings.n_kernels == 0 or settings.layout.patch_size > _LONGEST_PROBED:
            continue
        count = min(settings.n_kernels or _PROBE_KERNELS, _PROBE_KERNELS)
        problem = _problem(drawn, replace(settings, n_kernels=count), _SEARCH_ROWS)
        search = begun(problem)
        if search.is_teacher and search.chosen.is_exact:
            return settings, 0.0
        if (loss := search.chosen.held_out_loss * problem.loss.unit) < least:
            best, least = settings, loss
    return best, least


def _complexity(settings: Settings) -> tuple[bool, int]:
    return settings.layout.overlaps, settings.layout.patch_size


def _is_whole_row(settings: Settings) -> bool:
    return settings.layout.n_patches == 1 and not settings.layout.is_ragged


def _problem(drawn: Drawn, settings: Settings, n_rows: int) -> Problem:
    """All windows share the first rows of one sample."""
    schedule = plan(settings, drawn.survey.n_rows, len(drawn.survey.low))
    sample = drawn.sample.first(n_rows)
    return prepare(replace(drawn, settings=settings, sample=sample, schedule=schedule))
