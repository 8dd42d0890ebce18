"""From one minimum to another: annealed, through a wider network, or simplified."""

from dataclasses import replace

import numpy as np

from .._init.outputs import fit_outputs, working_target
from .._init.resizing import pruned, random_kernels, widened
from .._model.network import Network
from .._model.terms import LINEAR, POOLINGS, POSITIONS
from .._optim.penalty import make_penalty
from ..activations import softened
from .descents import SEARCH_STEPS, descend
from .judge import choose
from .problem import Problem
from .trial import CLOSE, EXACT, Trial

_HEATS = 0.05, 0.7  # The range of an annealing's first ridge.
_COOLING, _N_STAGES, _STAGE_STEPS = 0.3, 4, 8


def annealed(problem: Problem, best: Trial, rng: np.random.Generator) -> Trial:
    """Redraw some kernels of a plain network. Then descend on a smoothed loss, whose
    ridge and rounded kinks fade by stages."""
    data, count, activation = best.data, best.network.n_kernels, best.network.activation
    kernels = random_kernels(problem.frame, count, rng) / 2
    kept = rng.permutation(count)[: rng.integers(count)]
    kernels[kept] = best.network.kernels[kept]
    network, heat = problem.plain(kernels), np.exp(rng.uniform(*np.log(_HEATS)))
    for ridge in heat * _COOLING ** np.arange(_N_STAGES):
        smooth = replace(
            network, activation=softened(activation, (heat * ridge) ** 0.5)
        )
        penalty = make_penalty(smooth, ridge, 0)
        network = descend(problem, data, smooth, penalty, _STAGE_STEPS).network
    network = replace(network, activation=activation)
    penalty = problem.penalty(network, 2 * data.mean_loss(network))
    return descend(
        problem, data, network, penalty, _N_STAGES * _STAGE_STEPS, best.start
    )


def through_wider(
    problem: Problem, best: Trial, rng: np.random.Generator, extends: bool
) -> Trial:
    """Descend with spare kernels, which open downhill paths, and prune back."""
    network = widened(best.network, extends, best.data.target, rng)
    # Caution would hide a teacher. A fixed alpha is only the loss to end on.
    penalty = replace(make_penalty(network, None, 1.0), caution=0.0)
    wide = descend(problem, best.data, network, penalty)
    network = narrowed(problem, wide, best.network)
    penalty = problem.penalty(network, min(wide.noise, 1))
    return descend(problem, best.data, network, penalty, start=best.start)


def narrowed(
    problem: Problem, wide: Trial, like: Network, count: int | None = None
) -> Network:
    """The nearest network with the terms of `like`, and with as many kernels."""
    dropped = set(LINEAR) - set(like.weights)  # Their work falls to the kernels.
    network = wide.network.with_terms(set(wide.network.weights) - dropped)
    target = working_target(wide.data.rows, wide.network, network)
    network = pruned(network, target, count or like.n_kernels, wide.noise)
    if not like.is_plain:
        return fit_outputs(network.with_terms(like.weights), target)
    frame, kernels = network.frame, network.kernels
    if not frame.bias_carrier.any():  # The user's kernels stay, and lose their biases.
        kernels = frame.from_user(kernels @ frame.to_user[:, :-1])
    return fit_outputs(problem.plain(kernels), target)


def simplified(
    problem: Problem, best: Trial, is_rough: bool = False
) -> tuple[Trial, list[Trial]]:
    """Try without each optional term in turn, and then plain: the choice, and all
    trials. A simpler model is fitted only if it starts out about as good."""
    trials = [best]
    # Only boundless weights could use kernels that have shrunk to zero.
    if best.network.is_plain or not (best.determination > EXACT).any():
        return best, trials
    for group in (LINEAR, ("max",), POSITIONS, ("mean",), ("sum",), None):
        if not (like := _without(problem, best.network, group)):
            continue
        start = narrowed(problem, best, like)
        if best.data.mean_loss(start) < best.noise + CLOSE:
            penalty = None if like.is_plain else best.penalty
            descent = start, penalty, SEARCH_STEPS, best.start, is_rough
            trials.append(descend(problem, best.data, *descent))
            best = choose([best, trials[-1]], problem.settings)
    return best, trials


def _without(
    problem: Problem, network: Network, group: tuple[str, ...] | None
) -> Network | None:
    """The network less a group of terms, or else plain, if the settings allow that."""
    if group is None:
        return problem.plain(network.kernels) if problem.settings.may_be_plain else None
    terms = set(network.weights) - (set(group) & problem.settings.optional)
    is_sound = terms & set(POOLINGS) and ("sum" in terms or not terms & set(POSITIONS))
    is_fewer = terms < set(network.weights)
    return network.with_terms(terms) if is_sound and is_fewer else None
