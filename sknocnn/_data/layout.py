"""How a block of rows is cut into patches, and what the linear term reads of it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from math import gcd, prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from .._device import beside, cast, contiguous, like, namespace, take
from .._typing import Array
from .groups import EqualGroups, Groups, UnequalGroups


class Patches(NamedTuple):
    values: Array  # (n_patches in the block, patch_size)
    groups: Groups


class _JoinedBags(np.ndarray):
    """A view that joins its bags only once."""

    @cached_property
    def cells(self) -> Patches:
        bags = self.tolist()
        lengths = np.fromiter(map(len, bags), int, len(bags))
        return Patches(np.concatenate(bags, dtype=float), UnequalGroups(lengths))


@dataclass(frozen=True)
class Layout(ABC):
    """A row is an image in C order. A signal is one pixel high, and a bag has no width.

    Covariates, and then controls, are a table's last columns. In other kinds of row
    they are the last channels, which `image` does not count.
    """

    image: tuple[int, int, int]  # height, width, channels
    tile: tuple[int, int]
    stride: tuple[int, int]
    n_covariates: int = 0
    n_controls: int = 0
    is_table: bool = True
    padding: bool = False
    is_flush: bool = False  # Whether a last patch steps back, to end at the edge.

    @property
    def patch_size(self) -> int:
        return prod(self.tile) * self.image[2] + self.n_covariates

    @property
    def n_extras(self) -> int:
        return self.n_covariates + self.n_controls

    @property
    def is_ragged(self) -> bool:
        return isinstance(self, BagLayout)

    @property
    def window(self) -> tuple[Any, Any]:
        """As the user's `kernel_size` and `stride`."""
        return (
            (self.tile, self.stride)
            if self.image[0] > 1
            else (self.tile[1], self.stride[1])
        )

    @property
    def overlaps(self) -> bool:
        return bool(np.less(self.stride, self.tile).any())

    @property
    def n_patches(self) -> int:
        """In a row; 1 for bags, whose patches all share one position."""
        return prod(self.grid)

    def n_patches_in(self, X: Array) -> int:
        """In all the rows of a block."""
        return int(np.broadcast_to(self.groups(X).lengths, len(X)).sum())

    def ready(self, X: Array) -> Array:
        """The same rows, for a block that will be read more than once."""
        return X

    @property
    @abstractmethod
    def poolings(self) -> tuple[str, ...]:
        """Those that differ by more than a factor; the most natural comes first."""

    @property
    @abstractmethod
    def grid(self) -> tuple[int, int]:
        """The number of patches down and across."""

    @property
    @abstractmethod
    def kinds(self) -> Array:
        """For each column of `cells`, a number that columns of one quantity share."""

    @property
    @abstractmethod
    def entries(self) -> Array:
        """The column of `cells` behind each entry of each patch; -1 is padding."""

    @property
    @abstractmethod
    def linear_columns(self) -> dict[str, Array]:
        """Which of `linear_features` are "columns", and which are "controls"."""

    @abstractmethod
    def cells(self, X: Array) -> Patches:
        """X as one table: a line for each row, or for each step of a bag."""

    @abstractmethod
    def from_cells(self, cells: Patches) -> Array:
        """Rows that have these cells."""

    @abstractmethod
    def groups(self, X: Array) -> Groups:
        """Which row each patch of a block belongs to."""

    @abstractmethod
    def extract(self, X: Array, dtype: DTypeLike = np.float64) -> Patches:
        """The patches of a block of rows; a view if they can be."""

    @abstractmethod
    def linear_features(self, X: Array) -> Array:
        """Shaped (n_rows, n_linear_features)."""

    @abstractmethod
    def cell_slopes(self, slopes: Array, lines: Groups) -> Array:
        """The derivative of linear_features @ slopes; it broadcasts to the cells."""

    @abstractmethod
    def blank_row(self) -> Array:
        """A block of one row of zeros."""

    @abstractmethod
    def require_whole_patch(self, X: Array) -> None:
        """Refuse a row that is shorter than a patch."""


