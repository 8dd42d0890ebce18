"""The recovery path: descend from the tensor start, and restart if that falls short.

It ends at a teacher: a network that is exact, or identified and lacking nothing.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from .._init.resizing import agree, probe_kernels
from .._model.network import Network
from .._optim.penalty import IDENTIFIED
from .descents import BRIEF_STEPS, continued, descend, refitted
from .lacking import N_PROBES, additions, lacking
from .moves import annealed, simplified, through_wider
from .problem import Problem
from .search import Search
from .starts import Starts
from .trial import CLOSE, NOISELESS, Trial

_DETERMINATION = 0.65  # At a plain teacher's bad minimum, a typical kernel has more.
_SAME_LOSS = 0.05
_PATIENCE, _WIDENING_SHARE = 700, 0.1
# For all annealings of one trial. One costs rows · parameters², and a little besides.
_WORK, _LEAST_WORK = 4.5e8, 1e6


def from_starts(problem: Problem, starts: Starts, given: Sequence[Network]) -> Search:
    """Descend from each `given` network and each start, until one explains y."""
    search = Search(problem, starts)
    for start in chain(given, starts):
        trial = descend(problem, problem.searched, start, n_steps=BRIEF_STEPS)
        if _is_falling(trial):
            trial = continued(problem, trial)
        if not (trial.noise < CLOSE or is_determined(trial)):
            search = search.including(trial)
            continue
        search = tested(search, trial)
        # Tests can miss a weak kernel. Unless the start agrees, a restart must.
        is_confirmed = trial.noise > NOISELESS and agree(start, trial.network)
        if search.is_teacher:
            is_sure = trial.is_exact or is_confirmed
            return search if is_sure else replace(search, winner=None, is_teacher=False)
    return search


def with_restarts(
    search: Search, trials: Sequence[Trial], linear_loss: float, enough: float = 0.0
) -> Search:
    """Restart the best plain one of `trials`, and then the best free one, unless its
    noise is low `enough`."""
    problem = search.problem
    for is_plain in (True, False):
        alike = [trial for trial in trials if trial.network.is_plain == is_plain]
        best = min(alike, key=lambda trial: trial.noise, default=None)
        if best is None or search.is_teacher or not best.noise < 2 * linear_loss:
            continue
        if not (best.is_finished or _is_falling(best) or is_determined(best)):
            continue
        # On scarce rows, the evidence rule would shrink a bad minimum out of sight.
        if not (best.is_finished or _anneals(best)):
            best = continued(problem, best)
        if best.noise > enough:
            best = _restarted_on_few(problem, best, linear_loss)
        search = tested(search, best)
    return search


def _restarted_on_few(problem: Problem, best: Trial, linear_loss: float) -> Trial:
    few = problem.held_for(best.network)
    if len(few.sample) >= len(best.data.sample) or not is_determined(best):
        return restarted(problem, best, linear_loss)
    found = restarted(problem, first := refitted(problem, best, few), linear_loss)
    if found is first:
        return best
    return min(best, refitted(problem, found, best.data), key=lambda t: t.noise)


def restarted(problem: Problem, best: Trial, linear_loss: float) -> Trial:
    """The best of several minima, if this one may be a teacher's bad minimum.

    (digits² / 2 + c / ratio³) · lead² restarts in a row may fail. The more digits of y
    a fit explains, the less likely it is that the rest is noise. The lower the ratio of
    rows to parameters, the more bad minima there are. The lead is the share of a linear
    model's held-out error that the fit removes.
    """
    ratio, size = best.data.rows_a_parameter(best.network), len(best.network.parameters)
    if not (ratio > 1 and is_determined(best)):
        return best
    n_failures, share = 0, 1 if _anneals(best) else _WIDENING_SHARE
    work = share * (best.data.rows.n_rows * size**2 + _LEAST_WORK)
    for attempt in range(int(_WORK / work)):
        digits = max(2, -math.log10(best.noise + 1e-300))
        lead = max(1 - best.noise / (2 * linear_loss + 1e-300), 0)
        patience = (digits**2 / 2 + share * _PATIENCE / ratio**3) * lead**2
        if (
            best.is_finished
            or problem.monitor.has_stopped
            or n_failures >= round(patience)
        ):
            break
        rng = problem.generator("restart", attempt)
        if _anneals(best):
            trial = annealed(problem, best, rng)
        else:
            trial = through_wider(problem, best, rng, extends=attempt % 2 == 0)
        if math.isclose(trial.local.loss, best.local.loss, rel_tol=_SAME_LOSS):
            n_failures += 2  # The same minimum again says more than a worse one.
        elif trial.noise < best.noise:
            best, n_failures = trial, 0
        else:
            n_failures += 1
    return best


def _anneals(trial: Trial) -> bool:
    return trial.network.is_plain and trial.is_scarce


def _is_falling(trial: Trial) -> bool:
    """Whether its loss is next to nothing, or has halved in the last few steps."""
    has_halved = trial.has_fallen(1 / 2, BRIEF_STEPS // 2)
    return trial.noise < CLOSE or (has_halved and trial.beats_a_constant)


def is_determined(trial: Trial) -> bool:
    """Whether the data fix its typical kernel, which a flexible fit's they do not."""
    least = _DETERMINATION if trial.network.is_plain else IDENTIFIED
    is_fixed = trial.beats_a_constant and trial.determination.mean() > least
    return is_fixed and not trial.is_imitation


def tested(search: Search, trial: Trial) -> Search:
    """With a trial and its simplifications, of which the best may be the teacher."""
    best, trials = simplified(search.problem, trial)
    search, problem = search.including(*trials), search.problem
    if problem.settings.allows(best.network) and _explains(problem, best):
        return replace(search, winner=best, is_teacher=True)
    return search


def _explains(problem: Problem, trial: Trial) -> bool:
    """Whether it is finished, or determined with a residual that leans on nothing."""
    network = trial.network
    if trial.is_finished:
        return network.is_plain or not trial.is_forced
    if trial.is_scarce or not is_determined(trial):
        return False
    probes = probe_kernels(network, N_PROBES, problem.generator("probes"))
    return not lacking(problem, trial, additions(problem, network, probes))
