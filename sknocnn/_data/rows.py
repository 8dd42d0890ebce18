"""Every pass over the data: reduce, or concatenate, a function over row blocks."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from itertools import pairwise
from math import prod
from operator import iadd
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .._device import beside, is_foreign, namespace, placement, take, to_host, to_numpy
from .._typing import Array
from .threads import map_reduce

T = TypeVar("T")

_BLOCK_ELEMENTS = 600_000  # Within the cache, yet long enough between turns at the GIL.
_BLOCKS_A_TASK = 4
NO_ROWS = "X has 0 samples, while a minimum of 1 is required."

Shape = tuple[int | None, ...]


class Block(NamedTuple):
    """X is an array of two to four axes, or bags: a 1-D object array of 2-D arrays."""

    X: Array
    y: Array
    weight: Array | None = None
    groups: Array | None = None  # The user's labels, of any type.
    # How many filled gaps a row has in each column of the cells.
    missing: Array | None = None

    @property
    def n_rows(self) -> int:
        return self.y.shape[0]

    def take(self, index: Any) -> "Block":
        return Block._make(None if part is None else _at(part, index) for part in self)

    def weights(self) -> Array:
        if self.weight is None:
            return namespace(self.X).ones(self.n_rows, **placement(self.X))
        return self.weight

    def through_host(self, step: Callable[["Block"], "Block"]) -> "Block":
        """For a step that is written for NumPy alone."""
        found = step(to_host(self))._replace(groups=None)
        parts = (None if part is None else beside(part, self.X) for part in found)
        return Block._make(parts)._replace(groups=self.groups)


def _at(array: Array, rows: Any) -> Array:
    if not is_foreign(array):
        return array[to_numpy(rows)]
    return array[rows, ...] if isinstance(rows, slice) else take(array, rows, axis=0)


def unlabelled(X: Array) -> Block:
    """Rows to predict for: y has no columns."""
    return Block(X, np.empty((X.shape[0], 0)))


def join(*blocks: Block) -> Block:
    """Stack blocks into one."""
    weighted = any(block.weight is not None for block in blocks)
    groups = [block.groups for block in blocks if block.groups is not None]
    like = next((b.missing[:1] for b in blocks if b.missing is not None), None)
    return Block(
        np.concatenate([block.X for block in blocks]),
        np.concatenate([block.y for block in blocks]),
        np.concatenate([block.weights() for block in blocks]) if weighted else None,
        np.concatenate(groups) if groups else None,
        None if like is None else np.concatenate([_missing(b, like) for b in blocks]),
    )


def _missing(block: Block, like: Array) -> Array:
    shape = len(block.y), like.shape[1]
    return np.zeros(shape, like.dtype) if block.missing is None else block.missing


def add(left: tuple[Any, ...], right: tuple[Any, ...]) -> tuple[Any, ...]:
    """Add two tuples entry by entry, into the arrays of the first."""
    return tuple(iadd(a, b) for a, b in zip(left, right, strict=True))


def _of_features(function: Callable[[Array], Array], block: Block) -> Array:
    return function(block.X)


class Rows(ABC):
    """A data set that is only ever touched one block at a time. No block is empty.

    `width` is the number of values that the function holds for each row, or for each
    step of a bag, where that exceeds the data's own. It sets the size of a block.
    """

    @property
    @abstractmethod
    def row_shape(self) -> Shape:
        """`X.shape[1:]`; for bags, (None, n_channels)."""

    @property
    @abstractmethod
    def target_shape(self) -> tuple[int, ...]:
        """`y.shape[1:]`."""

    @abstractmethod
    def reduce(
        self, function: Callable[[Block], T], combine: Any = add, width: int = 0
    ) -> T:
        """Combine the results of `function` on all blocks; by default, sum them."""

    @abstractmethod
    def stack(
        self, function: Callable[[Block], Array], shape: tuple[int, ...], width: int = 0
    ) -> Any:
        """`function(block)`, shaped (n_rows, *shape), over all blocks."""

    def concatenate(
        self, function: Callable[[Array], Array], shape: tuple[int, ...], width: int = 0
    ) -> Any:
        """The same for a function of X alone."""
        return self.stack(partial(_of_features, function), shape, width)

    @abstractmethod
    def strided(self, first: int, step: int) -> "Rows":
        """Every `step`-th row."""


@dataclass(frozen=True)
class ArrayRows(Rows):
    """Rows of an array or a memory map, of any dtype and memory order, or bags."""

    data: Block
    threaded: bool = True

    def __len__(self) -> int:
        return len(self.data.y)

    @property
    def row_shape(self) -> Shape:
        X = self.data.X
        return (None, X[0].shape[1]) if X.dtype == object else X.shape[1:]

    @property
    def target_shape(self) -> tuple[int, ...]:
        return self.data.y.shape[1:]

    def reduce(
        self, function: Callable[[Block], T], combine: Any = add, width: int = 0
    ) -> T:
        data, cuts = self.data, self._cuts(width)
        if len(cuts) == 1:
            return function(data)

        def run(group: list[slice]) -> T:
            blocks = (data.take(cut) for cut in group)
            return reduce(combine, map(function, blocks))

        return self._run(run, cuts, combine)

    def stack(
        self, function: Callable[[Block], Array], shape: tuple[int, ...], width: int = 0
    ) -> Array:
        data, cuts = self.data, self._cuts(width)
        if len(cuts) == 1:
            return function(data)
        result = np.empty((len(self), *shape))

        def run(group: list[slice]) -> None:
            for cut in group:
                result[cut] = function(data.take(cut))

        self._run(run, cuts, lambda *_: None)
        return result

    def strided(self, first: int, step: int) -> "ArrayRows":
        return ArrayRows(self.data.take(slice(first, None, step)))

    @cached_property
    def _bag_ends(self) -> Array:
        return np.fromiter(map(len, self.data.X), int, len(self)).cumsum()

    def _cuts(self, width: int) -> list[slice]:
        """The blocks. They depend on the data alone, and so does every sum."""
        X = self.data.X
        if not len(X):
            raise ValueError(NO_ROWS)
        if X.dtype != object:
            size = _block_size(len(X), prod(X.shape[1:]), width)
            return [slice(i, i + size) for i in range(0, len(X), size)]
        ends = self._bag_ends
        size = _block_size(int(ends[-1]), X[0].shape[1], width)
        # A bag goes to the block in which it starts.
        edges = np.searchsorted(ends, range(size, ends[-1], size)) + 1
        return [slice(*pair) for pair in pairwise(sorted({0, *edges.tolist(), len(X)}))]

    def _run(
        self, run: Callable[[list[slice]], T], cuts: list[slice], combine: Any
    ) -> T:
        """Apply `run` to groups of blocks."""
        step = max(min(_BLOCKS_A_TASK, len(cuts) // 8), len(cuts) // 64, 1)
        tasks = [cuts[i : i + step] for i in range(0, len(cuts), step)]
        if self.threaded:
            return map_reduce(run, tasks, combine)
        return reduce(combine, map(run, tasks))


def _block_size(count: int, own_width: int, width: int) -> int:
    """How many of `count` rows, or steps, make a block."""
    width = max(width, own_width, 1)
    # A Gram matrix needs a few hundred rows to be worth its accumulation.
    most = max(_BLOCK_ELEMENTS // width, min(400, 5 * _BLOCK_ELEMENTS // width), 1)
    n_blocks = -(-count // most)
    if n_blocks <= 1:
        return most
    return -(-count // (n_blocks + n_blocks % 2))  # Even shares for threads.