@dataclass(frozen=True)
class GridLayout(Layout):
    """Rows of one shape."""

    @cached_property
    def grid(self) -> tuple[int, int]:
        down, across = (
            int(count_patches(*sizes, self.padding or self.is_flush))
            for sizes in zip(self.image, self.tile, self.stride, strict=False)
        )
        return down, across

    @property
    def poolings(self) -> tuple[str, ...]:
        return ("sum", "max") if self.n_patches > 1 else ("sum",)

    @cached_property
    def _places(self) -> tuple[Array, Array]:
        """The columns of the image, and those of the extras in each pixel."""
        size = prod(self.image)
        if self.is_table:
            extras = size + np.arange(self.n_extras)[None]
            return np.arange(size).reshape(self.image), extras
        height, width, channels = self.image
        n_cells = height * width * (channels + self.n_extras)
        places = np.arange(n_cells).reshape(height * width, -1)
        return places[:, :channels].reshape(self.image), places[:, channels:]

    @cached_property
    def _starts(self) -> list[Array]:
        """Of the patches, down and across."""
        starts = [s * np.arange(n) for s, n in zip(self.stride, self.grid, strict=True)]
        lasts = np.subtract(self.image[:2], self.tile)
        return list(map(np.minimum, starts, lasts)) if self.is_flush else starts

    @cached_property
    def entries(self) -> Array:
        image, extras = self._places
        margins = [(0, a + b) for a, b in zip(self.tile, self.stride, strict=True)]
        padded = np.pad(image, [*margins, (0, 0)], constant_values=-1)
        down, across = (
            starts[:, None] + np.arange(size)
            for starts, size in zip(self._starts, self.tile, strict=True)
        )
        tiles = padded[down[:, None, :, None], across[None, :, None, :]]
        covariates = np.tile(extras[0, : self.n_covariates], (self.n_patches, 1))
        return np.hstack([tiles.reshape(self.n_patches, -1), covariates])

    @cached_property
    def kinds(self) -> Array:
        image, extras = self._places
        down, across = (
            np.arange(size) % gcd(tile, step, int(starts[-1]))
            for size, tile, step, starts in zip(
                self.image, self.tile, self.stride, self._starts, strict=False
            )
        )
        kinds = np.empty(image.size + extras.size, int)
        kinds[image], kinds[extras] = image[down][:, across], extras[0]
        return np.unique(kinds, return_inverse=True)[1]

    @cached_property
    def linear_columns(self) -> dict[str, Array]:
        image, extras = self._places
        covariates, controls = np.split(extras[0], [self.n_covariates])
        return {"columns": np.r_[image.ravel(), covariates], "controls": controls}

    @cached_property
    def _is_consecutive(self) -> bool:
        return np.array_equal(self.entries.ravel(), np.arange(self.entries.size))

    def cells(self, X: Array) -> Patches:
        return Patches(self.linear_features(X), EqualGroups(X.shape[0], 1))

    def from_cells(self, cells: Patches) -> Array:
        return cells.values

    def groups(self, X: Array) -> Groups:
        return EqualGroups(X.shape[0], self.n_patches)

    def extract(self, X: Array, dtype: DTypeLike = np.float64) -> Patches:
        xp, X, entries = namespace(X), self.linear_features(X), self.entries.ravel()
        if self._is_consecutive:
            X = X[:, : len(entries)]
        else:
            X = take(X, entries, axis=1)
            if self.padding:
                X = xp.where(beside(entries < 0, X), like(0, X), X)
        values = xp.reshape(contiguous(cast(X, dtype)), (-1, self.patch_size))
        return Patches(values, self.groups(X))

    def linear_features(self, X: Array) -> Array:
        return X if X.ndim == 2 else namespace(X).reshape(X, (X.shape[0], -1))

    def cell_slopes(self, slopes: Array, lines: Groups) -> Array:
        return slopes

    def blank_row(self) -> Array:
        return np.zeros((1, len(self.kinds)))

    def require_whole_patch(self, X: Array) -> None:
        """The rows' one shape was checked when the layout was made."""


