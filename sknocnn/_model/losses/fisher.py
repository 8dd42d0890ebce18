"""A loss's curvature in each row's raw predictions, without a matrix for each row."""

from typing import NamedTuple

import numpy as np

from ..._device import beside, clipped, inner, like, namespace
from ..._typing import Array


class Fisher(NamedTuple):
    """Each row's matrix is diag(w), for its line w of `weights`.

    Under a softmax it is A (diag(w) − w wᵀ / Σw) Aᵀ, with A the `contrasts`, and w has
    an entry for each class.
    """

    weights: Array  # (n_rows or 1, n_outputs or n_classes)
    contrasts: Array | None = None

    def weighted(self, shares: Array) -> "Fisher":
        return self._replace(weights=shares[:, None] * self.weights)

    @property
    def diagonal(self) -> Array:
        """Shaped as `weights`: that of the matrix before any contrasts."""
        if self.contrasts is None:
            return self.weights
        return self.weights * clipped(1 - self._chances, low=0)

    def times(self, values: Array) -> Array:
        """Of values shaped (..., n_rows, n_outputs)."""
        if self.contrasts is None:
            return values * like(self.weights, values)
        contrasts = like(self.contrasts, values)
        logits = values @ contrasts
        logits -= inner(logits, like(self._chances, values))[..., None]
        logits *= like(self.weights, values)
        return logits @ contrasts.T

    def dense(self) -> Array:
        """Shaped (n_rows or 1, n_outputs, n_outputs)."""
        if self.contrasts is None:
            return self.weights[:, :, None] * np.eye(self.weights.shape[1])
        roots = self._roots
        return roots.swapaxes(1, 2) @ roots

    def rooted(self, jacobian: Array) -> Array:
        """Lines whose Gram matrix is Σ jᵀ · matrix · j over the rows' Jacobians j.

        It may overwrite `jacobian`, which is (n_rows, n_outputs, n_parameters).
        """
        xp = namespace(jacobian)
        if self.contrasts is None:
            jacobian *= like(xp.sqrt(self.weights[:, :, None]), jacobian)
        else:
            jacobian = like(self._roots, jacobian) @ jacobian
        n_rows, n_lines, size = jacobian.shape
        return xp.reshape(jacobian, (n_rows * n_lines, size))

    @property
    def _chances(self) -> Array:
        return self.weights / (row_totals(self.weights) + 1e-300)

    @property
    def _roots(self) -> Array:
        assert self.contrasts is not None
        xp, axes = namespace(self.weights), beside(self.contrasts.T, self.weights)
        centred = axes - (self._chances @ axes)[:, None, :]
        return xp.sqrt(self.weights)[:, :, None] * centred


def row_totals(values: Array) -> Array:
    """A product is several times faster than a sum along a short axis."""
    return values @ beside(np.ones((values.shape[1], 1)), values)
