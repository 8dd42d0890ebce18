"""From the containers that users hold, or a Dask chunk of them, to NumPy arrays."""

import re
from collections.abc import Hashable
from typing import Any

import numpy as np
from sklearn.utils import check_array

from .._device import to_numpy
from .._typing import Array

# The names that NumPy, pandas, Arrow and Polars give to such dtypes and values.
_TEMPORAL = "(?i:date|time|period|duration)"


def is_dask(data: Any) -> bool:
    return hasattr(type(data), "__dask_graph__")


def is_clean(data: Any) -> bool:
    """Whether `check_array`, which costs more than a small prediction, has no work."""
    return (
        type(data) in (np.ndarray, np.memmap)
        and data.dtype.kind in "biuf"
        and data.size > 0
    )


def as_numbers(data: Any, name: str, **options: Any) -> Array:
    """A numeric array, with NaN for what is masked. A clean one is never copied.

    `options` go to `check_array`.
    """
    options = {"ensure_2d": False, "allow_nd": True} | options
    if is_clean(data) and (data.ndim > 1 or not options["ensure_2d"]):
        return np.asarray(data)
    refuse_lazy(data, name)
    dtypes = _dtypes(data)
    is_frame = hasattr(data, "iloc") and data.ndim == 2 and data.size
    if is_frame and all(isinstance(t, np.dtype) and t.kind in "iuf" for t in dtypes):
        return data.to_numpy()
    if any(re.match(_TEMPORAL, str(dtype)) for dtype in dtypes):
        raise _dates_error(name)
    try:
        if np.ma.isMaskedArray(data):
            data = np.ma.filled(data.astype(np.result_type(data, np.float32)), np.nan)
        elif any(str(dtype).startswith("decimal") for dtype in dtypes):
            data = data.astype(float)
        array = check_array(data, ensure_all_finite=False, input_name=name, **options)
        if array.dtype.kind in "mM":
            raise _dates_error(name)
        return array if array.dtype.kind in "biuf" else array.astype(float)
    except TypeError as error:
        if "NAType" in str(error):
            return as_numbers(_without_na(data), name, **options)
        if not re.search(f"not '{_TEMPORAL}|DateTime64|TimeDelta64", str(error)):
            raise
        raise _dates_error(name) from error
    except ValueError as error:
        if "with a sequence" in str(error):
            raise ValueError(
                f"{name} has lists in its cells, or rows of unequal length. Give each "
                "value a column of its own, or pass a list of 2-D arrays."
            ) from error
        if "string" not in str(error):
            raise
        raise ValueError(
            f"{name} holds strings, but must be numeric ({error}). Encode or drop them "
            "first, for example with sklearn.preprocessing.OneHotEncoder."
        ) from error


def as_values(data: Any, name: str, labels: bool = False) -> Array:
    """y or the weights as floats; class labels as they are."""
    if not labels:
        return np.asarray(as_numbers(data, name), dtype=float)
    refuse_lazy(data, name)
    if np.ma.is_masked(data):
        return np.where(data.mask, np.nan, data.data.astype(object))
    return np.asarray(data)


def as_groups(groups: Any) -> Any:
    """One label a row. In a list, a tuple is one label, and 1 and "1" are two."""
    if groups is None or is_dask(groups):
        return groups
    if isinstance(groups, list | tuple) and all(
        isinstance(g, Hashable) for g in groups
    ):
        return np.fromiter(groups, object, len(groups))
    if not np.ndim(groups := to_numpy(groups)):
        raise ValueError(f"groups must hold one label for each row, got {groups!r}.")
    return groups


def refuse_lazy(data: Any, name: str) -> None:
    if type(data).__name__ == "LazyFrame":
        raise ValueError(f"{name} is a LazyFrame. Pass {name}.collect().")


def _without_na(data: Any) -> Array:
    cells = np.array(data, object)
    cells[np.frompyfunc(lambda v: type(v).__name__, 1, 1)(cells) == "NAType"] = np.nan
    return cells


def _dtypes(data: Any) -> set[Any]:
    if hasattr(data, "dtype") and len(getattr(data, "shape", ())) < 2:
        return {data.dtype}
    return set(data.dtypes) if hasattr(data, "dtypes") else {getattr(data, "dtype", "")}


def _dates_error(name: str) -> ValueError:
    return ValueError(
        f"{name} holds dates or durations, which have no unit as numbers. Drop them, "
        "or convert them first, to days for example."
    )
