"""The prediction path: a short heat between a few rivals, and one winner.

Each rival is the leader with something more. It gets rounds of a few steps, for as long
as it can still win.
"""

from dataclasses import replace
from functools import partial

from .descents import continued, descend, refitted
from .judge import choose
from .moves import simplified
from .problem import Problem
from .rivals import Change, Entry, rivals, woken
from .search import Search
from .trial import CLOSE, NEGLIGIBLE, Trial

_ROUND, _MOST_ROUNDS = 6, 5  # A round is so many steps.
_SETTLED = 0.02  # The share of the loss that a round must gain.
_MANY_ROWS = 25  # For each degree of freedom. With more, smaller gains count.


def heat(search: Search, linear: list[Trial]) -> Search:
    """The search with the `linear` models, and all rivals, on the whole sample."""
    problem, settings = search.problem, search.problem.settings
    free = [trial for trial in search.trials if not trial.network.is_plain]
    firsts = [search.chosen] if search.chosen.network.is_plain else []
    firsts += [choose(free, settings)] if free else []
    if problem.searched is not problem.compared:
        firsts = [_on_more_rows(search, trial) for trial in firsts]
    if not free:
        return search.including(*linear, *firsts)

    leader, trials = firsts[-1], [*search.trials, *linear, *firsts]
    allowed = [model for model in linear if settings.allows(model.network)]
    for rival in rivals(linear):
        if leader.is_finished or (entry := rival(search, leader)) is None:
            continue
        to_beat = min(trial.held_out_loss for trial in (leader, *allowed))
        trials.append(trial := _raced(problem, entry, leader, to_beat))
        if entry.change is Change.STEPS:
            # The same descent, further on. The finish would not stop earlier.
            trials, leader = [other for other in trials if other is not leader], trial
        leader = choose([leader, trial], settings)
    # A later term may have won only by its further steps. Dropping it is worth the cost
    # where rows are many, or where the leader misses the linear model's margin.
    is_lowest = all(leader.held_out_loss < model.held_out_loss for model in allowed)
    is_near_miss = is_lowest and choose([leader, *allowed], settings) is not leader
    # A leader that is nearly exact is simplified once it has been tested as a teacher.
    if (is_near_miss or not leader.is_scarce) and leader.noise > CLOSE:
        trials += simplified(problem, leader, is_rough=True)[1]
    return replace(search, trials=tuple(trials))


def _on_more_rows(search: Search, trial: Trial) -> Trial:
    """Steps cost less on the few rows, so a free network settles there first."""
    problem, data = search.problem, search.problem.compared
    if trial.network.is_plain:
        return refitted(problem, trial, data, _ROUND, is_rough=True)
    if trial.has_fallen(_SETTLED, _ROUND):
        trial = continued(problem, trial, is_rough=True)
    network, penalty, _ = woken(search, trial, trial.network.weights, data)
    return descend(problem, data, network, penalty, _ROUND, trial.start, is_rough=True)


def _entered(problem: Problem, entry: Entry, leader: Trial) -> Trial:
    """After a first round. Weights on the leader's kernels show their worth in half of
    one, while new kernels need half as much again."""
    network, penalty, change = entry
    if change in (Change.STEPS, Change.PENALTY):
        return continued(problem, leader.under(penalty), _ROUND, is_rough=True)
    brief = partial(
        descend,
        problem,
        leader.data,
        network,
        penalty,
        start=leader.start,
        is_rough=True,
    )
    if change is Change.TERMS:
        return brief(n_steps=_ROUND // 2, damping=leader.descent.damping)
    return brief(n_steps=_ROUND + _ROUND // 2)


def _raced(problem: Problem, entry: Entry, leader: Trial, to_beat: float) -> Trial:
    """It can still win if twice its last gain in held-out loss would do, or if its
    training loss is falling fast and has done no harm."""
    trial = _entered(problem, entry, leader)
    gain = leader.held_out_loss - trial.held_out_loss
    if entry.change is Change.KERNELS:
        gain = abs(gain)  # New kernels may still be behind.
    elif entry.change is Change.TERMS:  # So short a descent shows first in training.
        gain = max(gain, (leader.noise - trial.noise) / 2 - _SETTLED * trial.noise)
    for _ in range(_MOST_ROUNDS):
        loss, used = trial.held_out_loss, trial.degrees_of_freedom / trial.n_effective
        used /= trial.local.n_targets
        least = max(
            _SETTLED * min(1, _MANY_ROWS * used), NEGLIGIBLE / (2 * loss + 1e-300)
        )
        is_gaining = gain > least * loss and loss - 2 * gain < to_beat
        is_falling = trial.has_fallen(2 * least, _ROUND)
        is_hopeful = is_falling and gain > -least * loss and loss < 2 * to_beat
        if trial.descent.converged or not (is_gaining or is_hopeful):
            break
        trial = continued(problem, trial, _ROUND, is_rough=True)
        gain = loss - trial.held_out_loss
    return trial
