"""Hermite moments of a target, pooled over whitened patches.

Before order m is estimated, the target's least-squares fit on all lower orders is
taken out. That keeps the expectation and removes most of the variance. It also
makes the residual orthogonal to the lower-order terms of He_m, so that plain
monomials can stand in for the Hermite tensor, on non-Gaussian patches too.

Patches are held as columns, shaped (size, n_rows · n_patches), so that products
of coordinates run along memory.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from .._linalg import least_squares
from .._typing import Array

_CHUNK_ELEMENTS = 200_000


@dataclass(frozen=True)
class Moments:
    columns: Array
    y: Array
    weight: Array  # Sums to 1.

    def within(self, basis: Array) -> "Moments":
        """The moments of the patches' projections on the columns of `basis`."""
        columns = basis.T.astype(self.columns.dtype) @ self.columns
        return Moments(columns, self.y, self.weight)

    def residual(self, order: int) -> Array:
        """y less its fit on the pooled polynomials of degree up to `order`, 1 or 2."""
        patches = self.columns.reshape(len(self.columns), len(self.y), -1)
        features = [self._pool(self.columns).T]
        if order == 2:
            by_row = patches.transpose(1, 0, 2)
            left, right = pairs(len(patches))
            if patches.shape[2] == 1:
                features.append(by_row[:, left, 0] * by_row[:, right, 0])
            else:
                features.append((by_row @ by_row.swapaxes(1, 2).copy())[:, left, right])
        design = np.hstack(features, dtype=float)
        design -= self.weight @ design
        root = np.sqrt(self.weight)
        design *= root[:, None]
        y = root * (self.y - self.weight @ self.y)
        return (y - design @ least_squares(design, y, 1e-6)) / (root + 1e-300)

    def first(self) -> Array:
        return self.columns @ self._pull(self.y - self.weight @ self.y)

    def second(self, n_steps: int) -> Array:
        """The matrix of the target's best quadratic fit, up to a positive factor.

        The first conjugate-gradient step gives M_2. The later ones take out its
        sampling noise, without forming a regression on size² features.
        """
        error = self.residual(1)
        matrix = direction = gradient = self._outer(error)
        matrix = 0 * matrix
        for remaining in reversed(range(n_steps)):
            image = direction.astype(self.columns.dtype) @ self.columns
            change = self._pool(np.einsum("kn,kn->n", image, self.columns))
            change = change - self.weight @ change
            size = np.vdot(gradient, gradient)
            length = size / (self.weight @ change**2 + 1e-300)
            matrix = matrix + length * direction
            if remaining:
                error = error - length * change
                gradient = self._outer(error)
                turn = np.vdot(gradient, gradient) / (size + 1e-300)
                direction = gradient + turn * direction
        return matrix

    def third(self, error: Array, left: Array, right: Array) -> Array:
        """M_3 with two modes contracted: column c is M_3(·, left[:, c], right[:, c])."""
        dtype, pull = self.columns.dtype, self._pull(error)
        left, right = left.T.astype(dtype), right.T.astype(dtype)
        result = np.zeros((len(self.columns), len(left)))
        for part in self._chunks(len(left)):
            columns = self.columns[:, part]
            result += (columns * pull[part]) @ ((left @ columns) * (right @ columns)).T
        return result

    def paired(self, error: Array, order: int) -> Array:
        """M_3 or M_4, flattened so that each column stands for a pair of modes."""
        left, right = pairs(len(self.columns))
        pull, result = self._pull(error), 0.0
        for part in self._chunks(len(left)):
            columns = self.columns[:, part]
            products = columns[left] * columns[right]
            rest = columns if order == 3 else products
            result = result + ((rest * pull[part]) @ products.T).astype(float)
        return np.asarray(result)

    def _outer(self, error: Array) -> Array:
        return ((self.columns * self._pull(error)) @ self.columns.T).astype(float)

    def _pull(self, error: Array) -> Array:
        """Each patch's weight in a moment of `error`."""
        n_patches = self.columns.shape[1] // len(self.y)
        return np.repeat((self.weight * error).astype(self.columns.dtype), n_patches)

    def _pool(self, values: Array) -> Array:
        n_patches = self.columns.shape[1] // len(self.y)
        sums = values.reshape(-1, n_patches).dot(np.ones(n_patches, values.dtype))
        return sums.reshape(*values.shape[:-1], -1)

    def _chunks(self, height: int) -> list[slice]:
        size = max(_CHUNK_ELEMENTS // height, 1024)
        return [slice(i, i + size) for i in range(0, self.columns.shape[1], size)]


@cache
def pairs(size: int) -> tuple[Array, Array]:
    """The index pairs i <= j."""
    left, right = np.triu_indices(size)
    return left, right
