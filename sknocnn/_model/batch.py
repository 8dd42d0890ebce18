"""A block of rows as the network reads it, in a frame."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._device import (
    beside,
    cast,
    like,
    namespace,
    placement,
    take,
    to_host,
    to_numpy,
)
from .._typing import Array
from .frame import Frame


class Batch:
    """Patches are whitened once, for a block that many steps will read.

    They are rounded to `dtype` last, so that the rounding ignores the units of X.
    """

    def __init__(
        self,
        frame: Frame,
        X: Array,
        dtype: Any = np.float64,
        missing: Array | None = None,
    ) -> None:
        self.frame, self.X, self.dtype = frame, frame.layout.ready(X), np.dtype(dtype)
        self.missing = missing  # As in a block.
        self.groups, self.xp = frame.layout.groups(X), namespace(X)

    def __len__(self) -> int:
        return self.X.shape[0]

    def put(self, values: Array) -> Array:
        """Host values, beside the block and in its precision."""
        return beside(values.astype(self.dtype), self.X)

    @cached_property
    def features(self) -> Array:
        """Shaped (n_patches in the block, frame.size)."""
        frame, patches = self.frame, self.frame.layout.extract(self.X).values
        shape = frame.size, patches.shape[0]
        features = self.xp.ones(shape, **placement(patches, self.dtype))
        deviations = patches.T - beside(frame.centre[:, None], patches)
        features[:-1, :] = like(beside(frame.basis.T, patches) @ deviations, features)
        return features.T

    @cached_property
    def bias_free_features(self) -> Array:
        return self.project(self.frame.bias_free).T

    def project(self, kernels: Array) -> Array:
        """Shaped (n_kernels, n_patches in the block)."""
        return self.put(kernels) @ self.features.T

    def back_project(self, values: Array) -> Array:
        """The transpose of `project`, on the host."""
        return to_numpy(values @ self.features)

    @cached_property
    def pooled(self) -> Array:
        """Each row's mean patch, whitened: (n_rows, frame.size − 1)."""
        frame, patches = self.frame, self.frame.layout.extract(self.X).values
        by_row = self.xp.reshape(patches, (len(self), -1, patches.shape[1]))
        shares = np.full(by_row.shape[1], 1 / by_row.shape[1])
        means = beside(shares, patches) @ by_row
        return (means - beside(frame.centre, means)) @ beside(frame.basis, means)

    @cached_property
    def linear_features(self) -> Array:
        return self.frame.linear_features(self.X)

    @cached_property
    def columns(self) -> Array:
        return self._standardised(*self.frame.columns)

    @cached_property
    def controls(self) -> Array:
        return self._standardised(*self.frame.controls)

    @cached_property
    def gaps(self) -> Array:
        matrix = self.frame.gaps
        if self.missing is None:
            return self.xp.zeros((len(self), matrix.shape[1]), **placement(self.X))
        return cast(self.missing) @ beside(matrix, self.X)

    def _standardised(self, index: Array, centre: Array, factor: Array) -> Array:
        values = self.linear_features
        if len(index) < values.shape[1]:
            values = take(values, index, axis=1)
        values = values - beside(centre, values)
        values *= beside(factor, values)
        return values


@dataclass(frozen=True)
class Pass:
    """A forward pass, with what its derivatives need."""

    batch: Batch
    hidden: Array  # (n_kernels, n_patches in the batch)
    slope: Array
    features: dict[str, Array]  # Of each term.
    raw: Array  # (n_rows, n_outputs)

    @cached_property
    def at_peaks(self) -> Array:
        """1 at the patch where a kernel peaks in each row, and 0 elsewhere."""
        groups, xp = self.batch.groups, self.batch.xp
        places = xp.arange(self.hidden.shape[1], **placement(self.hidden, int))
        return like(places == groups.spread(groups.argmax(self.hidden)), self.hidden)


class RawBatch(Batch):
    """The frame is folded into the kernels, for a block that is read only once."""

    @cached_property
    def _patches(self) -> Array:
        return self.frame.layout.extract(self.X, self.dtype).values

    @cached_property
    def features(self) -> Array:
        return self.project(np.eye(self.frame.size)).T

    def project(self, kernels: Array) -> Array:
        raw = self.put(kernels @ self.frame.to_user)
        z = raw[:, :-1] @ self._patches.T
        z += raw[:, -1:]
        return z

    def back_project(self, values: Array) -> Array:
        sums = values @ self._patches, self.xp.sum(values, axis=1)
        return np.column_stack(to_host(sums)) @ self.frame.to_user.T
