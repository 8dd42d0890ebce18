"""Hermite moments of a target, pooled over whitened patches.

Before order m is estimated, the target's least-squares fit on all lower orders is
taken out. That keeps the expectation and removes most of the variance. It also
makes the residual orthogonal to the lower-order terms of He_m, so that plain
monomials can stand in for the Hermite tensor, on non-Gaussian patches too.

Where patches overlap, a moment also holds every shifted copy of each kernel. A
regression on the monomials tells them apart, by what happens at the ends of the row.

Patches are held as columns, shaped (size, n_patches in all), so that products
of coordinates run along memory.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from math import comb
from operator import add

import numpy as np

from .._data.groups import Groups
from .._data.threads import map_reduce
from .._linalg import least_squares
from .._model.batch import Batch
from .._model.frame import Frame
from .._typing import Array

_CHUNK_ELEMENTS = 200_000
_MOST_MONOMIALS = 600


@dataclass(frozen=True)
class Moments:
    columns: Array
    groups: Groups
    y: Array
    weight: Array  # Sums to 1.
    overlaps: bool = False

    def within(self, basis: Array) -> "Moments":
        """The moments of the patches' projections on the columns of `basis`."""
        columns = basis.T.astype(self.columns.dtype) @ self.columns
        return replace(self, columns=columns)

    def residual(self, order: int) -> Array:
        """y less its fit on the pooled polynomials of degree up to `order`, 1 or 2."""
        root = np.sqrt(self.weight)
        return self._beyond(order, self.y[:, None])[:, 0] / (root + 1e-300)

    def needs_regression(self, order: int) -> bool:
        """Whether patches overlap, and a regression of this order is affordable."""
        count = comb(len(self.columns) + order - 1, order)
        return self.overlaps and count <= min(_MOST_MONOMIALS, len(self.y) / 2)

    def regressed(self, order: int) -> Array:
        """The symmetric tensor of the target's best fit of this order, 2 to 4."""
        shape = (len(self.columns),) * order
        entries = np.sort(np.indices(shape).reshape(order, -1), axis=0)
        monomials, which, counts = np.unique(
            entries.T, axis=0, return_inverse=True, return_counts=True
        )
        sums = [self.groups.sum(self.columns[m].prod(axis=0)) for m in monomials]
        # On this scale a ridge is on the tensor's norm, whatever the basis.
        values = np.column_stack([self.y, np.transpose(sums) * np.sqrt(counts)])
        y, design = np.split(self._beyond(min(order - 1, 2), values), [1], axis=1)
        # The ridge is the share of the signal that a first fit puts down to chance.
        fitted, share = design @ least_squares(design, y), len(counts) / len(y)
        ridge = share * np.sum((y - fitted) ** 2) / (np.sum(fitted**2) + 1e-300)
        solution = least_squares(design, y, ridge)[:, 0] / np.sqrt(counts)
        return solution[which].reshape(shape)

    def _beyond(self, order: int, values: Array) -> Array:
        """What polynomials up to `order` leave of `values`, times the root weights."""
        columns, size = self.columns, len(self.columns)
        features = [self.groups.sum(columns).T]
        if order == 2:
            outer = np.empty((len(self.y), size, size), columns.dtype)
            self.groups.row_products(columns, columns.T, outer)
            features.append(outer[:, *pairs(size)])
        design = np.hstack(features, dtype=float)
        design -= self.weight @ design
        root = np.sqrt(self.weight)[:, None]
        design *= root
        values = root * (values - self.weight @ values)
        return values - design @ least_squares(design, values, 1e-6)

    def first(self) -> Array:
        return self.columns @ self._by_patch(self.y - self.weight @ self.y)

    def second(self, n_steps: int) -> Array:
        """The matrix of the target's best quadratic fit, up to a positive factor.

        The first conjugate-gradient step gives M_2. The later ones take out its
        sampling noise, without forming a regression on size² features.
        """
        error = self.residual(1)
        direction = gradient = self._sum(_outer, error)
        matrix = np.zeros_like(gradient)
        for remaining in reversed(range(n_steps)):
            change = self._quadratic(direction)
            change -= self.weight @ change
            size = np.vdot(gradient, gradient)
            length = size / (self.weight @ change**2 + 1e-300)
            matrix += length * direction
            if remaining:
                error = error - length * change
                gradient = self._sum(_outer, error)
                turn = np.vdot(gradient, gradient) / (size + 1e-300)
                direction = gradient + turn * direction
        return matrix

    def sliced(self, error: Array, probes: Array) -> Array:
        """The matrices M_3(·, ·, v) for the columns v of `probes`, side by side."""

        def moment(columns: Array, weights: Array) -> Array:
            probed = probes.T.astype(columns.dtype) @ columns * weights
            return np.hstack([_outer(columns, row) for row in probed])

        return self._sum(moment, error)

    def contracted(self, error: Array, span: Array) -> Array:
        """M_3(·, u, v), with a column for each pair of columns u, v of `span`."""

        def moment(columns: Array, weights: Array) -> Array:
            inner = span.T.astype(columns.dtype) @ columns
            return (columns * weights).dot(_products(inner).T)

        return self._sum(moment, error, span.shape[1] ** 2 // 2)

    def paired(self, error: Array, order: int) -> Array:
        """M_3 or M_4, flattened so that each column stands for a pair of modes."""

        def moment(columns: Array, weights: Array) -> Array:
            products = _products(columns)
            return ((columns if order == 3 else products) * weights).dot(products.T)

        return self._sum(moment, error, len(self.columns) ** 2 // 2)

    def _quadratic(self, matrix: Array) -> Array:
        """Each row's sum of xᵀ·matrix·x over its patches x."""
        matrix = matrix.astype(self.columns.dtype)

        def forms(part: slice) -> list[Array]:
            columns = self.columns[:, part]
            return [np.einsum("kn,kn->n", matrix @ columns, columns)]

        values = np.concatenate(map_reduce(forms, self._chunks(0), add))
        return self.groups.sum(values).astype(float)

    def _sum(
        self, moment: Callable[[Array, Array], Array], error: Array, height: int = 0
    ) -> Array:
        """Sum a moment of `error` over chunks; it holds `height` values a patch."""
        weights = self._by_patch(error)
        return map_reduce(
            lambda part: moment(self.columns[:, part], weights[part]).astype(float),
            self._chunks(height),
            add,
        )

    def _by_patch(self, error: Array) -> Array:
        """Each patch's weight in a moment of `error`."""
        weights = (self.weight * error).astype(self.columns.dtype)
        return np.repeat(weights, self.groups.lengths)

    def _chunks(self, height: int) -> list[slice]:
        size = max(_CHUNK_ELEMENTS // max(height, len(self.columns)), 1024)
        return [slice(i, i + size) for i in range(0, self.columns.shape[1], size)]


def pooled_moments(frame: Frame, X: Array, y: Array, weight: Array) -> Moments:
    """Of `y`, over the patches of `X` as the frame whitens them."""
    layout = frame.layout
    size = max(_CHUNK_ELEMENTS // (2 * layout.n_patches * frame.size), 64)
    parts = map_reduce(
        lambda i: [Batch(frame, X[i : i + size], np.float32).features.T[:-1]],
        range(0, len(X), size),
        add,
    )
    overlaps = bool(np.less(layout.stride, layout.tile).any())
    return Moments(np.hstack(parts), layout.groups(X), y, weight, overlaps)


def _outer(columns: Array, weights: Array) -> Array:
    return (columns * weights) @ columns.T


def _products(columns: Array) -> Array:
    left, right = pairs(len(columns))
    return columns[left] * columns[right]


@cache
def pairs(size: int) -> tuple[Array, Array]:
    """The index pairs i <= j."""
    left, right = np.triu_indices(size)
    return left, right
