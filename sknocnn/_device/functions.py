"""The NumPy functions that block code uses, in the words of the array API standard."""

import operator
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np
from scipy import special

from .array import DeviceArray, as_native, through_host, wrapped
from .place import Place, to_numpy

# Unlike the functions, operators take a Python scalar in every library.
_OPERATORS: dict[np.ufunc, Any] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.power: operator.pow,
    np.remainder: operator.mod,
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
    np.equal: operator.eq,
    np.not_equal: operator.ne,
}
_UFUNCS = """abs acos asin asinh atan atanh bitwise_and bitwise_invert bitwise_or ceil
cos cosh exp expm1 floor isfinite isinf isnan log log1p logaddexp logical_and
logical_not logical_or maximum minimum negative sign sin sinh sqrt square tan tanh"""
_SPECIAL = {"torch": "torch.special", "cupy": "cupyx.scipy.special"}
_REDUCTIONS = ("all", "any", "argmax", "max", "mean", "min", "sum")


def special_function(name: str, values: Any) -> Any:
    """One of `scipy.special`, or its twin in the array's own library."""
    if not isinstance(values, DeviceArray):
        return getattr(special, name)(values)
    if (module := _SPECIAL.get(values.place.library)) is None:
        return through_host(getattr(special, name), values, place=values.place)
    return wrapped(getattr(import_module(module), name)(values.native), values.place)


def _translates(*keys: Any) -> Callable[[Any], Any]:
    def register(function: Any) -> Any:
        DeviceArray.translations.update(dict.fromkeys(keys, function))
        return function

    return register


def _dtype(value: Any) -> Any:
    """Python's numbers have none of their own, and adopt an array's."""
    if type(value) in (int, float):
        return type(value)
    return value.dtype if hasattr(value, "dtype") else np.asarray(value).dtype


@cache
def _loop(ufunc: np.ufunc, dtypes: tuple[Any, ...], _: tuple[bool, ...]) -> Any:
    """The dtypes that NumPy computes in. `float` equals a dtype, hence the flags."""
    return ufunc.resolve_dtypes((*dtypes, None))[:-1]


def _promoted(place: Place, values: Any, dtype: Any = None) -> list[Any]:
    if dtype is None:
        dtype = np.result_type(*(getattr(value, "dtype", value) for value in values))
    return [as_native(value, place, dtype) for value in values]


def _elementwise(
    ufunc: np.ufunc, name: str, place: Place, *args: Any, **options: Any
) -> Any:
    dtypes = tuple(map(_dtype, args))
    if options or any(np.dtype(dtype).kind not in "biuf" for dtype in dtypes):
        return NotImplemented
    loop = _loop(ufunc, dtypes, tuple(isinstance(dtype, type) for dtype in dtypes))
    operands = [
        dtype.type(value).item()
        if ufunc in _OPERATORS and not getattr(value, "ndim", np.iterable(value))
        else as_native(value, place, dtype)
        for value, dtype in zip(args, loop, strict=True)
    ]
    return wrapped((_OPERATORS.get(ufunc) or getattr(place.xp, name))(*operands), place)


def _reduction(
    name: str, place: Place, values: Any, axis: Any = None, keepdims: bool = False
) -> Any:
    is_count = name in ("sum", "mean") and values.dtype.kind != "f"
    dtype = {"sum": int, "mean": float}[name] if is_count else None
    native = as_native(values, place, dtype)
    return wrapped(getattr(place.xp, name)(native, axis=axis, keepdims=keepdims), place)


def _filled(fill: Any, place: Place, shape: Any, dtype: Any = None, **_: Any) -> Any:
    shape = tuple(shape) if np.iterable(shape) else (shape,)
    options = {"dtype": place.dtype(dtype), "device": place.device}
    if fill is None:
        return wrapped(place.xp.empty(shape, **options), place)
    return wrapped(place.xp.full(shape, fill, **options), place)


