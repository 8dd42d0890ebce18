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
from functools import cached_property
from math import comb, factorial
from operator import add

import numpy as np

from .._data.groups import Groups
from .._data.threads import map_reduce
from .._linalg import jittered_cholesky, least_squares, solve
from .._model.frame import Frame
from .._typing import Array
from .monomials import from_near_pairs, pair_products, pairs

_CHUNK_PATCHES = 4000
_MOST_MONOMIALS = 600
_QUADRATIC_STEPS = 8
_SLIGHT_GAIN = 0.25  # A step that explains so little, beside what it leaves, is last.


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

    @cached_property
    def _linear(self) -> tuple[Array, Array]:
        """The rows' centred sums of patches, and the factor of their Gram matrix."""
        sums = self.groups.sum(self.columns).astype(float)
        sums -= (sums @ self.weight)[:, None]
        gram = (sums * self.weight) @ sums.T
        return sums, jittered_cholesky(gram, 1e-9 * gram.diagonal().mean())

    def nonlinear(self, values: Array) -> Array:
        """What a constant and the sum of the patches leave of each row's value."""
        sums, factor = self._linear
        values = values - self.weight @ values
        return values - solve(factor, sums @ (self.weight * values)) @ sums

    def first(self) -> Array:
        return self._linear[0] @ (self.weight * self.y)

    def quadratic_fit(self) -> tuple[Array, Array]:
        """M_2 from the target's best fit by Σ xᵀ·M_2·x / 2, and the error that is left.

        The first conjugate-gradient step is the plain moment. Later ones take out its
        sampling noise, without forming a regression on size² features.
        """
        error = self.nonlinear(self.y)
        matrix, direction = np.zeros((2, len(self.columns), len(self.columns)))
        last_size = np.inf
        for _ in range(_QUADRATIC_STEPS):
            gradient = self._sum(_outer, error)
            size = float(np.vdot(gradient, gradient))
            direction = gradient + size / last_size * direction
            change = self.nonlinear(self._quadratic(direction))
            # An exact line search cannot overshoot, even if the patches hardly vary.
            gain = self.weight @ (error * change)
            length = gain / (self.weight @ change**2 + 1e-300)
            matrix += length * direction
            error, last_size = error - length * change, size
            if length * gain <= _SLIGHT_GAIN * (self.weight @ error**2):
                break
        return 2 * matrix, error

    def needs_regression(self, order: int) -> bool:
        """Whether patches overlap, and a regression of this order is affordable."""
        count = comb(len(self.columns) + order - 1, order)
        return self.overlaps and count <= min(_MOST_MONOMIALS, len(self.y) / 2)

    def regressed(self, order: int) -> Array:
        """M_m from the target's best fit by Σ M_m(x, …, x) / m!, for m from 2 to 4."""
        shape = (len(self.columns),) * order
        entries = np.sort(np.indices(shape).reshape(order, -1), axis=0)
        monomials, which, counts = np.unique(
            entries.T, axis=0, return_inverse=True, return_counts=True
        )
        sums = [self.groups.sum(self.columns[m].prod(axis=0)) for m in monomials]
        # On this scale a ridge is on the tensor's norm, whatever the basis.
        values = np.column_stack([self.y, np.transpose(sums) * np.sqrt(counts)])
        y, design = np.split(self._beyond(order > 2, values), [1], axis=1)
        # The ridge is the share of the signal that a first fit puts down to chance.
        fitted, share = design @ least_squares(design, y), len(counts) / len(y)
        ridge = share * np.sum((y - fitted) ** 2) / (np.sum(fitted**2) + 1e-300)
        solution = least_squares(design, y, ridge)[:, 0] / np.sqrt(counts)
        return factorial(order) * solution[which].reshape(shape)

    def _beyond(self, is_quadratic: bool, values: Array) -> Array:
        """What linear or quadratic fits leave of `values`, times the root weights."""
        features, size = [self._linear[0].T], len(self.columns)
        if is_quadratic:
            outer = np.empty((len(self.y), size, size), self.columns.dtype)
            self.groups.row_products(self.columns, self.columns.T, outer)
            features.append(outer[:, *pairs(size)])
        design, root = np.hstack(features), np.sqrt(self.weight)[:, None]
        design, values = (root * (v - self.weight @ v) for v in (design, values))
        return values - design @ least_squares(design, values, 1e-6)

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
            return columns @ pair_products(inner * weights, inner).T

        return self._sum(moment, error)

    def traced(self, error: Array, span: Array) -> Array:
        """Σ M_4(·, ·, u, u) over the columns u of `span`."""

        def moment(columns: Array, weights: Array) -> Array:
            inner = span.T.astype(columns.dtype) @ columns
            return _outer(columns, weights * (inner**2 - 1).sum(axis=0))

        return self._sum(moment, error)

    def paired(self, error: Array, order: int) -> Array:
        """M_3 or M_4, flattened so that each column stands for a pair of modes."""

        def moment(columns: Array, weights: Array) -> Array:
            near = pair_products(columns * weights, columns, order - 1)
            rest = columns if order == 3 else pair_products(columns, columns)
            return rest @ near.T

        size = len(self.columns)
        return self._sum(moment, error).take(from_near_pairs(size, order))

    def _quadratic(self, matrix: Array) -> Array:
        """Each row's sum of xᵀ·matrix·x over its patches x."""
        matrix = matrix.astype(self.columns.dtype)

        def forms(part: slice) -> list[Array]:
            columns = self.columns[:, part]
            return [np.einsum("kn,kn->n", matrix @ columns, columns)]

        values = np.concatenate(map_reduce(forms, self._chunks, add))
        return self.groups.sum(values).astype(float)

    def _sum(self, moment: Callable[[Array, Array], Array], error: Array) -> Array:
        """A moment's mean over all patches, each weighted by its row's error."""
        length = np.sum(self.weight * self.groups.lengths)
        weights = (self.weight * error / length).astype(self.columns.dtype)
        weights = np.repeat(weights, self.groups.lengths)
        return map_reduce(
            lambda part: moment(self.columns[:, part], weights[part]).astype(float),
            self._chunks,
            add,
        )

    @property
    def _chunks(self) -> list[slice]:
        starts = range(0, self.columns.shape[1], _CHUNK_PATCHES)
        return [slice(start, start + _CHUNK_PATCHES) for start in starts]


def pooled_moments(frame: Frame, X: Array, y: Array, weight: Array) -> Moments:
    """Of `y`, over the patches of `X` as the frame whitens them."""
    layout, groups = frame.layout, frame.layout.groups(X)
    starts = np.r_[0, np.full(len(X), groups.lengths).cumsum()]
    columns = np.empty((frame.size - 1, starts[-1]), np.float32)
    n_rows = max(_CHUNK_PATCHES * len(X) // starts[-1], 1)
    dtype = np.float32 if frame.suits_single else float
    basis, offset = frame.basis.T.astype(dtype), frame.to_user[:-1, -1:].astype(dtype)

    def whiten(row: int) -> None:
        patches = layout.extract(X[row : row + n_rows], dtype).values
        part = columns[:, starts[row] : starts[row] + len(patches)]
        np.add(basis @ patches.T, offset, out=part)

    map_reduce(whiten, range(0, len(X), n_rows), lambda *_: None)
    overlaps = layout.overlaps
    return Moments(columns, groups, y, weight, overlaps)


def _outer(columns: Array, weights: Array) -> Array:
    return (columns * weights) @ columns.T
