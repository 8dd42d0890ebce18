"""What a fit asks of a loss.

A loss works on a standardised target and on standardised raw predictions, shaped
(n_rows, n_outputs), which are 0 for the best constant. The user's raw prediction is
`offset + scale · raw`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from ..._typing import Array
from .fisher import Fisher


def unseen_share(n_seen: Array) -> Array:
    """The chance of an outcome that so many trials never gave (Jeffreys' prior)."""
    return 0.5 / (n_seen + 1)


@dataclass(frozen=True)
class Loss(ABC):
    """With an axis for the targets, each field has an entry for each of them."""

    offset: Any = 0.0
    scale: Any = 1.0
    smoothing: Any = field(default=0.0, kw_only=True)  # See `smoothed`.
    target_weights: Any = field(default=1.0, kw_only=True)  # On each one's deviance.

    name: ClassVar[str]
    is_quadratic: ClassVar[bool] = False
    has_labels: ClassVar[bool] = False  # If not, it has a dispersion to estimate.
    has_link: ClassVar[bool] = False
    has_width: ClassVar[bool] = False
    takes_rates: ClassVar[bool] = False  # With exposures as their weights.

    @property
    def n_targets(self) -> int:
        """A label is one, and each level of a quantile is one."""
        return int(np.size(self.target_weights))

    @property
    def has_target_axis(self) -> bool:
        return np.ndim(self.target_weights) > 0

    @property
    def n_columns(self) -> int:
        """Of y, as the loss reads it."""
        return self.n_targets

    @property
    def n_answers(self) -> float:
        """How many questions a row's y answers."""
        return self.n_targets

    @property
    def contrasts(self) -> Array:
        """Right-multiplies raw predictions to give the user's outputs."""
        return np.eye(self.n_targets)

    @property
    def identity(self) -> tuple[object, ...]:
        """What the user chose, as opposed to what the data set."""
        return self.name, np.shape(self.target_weights), self.n_columns

    @property
    def unit(self) -> float:
        """Converts a deviance to the user's units."""
        return 1.0

    @property
    def known_dispersion(self) -> float:
        """For a loss that has none to estimate."""
        return 1.0

    def check(self, low: float, high: float) -> None:  # noqa: B027
        """Refuse a y with this range, if the loss cannot take it."""

    @abstractmethod
    def null_fit(self, y: Array, shares: Array, y_range: Array) -> Self:
        """The loss, centred on the best constant for a sample of the user's y."""

    def smoothed(self, y: Array, counts: Array) -> Self:
        """The loss for training, on rows like these that each occur `counts` times.

        A label, or a count of 0, is fitted exactly only at infinity, where the loss is
        flat and no longer tells how unsure the fit is. So the targets move a little
        toward the outcomes that were not seen, and the more so the fewer they are.
        """
        return self

    @property
    def unsmoothed(self) -> Self:
        return replace(self, smoothing=0.0)

    def bounded(self, y_high: Array) -> Self:
        """The loss for predicting, after targets up to these."""
        return self

    def in_units_of(self, other: Self) -> Self:
        """The same function of the user's values, standardised as `other` is."""
        return replace(self, offset=other.offset, scale=other.scale)

    @abstractmethod
    def standardise(self, y: Array) -> Array: ...

    @abstractmethod
    def deviance(self, raw: Array, y: Array) -> Array:
        """Half of each row's deviance; 0 at a perfect fit."""

    @abstractmethod
    def gradient(self, raw: Array, y: Array) -> Array:
        """Of `deviance`, by `raw`."""

    @abstractmethod
    def fisher(self, raw: Array, y: Array) -> Fisher:
        """The expected Hessian."""

    def hessian(self, raw: Array, y: Array) -> Fisher | None:
        """The exact Hessian, where it is not `fisher`."""
        return None

    def inverse_link(self, user_raw: Array) -> Array:
        return user_raw

    def averaged(self, user_raws: Array) -> Array:
        """The raw prediction whose inverse link is the mean of those of a stack."""
        return user_raws.mean(axis=0)
