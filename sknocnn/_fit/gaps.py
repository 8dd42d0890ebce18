"""What a fit does about gaps, beyond filling them with their expected values."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._data.rows import Block
from .._device import is_foreign
from .._inference.prediction import Predictor
from .._model.formula import to_formula
from .._model.losses import RegressionLoss
from .._typing import Array
from .baseline import first_ridge
from .descents import BRIEF_STEPS, descend
from .judge import is_clear
from .problem import Problem
from .recover import from_starts, is_determined
from .search import Search
from .trial import Trial

_TRAINING_DRAWS = 4  # Their errors cancel over the rows.


@dataclass(frozen=True)
class _Unbiased:
    """Fills the gaps, and takes off y what averaging over them adds to a prediction."""

    predictor: Predictor

    def __call__(self, block: Block) -> Block:
        predictor, loss = self.predictor, self.predictor.loss
        assert isinstance(loss, RegressionLoss)
        if is_foreign(block.X):
            return block.through_host(self)
        found = predictor.gaps.completions(block.X, _TRAINING_DRAWS)
        averaged = loss.averaged(predictor.raw_draws(found))
        y = loss.carried(block.y, averaged, predictor.formula.raw(found.X))
        missing = found.missing if block.missing is None else block.missing
        return block._replace(X=found.X, y=y, missing=missing)


def without_bias(search: Search) -> Search:
    """φ of a gap's mean is not the mean of φ. Kernels that the data fix can say by how
    much, and then descend again."""
    problem = search.problem
    is_averaged = problem.survey.has_gaps and not np.any(problem.gaps.is_trained)
    if problem.loss.has_labels or not (is_averaged and search.trials):
        return search
    if not is_determined(pilot := search.chosen):
        return search
    problem = _filled_by(_Unbiased(_predictor(problem, pilot)), problem)
    starts = replace(search.starts, problem=problem)
    return from_starts(problem, starts, [pilot.network])


def with_gap_term(search: Search, settle: Callable[[Problem], Search]) -> Search:
    """If the chosen model or a ridge clearly gains by the term, `settle` it anew."""
    problem = search.problem
    is_allowed = "gaps" in problem.settings.optional and problem.settings.may_be_free
    if search.is_teacher or problem.monitor.has_stopped:
        return search
    if not (is_allowed and problem.frame.gaps.size):
        return search
    chosen = search.on_sample
    losses = _losses_when_averaged(problem, chosen)
    rivals = {t: each for each in _readings(problem) for t in _rivals(each, chosen)}
    best = min(rivals, key=lambda trial: trial.held_out_loss)
    if not is_clear(losses - best.held_out.losses, problem.sample):
        return search
    reading = rivals[best]
    found = settle(replace(reading, frame=reading.frame_of(reading.sample)))
    gains = losses - found.losses_under(problem.loss)
    return found if is_clear(gains, problem.sample) else search


def _losses_when_averaged(problem: Problem, trial: Trial) -> Array:
    """Held out, as its predictions will be made: not at the fills that it has seen."""
    block, loss = problem.unfilled.sample.block, problem.loss
    raw = _predictor(problem, trial).standard_raw(block)
    raw += trial.held_out.raw - trial.data.rows.stack(trial.network.predict)
    return loss.deviance(raw, loss.standardise(block.y))


def _predictor(problem: Problem, trial: Trial) -> Predictor:
    formula = to_formula(trial.network, problem.loss)
    return Predictor(formula, problem.loss, partial(replace, problem.gaps))


def _readings(problem: Problem) -> Iterator[Problem]:
    """With the gap term, and each gap at its expected value or at its column's mean.

    The mean suits a value that never existed, or that is unlike those seen.
    """
    required = problem.settings.required | {"gaps"}
    settings = replace(problem.settings, required=required, may_be_plain=False)
    gaps = replace(problem.gaps, is_trained=problem.frame.gaps.any(axis=1))
    for filler in (gaps, replace(gaps, constants=gaps.moments.mean)):
        yield _filled_by(filler, replace(problem, settings=settings, gaps=filler))


def _rivals(problem: Problem, chosen: Trial) -> Iterator[Trial]:
    data = problem.compared
    yield first_ridge(problem, data)
    if chosen.network.n_kernels:
        network = chosen.network.with_terms([*chosen.network.weights, "gaps"])
        penalty = None if chosen.network.is_plain else chosen.penalty
        n_steps = BRIEF_STEPS // 4
        yield descend(problem, data, network, penalty, n_steps, is_rough=True)


def _filled_by(step: Callable[[Block], Block], problem: Problem) -> Problem:
    rows, filled = problem.unfilled.through(step)
    sample = replace(problem.sample, block=filled.block)
    return replace(problem, rows=rows, sample=sample)
