"""Every pass over the data: reduce, or concatenate, a function over row blocks."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from math import prod
from operator import iadd
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .._typing import Array
from .threads import map_reduce

T = TypeVar("T")

_BLOCK_ELEMENTS = 200_000  # Keeps a block and its temporaries in cache.
_BLOCKS_A_TASK = 4
UNREAD = -1


class Block(NamedTuple):
    """Consecutive rows, of which the first is number `start` of the whole set."""

    X: Array
    y: Array
    weight: Array | None = None
    start: int = 0

    def take(self, index: Any, start: int = 0) -> "Block":
        weight = None if self.weight is None else self.weight[index]
        return Block(self.X[index], self.y[index], weight, start)

    def weights(self) -> Array:
        return np.ones(len(self.y)) if self.weight is None else self.weight


def join(*blocks: Block) -> Block:
    """Stack blocks into one."""
    weighted = any(block.weight is not None for block in blocks)
    return Block(
        np.concatenate([block.X for block in blocks]),
        np.concatenate([block.y for block in blocks]),
        np.concatenate([block.weights() for block in blocks]) if weighted else None,
    )


def add(left: tuple[Any, ...], right: tuple[Any, ...]) -> tuple[Any, ...]:
    """Add two tuples entry by entry, into the arrays of the first."""
    return tuple(iadd(a, b) for a, b in zip(left, right, strict=True))


class Rows(ABC):
    """A data set that is only ever touched one block at a time.

    `width` is the number of values that the function holds for each row, where
    that exceeds the row's own length. It sets the size of a block. `UNREAD` says
    that the function only picks rows out of X, so that blocks can be long.
    """

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def reduce(
        self, function: Callable[[Block], T], combine: Any = add, width: int = 0
    ) -> T:
        """Combine the results of `function` on all blocks; by default, sum them."""

    @abstractmethod
    def concatenate(
        self, function: Callable[[Array], Array], n_outputs: int, width: int = 0
    ) -> Any:
        """Stack `function(X)`, shaped (n_rows, n_outputs), over all blocks."""

    @abstractmethod
    def targets(self) -> "Rows":
        """The same rows with no columns in X, for passes that need only y."""

    @abstractmethod
    def strided(self, first: int, step: int) -> "Rows":
        """Every `step`-th row."""


@dataclass(frozen=True)
class ArrayRows(Rows):
    """Rows of an array or a memory map, of any dtype and memory order."""

    data: Block
    threaded: bool = True

    def __len__(self) -> int:
        return len(self.data.y)

    def reduce(
        self, function: Callable[[Block], T], combine: Any = add, width: int = 0
    ) -> T:
        data, size = self.data, self._block_size(width)
        if len(self) <= size:
            return function(data)

        def run(starts: range) -> T:
            blocks = (data.take(slice(i, i + size), data.start + i) for i in starts)
            return reduce(combine, map(function, blocks))

        return self._run(run, size, combine)

    def concatenate(
        self, function: Callable[[Array], Array], n_outputs: int, width: int = 0
    ) -> Array:
        X, size = self.data.X, self._block_size(width)
        if len(self) <= size:
            return function(X)
        result = np.empty((len(self), n_outputs))

        def run(starts: range) -> None:
            for i in starts:
                result[i : i + size] = function(X[i : i + size])

        self._run(run, size, lambda *_: None)
        return result

    def targets(self) -> "ArrayRows":
        return ArrayRows(self.data._replace(X=self.data.X[:, :0]))

    def strided(self, first: int, step: int) -> "ArrayRows":
        return ArrayRows(self.data.take(slice(first, None, step)))

    def _block_size(self, width: int) -> int:
        if width != UNREAD:
            width = max(width, prod(self.data.X.shape[1:]))
        width = max(width, 1)
        # A Gram matrix needs a few hundred rows to be worth its accumulation.
        most = max(_BLOCK_ELEMENTS // width, min(400, 16 * _BLOCK_ELEMENTS // width), 1)
        n_blocks = -(-len(self) // most)
        if n_blocks <= 1:
            return most
        return -(-len(self) // (n_blocks + n_blocks % 2))  # Even shares for threads.

    def _run(self, run: Callable[[range], T], size: int, combine: Any) -> T:
        """Apply `run` to groups of block starts."""
        starts = range(0, len(self), size)
        step = max(min(_BLOCKS_A_TASK, len(starts) // 8), len(starts) // 64, 1)
        tasks = [starts[i : i + step] for i in range(0, len(starts), step)]
        if self.threaded:
            return map_reduce(run, tasks, combine)
        return reduce(combine, map(run, tasks))