@dataclass(frozen=True)
class BagLayout(Layout):
    """X is an array of objects: tables of (steps, channels), of any length."""

    @property
    def grid(self) -> tuple[int, int]:
        return 1, 1

    @property
    def poolings(self) -> tuple[str, ...]:
        return "sum", "mean", "max"

    @property
    def kinds(self) -> Array:
        return np.arange(self.image[2] + self.n_extras)

    @property
    def entries(self) -> Array:
        own, covariates = np.arange(self.image[2]), np.arange(self.n_covariates)
        return np.r_[np.tile(own, self.tile[1]), len(own) + covariates][None]

    @cached_property
    def linear_columns(self) -> dict[str, Array]:
        n_channels = len(self.kinds)
        means, controls = np.split(self.kinds, [n_channels - self.n_controls])
        totals = n_channels + np.arange(self.image[2])
        return {"columns": np.r_[means, totals, 2 * n_channels], "controls": controls}

    def ready(self, X: Array) -> _JoinedBags:
        return X if isinstance(X, _JoinedBags) else X.view(_JoinedBags)

    def cells(self, X: Array) -> Patches:
        return self.ready(X).cells

    def from_cells(self, cells: Patches) -> Array:
        ends = pairwise([0, *np.cumsum(cells.groups.lengths).tolist()])
        bags = (cells.values[start:end] for start, end in ends)
        return np.fromiter(bags, object, cells.groups.n_rows)

    def groups(self, X: Array) -> UnequalGroups:
        lengths = np.fromiter(map(len, X), int, len(X))
        size, stride = self.tile[1], self.stride[1]
        counts = count_patches(lengths, size, stride, self.padding)
        # A short bag is padded, or refused.
        return UnequalGroups(np.maximum(counts, 1))

    def extract(self, X: Array, dtype: DTypeLike = np.float64) -> Patches:
        steps, bags = self.cells(X)
        size, stride, channels = self.tile[1], self.stride[1], self.image[2]
        if size == stride == 1:
            own = steps[:, : channels + self.n_covariates]
            return Patches(np.ascontiguousarray(own, dtype), bags)
        groups = self.groups(X)
        ends = groups.spread(np.cumsum(bags.lengths))
        order = np.arange(groups.lengths.sum()) - groups.spread(groups.starts)
        first = ends - groups.spread(np.asarray(bags.lengths)) + stride * order
        places = first[:, None] + np.arange(size)
        tiles = steps[np.minimum(places, len(steps) - 1), :channels]
        tiles[places >= ends[:, None]] = 0
        covariates = steps[first, channels : channels + self.n_covariates]
        values = np.hstack([tiles.reshape(len(first), -1), covariates]).astype(dtype)
        return Patches(values, groups)

    def linear_features(self, X: Array) -> Array:
        """Each bag's mean step, then the total of its steps, then their number."""
        steps, bags = self.cells(X)
        totals, lengths = bags.sum(steps.T).T, np.reshape(bags.lengths, (-1, 1))
        return np.hstack([totals / lengths, totals, lengths])

    def cell_slopes(self, slopes: Array, lines: Groups) -> Array:
        of_means, of_totals = np.split(slopes[:-1], 2)
        lengths = np.repeat(lines.lengths, lines.lengths)
        return of_means / lengths[:, None] + of_totals

    def blank_row(self) -> Array:
        return np.fromiter([np.zeros((self.tile[1], len(self.kinds)))], object)

    def require_whole_patch(self, X: Array) -> None:
        size = self.tile[1]
        for index, bag in enumerate(X if size > 1 else ()):
            if len(bag) < size:
                raise ValueError(
                    f"The bag at index {index} of X has {len(bag)} steps, fewer than "
                    f"kernel_size={size}. Drop it, lower kernel_size, or set "
                    "padding=True."
                )


def count_patches(length: Array | int, size: int, stride: int, padding: bool) -> Array:
    """How many patches lie along an axis; with padding, the last may overhang."""
    if not padding:
        return np.asarray((length - size) // stride + 1)
    covering = np.maximum(-((size - length) // stride), 0) + 1
    return np.minimum(covering, -(-length // stride))
