"""What block code needs besides the array API standard.

A dtype is always named as NumPy names it. A device without double precision uses single
precision in its place.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import array_api_compat as compat
import numpy as np
from scipy import special

from .place import Place, to_numpy

_NUMPY: Any = np.ndarray, np.generic
_SPECIAL = {"torch": "torch.special", "cupy": "cupyx.scipy.special"}


def namespace(array: Any) -> Any:
    """NumPy follows the standard itself, and is quicker without a wrapper."""
    return np if isinstance(array, _NUMPY) else compat.array_namespace(array)


def placement(other: Any, dtype: Any = float) -> dict[str, Any]:
    """The keywords that make a new array on the device of `other`."""
    if isinstance(other, _NUMPY):
        return {"dtype": dtype}
    place = Place.of(other)
    return {"dtype": place.dtype(dtype), "device": place.device}


def beside(values: Any, other: Any) -> Any:
    """The values in the library, and on the device, of `other`."""
    return values if isinstance(other, _NUMPY) else Place.of(other).put(values)


def like(values: Any, other: Any) -> Any:
    """The same, and in the dtype of `other` too."""
    if isinstance(other, _NUMPY):
        return np.asarray(values, other.dtype)
    return namespace(other).astype(beside(values, other), other.dtype, copy=False)


def contiguous(array: Any) -> Any:
    """In C order, which only NumPy is much quicker for."""
    return np.ascontiguousarray(array) if isinstance(array, _NUMPY) else array


def cast(array: Any, dtype: Any = float) -> Any:
    """Copied only if need be."""
    if isinstance(array, _NUMPY):
        return array.astype(dtype, copy=False)
    place = Place.of(array)
    return place.xp.astype(array, place.dtype(dtype), copy=False)


def take(array: Any, index: Any, axis: int) -> Any:
    """The `index` may lie on the host."""
    return namespace(array).take(array, beside(index, array), axis=axis)


def clipped(values: Any, low: Any = None, high: Any = None) -> Any:
    """The bounds may lie on the host."""
    xp = namespace(values)
    if low is not None:
        values = xp.maximum(values, like(low, values))
    return values if high is None else xp.minimum(values, like(high, values))


def inner(left: Any, right: Any) -> Any:
    """Σ left · right over the last axis. `vecdot` would take one line at a time."""
    if isinstance(left, _NUMPY):
        return np.einsum("...k,...k->...", left, right)
    return namespace(left).sum(left * right, axis=-1)


def through_host(function: Callable[[Any], Any], values: Any) -> Any:
    """For a function that is written for NumPy alone."""
    return beside(function(to_numpy(values)), values)


def erf(values: Any) -> Any:
    """The standard lacks it, but PyTorch and CuPy have their own."""
    library = namespace(values).__name__.removeprefix("array_api_compat.")
    if library in _SPECIAL:
        return import_module(_SPECIAL[library]).erf(values)
    return through_host(special.erf, values)
