"""A loss's curvature in each row's raw predictions, without a matrix for each row."""

from typing import NamedTuple

import numpy as np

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
        return self.weights * np.maximum(1 - self._chances, 0)

    def times(self, values: Array) -> Array:
        """Of values shaped (..., n_rows, n_outputs)."""
        if self.contrasts is None:
            return values * self.weights.astype(values.dtype)
        contrasts = self.contrasts.astype(values.dtype)
        logits = values @ contrasts
        means = np.einsum("...nc,nc->...n", logits, self._chances.astype(values.dtype))
        logits -= means[..., None]
        logits *= self.weights.astype(values.dtype)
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
        if self.contrasts is None:
            jacobian *= np.sqrt(self.weights[:, :, None]).astype(jacobian.dtype)
        else:
            jacobian = np.nan_to_num(self._roots).astype(jacobian.dtype) @ jacobian
        return jacobian.reshape(len(jacobian) * jacobian.shape[1], jacobian.shape[2])

    @property
    def _chances(self) -> Array:
        return self.weights / (
            self.weights @ np.ones((self.weights.shape[1], 1)) + 1e-300
        )

    @property
    def _roots(self) -> Array:
        assert self.contrasts is not None
        centred = self.contrasts.T - (self._chances @ self.contrasts.T)[:, None]
        return np.sqrt(self.weights)[:, :, None] * centred