def _filled_like(fill: Any, place: Place, values: Any, dtype: Any = None) -> Any:
    return _filled(fill, place, values.shape, values.dtype if dtype is None else dtype)


def _extreme(name: str, place: Place, values: Any, axis: int = 0) -> Any:
    return _reduction(name, place, values, axis)


def _seen_extreme(name: str, place: Place, values: Any, axis: int = 0) -> Any:
    is_gap, worst = np.isnan(values), np.inf if name == "min" else -np.inf
    found = _reduction(name, place, np.where(is_gap, worst, values), axis)
    return np.where(is_gap.all(axis=axis), np.nan, found)


for _name in (*_UFUNCS.split(), *(ufunc.__name__ for ufunc in _OPERATORS)):
    _ufunc = getattr(np, _name)
    _translates((_ufunc, "__call__"))(partial(_elementwise, _ufunc, _name))
for _name in _REDUCTIONS:
    _translates(getattr(np, _name))(partial(_reduction, _name))
for _name, _fill in (("empty", None), ("zeros", 0), ("ones", 1)):
    _translates(getattr(np, _name))(partial(_filled, _fill))
    _translates(getattr(np, f"{_name}_like"))(partial(_filled_like, _fill))
for _name in ("min", "max"):
    _translates((getattr(np, f"{_name}imum"), "reduce"))(partial(_extreme, _name))
    _translates((getattr(np, f"f{_name}"), "reduce"))(partial(_seen_extreme, _name))


@_translates(np.full)
def _full(
    place: Place, shape: Any, fill_value: Any, dtype: Any = None, **_: Any
) -> Any:
    return _filled(
        fill_value, place, shape, type(fill_value) if dtype is None else dtype
    )


@_translates(np.full_like)
def _full_like(place: Place, values: Any, fill_value: Any) -> Any:
    return _filled_like(fill_value, place, values)


@_translates(np.arange)
def _arange(place: Place, *bounds: int) -> Any:
    return wrapped(place.xp.arange(*bounds, device=place.device), place)


@_translates(np.asarray, np.ascontiguousarray)
def _asarray(place: Place, values: Any, dtype: Any = None) -> Any:
    return wrapped(as_native(values, place, dtype), place)


@_translates((np.matmul, "__call__"))
def _matmul(place: Place, left: Any, right: Any) -> Any:
    dtype = np.result_type(left.dtype, right.dtype)
    # Accelerators multiply no matrices of integers.
    left, right = _promoted(place, (left, right), dtype if dtype.kind == "f" else float)
    return wrapped(left @ right, place)


@_translates(np.vdot)
def _vdot(place: Place, left: Any, right: Any) -> Any:
    return left.ravel() @ right.ravel()


@_translates(np.einsum)
def _einsum(place: Place, subscripts: str, *operands: Any, dtype: Any = None) -> Any:
    if not hasattr(place.xp, "einsum"):  # PyTorch and CuPy have it; the standard, not.
        return NotImplemented
    return wrapped(
        place.xp.einsum(subscripts, *_promoted(place, operands, dtype)), place
    )


@_translates(np.tensordot)
def _tensordot(place: Place, left: Any, right: Any, axes: Any = 2) -> Any:
    if np.iterable(axes):
        axes = tuple(np.atleast_1d(side).tolist() for side in axes)
    product = place.xp.tensordot(*_promoted(place, (left, right)), axes=axes)
    return wrapped(product, place)


@_translates(np.where)
def _where(place: Place, condition: Any, *choices: Any) -> Any:
    chosen = place.xp.where(as_native(condition, place), *_promoted(place, choices))
    return wrapped(chosen, place)


@_translates(np.clip)
def _clip(place: Place, values: Any, low: Any, high: Any) -> Any:
    values = values if low is None else np.maximum(values, low)
    return values if high is None else np.minimum(values, high)


@_translates(np.nan_to_num)
def _nan_to_num(place: Place, values: Any) -> Any:
    largest = np.finfo(values.dtype).max
    return np.clip(np.where(np.isnan(values), 0, values), -largest, largest)


