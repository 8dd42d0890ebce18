"""An array on a device that answers to NumPy's operators, functions and dtypes.

Host arrays that meet it are copied to its device, and a scalar result comes back.
"""

from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from math import prod
from typing import Any, ClassVar

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from .._typing import Array
from .place import Place, to_numpy


def _method(function: Any) -> Any:
    return lambda self, *args, **options: function(self, *args, **options)


class DeviceArray(NDArrayOperatorsMixin):
    # By NumPy's function, or ufunc and method. Each takes the place first, and may give
    # NotImplemented. What is not here is computed on the host.
    translations: ClassVar[dict[Any, Callable[..., Any]]] = {}

    def __init__(self, native: Any, place: Place) -> None:
        self.native, self.place = native, place
        self.shape: tuple[int, ...] = tuple(native.shape)
        self.dtype = place.numpy_dtypes[native.dtype]
        self.ndim, self.size = len(self.shape), prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Any:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> bool:
        return bool(to_numpy(self.native))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(to_numpy(self.native), dtype)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *args: Any, **options: Any
    ) -> Any:
        (out,) = options.pop("out", [None])
        return self._call((ufunc, method), getattr(ufunc, method), args, options, out)

    def __array_function__(
        self, function: Any, types: Any, args: Any, options: dict[str, Any]
    ) -> Any:
        return self._call(function, function, args, options, options.pop("out", None))

    def _call(self, key: Any, function: Any, args: Any, options: Any, out: Any) -> Any:
        result = NotImplemented
        if key in self.translations:
            result = self.translations[key](self.place, *args, **options)
        if result is NotImplemented:
            result = through_host(function, *args, place=self.place, **options)
        if out is None:
            return result
        out[...] = result
        return out

    def __getitem__(self, key: Any) -> Any:
        if _is_array(key) and key.ndim == 1 and key.dtype != bool:
            return self.take(key, axis=0)
        return wrapped(self.native[self._key(key)], self.place)

    def __setitem__(self, key: Any, values: Any) -> None:
        native = as_native(values, self.place, self.dtype)
        try:
            self.native[self._key(key)] = native
        except IndexError:  # The standard itself does not write by index arrays.
            whole = np.array(self)
            whole[to_host(key)] = to_host(values)
            self.native[...] = self.place.put(whole)

    def _key(self, key: Any) -> Any:
        """The standard wants every axis named."""
        parts = key if isinstance(key, tuple) else (key,)
        if any(map(_is_array, parts)):
            return _mapped(
                lambda p: as_native(p, self.place) if _is_array(p) else p, key
            )
        return parts if any(part is ... for part in parts) else (*parts, ...)

    @property
    def T(self) -> Any:
        return np.transpose(self)

    def transpose(self, *axes: int) -> Any:
        return np.transpose(self, axes or None)

    def reshape(self, *shape: Any) -> Any:
        sizes = tuple(shape[0]) if isinstance(shape[0], tuple) else shape
        return wrapped(self.place.xp.reshape(self.native, sizes), self.place)

    def ravel(self) -> Any:
        return self.reshape(self.size)

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        native = self.place.xp.astype(self.native, self.place.dtype(dtype), copy=copy)
        return DeviceArray(native, self.place)

    def copy(self) -> Any:
        return self.astype(self.dtype)

    all, any, argmax = _method(np.all), _method(np.any), _method(np.argmax)
    min, max = _method(np.min), _method(np.max)
    sum, mean = _method(np.sum), _method(np.mean)
    swapaxes, take = _method(np.swapaxes), _method(np.take)


def wrapped(native: Any, place: Place) -> Any:
    return DeviceArray(native, place) if native.ndim else to_numpy(native)[()]


def as_native(values: Any, place: Place, dtype: Any = None) -> Any:
    """The library's own array, from device or host values."""
    if not isinstance(values, DeviceArray):
        return place.put(values, dtype)
    if dtype is None or values.dtype == dtype:
        return values.native
    return place.xp.astype(values.native, place.dtype(dtype))


def to_host(value: Any) -> Any:
    """With a NumPy array for each device array, also inside tuples and records."""
    return _mapped(
        lambda x: to_numpy(x.native) if isinstance(x, DeviceArray) else x, value
    )


def through_host(function: Any, *args: Any, place: Place, **options: Any) -> Any:
    """Compute with NumPy, and put the numeric arrays of the result in `place`."""

    def fetched(value: Any) -> Any:
        if isinstance(value, DeviceArray):
            value = to_numpy(value.native).view()
            value.flags.writeable = False  # A write to this copy would be lost.
        return value

    def returned(value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            return wrapped(place.put(value), place)
        return value

    options = {name: _mapped(fetched, value) for name, value in options.items()}
    return _mapped(returned, function(*_mapped(fetched, args), **options))


def _mapped(convert: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, tuple | list):
        items = [_mapped(convert, item) for item in value]
        return getattr(value, "_make", type(value))(items)
    if is_dataclass(value) and not isinstance(value, type):
        parts = {f.name: getattr(value, f.name) for f in fields(value)}
        return replace(value, **{k: _mapped(convert, v) for k, v in parts.items()})
    return convert(value)


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | DeviceArray)
