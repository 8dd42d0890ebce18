"""A Gauss-Newton matrix in little memory: a dense core, and a Kronecker product.

Across the span of the kernels, a white patch is independent of their slopes. There the
kernels' block is (a matrix over kernels) ⊗ (the identity over directions), and nothing
couples it to the span or to the weights. For independent Gaussian patches that is exact
in the population. A sample's inverse is larger, by a factor that random matrix theory
gives.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._device import cast, like, namespace
from .._typing import Array
from .curvature import ByParameters, Curvature, Inverse, grams

_BISECTIONS = 40


@dataclass(frozen=True)
class Structured(Curvature):
    span: Array  # (size of a kernel, rank): orthonormal columns.
    core: Array  # Over each kernel's coordinates in the span, and then the weights.
    across: Array  # (n_kernels, n_kernels): along any direction outside the span.
    n_equations: float  # The count of independent raw predictions behind it.

    def split(self, vectors: Array) -> tuple[Array, Array]:
        """Lines of parameters, as kernels (m, n_kernels, size) and in the core."""
        xp, count, size = namespace(vectors), len(self.across), len(self.span)
        kernels = xp.reshape(vectors[:, : count * size], (-1, count, size))
        inside = xp.reshape(kernels, (-1, size)) @ like(self.span, vectors)
        inside = xp.reshape(inside, (vectors.shape[0], -1))
        return kernels, xp.concat([inside, vectors[:, count * size :]], axis=1)

    def joined(self, kernels: Array, core: Array) -> Array:
        """The transpose of `split`."""
        inside, weights = np.split(core, [self.n_inside], axis=1)
        inside = inside.reshape(-1, self.span.shape[1]) @ self.span.T
        kernels = kernels + inside.reshape(kernels.shape)
        return np.hstack([kernels.reshape(len(core), -1), weights])

    @property
    def n_inside(self) -> int:
        return len(self.across) * self.span.shape[1]

    def lifted_diagonal(self, core: Array, outside: Array) -> Array:
        """Of a matrix with this core, and this diagonal from outside the span."""
        count, end = len(self.across), self.n_inside
        own = np.einsum(
            "jajb->jab", core[:end, :end].reshape((count, end // count) * 2)
        )
        kernels = outside + (self.span @ own * self.span).sum(axis=2)
        return np.r_[kernels.ravel(), core.diagonal()[end:]]

    def diagonal(self) -> Array:
        outside = np.maximum(1 - (self.span**2).sum(axis=1), 0)
        return self.lifted_diagonal(
            self.core, np.outer(self.across.diagonal(), outside)
        )

    def matvec(self, vector: Array) -> Array:
        kernels, core = self.split(np.atleast_2d(vector))
        outside = self.across @ (kernels - kernels @ self.span @ self.span.T)
        return self.joined(outside, core @ self.core).reshape(vector.shape)

    def inverse(self, shift: Array) -> "StructuredInverse":
        return StructuredInverse(self, shift + self.floor)

    def __mul__(self, factor: float) -> Curvature:
        return replace(self, core=self.core * factor, across=self.across * factor)

    @property
    def resolution(self) -> float:
        return max(ByParameters(self.core).resolution, 1e-12)


class StructuredInverse(Inverse):
    """`solve` inverts the structure. The rest estimate the sample's inverse."""

    def __init__(self, matrix: Structured, shift: Array) -> None:
        self.matrix, self.shift = matrix, shift
        count, size = len(matrix.across), len(matrix.span)
        self._by_direction = shift[: count * size].reshape(count, size).mean(axis=0)
        values, self._axes = np.linalg.eigh(matrix.across)
        self._values = np.maximum(values, 0)[:, None]

    def solve(self, right: Array) -> Array:
        kernels, core = self.matrix.split(np.atleast_2d(right.T))
        (variances, roots), inside = self._unscaled
        turned = (self._axes.T @ kernels).swapaxes(0, 1)
        turned = turned * variances[:, None] - turned @ roots @ roots.swapaxes(1, 2)
        kernels = self._axes @ turned.swapaxes(0, 1)
        solution = self.matrix.joined(kernels, inside.solve(core.T).T)
        return solution.T.reshape(right.shape)

    def determined(self) -> Array:
        _, inside, (variances, roots) = self._sampled
        outside = self._axes**2 @ (variances - (roots**2).sum(axis=2))
        core = inside.solve(np.eye(len(self.matrix.core)))
        return np.clip(
            1 - self.shift * self.matrix.lifted_diagonal(core, outside), 0, 1
        )

    def covariances(self, jacobian: Array) -> Array:
        _, inside, outside = self._sampled
        core, rest = self._parts(jacobian, inside, *outside)
        return core + rest

    def own_covariances(self, jacobian: Array, weights: Array) -> Array:
        # The core holds each row's own line. Outside it, Sherman-Morrison adds that.
        outside, inside, _ = self._sampled
        core, rest = self._parts(jacobian, inside, *outside)
        slack = np.linalg.inv(np.eye(rest.shape[1]) + rest @ weights)
        return slack @ (rest + core @ slack.swapaxes(1, 2))

    def _parts(
        self, jacobian: Array, inside: Inverse, variances: Array, roots: Array
    ) -> tuple[Array, Array]:
        """The covariances that come from the core, and from outside it."""
        xp, shape = namespace(jacobian), (*jacobian.shape[:2], -1)
        kernels, core = self.matrix.split(xp.reshape(jacobian, (-1, jacobian.shape[2])))
        turned = like(self._axes.T, kernels) @ kernels
        taken = xp.permute_dims(turned, (1, 0, 2)) @ like(roots, turned)
        taken = xp.reshape(xp.permute_dims(taken, (1, 0, 2)), shape)
        turned *= like(np.sqrt(variances), turned)
        rest = grams(xp.reshape(turned, shape)) - grams(taken)
        return inside.covariances(xp.reshape(core, shape)), cast(rest)

    @cached_property
    def _unscaled(self) -> tuple[tuple[Array, Array], Inverse]:
        return self._outside(1.0), self._inside(1.0)

    @cached_property
    def _sampled(self) -> tuple[tuple[Array, Array], Inverse, tuple[Array, Array]]:
        """Each part has only the share of the rows that the fit leaves spare: outside
        the core, were it alone; the core; and outside it, beside it."""
        spare = self._spare(0.0)
        inside = self._inside(spare)
        beside = self._spare(float(inside.determined().sum()))
        return self._outside(spare), inside, self._outside(beside)

    def _spare(self, used: float) -> float:
        """The share s for which s = 1 − (degrees of freedom at s) / n_equations."""
        size, rank = self.matrix.span.shape
        low, high = 1e-12, 1.0
        for _ in range(_BISECTIONS):
            middle = (low * high) ** 0.5
            values = middle * self._values
            count = (1 - rank / size) * np.sum(values / (values + self._by_direction))
            is_high = middle > 1 - (count + used) / self.matrix.n_equations
            low, high = (low, middle) if is_high else (middle, high)
        return high

    def _inside(self, scale: float) -> Inverse:
        matrix, end = self.matrix, self.matrix.n_inside
        ridge = (matrix.span.T * self._by_direction) @ matrix.span
        core = matrix.core.astype(float) * scale
        core[:end, :end] += np.kron(np.eye(len(matrix.across)), ridge)
        shift = self.shift[len(matrix.across) * len(matrix.span) :]
        return ByParameters(core).inverse(np.r_[np.zeros(end), shift])

    def _outside(self, scale: float) -> tuple[Array, Array]:
        """On each axis of `across`, it is diag(variances) − roots @ roots.T."""
        variances = 1 / (scale * self._values + self._by_direction)
        spreads = np.sqrt(variances)[:, :, None]
        return variances, spreads * np.linalg.qr(spreads * self.matrix.span)[0]
