"""How many kernels the data support."""

from .._init.resizing import grown, has_spares
from .._model.network import Network
from .._optim.gauss_newton import IDENTIFIED
from . import repair
from .arena import BRIEF_STEPS, Arena, Candidate
from .baseline import linear_models
from .judge import choose, record
from .search import NOISELESS, as_plain, first_fits, lacks_nothing
from .settings import MOST_KERNELS
from .starts import Starts

_PATIENCE = 2
_ALL_BUT_EXACT = 1e-9  # Spare kernels creep to this; an imitation seldom gets there.


def count_kernels(arena: Arena) -> Network:
    """For `n_kernels="auto"`: add kernels until two in a row fail to help."""
    problem, field = arena.problem, list[Candidate]()
    for count in range(1, MOST_KERNELS + 1):
        rng = problem.generator(8, count)
        given = [grown(last.network, 1, arena.rows, rng) for last in field[-1:]]
        field.append(choose(first_fits(Starts(arena, count), given)))
        best = choose(field)
        is_over = count >= best.network.n_kernels + _PATIENCE or best.is_exact
        if is_over or problem.monitor.has_stopped:
            break

    record(field)
    return _with_fewer_kernels(best, field).network


def recounted(best: Candidate) -> Candidate:
    """Terms that came after the count, or a repair, may give further kernels a use."""
    arena, network, last = best.arena, best.network, best
    is_as_counted = set(network.kernel_terms) <= arena.problem.settings.first_terms
    if not network.n_kernels or (is_as_counted and lacks_nothing(best)):
        return best
    field, rival = [best], min(model.held_out_loss for model in linear_models(arena))
    for count in range(network.n_kernels + 1, MOST_KERNELS + 1):
        is_over = count > best.network.n_kernels + _PATIENCE or repair.is_finished(best)
        if is_over or arena.problem.monitor.has_stopped:
            break
        wider = grown(last.network, 1, arena.rows, arena.problem.generator(9, count))
        fresh = Starts(arena, count).free(frozenset(wider.weights), arena.target)
        last = choose([repair.oriented(arena.descend(n)) for n in (wider, fresh)])
        field += [last := repair.repaired(last, rival), *as_plain(last)]
        best = choose(field)
    record(field)
    return best if best.network is network else _with_fewer_kernels(best, field)


def _with_fewer_kernels(best: Candidate, field: list[Candidate]) -> Candidate:
    """A spare kernel may only have been a way around a bad minimum of one fewer."""
    arena = best.arena
    rival = min(model.held_out_loss for model in linear_models(arena))
    last = best
    for count in reversed(range(1, best.network.n_kernels)):
        known = [c for c in field if c.network.n_kernels == count]
        # Identified kernels are all needed. Others may hide a smaller network still.
        patience = _PATIENCE if best.identification < IDENTIFIED else 1
        if not known or count < best.network.n_kernels - patience:
            break
        start = repair.narrowed(last, last.network, count)
        last = repair.oriented(arena.descend(start, start=known[0].start))
        last = repair.repaired(min(last, *known, key=lambda c: c.noise), rival)
        best = choose([best, last])
    return best


def without_spare_kernels(best: Candidate) -> Candidate:
    """Without noise, copies of a kernel share its work, and no ridge merges them."""
    network = best.network
    at_zero = network.activation.function(network.kernels[:, :1] * 0).any()
    if network.is_plain and at_zero and not best.arena.problem.settings.may_be_free:
        return best  # A zero kernel would still add a constant.
    while best.noise < NOISELESS and best.network.n_kernels > 1:
        is_identified = best.is_exact and best.identification > IDENTIFIED
        if is_identified and not has_spares(best.network, best.arena.target):
            break
        start = repair.narrowed(best, best.network, best.network.n_kernels - 1)
        trial = best.arena.descend(start, best.penalty, BRIEF_STEPS, best.start)
        if best.noise < _ALL_BUT_EXACT and not trial.descent.converged:
            trial = trial.continued()
        if not (trial.is_exact or trial.noise < 2 * best.noise):
            break
        best = trial
    if best.network is network or at_zero:
        return best
    return choose([best, *as_plain(best)])
