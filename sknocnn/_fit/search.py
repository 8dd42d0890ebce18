"""Where a search stands."""

from dataclasses import dataclass, replace
from functools import cached_property

from .._model.losses import Loss
from .._typing import Array
from .descents import BRIEF_STEPS, refitted
from .judge import choose
from .problem import Problem
from .starts import Starts
from .trial import Trial


@dataclass(frozen=True)
class Search:
    problem: Problem
    starts: Starts
    trials: tuple[Trial, ...] = ()
    winner: Trial | None = None  # Once that is decided.
    is_teacher: bool = False  # Whether the winner explains y, and needs no rival.

    @cached_property
    def chosen(self) -> Trial:
        """The winner; until then, the judge's choice of the trials on the most rows."""
        if self.winner is not None:
            return self.winner
        most = max(len(trial.data.sample) for trial in self.trials)
        rivals = [trial for trial in self.trials if len(trial.data.sample) == most]
        return choose(rivals, self.problem.settings)

    @cached_property
    def on_sample(self) -> Trial:
        """The chosen model on the whole sample, to compare with another search's."""
        problem, chosen = self.problem, self.chosen
        if len(chosen.data.sample) == len(problem.sample):
            return chosen
        return refitted(problem, chosen, problem.compared, BRIEF_STEPS, is_rough=True)

    def losses_under(self, loss: Loss) -> Array:
        """Each held-out row's. Another search's loss may have other units or widths."""
        own, y = self.problem.loss, self.problem.unfilled.sample.block.y
        user_raw = own.offset + own.scale * self.on_sample.held_out.raw
        return loss.deviance((user_raw - loss.offset) / loss.scale, loss.standardise(y))

    def including(self, *trials: Trial) -> "Search":
        return replace(self, trials=(*self.trials, *trials))