@_translates(np.transpose)
def _transpose(place: Place, values: Any, axes: Any = None) -> Any:
    axes = tuple(axes or reversed(range(values.ndim)))
    return wrapped(place.xp.permute_dims(values.native, axes), place)


@_translates(np.swapaxes)
def _swapaxes(place: Place, values: Any, first: int, second: int) -> Any:
    axes = list(range(values.ndim))
    axes[first], axes[second] = axes[second], axes[first]
    return _transpose(place, values, axes)


@_translates(np.broadcast_to)
def _broadcast_to(place: Place, values: Any, shape: Any) -> Any:
    shape = tuple(shape) if np.iterable(shape) else (shape,)
    return wrapped(place.xp.broadcast_to(values.native, shape), place)


@_translates(np.repeat)
def _repeat(place: Place, values: Any, count: int, axis: int) -> Any:
    axis, shape = axis % values.ndim + 1, values.shape
    column = values.reshape(*shape[:axis], 1, *shape[axis:])
    copies = np.broadcast_to(column, (*shape[:axis], count, *shape[axis:]))
    return copies.reshape(*shape[: axis - 1], shape[axis - 1] * count, *shape[axis:])


@_translates(np.concatenate)
def _concatenate(place: Place, parts: Any, axis: int = 0, dtype: Any = None) -> Any:
    return wrapped(place.xp.concat(_promoted(place, parts, dtype), axis=axis), place)


@_translates(np.stack)
def _stack(place: Place, parts: Any, axis: int = 0, dtype: Any = None) -> Any:
    return wrapped(place.xp.stack(_promoted(place, parts, dtype), axis=axis), place)


@_translates(np.hstack)
def _hstack(place: Place, parts: Any) -> Any:
    return _concatenate(place, parts, min(parts[0].ndim - 1, 1))


@_translates(np.vstack)
def _vstack(place: Place, parts: Any) -> Any:
    return _concatenate(place, [p if p.ndim > 1 else p[None] for p in parts])


@_translates(np.column_stack)
def _column_stack(place: Place, parts: Any) -> Any:
    return _concatenate(place, [p if p.ndim > 1 else p[:, None] for p in parts], 1)


@_translates(np.take)
def _take(place: Place, values: Any, index: Any, axis: int) -> Any:
    natives = as_native(values, place), as_native(index, place)
    return wrapped(place.xp.take(*natives, axis=axis), place)


@_translates(np.take_along_axis)
def _take_along_axis(place: Place, values: Any, index: Any, axis: int) -> Any:
    natives = as_native(values, place), as_native(index, place)
    return wrapped(place.xp.take_along_axis(*natives, axis=axis), place)


@_translates(np.put_along_axis)
def _put_along_axis(
    place: Place, into: Any, index: Any, values: Any, axis: int
) -> None:
    assert (into.ndim, axis) == (2, 1)
    into[np.arange(len(into))[:, None], index] = values


@_translates(np.flatnonzero)
def _flatnonzero(place: Place, values: Any) -> Any:
    return wrapped(place.xp.nonzero(values.ravel().native)[0], place)


@_translates(np.unique)
def _unique(place: Place, values: Any, return_inverse: bool = False) -> Any:
    """The distinct values are few, and come to the host."""
    distinct = np.unique(to_numpy(place.xp.unique_values(values.native)))
    if not return_inverse:
        return distinct
    dtype = int if values.dtype == bool else None  # PyTorch cannot search booleans.
    index = place.xp.searchsorted(*_promoted(place, (distinct, values.copy()), dtype))
    return distinct, wrapped(index, place)


@_translates(np.bincount)
def _bincount(place: Place, index: Any, weights: Any) -> Any:
    """For a few bins. Atomic additions would differ from run to run."""
    return np.array([weights @ (index == i) for i in range(index.max() + 1)])
