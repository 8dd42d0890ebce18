"""The loss for classes."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import linalg, special

from ..._device import beside, inner, namespace
from ..._typing import Array
from .base import Loss, unseen_share
from .fisher import Fisher, row_totals


@dataclass(frozen=True)
class LogLoss(Loss):
    """y has a column for each class, holding the weight of the row's own class.

    The raw predictions are contrasts, one fewer than the classes, so that the logits
    sum to zero. Two classes give one output: the log odds of the second.
    """

    n_classes: int = 2
    weight: float = 1.0  # Σw² / Σw of the class weights: the loss's own dispersion.
    name = "log_loss"
    has_labels = has_link = True

    @property
    def n_columns(self) -> int:
        return self.n_classes

    @property
    def n_answers(self) -> float:
        return float(np.log2(self.n_classes))

    @cached_property
    def contrasts(self) -> Array:
        if self.n_classes == 2:
            return np.ones((1, 1))
        return linalg.helmert(self.n_classes)

    @property
    def known_dispersion(self) -> float:
        return self.weight

    @property
    def _to_logits(self) -> Array:
        return np.array([[-0.5, 0.5]]) if self.n_classes == 2 else self.contrasts

    def null_fit(self, y: Array, shares: Array, y_range: Array) -> Self:
        # Half a row of each class keeps one that is absent finite.
        logits = np.log(shares @ y + 0.5 * (shares @ y).sum() / len(y))
        weights = y.sum(axis=1)
        weight = shares @ weights**2 / (shares @ weights) if weights.any() else 1
        offset = logits @ np.linalg.pinv(self._to_logits)
        return replace(self, offset=offset, weight=float(weight))

    def smoothed(self, y: Array, counts: Array) -> Self:
        """Each class gives half a row to the others, as in Platt scaling."""
        n_rows = np.bincount(y.argmax(axis=1), counts, self.n_classes)
        return replace(self, smoothing=unseen_share(np.maximum(n_rows, 1)))

    def standardise(self, y: Array) -> Array:
        given = y * beside(self.smoothing, y)
        received = (row_totals(given) - given) / (self.n_classes - 1)
        return y - given + received

    def log_chances(self, user_raw: Array) -> Array:
        if self.n_classes == 2:
            return _log_softmax(beside(self._to_logits.T, user_raw) @ user_raw.T)
        return _log_softmax(user_raw.T)

    def _log_chances(self, raw: Array) -> Array:
        contrasts = raw + beside(self.offset, raw)
        return _log_softmax(beside(self._to_logits.T, raw) @ contrasts.T)

    def deviance(self, raw: Array, y: Array) -> Array:
        return -inner(y, self._log_chances(raw))

    def gradient(self, raw: Array, y: Array) -> Array:
        expected = namespace(raw).exp(self._log_chances(raw)) * row_totals(y)
        return (expected - y) @ beside(self._to_logits.T, raw)

    def fisher(self, raw: Array, y: Array) -> Fisher:
        chances = namespace(raw).exp(self._log_chances(raw))
        if self.n_classes == 2:
            return Fisher(chances[:, :1] * row_totals(y) * chances[:, 1:])
        chances *= row_totals(y)
        return Fisher(chances, self.contrasts)

    def inverse_link(self, user_raw: Array) -> Array:
        return namespace(user_raw).exp(self.log_chances(user_raw))

    def averaged(self, user_raws: Array) -> Array:
        logits = user_raws @ self._to_logits if self.n_classes == 2 else user_raws
        logits = special.logsumexp(special.log_softmax(logits, axis=2), axis=0)
        if self.n_classes == 2:
            return np.diff(logits)
        return logits - logits.mean(axis=1, keepdims=True)


def _log_softmax(logits: Array) -> Array:
    """Reductions are quick only across lines, so each class comes as a line."""
    xp = namespace(logits)
    logits = logits - xp.max(logits, axis=0)
    logits -= xp.log(xp.sum(xp.exp(logits), axis=0))
    return logits.T
