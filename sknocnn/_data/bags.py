"""Rows of unequal length: each is a 2-D array, (steps, channels)."""

from operator import attrgetter
from typing import Any

import numpy as np

from .._typing import Array
from .convert import as_numbers


def is_bags(X: Any, expected: bool = False) -> bool:
    """Whether X is a sequence of 2-D items.

    Nested lists that could also be a 3-D array are bags only if bags are `expected`.
    """
    is_list = isinstance(X, list | tuple)
    is_column = getattr(X, "ndim", 0) == 1 and getattr(X, "dtype", None) == "object"
    if not (is_list or is_column):
        return False
    first = next((item for item in X if _depth(item) != 1 or len(item)), None)
    if _depth(first) != 2:
        return False
    if expected or is_column or any(hasattr(item, "shape") for item in X):
        return True
    return len({(len(item), *map(np.size, item)) for item in X}) > 1


def as_bags(X: Any) -> Array:
    """A 1-D object array of numeric bags, which share their channels."""
    if _are_clean(X):
        return np.fromiter(X, object, len(X))
    bags = np.empty(len(X), dtype=object)
    for i, item in enumerate(X):
        name = f"The bag at index {i} of X"
        if _depth(item) and not len(item):
            raise ValueError(f"{name} is empty. Drop it, with its target.")
        if _depth(item) != 2 or _is_ragged(item):
            raise ValueError(f"{name} must be 2-D, with shape (steps, channels).")
        if not np.shape(item)[1]:
            raise ValueError(f"{name} has no channels.")
        bags[i] = bag = as_numbers(item, name)
        if bag.shape[1] != bags[0].shape[1]:
            raise ValueError(
                f"{name} has {bag.shape[1]} channels, but the first has "
                f"{bags[0].shape[1]}. Each bag must have shape (steps, channels)."
            )
    return bags


def _are_clean(X: Any) -> bool:
    """Checking each bag in turn would take longer than predicting for it."""
    if set(map(type, X)) != {np.ndarray}:
        return False
    shapes, dtypes = (set(map(attrgetter(name), X)) for name in ("shape", "dtype"))
    are_tables = all(len(shape) == 2 and all(shape) for shape in shapes)
    are_numbers = all(dtype.kind in "biuf" for dtype in dtypes)
    return are_tables and are_numbers and len({shape[1] for shape in shapes}) == 1


def _depth(item: Any) -> int:
    if isinstance(item, list | tuple):
        return 1 + (_depth(item[0]) if item else 0)
    return len(getattr(item, "shape", ()))


def _is_ragged(item: Any) -> bool:
    return isinstance(item, list | tuple) and len(set(map(np.shape, item))) > 1
