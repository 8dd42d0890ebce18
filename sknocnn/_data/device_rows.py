"""Rows of a PyTorch, CuPy or other array API array, which are read where they lie."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from math import prod
from typing import Any, TypeVar

import array_api_compat as compat
import numpy as np

from .._device import Place, cast, is_foreign, placement, to_host, to_numpy
from .._typing import Array
from .rows import NO_ROWS, Block, Rows, Shape, add

T = TypeVar("T")

# An accelerator needs large blocks to outweigh the cost of starting each operation.
_ACCELERATOR_ELEMENTS, _PROCESSOR_ELEMENTS = 2**28, 2**20
_BYTES_AN_ELEMENT = 256  # With its temporaries, a block takes a tenth of the memory.


@dataclass(frozen=True)
class DeviceRows(Rows):
    """Groups, and labels that are not numbers, stay on the host."""

    data: Block

    @property
    def row_shape(self) -> Shape:
        return tuple(self.data.X.shape[1:])

    @property
    def target_shape(self) -> tuple[int, ...]:
        return tuple(self.data.y.shape[1:])

    def reduce(
        self, function: Callable[[Block], T], combine: Any = add, width: int = 0
    ) -> T:
        """Each block's result comes to the host, and is combined there."""
        blocks = map(self._block, self._cuts(width))
        return reduce(combine, (to_host(function(block)) for block in blocks))

    def stack(
        self, function: Callable[[Block], Array], shape: tuple[int, ...], width: int = 0
    ) -> Any:
        """As an array of the user's own library."""
        X, xp = self.data.X, Place.of(self.data.X).xp
        result = xp.empty((self.data.n_rows, *shape), **placement(X))
        for cut in self._cuts(width):
            result[cut, ...] = function(self._block(cut))
        return result

    def strided(self, first: int, step: int) -> "DeviceRows":
        count = self.data.n_rows
        rows = slice(first, count, step) if first < count else slice(0)
        return DeviceRows(self.data.take(rows))

    def _block(self, cut: slice) -> Block:
        """The standard does not mix whole numbers with floats."""
        block = self.data.take(cut)
        is_float = Place.of(block.X).xp.isdtype(block.X.dtype, "real floating")
        return block if is_float else block._replace(X=cast(block.X))

    def _cuts(self, width: int) -> list[slice]:
        if not (count := self.data.n_rows):
            raise ValueError(NO_ROWS)
        elements, place = _PROCESSOR_ELEMENTS, Place.of(self.data.X)
        if place.is_accelerator:
            elements = min(place.memory // _BYTES_AN_ELEMENT, _ACCELERATOR_ELEMENTS)
        size = max(elements // max(width, prod(self.data.X.shape[1:])), 1)
        return [slice(i, min(i + size, count)) for i in range(0, count, size)]


def on_device(data: Any, place: Place, name: str) -> Any:
    """With no copy if it lies there. Text stays on the host."""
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
    is_known = data.dtype in place.dtypes.values()  # Half precision is not.
    return data if is_known else cast(data, np.float32)
