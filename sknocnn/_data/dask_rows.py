"""Rows of Dask collections. Imported only when such data arrive.

Each chunk is reduced on its worker by the in-memory code, and the results are
combined there too. Nothing is persisted, so a lost worker's share is recomputed.
"""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, TypeVar

import dask
import dask.array as da
import numpy as np

from .._typing import Array
from .rows import ArrayRows, Block, Rows, add
from .threads import serial_blas

T = TypeVar("T")

_FAN_IN = 8


@dataclass(frozen=True)
class DaskRows(Rows):
    """X has whole rows in each chunk. For a reduction, all three are chunked alike."""

    X: Any
    y: Any = None
    weight: Any = None

    def __len__(self) -> int:
        return int(self.X.shape[0])

    def reduce(
        self, function: Callable[[Block], T], combine: Any = add, width: int = 0
    ) -> T:
        job = dask.delayed(_Job(function, combine, width), traverse=False)
        parts = [dask.delayed(_reduce_chunk)(job, *chunk) for chunk in self._chunks]
        while len(parts) > 1:
            parts = [
                dask.delayed(_merge)(combine, parts[i : i + _FAN_IN])
                for i in range(0, len(parts), _FAN_IN)
            ]
        return parts[0].compute()

    def concatenate(
        self, function: Callable[[Array], Array], n_outputs: int, width: int = 0
    ) -> Any:
        return self.X.map_blocks(
            _map_chunk,
            _Job(function, None, width),
            n_outputs,
            chunks=(self.X.chunks[0], (n_outputs,)),
            meta=np.empty((0, n_outputs)),
        )

    def targets(self) -> "DaskRows":
        return self._targets

    def strided(self, first: int, step: int) -> "DaskRows":
        arrays = (self.X, self.y, self.weight)
        return align(*(None if a is None else a[first::step] for a in arrays))

    @cached_property
    def _targets(self) -> "DaskRows":
        no_columns = da.empty((len(self), 0), chunks=(self.X.chunks[0], (0,)))
        return DaskRows(no_columns, self.y, self.weight)

    @cached_property
    def _chunks(self) -> list[tuple[Any, ...]]:
        sizes = self.X.chunks[0]
        columns = [
            [None] * len(sizes) if array is None else array.to_delayed().ravel()
            for array in (self.X, self.y, self.weight)
        ]
        starts = np.cumsum([0, *sizes[:-1]]).tolist()
        chunks = zip(*columns, starts, strict=True)
        return [chunk for chunk, size in zip(chunks, sizes, strict=True) if size]


class _Job:
    """A function and its settings, in a wrapper that Dask does not look inside."""

    def __init__(self, function: Any, combine: Any, width: int) -> None:
        self.function, self.combine, self.width = function, combine, width


def _reduce_chunk(
    job: _Job, X: Array, y: Array, weight: Array | None, start: int
) -> Any:
    rows = ArrayRows(Block(X, y, weight, start), threaded=False)
    with serial_blas(), np.errstate(all="ignore"):
        return rows.reduce(job.function, job.combine, job.width)


def _merge(combine: Any, parts: list[Any]) -> Any:
    # `combine` may write to its first argument, and a task must not alter its input.
    return reduce(combine, parts[1:], deepcopy(parts[0]))


def _map_chunk(X: Array, job: _Job, n_outputs: int) -> Array:
    if not len(X):
        return np.empty((0, n_outputs))
    with serial_blas():
        rows = ArrayRows(Block(X, X[:, :0]), threaded=False)
        return rows.concatenate(job.function, n_outputs, job.width)


def to_array(data: Any, name: str) -> Any:
    """A numeric Dask array from any collection; lengths may stay unknown."""
    if hasattr(data, "to_dask_array"):
        dtypes = data.dtypes if data.ndim == 2 else [data.dtype]
        kinds = {dtype.kind for dtype in dtypes}
        if kinds <= set("biuf"):
            is_single = all(dtype == np.float32 for dtype in dtypes)
            return data.astype(np.float32 if is_single else float).to_dask_array()
    else:
        data = da.asarray(data)
        if data.dtype.kind in "biuf":
            return data
    raise ValueError(
        f"{name} holds strings or other values that are not numeric. Encode or drop "
        "those columns first."
    )


def whole_rows(X: Any) -> Any:
    """X with all its columns in each chunk."""
    return X if X.numblocks[1] == 1 else X.rechunk({1: -1})


def align(X: Any, y: Any, weight: Any) -> DaskRows:
    """Find unknown lengths, and chunk y and the weights as X is."""
    X, y, weight = (None if a is None else _sized(a) for a in (X, y, weight))
    vectors = []
    for name, vector in (("y", y), ("sample_weight", weight)):
        if vector is not None:
            if vector.shape not in ((len(X),), (len(X), 1)):
                raise ValueError(
                    f"{name} must hold one value for each of the {len(X)} rows of X, "
                    f"but has shape {vector.shape}."
                )
            vector = vector[:, 0] if vector.ndim == 2 else vector
            vector = vector.astype(float).rechunk((X.chunks[0],))
        vectors.append(vector)
    if not len(X):
        raise ValueError("X has 0 samples, while a minimum of 1 is required.")
    return DaskRows(whole_rows(X), *vectors)


def _sized(array: Any) -> Any:
    # On a copy, since Dask fills the sizes in place.
    return array.copy().compute_chunk_sizes() if np.isnan(array.size) else array
