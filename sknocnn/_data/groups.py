"""Which row each patch of a block belongs to, and reductions over a row's patches.

Values are shaped (..., n_patches in the block), and a row's patches are consecutive.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from .._device import like, namespace, placement
from .._typing import Array

_SHORT = 32  # Along so short an axis, a reduction is slower than a loop over it.
_TINY = 12  # Kernels times patches.


class Groups(ABC):
    n_rows: int
    lengths: Array | int

    @abstractmethod
    def sum(self, values: Array) -> Array:
        """Shaped (..., n_rows)."""

    @abstractmethod
    def argmax(self, values: Array) -> Array:
        """The place in the block of each row's largest value: (..., n_rows)."""

    @abstractmethod
    def by_position(self, values: Array) -> Array:
        """Sums over the patches of one position: (..., n_rows, n_positions)."""

    @abstractmethod
    def row_products(self, left: Array, right: Array, out: Array) -> None:
        """Each row's part of left @ right, into `out`: (n_rows, len(left), width)."""

    def max(self, values: Array) -> Array:
        return namespace(values).take_along_axis(values, self.argmax(values), axis=-1)

    def mean(self, values: Array) -> Array:
        return self.sum(values) / like(self.lengths, values)

    def spread(self, values: Array) -> Array:
        """Give each patch its row's value. One value for all rows stays one."""
        if values.shape[-1] == 1:
            return values
        return namespace(values).repeat(values, self.lengths, axis=-1)


@dataclass(frozen=True)
class EqualGroups(Groups):
    n_rows: int
    lengths: int

    def sum(self, values: Array) -> Array:
        # A product is several times faster than a sum along a short axis.
        xp, ones = namespace(values), like(np.ones(self.lengths), values)
        sums = xp.reshape(values, (-1, self.lengths)) @ ones
        return xp.reshape(sums, (*values.shape[:-1], self.n_rows))

    def max(self, values: Array) -> Array:
        if self.lengths > _SHORT:
            return super().max(values)
        xp, by_row = namespace(values), self.by_position(values)
        return reduce(xp.maximum, (by_row[..., i] for i in range(self.lengths)))

    def argmax(self, values: Array) -> Array:
        xp = namespace(values)
        starts = self.lengths * xp.arange(self.n_rows, **placement(values, int))
        return xp.argmax(self.by_position(values), axis=-1) + starts

    def by_position(self, values: Array) -> Array:
        shape = *values.shape[:-1], self.n_rows, self.lengths
        return namespace(values).reshape(values, shape)

    def row_products(self, left: Array, right: Array, out: Array) -> None:
        xp = namespace(left)
        # BLAS would take small rows one at a time, and its threads would queue.
        if xp is np and self.lengths == 1:
            np.einsum("jn,nk->njk", left, right, out=out)
        elif xp is np and len(left) * self.lengths <= _TINY:
            left, right = (
                self.by_position(part).swapaxes(1, 2).copy() for part in (left, right.T)
            )
            out[...] = np.einsum("jin,kin->jkn", left, right).transpose(2, 0, 1)
        else:
            left = xp.permute_dims(self.by_position(left), (1, 0, 2))
            right = xp.reshape(right, (self.n_rows, self.lengths, -1))
            if xp is np:
                np.matmul(left, right, out=out)
            else:
                out[...] = left @ right


class UnequalGroups(Groups):
    lengths: Array

    def __init__(self, lengths: Array) -> None:
        self.lengths, self.n_rows = lengths, len(lengths)
        self.starts = np.cumsum(lengths) - lengths

    def sum(self, values: Array) -> Array:
        return np.add.reduceat(values, self.starts, axis=-1)

    def max(self, values: Array) -> Array:
        return np.maximum.reduceat(values, self.starts, axis=-1)

    def argmax(self, values: Array) -> Array:
        peaks = self.spread(self.max(values))
        places = np.where(values < peaks, 0, np.arange(values.shape[-1]))
        return np.maximum.reduceat(places, self.starts, axis=-1)

    def by_position(self, values: Array) -> Array:
        return self.sum(values)[..., None]  # A bag's patches share one position.

    def row_products(self, left: Array, right: Array, out: Array) -> None:
        for rows, places in self._by_length:
            out[rows] = left[:, places].swapaxes(0, 1) @ right[places]

    @cached_property
    def _by_length(self) -> list[tuple[Array, Array]]:
        """The rows of each length, and their patches' places."""
        alike = (np.flatnonzero(self.lengths == n) for n in np.unique(self.lengths))
        return [
            (rows, self.starts[rows, None] + np.arange(self.lengths[rows[0]]))
            for rows in alike
        ]
