"""The Gauss-Newton matrix as an operator: held whole, or by rows if they are few."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import blas

from .._device import beside, cast, inner, like, namespace, to_numpy
from .._linalg import invert_factor, jittered_cholesky, solve
from .._model.batch import Pass
from .._model.network import Network
from .._typing import Array


class Inverse(ABC):
    """The inverse of a curvature plus a positive diagonal."""

    shift: Array

    @abstractmethod
    def solve(self, right: Array) -> Array:
        """For a vector, or for the columns of a matrix."""

    @abstractmethod
    def determined(self) -> Array:
        """How far the curvature, not the diagonal, fixes each parameter: 0 to 1."""

    @abstractmethod
    def covariances(self, jacobian: Array) -> Array:
        """j · inverse · jᵀ for each j of a stack (n, n_outputs, n_parameters)."""

    def own_covariances(self, jacobian: Array, weights: Array) -> Array:
        """The same for rows that are part of the curvature, with these `weights`."""
        return self.covariances(jacobian)

    def row_covariances(self, network: Network, run: Pass) -> Array:
        """The same for the Jacobian of each row of a pass."""
        return self.covariances(network.jacobian(run))

    @property
    def summary(self) -> "Inverse":
        """What gives its covariances."""
        return self


class Curvature(ABC):
    @abstractmethod
    def diagonal(self) -> Array: ...

    @abstractmethod
    def matvec(self, vector: Array) -> Array: ...

    def dense(self, part: slice = slice(None)) -> Array:
        return self.matvec(np.eye(len(self.diagonal()))[part])[:, part]

    def without_rows(self, n_effective: float) -> "Curvature":
        """What a model may keep, once it has been fitted to so many rows."""
        return self

    @abstractmethod
    def inverse(self, shift: Array) -> Inverse: ...

    @abstractmethod
    def __mul__(self, factor: float) -> "Curvature": ...

    @property
    @abstractmethod
    def resolution(self) -> float:
        """Curvature below this share of the typical is lost in rounding."""

    @cached_property
    def floor(self) -> Array:
        """The least diagonal that can be inverted."""
        diagonal = self.diagonal().astype(float)
        typical = np.sort(diagonal)[len(diagonal) // 2] if len(diagonal) else 0
        return self.resolution * (diagonal + typical) + 1e-100

    def __add__(self, other: "Curvature") -> "Curvature":
        if isinstance(self, ByRows) and isinstance(other, ByRows):
            return from_rows(np.vstack([self.array, other.array]))
        return ByParameters(self.dense() + other.dense())


def from_rows(rows: Array, n_rows_in_all: int = 0) -> Curvature:
    """The curvature rows.T @ rows, which may be one block's part of a larger sum."""
    if max(rows.shape[0], n_rows_in_all) < 0.8 * rows.shape[1]:
        return ByRows(cast(to_numpy(rows)))
    return ByParameters(to_numpy(rows.T @ rows))


@dataclass(frozen=True)
class ByParameters(Curvature):
    array: Array  # (n_parameters, n_parameters)

    def diagonal(self) -> Array:
        return self.array.diagonal()

    def matvec(self, vector: Array) -> Array:
        return self.array @ vector.astype(self.array.dtype)

    def dense(self, part: slice = slice(None)) -> Array:
        return self.array[part, part]

    def inverse(self, shift: Array) -> Inverse:
        if not len(self.array):  # LAPACK takes no empty matrix.
            return ByRows(np.zeros((1, 0))).inverse(shift)
        shift = shift + self.floor
        return _Cholesky(jittered_cholesky(self.array, shift), shift)

    def __mul__(self, factor: float) -> Curvature:
        return ByParameters(self.array * float(factor))

    @property
    def resolution(self) -> float:
        return 20 * float(np.finfo(self.array.dtype).eps)


@dataclass(frozen=True)
class ByRows(Curvature):
    array: Array  # (n_rows, n_parameters); the curvature is array.T @ array.

    def diagonal(self) -> Array:
        return np.einsum("np,np->p", self.array, self.array)

    def matvec(self, vector: Array) -> Array:
        return self.array.T @ (self.array @ vector)

    def dense(self, part: slice = slice(None)) -> Array:
        return self.array[:, part].T @ self.array[:, part]

    def inverse(self, shift: Array) -> Inverse:
        shift = shift + self.floor
        scaled = self.array / np.sqrt(shift)
        return _Woodbury(scaled, jittered_cholesky(scaled @ scaled.T, 1.0), shift)

    def __mul__(self, factor: float) -> Curvature:
        return ByRows(self.array * np.sqrt(factor))

    @property
    def resolution(self) -> float:
        return 1e-9


@dataclass(frozen=True)
class _Cholesky(Inverse):
    factor: Array
    shift: Array

    @cached_property
    def _root(self) -> Array:
        return invert_factor(self.factor)

    def solve(self, right: Array) -> Array:
        return solve(self.factor, right)

    def determined(self) -> Array:
        variances = np.einsum("ij,ij->j", self._root, self._root, dtype=float)
        return np.clip(1 - self.shift * variances, 0, 1)

    def covariances(self, jacobian: Array) -> Array:
        return _sandwiches(self._root, jacobian)


@dataclass(frozen=True)
class _Woodbury(Inverse):
    scaled: Array  # The rows, over the root of the shift.
    factor: Array  # Of I + scaled @ scaled.T.
    shift: Array

    @cached_property
    def _root(self) -> Array:
        return invert_factor(self.factor)

    def solve(self, right: Array) -> Array:
        root = np.sqrt(self.shift)
        right = (right.T / root).T
        left = right - self.scaled.T @ solve(self.factor, self.scaled @ right)
        return (left.T / root).T

    def determined(self) -> Array:
        explained = blas.dtrmm(
            1.0, self._root, self.scaled.T, side=1, lower=1, trans_a=1
        )
        return np.minimum(np.einsum("pn,pn->p", explained, explained), 1)

    def covariances(self, jacobian: Array) -> Array:
        xp = namespace(jacobian)
        scaled = jacobian / beside(np.sqrt(self.shift), jacobian)
        lines = xp.reshape(scaled, (-1, scaled.shape[2]))
        overlaps = xp.reshape(
            lines @ like(self.scaled.T, lines), (*scaled.shape[:2], -1)
        )
        return grams(scaled) - _sandwiches(self._root, overlaps)


def grams(stack: Array) -> Array:
    """j · jᵀ for each j of the stack."""
    if stack.shape[1] == 1:  # A product would take the lines one at a time.
        return inner(stack, stack)[:, :, None]
    return stack @ namespace(stack).matrix_transpose(stack)


def _sandwiches(root: Array, stack: Array) -> Array:
    """j · rootᵀ · root · jᵀ for each j of the stack, where root is lower triangular."""
    xp = namespace(stack)
    lines = xp.reshape(stack, (-1, stack.shape[2])).T
    if xp is np:
        multiply = blas.strmm if root.dtype == np.float32 else blas.dtrmm
        whitened = multiply(1.0, root, lines, lower=True)
    else:
        whitened = like(root, lines) @ lines
    return cast(grams(xp.reshape(whitened.T, stack.shape)))
