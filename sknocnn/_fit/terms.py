"""Try each optional term on the best network so far, and then try doing without."""

from dataclasses import replace

import numpy as np

from .._init.outputs import fit_weights, working_target
from .._init.resizing import extended, pruned, random_kernels
from .._model.network import Network
from .._model.terms import LINEAR, POOLINGS
from .._typing import Array
from . import repair
from .arena import Candidate
from .selection import choose
from .starts import Starts

_MOST_OPTIONAL_PARAMETERS = 2500
_PEAK_PROBES = 48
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
    for name in ("trend", "detail", "max"):
        network = best.network.with_terms([*best.network.weights, name])
        size = len(network.weights.get(name, ())) * network.n_outputs
        is_new = name in settings.optional and name not in best.network.weights
        if is_new and 0 < size <= _MOST_OPTIONAL_PARAMETERS and not best.is_exact:
            start = _with_peaks(best) if name == "max" else network
            penalty = None if name == "max" else best.penalty
            best = tried(
                repair.oriented(arena.descend(start, penalty, start=best.start))
            )
    if "columns" in settings.optional | settings.required and not best.is_exact:
        best = tried(_with_slopes(best, linear, starts))

    rival = min(model.held_out_loss for model in linear)
    if best not in free and (better := repair.repaired(best, rival)) is not best:
        best = tried(better)
    for group in (
        LINEAR,
        ("max",),
        ("detail",),
        ("trend", "detail"),
        ("mean",),
        ("sum",),
    ):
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
            arena.penalty(network, ridge.penalty.noise), precisions=precisions
        )
    return arena.descend(
        network, penalty if settings.alpha is None else None, start=start
    )


def _with_peaks(best: Candidate) -> Network:
    """Kernels that suit a sum seldom suit a peak, so the weaker half make way."""
    arena, network = best.arena, best.network
    n_kept = network.n_kernels // 2
    target = working_target(arena.rows, network)
    kept = pruned(network, target, max(n_kept, 1)).take(np.arange(n_kept))
    kept = (
        kept.with_terms([*network.weights, "max"])
        if n_kept
        else arena.network(kept.kernels, network.weights)
    )
    probes = _peak_probes(best)
    if not n_kept:
        return _best_single_peak(best, probes)
    kept = fit_weights(kept, target)
    wide = extended(kept, probes, network.n_kernels - n_kept, arena.rows, "max")
    return fit_weights(wide, target)


def _best_single_peak(best: Candidate, probes: Array) -> Network:
    arena, terms = best.arena, [*best.network.weights, "max"]
    target = working_target(arena.rows, best.network)
    options = (fit_weights(arena.network(k[None], terms), target) for k in probes[::4])
    return min(options, key=arena.mean_loss)


def _peak_probes(best: Candidate) -> Array:
    """Own, smooth and random directions, of both signs, centred on their rows' peaks."""
    arena, frame = best.arena, best.network.frame
    random = random_kernels(frame, _PEAK_PROBES, arena.problem.generator(6))
    # Weights that are random in the user's own coordinates favour the main axes.
    smooth = (
        random[::2]
        * np.r_[
            np.linalg.norm(
                frame.basis * np.linalg.norm(frame.loadings, axis=0)[:, None], axis=0
            )
            ** -1,
            0,
        ]
    )
    axes = np.eye(frame.size)[-2 : -2 - _PEAK_PROBES // 8 : -1]
    probes = np.vstack([best.network.kernels, axes, smooth, random[1::2]])
    probes = np.vstack([probes, -probes])
    batch = arena.rows.chunks[0].batch
    peaks = batch.groups.max(batch.project(probes))
    probes[:, -1] -= peaks.mean(axis=1)
    return probes / (2 * peaks.std(axis=1, keepdims=True) + 1e-30)
