"""All rows can show a term, or kernels, that the sample could not."""

from dataclasses import replace

from .._inference.score_test import Additions
from .._init.resizing import random_kernels
from .._model.terms import LINEAR, POSITIONS
from .descents import BRIEF_STEPS, descend
from .effective_rows import is_near_count
from .finish import eased, finish, on_all_rows, to_minimum
from .judge import beats
from .lacking import N_PROBES, additions, lacking
from .last_pass import Finished, in_few_passes, last_pass
from .problem import Problem
from .search import Search
from .trial import Trial


def finished(search: Search) -> tuple[Search, Finished]:
    """The chosen model on all rows, with any addition that they bear out."""
    problem, chosen = search.problem, search.chosen
    search, offered = replace(search, winner=chosen), _offered(search, chosen)
    is_teacher, end = search.is_teacher, None
    if chosen.is_exact:  # More rows would teach nothing: polish on a few.
        chosen = eased(problem, chosen, is_teacher)
        chosen = to_minimum(problem, chosen, chosen.data.rows_in(float), is_teacher)
    if is_teacher and (chosen.is_firm or chosen.is_exact):
        end = in_few_passes(problem, chosen, offered)
    end = end or last_pass(problem, finish(problem, chosen, is_teacher), offered)
    while not (end.trial.is_exact or problem.monitor.has_stopped):
        best = end.trial
        for name in _lacking(problem, end):
            richer, seen = _with(name, search, best)
            search = search.including(best, richer)
            if beats(richer, best):
                end = seen or last_pass(problem, richer, _offered(search, richer))
                break
        else:
            break
    return search, end


def _offered(search: Search, trial: Trial) -> Additions:
    problem, network, settings = search.problem, trial.network, search.problem.settings
    # About the most that a term can explain, of y's variance, unseen by the sample.
    n_weights = len(problem.survey.low) + network.width
    is_slight = trial.noise * n_weights / len(problem.sample) < settings.tol
    is_flexible = network.n_kernels and not trial.is_firm
    adds_little = is_near_count(problem.sample.worth.n_effective, problem.n_effective)
    if adds_little or trial.is_exact or (is_slight and is_flexible):
        return Additions(())
    probes = None
    if settings.may_be_free and search.starts.n_kernels and not network.n_kernels:
        probes = random_kernels(problem.frame, N_PROBES, problem.generator("probes"))
    offered = additions(problem, network, probes)
    # On all rows, the error of the fills themselves would pass for these.
    moot = {"free", "gaps"} if problem.survey.has_gaps else set()
    return replace(offered, names=tuple(n for n in offered.names if n not in moot))


def _lacking(problem: Problem, end: Finished) -> list[str]:
    """By the scores of all rows, beside their null distribution on a few."""
    if end.observed is None:
        return []
    trial, data = end.trial, problem.held_for(end.trial.network)
    # The ridge keeps its place beside the mean loss.
    share = data.rows.n_effective / trial.n_effective
    penalty = replace(
        trial.penalty, noise=share * trial.penalty.noise, is_adaptive=False
    )
    few = descend(problem, data, trial.network, penalty, n_steps=0)
    return lacking(problem, few, end.observed.additions, end.observed)


def _with(name: str, search: Search, best: Trial) -> tuple[Trial, Finished | None]:
    """On all rows, and its last pass if that has been made."""
    problem, network, settings = search.problem, best.network, search.problem.settings
    family = next((set(f) for f in (POSITIONS, LINEAR) if name in f), {name})
    terms = {*network.weights, *(family & settings.optional), *settings.required}
    richer, start = network.with_terms(terms), best.start
    if name == "kernels":
        richer = start = search.starts.free(
            settings.first_terms, problem.compared.target
        )
    penalty = problem.penalty(richer, best.local.dispersion)
    if not network.is_plain and name != "kernels":
        known = best.penalty
        penalty = replace(penalty, level=known.level, precisions=known.precisions)
    # Only freeing a plain network can take the kernels far.
    n_steps = BRIEF_STEPS * (name == "free")
    first = descend(problem, problem.compared, richer, penalty, n_steps, start)
    if search.is_teacher and best.is_firm and not n_steps:
        end = in_few_passes(problem, first, _offered(search, first), is_near=True)
        if end is not None:
            return end.trial, end
    return on_all_rows(problem, first, search.is_teacher), None
