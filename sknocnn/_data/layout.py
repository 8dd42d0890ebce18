"""How the columns of a row are cut into patches."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._typing import Array


@dataclass(frozen=True)
class Layout:
    """A row is an image in C order, then covariates. A 1-D row is one pixel high."""

    image: tuple[int, int, int]  # height, width, channels
    tile: tuple[int, int]
    n_covariates: int = 0

    @property
    def grid(self) -> tuple[int, int]:
        """The number of tiles down and across."""
        return -(-self.image[0] // self.tile[0]), -(-self.image[1] // self.tile[1])

    @property
    def n_patches(self) -> int:
        return prod(self.grid)

    @property
    def patch_size(self) -> int:
        return prod(self.tile) * self.image[2] + self.n_covariates

    @cached_property
    def _columns(self) -> Array:
        """The column of X behind each entry of the flattened patches; -1 is padding."""
        (height, width, channels), (down, across) = self.image, self.grid
        padded = np.full((down * self.tile[0], across * self.tile[1], channels), -1)
        padded[:height, :width] = np.arange(prod(self.image)).reshape(self.image)
        tiles = padded.reshape(down, self.tile[0], across, -1).swapaxes(1, 2)
        covariates = prod(self.image) + np.arange(self.n_covariates)
        return np.hstack(
            [tiles.reshape(self.n_patches, -1), np.tile(covariates, (down * across, 1))]
        ).ravel()

    @cached_property
    def _is_consecutive(self) -> bool:
        return np.array_equal(self._columns, np.arange(len(self._columns)))

    def patches(self, X: Array, dtype: DTypeLike = np.float64) -> Array:
        """Cut a block of rows to (n_rows, n_patches, patch_size); a view if it can."""
        if not self._is_consecutive:
            X = X.take(self._columns, axis=1)
            X[:, self._columns < 0] = 0
        X = np.ascontiguousarray(X, dtype=dtype)
        return X.reshape(len(X), self.n_patches, self.patch_size)


def make_layout(
    n_features: int,
    kernel_size: Any,
    input_shape: Any = None,
    n_covariates: int = 0,
    padding: bool = False,
) -> Layout:
    """Check the estimator's shape parameters against the width of X."""
    n_columns = n_features - n_covariates
    if n_columns < 1:
        raise ValueError(
            f"n_covariates={n_covariates} leaves no columns for the patches: X has "
            f"n_features={n_features}. Lower n_covariates."
        )
    if input_shape is None:
        return Layout(
            (1, n_columns, 1), (1, _run(n_columns, kernel_size, padding)), n_covariates
        )

    if not _is_shape(input_shape, (2, 3)):
        raise ValueError(
            "input_shape must be (height, width) or (height, width, channels) in "
            f"positive integers, got {input_shape!r}."
        )
    height, width, channels = (*map(int, input_shape), 1)[:3]
    if height * width * channels != n_columns:
        raise ValueError(
            f"input_shape={input_shape} needs {height * width * channels} columns, but "
            f"X has {n_columns} besides its n_covariates={n_covariates}. Correct "
            "input_shape or n_covariates."
        )
    tile = (height, width) if kernel_size is None else kernel_size
    if not _is_shape(tile, (2,)):
        raise ValueError(
            "With input_shape, kernel_size must be a (height, width) pair of positive "
            f"integers, got {kernel_size!r}. A kernel always spans all channels."
        )
    if tile[0] > height or tile[1] > width:
        raise ValueError(
            f"kernel_size={kernel_size} is larger than input_shape={input_shape}."
        )
    if not padding and (height % tile[0] or width % tile[1]):
        raise ValueError(
            f"kernel_size={kernel_size} does not tile input_shape={input_shape}. Use a "
            f"height in {_divisors(height)} and a width in {_divisors(width)}, or set "
            "padding=True to fill the last tiles with zeros."
        )
    return Layout((height, width, channels), (int(tile[0]), int(tile[1])), n_covariates)


def _run(n_columns: int, kernel_size: Any, padding: bool) -> int:
    """The number of consecutive columns in a patch."""
    if kernel_size is None:
        return n_columns
    if not _is_shape([kernel_size], (1,)):
        raise ValueError(
            f"kernel_size must be a positive integer or None, got {kernel_size!r}. "
            "A (height, width) pair needs input_shape as well."
        )
    if n_columns % kernel_size and not padding:
        raise ValueError(
            f"X has {n_columns} features to cut into patches, which is not divisible "
            f"by kernel_size={kernel_size}. Use one of {_divisors(n_columns)}, or set "
            "padding=True to fill the last patch with zeros."
        )
    return int(kernel_size)


def _is_shape(shape: Any, lengths: tuple[int, ...]) -> bool:
    return (
        isinstance(shape, Sequence | np.ndarray)
        and len(shape) in lengths
        and all(isinstance(size, Integral) and int(size) > 0 for size in shape)
    )


def _divisors(number: int) -> list[int]:
    return [size for size in range(1, number + 1) if number % size == 0]
