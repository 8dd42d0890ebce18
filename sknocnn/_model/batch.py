"""A block of rows as the network reads it, in a frame."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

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
        self.groups = frame.layout.groups(X)

    def __len__(self) -> int:
        return len(self.X)

    @cached_property
    def features(self) -> Array:
        """Shaped (n_patches in the block, frame.size)."""
        patches = self.frame.layout.extract(self.X).values
        features = np.ones((self.frame.size, len(patches)), self.dtype, like=patches)
        features[:-1] = self.frame.basis.T @ (patches.T - self.frame.centre[:, None])
        return features.T

    @cached_property
    def bias_free_features(self) -> Array:
        return (self.frame.bias_free.astype(self.dtype) @ self.features.T).T

    def project(self, kernels: Array) -> Array:
        """Shaped (n_kernels, n_patches in the block)."""
        return kernels.astype(self.dtype) @ self.features.T

    def back_project(self, values: Array) -> Array:
        """The transpose of `project`."""
        return values @ self.features

    @cached_property
    def pooled(self) -> Array:
        """Each row's mean patch, whitened: (n_rows, frame.size − 1)."""
        patches = self.frame.layout.extract(self.X).values
        means = np.einsum("nik->nk", patches.reshape(len(self), -1, patches.shape[1]))
        means *= len(self) / len(patches)
        return (means - self.frame.centre) @ self.frame.basis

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
        if self.missing is None:
            return np.zeros((len(self), self.frame.gaps.shape[1]), like=self.X)
        return self.missing.astype(float) @ self.frame.gaps

    def _standardised(self, index: Array, centre: Array, factor: Array) -> Array:
        values = self.linear_features
        is_all = len(index) == values.shape[1]
        values = (values if is_all else values.take(index, axis=1)) - centre
        values *= factor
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
    def peak_places(self) -> Array:
        return self.batch.groups.argmax(self.hidden)


class RawBatch(Batch):
    """The frame is folded into the kernels, for a block that is read only once."""

    @cached_property
    def _patches(self) -> Array:
        return self.frame.layout.extract(self.X, self.dtype).values

    @cached_property
    def features(self) -> Array:
        return self.project(np.eye(self.frame.size)).T

    @cached_property
    def bias_free_features(self) -> Array:
        return self.project(self.frame.bias_free).T

    def project(self, kernels: Array) -> Array:
        raw = (kernels @ self.frame.to_user).astype(self.dtype)
        z = raw[:, :-1] @ self._patches.T
        z += raw[:, -1:]
        return z

    def back_project(self, values: Array) -> Array:
        raw = np.column_stack([values @ self._patches, values.sum(axis=1)])
        return raw @ self.frame.to_user.T
