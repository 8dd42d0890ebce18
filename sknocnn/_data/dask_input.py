"""Pair the rows of Dask collections. Imported only when such data arrive."""

import warnings
from functools import partial
from math import prod
from typing import Any

import dask
import dask.array as da
import numpy as np

from .._typing import Array
from .checks import require_columns
from .convert import as_numbers, as_values, is_dask
from .dask_order import (
    PERSIST,
    chunks_of,
    require_persisted_together,
    require_same_shuffles,
    shuffles,
)
from .dask_rows import DaskRows
from .rows import Block, unlabelled


def features(X: Any) -> Any:
    """X as an array with whole rows in each chunk. Lengths may stay unknown."""
    X = _array(X, "X")
    split = {axis: -1 for axis in range(1, X.ndim) if X.numblocks[axis] > 1}
    return X.rechunk(split) if split else X


def query(array: Any) -> DaskRows:
    """Rows to predict for, from the result of `features`."""
    chunks = chunks_of(array)
    if shuffles(chunks):
        warnings.warn(
            "X comes from a merge, set_index or shuffle, whose rows may change order "
            f"each time they are computed, and so may the results. {PERSIST}",
            stacklevel=5,
        )
    return DaskRows(array, list(zip(chunks)), _read_features)


def paired(
    X: Any, array: Any, y: Any, weight: Any, groups: Any, labels: bool
) -> DaskRows:
    """Rows of a Dask X, whose `features` are `array`. `weight` may be a scalar."""
    given = {"y": y, "sample_weight": weight, "groups": groups}
    vectors = {k: v for k, v in given.items() if not isinstance(v, float | None)}
    is_label = {"y": labels, "sample_weight": False, "groups": True}
    arrays = {k: _array(v, k, is_label[k]) for k, v in vectors.items()}
    require_persisted_together([X, *vectors.values()])
    columns, sizes = _zipped_frames([X, *vectors.values()]), []
    if columns is None:
        require_same_shuffles([chunks_of(a) for a in (array, *arrays.values())])
        array = _sized(array)
        aligned = [_aligned(vector, name, array) for name, vector in arrays.items()]
        columns = [chunks_of(a) for a in (array, *aligned)]
        sizes = list(array.chunks[0])
    for index, name in enumerate(given, 1):
        if name not in vectors:
            columns.insert(index, [given[name]] * len(columns[0]))
    chunks = list(zip(*columns, strict=True))
    n_targets = prod(arrays["y"].shape[1:])
    read = partial(_read, labels)
    return DaskRows(array, chunks, read, known_sizes=sizes, n_targets=n_targets)


def computed(vector: Any) -> Any:
    """y, the weights or the groups, to go beside an X that is in memory."""
    require_same_shuffles([[], chunks_of(vector)])
    require_persisted_together([None, vector])
    return vector.compute()


def _is_frame(data: Any) -> bool:
    return is_dask(data) and hasattr(data, "to_dask_array")


def _array(data: Any, name: str, labels: bool = False) -> Any:
    """Any input as a Dask array. Its dtypes are checked now, and not on a worker."""
    convert = partial(_convert, name, labels)
    if _is_frame(data):
        meta = convert(data._meta_nonempty)[:0]
        array = data.map_partitions(convert, meta=meta, enforce_metadata=False)
    elif is_dask(data):
        array = da.asarray(data)
        if array.dtype.kind != "O":
            convert(np.zeros(1, array.dtype))
    else:
        array = da.from_array(convert(data), chunks=-1)
    if name != "X":
        require_columns(array.shape, name, labels)
    return array


def _convert(name: str, labels: bool, data: Any) -> Array:
    if labels:
        return as_values(data, name, labels)
    return as_numbers(data, name) if len(data) else np.empty(np.shape(data))


def _zipped_frames(data: list[Any]) -> list[list[Any]] | None:
    """The partitions of each, if all are frames whose partitions correspond."""
    if not all(map(_is_frame, data)):
        return None
    columns = [chunks_of(frame) for frame in data]
    if len(set(map(len, columns))) > 1:
        return None
    require_same_shuffles(columns)
    if set.intersection(*(set(chunks[0].dask) for chunks in columns)):  # One source.
        return columns
    sizes = dask.compute(*([dask.delayed(len)(c) for c in cs] for cs in columns))
    return columns if all(size == sizes[0] for size in sizes) else None


def _sized(array: Any) -> Any:
    # On a copy, since Dask fills the sizes in place.
    return array.copy().compute_chunk_sizes() if np.isnan(array.size) else array


def _aligned(vector: Any, name: str, X: Any) -> Any:
    vector = _sized(vector)
    if len(vector) != len(X):
        raise ValueError(
            f"{name} must hold one value for each of the {len(X)} rows of X, but has "
            f"shape {vector.shape}."
        )
    return vector.rechunk((X.chunks[0], *vector.shape[1:]))


def _read_features(X: Any) -> Block:
    return unlabelled(_convert("X", False, X))


def _read(labels: bool, X: Any, y: Any, weight: Any, groups: Any) -> Block:
    _require_same_rows(X, y, "y")
    if isinstance(weight, float):
        weight = np.full(len(X), weight)
    elif weight is not None:
        _require_same_rows(X, weight, "sample_weight")
    if groups is not None:
        _require_same_rows(X, groups, "groups")
        groups = as_values(groups, "groups", labels=True).ravel()
    if not len(X):
        return _read_features(X)
    if weight is not None:
        weight = as_values(weight, "sample_weight").ravel()
    y = as_values(y, "y", labels)
    return Block(
        as_numbers(X, "X"), y.ravel() if y.size == len(y) else y, weight, groups
    )


def _require_same_rows(X: Any, vector: Any, name: str) -> None:
    """Unrelated indexes are ignored, as in memory. Permuted ones show a mistake."""
    if len(X) != len(vector):
        fault = f"has {len(X)} rows in X, but {len(vector)} in {name}"
    elif (
        hasattr(X, "index")
        and not X.index.equals(vector.index)
        and X.index.isin(vector.index).all()
    ):
        fault = f"has its rows in one order in X, and in another in {name}"
    else:
        return
    raise ValueError(f"The rows cannot be paired: a partition {fault}. {PERSIST}")
