"""Ways out of a bad minimum, and how long to try them."""

from dataclasses import replace
from itertools import cycle

import numpy as np

from .._init.outputs import fit_outputs, orient, working_target
from .._init.resizing import distinctness, pruned, widened
from .._model.network import Network
from .._model.terms import LINEAR
from .._optim.gauss_newton import IDENTIFIED
from .arena import NEGLIGIBLE, Arena, Candidate

_WORK = 5.0  # The budget of a fit that looks like a teacher's.
_STALLS = 100  # Likewise, at one row a parameter. More rows make bad minima rarer.
_CLEAR_GAIN = 0.9
_IMITATION = 0.05


def oriented(candidate: Candidate) -> Candidate:
    """Flip the kernels that have the wrong sign, for as long as that helps."""
    arena = candidate.arena
    while candidate.noise < 0.5 and not candidate.is_exact:
        target = working_target(arena.rows, candidate.network)
        if (orient(candidate.network, target)[0] > 0).all():
            break
        flipped = fit_outputs(candidate.network, target)
        trial = arena.descend(flipped, candidate.penalty, start=candidate.start)
        if not trial.noise < _CLEAR_GAIN * candidate.noise:
            break
        candidate = trial
    return candidate


def repaired(best: Candidate, rival_loss: float) -> Candidate:
    """Try other minima, within a budget of work and stalls.

    It is in proportion to the hope of finding a teacher: the data must determine the
    parameters, and the fit must leave far less than the held-out loss of its rival.
    """
    arena, problem = best.arena, best.arena.problem
    rng = problem.generator(3, best.network.is_plain)
    ratio, work, n_stalls = arena.rows_a_parameter(best.network), 0.0, 0
    for extends in cycle((True, False)):
        is_moot = ratio <= 1 or not len(best.determined) or problem.monitor.has_stopped
        if is_moot or is_finished(best):
            break
        lead = max(1 - best.noise / (2 * rival_loss + 1e-300), 0)
        hope = best.determined[best.penalty.is_nonlinear].mean() ** 4 * lead**2
        # The more digits a fit explains, the less likely it is that the rest is noise.
        digits = max(2, -np.log10(best.noise + 1e-300))
        has_patience = n_stalls + 0.5 < hope * (digits + _STALLS / ratio**1.5)
        if not (has_patience and work + best.work < hope * _likeness(best) * _WORK):
            break
        wide = _descended(
            widened(best.network, extends, arena.target, rng), best, hope, 1.0
        )
        trial = oriented(
            _descended(narrowed(wide, best.network), best, hope, wide.noise)
        )
        work += wide.work + trial.work
        # Landing on the same minimum again says more than landing on a worse one.
        is_same = abs(trial.noise - best.noise) < 0.02 * best.noise
        is_better = trial.noise < _CLEAR_GAIN * best.noise
        n_stalls = 0 if is_better else n_stalls + 1 + 2 * is_same
        best = trial if trial.noise < best.noise and not is_same else best
    return best


def is_finished(candidate: Candidate) -> bool:
    """Whether it is exact, or an imitation whose errors no longer matter."""
    return candidate.is_exact or (
        candidate.noise < NEGLIGIBLE
        and _likeness(candidate) < _IMITATION
        and candidate.held_out_loss < NEGLIGIBLE
    )


def _likeness(candidate: Candidate) -> float:
    """To a teacher, from 0 to 1. Kernels that only imitate a target are redundant."""
    if candidate.network.is_plain or candidate.identification > IDENTIFIED:
        return 1.0
    return distinctness(candidate.network, candidate.arena.target)


def _descended(
    network: Network, best: Candidate, hope: float, noise: float
) -> Candidate:
    """A cautious ridge would hide a teacher from few rows, so hope relaxes it."""
    penalty = replace(best.arena.penalty(network, min(noise, 1)), doubt=1 - hope)
    return best.arena.descend(network, penalty, start=best.start)


def narrowed(wide: Candidate, like: Network, count: int | None = None) -> Network:
    """The nearest network with the terms of `like`, and with as many kernels."""
    arena, network = wide.arena, wide.network
    dropped = set(LINEAR) - set(like.weights)  # Their work falls to the kernels.
    network = network.with_terms(set(network.weights) - dropped)
    target = working_target(arena.rows, wide.network, network)
    network = pruned(network, target, count or like.n_kernels, wide.noise)
    if like.is_plain:
        return fit_outputs(without_biases(arena, network), target)
    return fit_outputs(network.with_terms(like.weights), target)


def without_biases(arena: Arena, network: Network) -> Network:
    """The plain network with the same kernels in the user's units."""
    frame = network.frame
    if frame.bias_carrier.any():
        return arena.plain(network.kernels)
    return arena.plain(frame.from_user(network.kernels @ frame.to_user[:, :-1]))
