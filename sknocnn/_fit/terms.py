"""Try each optional term on the best network so far, and then try doing without."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from .._init.outputs import fit_weights, working_target
from .._init.peaks import with_peak_kernels
from .._model.network import Network
from .._model.terms import LINEAR, POOLINGS, POSITIONS
from .._optim.penalty import Penalty
from . import repair
from .arena import BRIEF_STEPS, Candidate
from .judge import choose
from .starts import Starts

_MOST_OPTIONAL_PARAMETERS = 2500
_TRIAL_STEPS = 25
_FIRST_STEPS = 2
_EASING = 0.25
_ASLEEP = 0.05  # A kernel so little determined has been shrunk away.
_PICK_COST = 4  # The degrees of freedom that a kernel uses, if it is the best of many.
_FIRST_SHARE = 0.3  # Of the weights that would fit what a linear model leaves.

Move = Callable[[Candidate], Candidate | None]


def with_more_terms(
    field: list[Candidate], linear: list[Candidate], starts: Starts
) -> list[Candidate]:
    """The field, with every network that was tried."""
    free = [candidate for candidate in field if not candidate.network.is_plain]
    if not (free and starts.arena.problem.settings.may_be_free):
        return field
    return field + _tried(choose(free), [*_additions(linear, starts, free), *_REMOVALS])


def with_fewer_terms(best: Candidate) -> list[Candidate]:
    """The networks that were tried."""
    return _tried(best, _REMOVALS)


def _tried(best: Candidate, moves: Iterable[Move]) -> list[Candidate]:
    trials = []
    for move in moves:
        if (trial := move(best)) is not None:
            trials.append(trial)
            best = choose([best, trial])
    return trials


def _additions(
    linear: list[Candidate], starts: Starts, first: list[Candidate]
) -> Iterator[Move]:
    yield partial(_afresh, starts)
    yield from (partial(_eased, _EASING**power) for power in range(2))
    yield partial(_with_peaks, True)
    yield partial(_with_positions, "trend", starts)
    yield partial(_with_peaks, False)
    yield partial(_with_positions, "detail", starts)
    yield partial(_with_slopes, linear, starts)
    yield partial(_repaired, min(model.held_out_loss for model in linear), first)


def _trial(
    best: Candidate,
    network: Network,
    penalty: Penalty | None = None,
    n_steps: int = _TRIAL_STEPS,
    rival: Candidate | None = None,
) -> Candidate:
    """Without a `penalty` it starts anew, as cautious as that of `best`."""
    penalty = penalty or replace(best.arena.penalty(network), doubt=best.penalty.doubt)
    found = best.arena.descend(network, penalty, n_steps, best.start, is_rough=True)
    is_promising = found.noise < min(best.noise, (rival or best).noise) / 4
    if is_promising and not found.descent.converged:
        found = found.continued()
    # An odd activation's sign matters only to a peak. A peak that was added to a sum
    # has tried both.
    is_added = "max" not in best.arena.problem.settings.first_terms
    is_moot = is_added and found.network.activation.is_odd and found.doubt > 0.9
    return found if is_moot else repair.oriented(found)


def _may_add(name: str, best: Candidate) -> bool:
    settings = best.arena.problem.settings
    return name in settings.optional | settings.required and not repair.is_finished(
        best
    )


def _afresh(starts: Starts, best: Candidate) -> Candidate | None:
    """Fewer rows may have been blind to the signal."""
    arena = best.arena
    if best.degrees_of_freedom > 2 or arena is starts.arena:
        return None
    return arena.descend(starts.free(arena.problem.settings.first_terms, arena.target))


def _eased(doubt: float, best: Candidate) -> Candidate | None:
    """Where classes all but separate, the evidence rule shrinks too much."""
    if best.arena.rows.loss.has_dispersion or best.penalty.doubt != doubt:
        return None
    return _trial(best, best.network, replace(best.penalty, doubt=_EASING * doubt))


def _with_peaks(throughout: bool, best: Candidate) -> Candidate | None:
    """New kernels throughout, if those start out far better; or else for half."""
    arena, network = best.arena, best.network
    if not _may_add("max", best) or (not throughout and "max" in network.weights):
        return None
    sizes = arena.rows.stack(network.shares).var(axis=0).sum(axis=1)
    kept = np.argsort(-sizes)[: 0 if throughout else network.n_kernels // 2]
    target, rng = working_target(arena.rows, network), arena.problem.generator(6)
    start = with_peak_kernels(network, kept, target, rng)
    if not throughout:
        return _trial(best, start)
    loss = arena.mean_loss(start)
    spare = max(1 - _PICK_COST * network.n_kernels / arena.rows.n_effective, 0)
    if not loss < best.held_out_loss * spare**2 / 2:
        return None
    # Such kernels are short, and their weights large: the prior starts out to match.
    penalty = replace(arena.penalty(start, 2 * loss), doubt=best.penalty.doubt)
    return _trial(best, start, penalty.matched(start.parameters))


def _with_positions(name: str, starts: Starts, best: Candidate) -> Candidate | None:
    arena, network = best.arena, best.network.with_terms([*best.network.weights, name])
    size = len(network.weights.get(name, ())) * network.n_outputs
    is_new = _may_add(name, best) and name not in best.network.weights
    if not (
        is_new and "sum" in network.weights and 0 < size <= _MOST_OPTIONAL_PARAMETERS
    ):
        return None
    determined = best.determined[best.network.slices["kernels"]]
    if (
        name == "detail"
        or determined.reshape(network.kernels.shape).mean(axis=1).max() > _ASLEEP
    ):
        return _trial(best, network, best.penalty)
    # Kernels that were no use to a plain sum may be of use here, and cannot wake alone.
    kernels = starts.free(frozenset(network.kernel_terms), arena.target).kernels
    target = working_target(arena.rows, network)
    return _trial(
        best,
        fit_weights(replace(network, kernels=kernels[: network.n_kernels]), target),
    )


def _with_slopes(
    linear: list[Candidate], starts: Starts, best: Candidate
) -> Candidate | None:
    """Kernels and slopes together, from whichever of the two did better alone."""
    arena = best.arena
    if not _may_add("columns", best):
        return None
    terms = {*best.network.weights, *(name for name in LINEAR if _may_add(name, best))}
    ridge = min(linear, key=lambda model: model.held_out_loss)
    share = min(best.held_out_loss / (ridge.held_out_loss + 1e-300), 1) + 1e-6
    # A term that found nothing alone starts far out of the way.
    precisions = dict.fromkeys(LINEAR, 1e3 * len(arena.sample))
    for model in linear:
        precisions |= {
            n: value / share for n, value in model.penalty.precisions.items()
        }
    network, penalty = best.network.with_terms(terms), best.penalty
    if share > 1:
        # The finest positions have only been standing in for the slopes.
        terms -= {"detail"} - arena.problem.settings.required
        fresh = starts.free(frozenset(terms), working_target(arena.rows, ridge.network))
        fresh = fresh.scaled(_FIRST_SHARE)
        network = replace(fresh, weights=fresh.weights | ridge.network.weights)
        penalty = replace(
            arena.penalty(network, ridge.penalty.noise), doubt=penalty.doubt
        )
    if penalty.is_adaptive:
        penalty = replace(penalty, precisions=precisions | penalty.precisions)
    if arena.is_dear(network):  # One of the two is in place, so a gain shows soon.
        n_steps = _FIRST_STEPS * (1 + (share > 1))
        first = arena.descend(network, penalty, n_steps, best.start, is_rough=True)
        if not first.held_out_loss < min(best.held_out_loss, ridge.held_out_loss):
            return first
        network, penalty = first.network, first.penalty
    return _trial(best, network, penalty, rival=ridge)


def _repaired(
    rival_loss: float, first: list[Candidate], best: Candidate
) -> Candidate | None:
    better = best if best in first else repair.repaired(best, rival_loss)
    return None if better is best else better


def _without(group: tuple[str, ...], best: Candidate) -> Candidate | None:
    """A later term may have taken over an earlier one's work."""
    arena, held = best.arena, set(best.network.weights)
    terms = held - (set(group) & arena.problem.settings.optional)
    is_sound = terms & set(POOLINGS) and ("sum" in terms or not terms & set(POSITIONS))
    if terms == held or not is_sound:
        return None
    fewer = best.network.with_terms(terms)
    if arena.is_dear(fewer) and best.doubt > 0.9:  # It would only tidy a flexible fit.
        return None
    start = repair.narrowed(best, fewer)
    if not arena.mean_loss(start) < 1.5 * best.held_out_loss + 1e-3:
        return None
    return _trial(best, start, best.penalty, BRIEF_STEPS)


_REMOVALS = [
    partial(_without, group)
    for group in (LINEAR, ("max",), POSITIONS, ("mean",), ("sum",))
]
