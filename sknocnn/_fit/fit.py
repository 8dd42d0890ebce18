"""The stages of a fit, in order."""

from dataclasses import dataclass, replace

import numpy as np

from .._data.sampling import Sample
from .._data.training import Training
from .._inference.fitted import Model, importance
from .._inference.held_out import held_out_noise
from .._inference.hessian import exact_curvature
from .._inference.prediction import over_gaps
from .._model.formula import to_formula
from .._model.network import Network
from .._typing import Array
from ..metrics import match_kernels
from .arena import Arena, Candidate
from .baseline import linear_models
from .completion import completion
from .finish import finish, precision, with_what_all_rows_show
from .kernel_count import count_kernels, without_spare_kernels
from .paper import fixed_step_descent
from .problem import Problem, prepare
from .search import search
from .selection import choose
from .settings import Monitor, Settings
from .starts import Starts, from_formula, given_free, given_plain

_MOST_RESCALINGS = 12


@dataclass(frozen=True)
class Fit:
    model: Model
    losses: tuple[float, ...]
    converged: bool
    init_coef: Array
    sample: Sample | None = None  # Of the rows. It is never stored.
    coef_path: Array | None = None


def fit_rows(
    rows: Training,
    settings: Settings,
    monitor: Monitor,
    seed: int,
    earlier: Model | None,
) -> Fit:
    """Fit from scratch, or with an `earlier` model as the first start."""
    problem = prepare(rows, settings, monitor, seed)
    monitor.begin("search")
    if settings.fixed_step is not None:
        return _by_fixed_steps(problem, earlier)
    fit = _concluded(*_minimum(problem, earlier))
    if monitor.has_stopped or not (fill := completion(fit.model, problem.unfilled)):
        return fit
    problem = prepare(rows, settings, monitor, seed, fill=fill)
    monitor.begin("search")
    return _concluded(*_minimum(problem, fit.model))


def _minimum(
    problem: Problem, earlier: Model | None
) -> tuple[Candidate, Candidate, int]:
    """The choice on the subsample, its minimum on all rows, and the number of kernels."""
    chosen, starts = _searched(problem, earlier)
    # A robust loss finds its width from a fit, and the search is repeated at that width.
    if (rescaled := _rescaled(chosen)) is not chosen:
        chosen, starts = _searched(rescaled.arena.problem, earlier, rescaled.network)
        chosen = _rescaled(chosen)
    return chosen, with_what_all_rows_show(finish(chosen), starts), starts.n_kernels


def _searched(
    problem: Problem, earlier: Model | None, *given: Network
) -> tuple[Candidate, Starts]:
    settings = problem.settings
    arena = Arena(problem, problem.sample.first(settings.search_rows))
    if settings.n_kernels == 0:
        return choose(linear_models(Arena(problem, problem.sample))), Starts(arena, 0)
    if settings.n_kernels is None:
        counted = count_kernels(arena)
        starts = Starts(arena, counted.n_kernels)
        return search(starts, [counted]), starts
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
        share = max(candidate.degrees_of_freedom, 1) / arena.problem.n_independent
        wanted = loss.rescaled(errors, arena.sample.tempered_shares, share)
        if loss.is_near(wanted):
            break
        candidate = candidate.continued(
            Arena(replace(arena.problem, loss=wanted), arena.sample)
        )
    return candidate


def _by_fixed_steps(problem: Problem, earlier: Model | None) -> Fit:
    settings, pilot = problem.settings, None
    arena = Arena(problem, problem.sample.first(settings.search_rows))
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
    fit = _concluded(found if pilot is None else chosen, found, count)
    networks = (start.with_parameters(step).take(fit.model.order) for step in path)
    coef_path = np.array([to_formula(n, fit.model.loss).coef for n in networks])
    return replace(fit, init_coef=coef_path[0], coef_path=coef_path)


def _concluded(chosen: Candidate, found: Candidate, n_kernels: int) -> Fit:
    problem, arena = found.arena.problem, found.arena
    network, local, hessian = found.network, found.descent.local, None
    if not local.is_finite:
        raise ValueError(
            "The loss overflows on these data. Rescale X and y, or use "
            'architecture="auto".'
        )
    if problem.loss.has_width and not network.is_plain:
        errors = (chosen.arena.rows.y - chosen.held_out.raw)[:, 0]
        if (
            not chosen.arena.sample.is_whole
        ):  # Then the fit on all rows hardly leans on them.
            errors = (chosen.arena.rows.y - chosen.arena.rows.stack(network.predict))[
                :, 0
            ]
        shift = problem.loss.recentring(errors, chosen.arena.sample.shares)
        weights = network.weights | {"intercept": network.weights["intercept"] + shift}
        network = replace(network, weights=weights)
    if problem.settings.compute_hessian:
        problem.monitor.begin("Hessian")
        dtype = np.float64 if problem.sample.is_whole else precision(found)
        local, hessian = exact_curvature(network, problem.all_rows(dtype))

    variances = importance(arena.rows.stack(network.shares), arena.sample.shares)
    summary = problem.survey, found.n_independent, found.degrees_of_freedom
    model = Model(
        network, problem.loss, found.penalty, local, *summary, 1.0, variances, hessian,
        problem.gaps, n_kernels,
    )  # fmt: skip
    model = replace(model, noise_ratio=_noise_ratio(chosen, model))
    losses = (*found.descent.losses[:-1], local.loss)
    first = first_kernels(to_formula(found.start, model.loss, n_kernels).coef, model)
    return Fit(model, losses, found.descent.converged, first, problem.sample)


def _noise_ratio(chosen: Candidate, model: Model) -> float:
    """Intervals follow the held-out errors, less what gaps in the rows added to them."""
    arena, problem = chosen.arena, chosen.arena.problem
    is_plentiful = not arena.sample.is_whole and not problem.survey.has_gaps
    is_usual = problem.loss.is_quadratic and arena.sample.block.weight is None
    if (
        chosen.is_exact
        or (is_plentiful and is_usual)
        or not problem.loss.has_dispersion
    ):
        return 1.0
    noise = held_out_noise(chosen.held_out, arena.rows, arena.sample.tempered_shares)
    if problem.survey.has_gaps:
        layout, X = problem.frame.layout, problem.unfilled[:300]
        _, variances = over_gaps(model.formula.raw, layout, lambda: problem.gaps, X)
        noise = max(noise - variances.mean() / problem.loss.scale**2, noise / 4)
    trained = chosen.descent.local.noise(
        chosen.degrees_of_freedom, chosen.n_independent
    )
    return noise / ((model.noise if arena.sample.is_whole else trained) + 1e-300)


def first_kernels(first: Array, model: Model) -> Array:
    """The start's kernels, each beside the one that it is nearest to."""
    coef = model.formula.coef
    first = np.pad(first, ((0, max(len(coef) - len(first), 0)), (0, 0)))[: len(coef)]
    if not (len(coef) and np.isfinite(first).all()):
        return first
    return first[match_kernels(coef + 1e-150, first)[0]]
