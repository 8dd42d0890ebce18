"""What a fit asks of a loss.

A loss works on a standardised target and on standardised raw predictions, shaped
(n_rows, n_outputs), which are 0 for the best constant. The user's raw prediction is
`offset + scale · raw`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np
from scipy import special

from ..._typing import Array


def unseen_share(n_seen: Array) -> Array:
    """The chance of an outcome that so many trials never gave (Jeffreys' prior)."""
    return 0.5 / (n_seen + 1)


class Spread(NamedTuple):
    """The variance of each raw prediction, and the dispersion of y around it."""

    raw: Array
    dispersion: float


@dataclass(frozen=True)
class Loss(ABC):
    offset: Array | float = 0.0
    scale: float = 1.0
    smoothing: Array | float = field(default=0.0, kw_only=True)  # See `smoothed`.

    name: ClassVar[str]
    is_quadratic: ClassVar[bool] = False
    has_dispersion: ClassVar[bool] = True
    has_width: ClassVar[bool] = False
    takes_rates: ClassVar[bool] = False  # With exposures as their weights.

    @property
    def contrasts(self) -> Array:
        """Right-multiplies raw predictions to give the user's outputs."""
        return np.ones((1, 1))

    @property
    def identity(self) -> tuple[object, ...]:
        """What the user chose, as opposed to what the data set."""
        return self.name, getattr(self, "quantile", None), self.contrasts.shape

    @property
    def unit(self) -> float:
        """Converts a deviance to the user's units."""
        return self.scale**2

    @property
    def least_dispersion(self) -> float:
        """What y must have, however well a fit follows its training rows."""
        return 0.0

    @property
    def known_dispersion(self) -> float:
        """For a loss that has none to estimate."""
        return 1.0

    def check(self, low: float, high: float) -> None:  # noqa: B027
        """Refuse a y with this range, if the loss cannot take it."""

    @abstractmethod
    def null_fit(self, y: Array, shares: Array, y_range: float) -> Self:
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

    def standardise(self, y: Array) -> Array:
        return (y - self.offset) / self.scale

    @abstractmethod
    def deviance(self, raw: Array, y: Array) -> Array:
        """Half of each row's deviance; 0 at a perfect fit."""

    @abstractmethod
    def gradient(self, raw: Array, y: Array) -> Array:
        """Of `deviance`, by `raw`."""

    def fisher(self, raw: Array, y: Array) -> Array:
        """The expected Hessian: (n_rows or 1, n_outputs, n_outputs)."""
        return np.ones((1, 1, 1))

    def hessian(self, raw: Array, y: Array) -> Array | None:
        """The exact Hessian, where it is not `fisher`."""
        return None

    def inverse_link(self, user_raw: Array) -> Array:
        return user_raw

    def averaged(self, user_raws: Array) -> Array:
        """The raw prediction whose inverse link is the mean of those of a stack."""
        return user_raws.mean(axis=0)

    def carried(self, y: Array, source: Array, destination: Array) -> Array:
        """The user's y, had the same noise met another raw prediction."""
        return y + (destination - source)

    def within_range(self, y: Array) -> Array:
        """The nearest of the user's targets that the loss can take."""
        return y

    def rescaled(self, errors: Array, shares: Array, precision: float) -> Self:
        """The loss, fitted to a model's held-out `errors`, y − raw, if it has a width.

        `precision` is the model's degrees of freedom as a share of the rows.
        """
        return self

    def in_units_of(self, other: Self) -> Self:
        """The same function of the user's values, standardised as `other` is."""
        return other

    def is_near(self, other: Self) -> bool:
        """Whether a minimum of this loss will do for the `rescaled` other."""
        return True

    def recentring(self, errors: Array, shares: Array) -> float:
        """What to add to the intercept, given held-out errors."""
        return 0.0

    def pearson(self, raw: Array, y: Array) -> tuple[Array, Array]:
        """Each row's squared error, and what a dispersion of 1 would make it."""
        squares = self.gradient(raw, y)[:, 0] ** 2
        return squares, np.broadcast_to(self.fisher(raw, y)[:, 0, 0], squares.shape)

    def std(self, mean: Array, spread: Spread) -> Array:
        """Of a new observation, in the user's units."""
        return self.scale * np.sqrt(spread.dispersion + spread.raw)

    def interval(self, mean: Array, std: Array, tails: Array) -> Array:
        """Quantiles of a new observation; `mean` and `std` are columns."""
        return mean + std * special.ndtri(tails)
