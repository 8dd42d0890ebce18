"""The rivals of a heat: where each starts, given the leader. None if it is moot."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

import numpy as np

from .._init.outputs import fit_weights, working_target
from .._init.peaks import with_peak_kernels
from .._model.network import Network
from .._model.terms import LINEAR
from .._optim.penalty import Penalty
from .held import Held
from .search import Search
from .trial import Trial

_MOST_OPTIONAL_PARAMETERS = 2500
_EASED = 0.15  # The caution of a classifier's rival.
_MOST_DIGITS = 0.8  # Slopes that explain this share of the leader's digits come first.
_RELUCTANCE = 3  # Otherwise they start under a ridge so many times their own.
_ASLEEP = 0.05  # Kernels so little determined have been shrunk away.
_FAR = 30  # A precision of so many times the rows all but switches a term off.
_PICK_COST = 4  # The degrees of freedom that a kernel uses, if it is the best of many.
_FIRST_SHARE = 0.3  # Of the weights that would fit what a linear model leaves.


class Change(Enum):
    """How a rival differs from the leader."""

    STEPS = auto()
    PENALTY = auto()
    TERMS = auto()
    KERNELS = auto()


class Entry(NamedTuple):
    network: Network
    penalty: Penalty
    change: Change


Rival = Callable[[Search, Trial], Entry | None]


def rivals(linear: list[Trial]) -> list[Rival]:
    return [
        _with_all_poolings,
        _of_peak_kernels,
        _with_more_steps,
        partial(_with_positions, "trend"),
        _with_peak_kernels,
        partial(_with_positions, "detail"),
        partial(_with_slopes, linear),
    ]


def woken(search: Search, trial: Trial, terms: Iterable[str], data: Held) -> Entry:
    """With these terms. Kernels that the ridge has shrunk away cannot wake alone, so
    they start again."""
    network, is_asleep = trial.network.with_terms(terms), trial.determination < _ASLEEP
    if not is_asleep.any():
        return Entry(network, trial.penalty, Change.TERMS)
    kernels = np.where(is_asleep[:, None], trial.start.kernels, network.kernels)
    network = replace(network, kernels=kernels)
    network = fit_weights(network, working_target(data.rows, network))
    return _under_new_prior(search, trial, network)


def _with_all_poolings(search: Search, leader: Trial) -> Entry | None:
    """A bag has no natural pooling."""
    settings = search.problem.settings
    if "mean" not in settings.optional:
        return None
    terms = settings.first_terms | set(settings.layout.poolings)
    return _under_new_prior(
        search, leader, search.starts.free(terms, leader.data.target)
    )


def _of_peak_kernels(search: Search, leader: Trial) -> Entry | None:
    """Kernels picked for their peaks, if they start out far better than the leader."""
    if (start := _picked(search, leader, n_kept=0)) is None:
        return None
    loss = leader.data.mean_loss(start)
    spare = max(1 - _PICK_COST * start.n_kernels / leader.n_effective, 0)
    if not loss < leader.held_out_loss * spare**2 / 2:
        return None
    # Such kernels are short, and their weights large: the prior starts out to match.
    entry = _under_new_prior(search, leader, start, 2 * loss)
    return entry._replace(penalty=entry.penalty.matched(start.parameters))


def _with_peak_kernels(search: Search, leader: Trial) -> Entry | None:
    """In place of the weaker half of the leader's."""
    if "max" in leader.network.weights:
        return None
    start = _picked(search, leader, leader.network.n_kernels // 2)
    return None if start is None else _under_new_prior(search, leader, start)


def _picked(search: Search, leader: Trial, n_kept: int) -> Network | None:
    problem, rows, network = search.problem, leader.data.rows, leader.network
    if "max" not in problem.settings.terms:
        return None
    kept = np.arange(0)
    if n_kept:
        sizes = rows.stack(network.contributions).var(axis=0).sum(axis=1)
        kept = np.argsort(-sizes)[:n_kept]
    target, rng = working_target(rows, network), problem.generator("peaks")
    return with_peak_kernels(network, kept, target, rng)


def _with_more_steps(search: Search, leader: Trial) -> Entry:
    """Where classes all but separate, the evidence rule also shrinks too much."""
    if not search.problem.loss.has_labels:
        return Entry(leader.network, leader.penalty, Change.STEPS)
    return Entry(
        leader.network, replace(leader.penalty, caution=_EASED), Change.PENALTY
    )


def _with_positions(name: str, search: Search, leader: Trial) -> Entry | None:
    held, data = leader.network.weights, leader.data
    if name not in search.problem.settings.optional or "sum" not in held:
        return None
    network = leader.network.with_terms([*held, name])
    size = np.size(network.weights.get(name, ()))
    if name in held or not 0 < size <= _MOST_OPTIONAL_PARAMETERS:
        return None
    if name == "trend" and leader.determination.max() < _ASLEEP:
        # A plain sum had no use for any.
        return woken(search, leader, network.weights, data)
    return Entry(network, leader.penalty, Change.TERMS)


def _with_slopes(linear: list[Trial], search: Search, leader: Trial) -> Entry | None:
    """Kernels and slopes together, from whichever of the two did better alone."""
    settings, data = search.problem.settings, leader.data
    if "columns" not in settings.terms:
        return None
    terms = {*leader.network.weights, *(settings.terms & set(LINEAR))}
    ridge = min(linear, key=lambda model: model.held_out_loss)
    entry = Entry(leader.network.with_terms(terms), leader.penalty, Change.TERMS)
    left = 1.0
    # The digits of y that each explains.
    by_kernels, by_slopes = (
        np.log10(data.null_loss / (trial.held_out_loss + 1e-300) + 1e-300)
        for trial in (leader, ridge)
    )
    if by_slopes < min(by_kernels, _MOST_DIGITS * by_kernels):
        left = 10 ** (by_slopes - by_kernels) / _RELUCTANCE
    else:
        # The finest positions have only been standing in for the slopes.
        terms -= {"detail"} - settings.required
        target = working_target(data.rows, ridge.network)
        fresh = search.starts.free(frozenset(terms), target).scaled(_FIRST_SHARE)
        network = replace(fresh, weights=fresh.weights | ridge.network.weights)
        noise = ridge.penalty.noise * ridge.local.n_targets
        entry = _under_new_prior(search, leader, network, noise)
    if not (penalty := entry.penalty).is_adaptive:
        return entry
    # A term that found nothing alone starts out of the way, but may yet come in.
    precisions = dict.fromkeys(LINEAR, _FAR * len(data.sample))
    for model in linear:
        own = model.penalty.precisions.items()
        precisions |= {name: np.median(each) / left for name, each in own}
    precisions |= penalty.precisions
    return entry._replace(penalty=replace(penalty, precisions=precisions))


def _under_new_prior(
    search: Search, leader: Trial, network: Network, noise: float | None = None
) -> Entry:
    """It is as cautious as the leader's."""
    penalty = search.problem.penalty(network, noise)
    return Entry(
        network, replace(penalty, caution=leader.penalty.caution), Change.KERNELS
    )
