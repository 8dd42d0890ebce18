"""The stages of a fit, in order."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from .._data.training import Training
from .._data.wild import WildCells, wild_cells
from .._inference.completion import completion
from .._inference.fitted import Model
from .._inference.wild import ignored
from .._model.formula import to_formula
from .._model.network import Network
from .arena import Arena, Candidate
from .baseline import linear_models
from .conclusion import Fit, concluded
from .effective_rows import counted_again, counted_by_pilot
from .finish import finish, with_what_all_rows_show
from .judge import choose, record
from .kernel_count import count_kernels, recounted, without_spare_kernels
from .paper import fixed_step_descent
from .problem import Drawn, Problem, draw, prepare
from .results import Results, as_lines
from .search import search
from .settings import Monitor, Settings
from .starts import Starts, from_formula, given_free, given_plain

_MOST_RESCALINGS = 12


def fit_rows(
    rows: Training,
    settings: Settings,
    monitor: Monitor,
    seed: int,
    earlier: Model | None,
) -> Fit:
    """Fit from scratch, or with an `earlier` model as the first start."""
    drawn = draw(rows, settings, monitor, seed)
    wild = wild_cells(drawn.sample.block.X, settings.layout)
    if wild.occur_in(drawn.survey):
        fit = _best_reading(drawn, wild, monitor, seed, earlier)
    else:
        fit = _fit(drawn, monitor, seed, earlier)
    if monitor.is_watching:
        worth = f"The rows are worth {fit.model.n_effective:,.0f} independent ones."
        for line in (worth, *as_lines(fit.search_results or {})):
            monitor.note(line)
    return fit


def _best_reading(
    drawn: Drawn, wild: WildCells, monitor: Monitor, seed: int, earlier: Model | None
) -> Fit:
    """Read wild cells as missing: all, those that y seems to ignore, or none."""

    def without(cells: WildCells) -> Drawn:
        return draw(drawn.rows.then(cells), drawn.settings, monitor, seed)

    fits = {"all": _fit(without(wild), monitor, seed, earlier)}
    readings = {"no": drawn}
    some = ignored(wild, fits["all"].model, drawn.sample.block)
    if some.occur_in(drawn.survey) and not np.array_equal(some.bounds, wild.bounds):
        readings["some"] = without(some)
    for name, reading in readings.items():
        if not monitor.has_stopped:
            with suppress(ValueError):  # Values that overflow are no signal.
                fits[name] = _fit(reading, monitor, seed, earlier)
    best = min(fits, key=lambda name: fits[name].held_out_loss)
    monitor.note(f"Held-out loss is least with {best} wild cells read as missing.")
    return fits[best]


def _fit(drawn: Drawn, monitor: Monitor, seed: int, earlier: Model | None) -> Fit:
    problem = prepare(drawn, monitor, seed)
    monitor.begin("search")
    problem = counted_by_pilot(problem)
    if problem.settings.fixed_step is not None:
        return _by_fixed_steps(problem, earlier)
    fit = concluded(*_minimum(problem, earlier))
    if monitor.has_stopped or not (fill := completion(fit.model, problem.unfilled)):
        return fit
    monitor.begin("search")
    problem = counted_by_pilot(prepare(drawn, monitor, seed, fill))
    return concluded(*_minimum(problem, fit.model))


def _minimum(
    problem: Problem, earlier: Model | None
) -> tuple[Candidate, Candidate, int]:
    """The choice on the subsample, its minimum on all rows, and the kernel count."""
    chosen, starts = _searched(problem, earlier)
    chosen = counted_again(chosen)
    if chosen.arena.sample.clusters is None and problem.sample.clusters is not None:
        # What the pilot could not fit has passed for noise that rows share.
        chosen, starts = _searched(chosen.arena.problem, earlier)
    # A robust loss finds its width from a fit, and then searches again at it.
    if (rescaled := _rescaled(chosen)) is not chosen:
        chosen, starts = _searched(rescaled.arena.problem, earlier, rescaled.network)
        chosen = _rescaled(chosen)
    return chosen, with_what_all_rows_show(finish(chosen), starts), starts.n_kernels


def _searched(
    problem: Problem, earlier: Model | None, *given: Network
) -> tuple[Candidate, Starts]:
    settings, problem = problem.settings, replace(problem, results=Results())
    arena = Arena(problem, problem.sample.first(problem.n_search_rows))
    if settings.n_kernels == 0:
        record(field := linear_models(Arena(problem, problem.sample)))
        return choose(field), Starts(arena, 0)
    if settings.n_kernels is None:
        counted = count_kernels(arena)
        best = recounted(search(Starts(arena, counted.n_kernels), [counted]))
        return best, Starts(arena, best.network.n_kernels or counted.n_kernels)
    starts = Starts(arena, settings.n_kernels)
    networks = [n for n in (*given, *_given(arena, earlier)) if n.n_kernels]
    return without_spare_kernels(search(starts, networks)), starts


def _given(arena: Arena, earlier: Model | None) -> list[Network]:
    settings = arena.problem.settings
    if earlier is not None:
        network = from_formula(arena, earlier.formula, earlier.network)
        is_whole = network.n_kernels == settings.n_kernels
        return [network] if is_whole and settings.allows(network) else []
    if isinstance(settings.init, str):
        return []
    plain = [given_plain(arena, settings.init)] if settings.may_be_plain else []
    if not settings.may_be_free:
        return plain
    return [*plain, given_free(arena, settings.init, settings.first_terms)]


def _rescaled(candidate: Candidate) -> Candidate:
    for _ in range(_MOST_RESCALINGS):
        arena, loss = candidate.arena, candidate.arena.problem.loss
        if not loss.has_width:
            break
        errors = (arena.rows.y - candidate.held_out.raw)[:, 0]
        share = max(candidate.degrees_of_freedom, 1) / arena.problem.n_effective
        wanted = loss.rescaled(errors, arena.sample.judged_shares, share)
        if loss.is_near(wanted):
            break
        candidate = candidate.continued(
            Arena(replace(arena.problem, loss=wanted), arena.sample)
        )
    return candidate


def _by_fixed_steps(problem: Problem, earlier: Model | None) -> Fit:
    settings, pilot = problem.settings, None
    arena = Arena(problem, problem.sample.first(problem.n_search_rows))
    count, is_plain, terms = (
        settings.n_kernels,
        not settings.may_be_free,
        settings.first_terms,
    )
    is_open = settings.may_be_free and (settings.may_be_plain or settings.optional)
    if is_open or settings.alpha is None or count is None or problem.loss.has_width:
        # The default solver settles whatever was left on "auto".
        chosen, pilot, count = _minimum(problem, earlier)
        is_plain, terms = pilot.network.is_plain, frozenset(pilot.network.weights)
        arena = Arena(chosen.arena.problem, arena.sample)

    given = [n for n in _given(arena, earlier) if n.is_plain == is_plain]
    if given:
        start = given[0] if is_plain else given[0].with_terms(terms)
    elif not is_plain:
        start = Starts(arena, count).free(terms, arena.target)
    elif np.array_equal(settings.init, "random"):  # The paper's N(0, 1).
        shape = count, settings.layout.patch_size
        start = given_plain(arena, problem.generator(0).standard_normal(shape))
    else:
        start = Starts(arena, count).plain()
    penalty = arena.penalty(start) if pilot is None else pilot.penalty.on(start)
    found, path = fixed_step_descent(arena, start, replace(penalty, is_adaptive=False))
    fit = concluded(found if pilot is None else chosen, found, count)
    networks = (start.with_parameters(step).take(fit.model.order) for step in path)
    coef_path = np.array([to_formula(n, fit.model.loss).coef for n in networks])
    return replace(fit, init_coef=coef_path[0], coef_path=coef_path)
