"""Training rows as a fit sees them: only those that count, and with no gaps."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from .._device import namespace
from .checks import require_weights
from .rows import ArrayRows, Block, Rows, add, join

T = TypeVar("T")
Step = Callable[[Block], Block]


@dataclass(frozen=True)
class Training:
    """Rows of positive weight, each block of which first goes through some steps."""

    rows: Rows
    steps: tuple[Step, ...] = ()
    is_held: bool = False  # Whether a copy is kept, so that the steps run only once.

    def then(self, step: Step) -> "Training":
        return replace(self, steps=(*self.steps, step))

    def reduce(
        self, function: Callable[[Block], T], combine: Any = add, width: int = 0
    ) -> T:
        """As `Rows.reduce`; None if no row is left."""
        if self.is_held:
            return self._copy.reduce(function, combine, width)
        apply = partial(_apply, (_with_weight, *self.steps), function)
        return self.rows.reduce(apply, partial(_combine, combine), width)

    def collected(self) -> Block:
        """A copy of the rows, after the steps; None if no row is left."""
        parts = self.reduce(_listed)
        return parts and join(*parts[0])

    @cached_property
    def _copy(self) -> Rows:
        return ArrayRows(replace(self, is_held=False).collected())

    def strided(self, first: int, step: int) -> "Training":
        return replace(self, rows=self.rows.strided(first, step))


def _listed(block: Block) -> tuple[list[Block]]:
    return ([block],)


def _with_weight(block: Block) -> Block:
    if (weight := block.weight) is None:
        return block
    xp = namespace(weight)
    if 0 < xp.min(weight) <= xp.max(weight) < np.inf:
        return block
    require_weights(weight)
    return block.take(xp.nonzero(weight)[0])


def _apply(steps: tuple[Step, ...], function: Any, block: Block) -> Any:
    for step in steps:
        block = step(block)
        if not block.n_rows:
            return None
    return function(block)


def _combine(combine: Any, left: Any, right: Any) -> Any:
    if left is None or right is None:
        return right if left is None else left
    return combine(left, right)
