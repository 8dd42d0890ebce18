"""Rows of Dask collections. Imported only when such data arrive.

Each chunk is reduced on its worker by the in-memory code, and the results are
combined there too. Nothing is persisted, so a lost worker's share is recomputed.
"""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import accumulate
from typing import Any, TypeVar

import dask
import dask.array as da
import numpy as np

from .._typing import Array
from .rows import NO_ROWS, ArrayRows, Block, Rows, Shape, add
from .threads import serial_blas

T = TypeVar("T")

_FAN_IN = 8


@dataclass(frozen=True)
class DaskRows(Rows):
    """X as an array with whole rows in each chunk, and the chunks to reduce over.

    A chunk is a tuple of delayed values, the first of them from X. Its worker makes a
    block of them with `read`.
    """

    X: Any
    chunks: list[tuple[Any, ...]]
    read: Callable[..., Block]
    first: int = 0
    step: int = 1
    known_sizes: list[int] = field(default_factory=list)  # Shared by strided views.
    n_targets: int = 1

    @property
    def row_shape(self) -> Shape:
        return self.X.shape[1:]

    @property
    def target_shape(self) -> tuple[int, ...]:
        return (self.n_targets,) if self.n_targets > 1 else ()

    def reduce(
        self, function: Callable[[Block], T], combine: Any = add, width: int = 0
    ) -> T:
        job = dask.delayed(_Job(function, combine, width, self.read), traverse=False)
        parts = [
            dask.delayed(_reduce_chunk)(job, first, self.step, *chunk)
            for first, chunk in zip(self._firsts(), self.chunks, strict=True)
        ]
        while len(parts) > 1:
            parts = [
                dask.delayed(_merge)(job, *parts[i : i + _FAN_IN])
                for i in range(0, len(parts), _FAN_IN)
            ]
        results = parts[0].compute()
        if not results:
            raise ValueError(NO_ROWS)
        return results[0]

    def stack(
        self, function: Callable[[Block], Array], shape: tuple[int, ...], width: int = 0
    ) -> Any:
        job, X = _Job(function, None, width, self.read), self.X
        if len(self.chunks[0]) > 1:  # Only the chunks keep X paired with the rest.
            each = partial(dask.delayed(_map_chunk), job=job, shape=shape)
            pairs = zip(self.chunks, self.known_sizes or X.chunks[0], strict=True)
            parts = [da.from_delayed(each(*c), (n, *shape), float) for c, n in pairs]
            return da.concatenate(parts, allow_unknown_chunksizes=True)
        if self._is_strided:
            X = X.copy().compute_chunk_sizes()[self.first :: self.step]
        return X.map_blocks(
            _map_chunk,
            job=job,
            shape=shape,
            drop_axis=range(1, X.ndim),
            new_axis=range(1, 1 + len(shape)),
            chunks=(X.chunks[0], *shape),
            meta=np.empty((0, *shape)),
        )

    def strided(self, first: int, step: int) -> "DaskRows":
        first = self.first + first * self.step
        return replace(self, first=first, step=step * self.step)

    @property
    def _is_strided(self) -> bool:
        return (self.first, self.step) != (0, 1)

    def _firsts(self) -> list[int]:
        """The first row to read in each chunk."""
        if not self._is_strided:  # Finding the sizes may cost a pass.
            return [0] * len(self.chunks)
        offsets = (self.first - i for i in accumulate(self._sizes()[:-1], initial=0))
        return [max(offset, offset % self.step) for offset in offsets]

    def _sizes(self) -> list[int]:
        if not self.known_sizes:
            sizes = [dask.delayed(len)(chunk[0]) for chunk in self.chunks]
            self.known_sizes.extend(dask.compute(*sizes))
        return self.known_sizes


class _Job:
    """A function and its settings, in a wrapper that Dask does not look inside."""

    def __init__(
        self, function: Any, combine: Any, width: int, read: Any = None
    ) -> None:
        self.function, self.combine = function, combine
        self.width, self.read = width, read


def _reduce_chunk(job: _Job, first: int, step: int, *chunk: Any) -> list[Any]:
    """The result in a list, which is empty if there are no rows."""
    block = job.read(*chunk).take(slice(first, None, step))
    if not len(block.y):
        return []
    with serial_blas(), np.errstate(all="ignore"):
        rows = ArrayRows(block, threaded=False)
        return [rows.reduce(job.function, job.combine, job.width)]


def _merge(job: _Job, *parts: list[Any]) -> list[Any]:
    results = [result for part in parts for result in part]
    # `combine` may write to its first argument, and a task must not alter its input.
    return results and [reduce(job.combine, results[1:], deepcopy(results[0]))]


def _map_chunk(*chunk: Any, job: _Job, shape: tuple[int, ...]) -> Array:
    if not len((block := job.read(*chunk)).y):
        return np.empty((0, *shape))
    with serial_blas():
        return ArrayRows(block, threaded=False).stack(job.function, shape, job.width)
