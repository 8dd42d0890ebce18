"""Rows of a PyTorch, CuPy or other array API array, which are read where they lie."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from math import prod
from typing import Any, TypeVar

import array_api_compat as compat
import numpy as np

from .._device import DeviceArray, Place, is_foreign, to_host, to_numpy
from .._typing import Array
from .rows import NO_ROWS, Block, Rows, Shape, add

T = TypeVar("T")

# An accelerator needs large blocks to outweigh the cost of starting each operation.
_ACCELERATOR_ELEMENTS, _PROCESSOR_ELEMENTS = 2**28, 2**20
_BYTES_AN_ELEMENT = 256  # With its temporaries, a block takes a tenth of the memory.


@dataclass(frozen=True)
class DeviceRows(Rows):
    """The block holds `DeviceArray`s, except for labels that are not numbers."""

    data: Block
    place: Place

    @property
    def row_shape(self) -> Shape:
        return self.data.X.shape[1:]

    @property
    def target_shape(self) -> tuple[int, ...]:
        return self.data.y.shape[1:]

    def reduce(
        self, function: Callable[[Block], T], combine: Any = add, width: int = 0
    ) -> T:
        """Each block's result comes to the host, and is combined there."""
        blocks = map(self.data.take, self._cuts(width))
        return reduce(combine, (to_host(function(block)) for block in blocks))

    def stack(
        self, function: Callable[[Block], Array], shape: tuple[int, ...], width: int = 0
    ) -> Any:
        """As an array of the user's own library."""
        X = self.data.X
        result: Any = np.empty((len(X), *shape), like=X)
        for cut in self._cuts(width):
            result[cut] = function(self.data.take(cut))
        return result.native

    def strided(self, first: int, step: int) -> "DeviceRows":
        count = len(self.data.X)
        rows = slice(first, count, step) if first < count else slice(0)
        return DeviceRows(self.data.take(rows), self.place)

    def _cuts(self, width: int) -> list[slice]:
        if not (count := len(self.data.X)):
            raise ValueError(NO_ROWS)
        elements = _PROCESSOR_ELEMENTS
        if self.place.is_accelerator:
            elements = min(
                self.place.memory // _BYTES_AN_ELEMENT, _ACCELERATOR_ELEMENTS
            )
        size = max(elements // max(width, prod(self.data.X.shape[1:])), 1)
        return [slice(i, min(i + size, count)) for i in range(0, count, size)]


def on_device(data: Any, place: Place, name: str) -> Any:
    """As a `DeviceArray`, with no copy if it lies there. Text stays on the host."""
    if not (is_foreign(data) and Place.of(data) == place):
        data = to_numpy(data)
        if data.dtype.kind not in "biuf":
            return data
        data = place.put(data)
    if not compat.is_writeable_array(data):
        raise TypeError(
            f"{name} is an immutable array ({place}), which is not supported. Use "
            "PyTorch or CuPy, or convert it with numpy.asarray."
        )
    if compat.is_torch_array(data):
        if data.is_sparse or "sparse" in str(data.layout):
            raise TypeError(f"Sparse {name} is not supported. Use {name}.to_dense().")
        data = data.detach()
    if place.xp.isdtype(data.dtype, "complex floating"):
        raise ValueError(f"Complex data not supported, but {name} is complex.")
    if data.dtype not in place.numpy_dtypes:  # Such as half precision.
        data = place.xp.astype(data, place.xp.float32)
    return DeviceArray(data, place)
