"""The coordinates that a fit works in: whitened patches and standardised columns.

Units and offsets drop out here, and nowhere else needs to care about them.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._data.layout import Layout
from .._typing import Array

_TREND_SHAPES = 8
_MOST_SHAPES = 5000  # With more patches, no fit could afford the "detail".


class Standardiser(NamedTuple):
    """Features are (values[:, index] − centre) · factor; a constant's factor is 0."""

    index: Array  # type: ignore[assignment]
    centre: Array
    factor: Array


@dataclass(frozen=True)
class Frame:
    """A patch's features are (patch − centre) @ basis, and then a 1 for the bias.

    Directions in which the data do not vary have no feature.
    """

    layout: Layout
    centre: Array  # (patch_size,)
    basis: Array  # (patch_size, n_directions)
    loadings: Array  # (n_directions, patch_size): features @ loadings + centre.
    support: Array  # (n_directions,): how far the rows allow a kernel along each.
    constants: Array  # (patch_size, any): directions in which no patch varies.
    sum_gain: float  # Gives a feature's sum over a row's patches unit spread.
    mean_gain: float
    columns: Standardiser
    controls: Standardiser
    step_centre: Array  # Taken from each step of a bag before its steps are totalled.
    gaps: Array  # Right-multiplies a block's `missing`, for the gap term's features.

    @property
    def size(self) -> int:
        """The length of a kernel, with its bias."""
        return self.basis.shape[1] + 1

    @cached_property
    def to_user(self) -> Array:
        """Right-multiplies kernels to give the user's, with the bias last."""
        matrix = np.zeros((self.size, len(self.centre) + 1))
        matrix[:-1, :-1], matrix[-1, -1] = self.basis.T, 1
        matrix[:-1, -1] = -self.centre @ self.basis
        return matrix

    @cached_property
    def to_patch(self) -> Array:
        """Right-multiplies features to give the patch back."""
        return np.vstack([self.loadings, self.centre])

    def from_user(self, coef: Array, bias: Array | float = 0.0) -> Array:
        kernels = coef @ self.to_patch.T
        kernels[:, -1] += bias
        return kernels

    @cached_property
    def bias_carrier(self) -> Array:
        """A kernel that gives 1 on every patch, as a constant feature allows; or 0."""
        values = self.centre @ self.constants
        reach = np.abs(self.to_patch).max(axis=0) @ np.abs(self.constants)
        usable = np.flatnonzero(np.abs(values) > 1e-5 * reach)
        if not len(usable):
            return np.zeros(len(self.centre))
        return self.constants[:, usable[0]] / values[usable[0]]

    @cached_property
    def bias_free(self) -> Array:
        """Orthonormal rows that span the kernels that need no bias in user units."""
        if self.bias_carrier.any():
            return np.eye(self.size)
        normal = self.to_user[:, -1] / np.linalg.norm(self.to_user[:, -1])
        mirror = normal + np.eye(self.size)[-1]
        return np.eye(self.size)[:-1] - np.outer(mirror[:-1], mirror / mirror[-1])

    @cached_property
    def suits_single(self) -> bool:
        """Whether rounding raw patches to single precision barely moves the features.

        It does not if an offset dwarfs the spread, or features nearly cancel.
        """
        size, basis = np.abs(self.to_patch).max(axis=0), np.abs(self.basis)
        is_in_range = max(size.max(), basis.max(initial=0)) < 1e15
        return bool(is_in_range and (size @ basis).max(initial=0) < 30)

    @cached_property
    def position_shapes(self) -> dict[str, Array]:
        return position_shapes(self.layout.grid)

    def linear_features(self, X: Array) -> Array:
        features = self.layout.linear_features(X)
        if self.step_centre.any():
            features = features - features[:, -1:] * self.step_centre
        return features


def identity_frame(layout: Layout) -> Frame:
    """The user's own coordinates."""
    size, identity = layout.patch_size, np.eye(layout.patch_size)
    columns, controls = (
        Standardiser(index, np.zeros(len(index)), np.ones(len(index)))
        for index in layout.linear_columns.values()
    )
    axes = np.zeros(size), identity, identity, np.ones(size), identity[:, :0]
    centre, gaps = np.zeros(len(layout.kinds)), np.zeros((len(layout.kinds), 0))
    return Frame(layout, *axes, 1.0, 1.0, columns, controls, centre, gaps)


def position_shapes(grid: tuple[int, int]) -> dict[str, Array]:
    """Cosines over the patches, as columns of unit mean square, less the constant.

    The smoothest few are the "trend", and the rest the "detail".
    """
    down, across = np.indices(grid).reshape(2, -1)
    order = (down**2 + across**2).argsort(kind="stable")[1:]
    order = order[: None if len(order) < _MOST_SHAPES else _TREND_SHAPES]
    rows, columns = map(_cosines, grid, (down[order], across[order]))
    trend, detail = np.split(rows[down] * columns[across], [_TREND_SHAPES], axis=1)
    return {"trend": trend, "detail": detail}


def _cosines(count: int, frequencies: Array) -> Array:
    shapes = np.cos(np.pi * np.outer(np.arange(count) + 0.5, frequencies) / count)
    return shapes / np.sqrt((shapes**2).mean(axis=0))
