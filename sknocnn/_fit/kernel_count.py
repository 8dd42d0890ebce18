"""How many kernels the data support."""

from .._init.resizing import grown, has_spares
from .._model.network import Network
from .._optim.gauss_newton import IDENTIFIED
from . import repair
from .arena import BRIEF_STEPS, Arena, Candidate
from .baseline import linear_models
from .search import NOISELESS, as_plain, first_fits
from .selection import choose, report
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

    # A spare kernel may only have been a way around a bad minimum of one fewer.
    rival = min(model.held_out_loss for model in linear_models(arena))
    while (count := best.network.n_kernels) > 1:
        start = repair.narrowed(best, best.network, count - 1)
        fewer = repair.oriented(arena.descend(start, start=field[count - 2].start))
        fewer = min(fewer, field[count - 2], key=lambda candidate: candidate.noise)
        field[count - 2] = fewer = repair.repaired(fewer, rival)
        if choose([best, fewer]) is best:
            break
        best = fewer
    report(field, best)
    return best.network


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
