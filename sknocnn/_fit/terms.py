"""Try each optional term on the best network so far, and then try doing without."""

from dataclasses import replace

import numpy as np

from .._init.outputs import working_target
from .._init.peaks import with_peak_kernels
from .._model.terms import LINEAR, POOLINGS, POSITIONS
from . import repair
from .arena import Candidate
from .selection import choose
from .starts import Starts

_MOST_OPTIONAL_PARAMETERS = 2500
_DROPPED_TOGETHER = LINEAR, ("max",), ("detail",), POSITIONS, ("mean",), ("sum",)
_EASING = 0.25
_PICK_COST = 4  # The degrees of freedom that a kernel uses, if it is the best of many.
_FIRST_SHARE = 0.3  # Of the weights that would fit what a linear model leaves.


def with_more_terms(
    field: list[Candidate], linear: list[Candidate], starts: Starts
) -> list[Candidate]:
    """The field, with every network that was tried."""
    free = [candidate for candidate in field if not candidate.network.is_plain]
    if not free or not free[0].arena.problem.settings.may_be_free:
        return field
    best, field = choose(free), list(field)
    arena, settings = best.arena, best.arena.problem.settings

    def tried(trial: Candidate) -> Candidate:
        field.append(trial)
        return choose([best, trial])

    if not best.degrees_of_freedom > 2:  # Fewer rows may have been blind to the signal.
        best = tried(arena.descend(starts.free(settings.first_terms, arena.target)))
    # Where classes all but separate, the evidence rule shrinks too much.
    while not arena.rows.loss.has_dispersion and best.penalty.doubt > _EASING**3:
        eased = replace(best.penalty, doubt=_EASING * best.penalty.doubt)
        if (
            best := tried(arena.descend(best.network, eased, start=best.start))
        ) is not field[-1]:
            break
    if "max" in settings.optional | settings.required and not best.is_exact:
        best = tried(_with_peaks(best))
    for name in POSITIONS:
        network = best.network.with_terms([*best.network.weights, name])
        size = len(network.weights.get(name, ())) * network.n_outputs
        is_new = name in settings.optional and name not in best.network.weights
        if is_new and 0 < size <= _MOST_OPTIONAL_PARAMETERS and not best.is_exact:
            best = tried(
                repair.oriented(arena.descend(network, best.penalty, start=best.start))
            )
    if "columns" in settings.optional | settings.required and not best.is_exact:
        best = tried(_with_slopes(best, linear, starts))

    rival = min(model.held_out_loss for model in linear)
    if best not in free and (better := repair.repaired(best, rival)) is not best:
        best = tried(better)
    for group in _DROPPED_TOGETHER:
        terms = set(best.network.weights) - (set(group) & settings.optional)
        is_known = (
            any(terms == set(c.network.weights) for c in field) and not best.is_exact
        )
        is_sound = terms & set(POOLINGS) and ("sum" in terms or "trend" not in terms)
        if terms != set(best.network.weights) and is_sound and not is_known:
            start = repair.narrowed(best, best.network.with_terms(terms))
            best = tried(
                repair.oriented(arena.descend(start, best.penalty, start=best.start))
            )
    return field


def _with_slopes(best: Candidate, linear: list[Candidate], starts: Starts) -> Candidate:
    """Kernels and slopes together, from whichever of the two did better alone."""
    arena, settings = best.arena, best.arena.problem.settings
    terms = {
        *best.network.weights,
        *(set(LINEAR) & (settings.optional | settings.required)),
    }
    ridge = min(linear, key=lambda model: model.held_out_loss)
    precisions = {}
    for model in linear:
        precisions |= model.penalty.precisions
    # A term that found nothing alone starts far out of the way.
    precisions = dict.fromkeys(LINEAR, 1e3 * len(arena.sample)) | precisions
    if best.held_out_loss < ridge.held_out_loss:
        share = best.held_out_loss / ridge.held_out_loss + 1e-6
        precisions = {name: value / share for name, value in precisions.items()}
        penalty = replace(best.penalty, precisions=precisions | best.penalty.precisions)
        network, start = best.network.with_terms(terms), best.start
    else:
        fresh = starts.free(frozenset(terms), working_target(arena.rows, ridge.network))
        fresh = fresh.scaled(_FIRST_SHARE)
        network = start = replace(fresh, weights=fresh.weights | ridge.network.weights)
        penalty = replace(
            arena.penalty(network, ridge.penalty.noise),
            precisions=precisions,
            doubt=best.penalty.doubt,
        )
    return arena.descend(
        network, penalty if settings.alpha is None else None, start=start
    )


def _with_peaks(best: Candidate) -> Candidate:
    """With new kernels throughout, if those are far better from the start; else with half."""
    arena, network = best.arena, best.network
    target, rng = working_target(arena.rows, network), arena.problem.generator(6)
    start = with_peak_kernels(network, np.arange(0), target, rng)
    loss = arena.mean_loss(start)
    penalty = replace(arena.penalty(start), doubt=best.penalty.doubt)
    spare = max(1 - _PICK_COST * network.n_kernels / arena.rows.n_independent, 0)
    if loss < best.held_out_loss * spare**2 / 2:
        # Such kernels are short, and their weights large: the prior starts out to match.
        penalty = penalty.with_noise(2 * loss).matched(start.parameters)
    else:
        sizes = arena.rows.stack(network.shares).var(axis=0).sum(axis=1)
        kept = np.argsort(-sizes)[: network.n_kernels // 2]
        start = with_peak_kernels(network, kept, target, rng)
    return repair.oriented(arena.descend(start, penalty, start=best.start))
