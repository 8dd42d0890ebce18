"""Everything about y. To add a loss, write its class and list it in `LOSSES`.

A loss works on a standardised target and on standardised raw predictions, shaped
(n_rows, n_outputs), which are 0 for the best constant. The user's raw prediction is
`offset + scale · raw`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np
from scipy import linalg, special, stats

from .._typing import Array

_HUBER_CORNER = 1.345  # In standard deviations; 95% efficient on Gaussian noise.
_MAD_TO_SPREAD = 1.4826
_OUTLYING = 4  # Corners. Errors further out are not noise, for Huber's intervals.
_LARGEST_EXPONENT = 200


class Spread(NamedTuple):
    """The variance of each raw prediction, and the dispersion of y around it."""

    raw: Array
    dispersion: float


@dataclass(frozen=True)
class Loss(ABC):
    offset: Array | float = 0.0
    scale: float = 1.0

    name: ClassVar[str]
    is_quadratic: ClassVar[bool] = False
    has_dispersion: ClassVar[bool] = True
    has_width: ClassVar[bool] = False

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

    def check(self, low: float, high: float) -> None:  # noqa: B027
        """Refuse a y with this range, if the loss cannot take it."""

    @abstractmethod
    def null_fit(self, y: Array, shares: Array, y_range: float) -> Self:
        """The loss, centred on the best constant for a sample of the user's y."""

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
        """Each row's squared error in units of the dispersion, and whether it counts."""
        squares = self.gradient(raw, y)[:, 0] ** 2
        return squares, np.broadcast_to(self.fisher(raw, y)[:, 0, 0], squares.shape)

    def std(self, mean: Array, spread: Spread) -> Array:
        """Of a new observation, in the user's units."""
        return self.scale * np.sqrt(spread.dispersion + spread.raw)

    def interval(self, mean: Array, std: Array, tails: Array) -> Array:
        """Quantiles of a new observation; `mean` and `std` are columns."""
        return mean + std * special.ndtri(tails)


@dataclass(frozen=True)
class SquaredError(Loss):
    name = "squared_error"
    is_quadratic = True

    def null_fit(self, y: Array, shares: Array, y_range: float) -> Self:
        mean, spread = _mean_and_spread(y[:, 0], shares, y_range)
        return replace(self, offset=mean, scale=spread)

    def deviance(self, raw: Array, y: Array) -> Array:
        return (raw - y)[:, 0] ** 2 / 2

    def gradient(self, raw: Array, y: Array) -> Array:
        return raw - y


@dataclass(frozen=True)
class _Robust(Loss):
    """Linear in large errors, and curved within about `width` of zero."""

    width: float = 1.0
    curvature: float = 1.0  # The mean of the exact Hessian, over typical errors.
    has_width = True

    def null_fit(self, y: Array, shares: Array, y_range: float) -> Self:
        centre = weighted_quantile(y[:, 0], shares, getattr(self, "quantile", 0.5))
        spread = _robust_spread(y[:, 0], shares)
        spread = spread or _mean_and_spread(y[:, 0], shares, y_range)[1]
        centred = replace(self, offset=centre, scale=spread)
        return centred.rescaled(centred.standardise(y)[:, 0], shares, 1.0)

    def fisher(self, raw: Array, y: Array) -> Array:
        return np.full((1, 1, 1), self.curvature)

    def in_units_of(self, other: Self) -> Self:
        width = self.width * self.scale / other.scale
        return replace(other, width=width, curvature=self.curvature)

    def is_near(self, other: Self) -> bool:
        return abs(np.log(self.width / other.width)) < 0.25

    def _with_width(self, width: float, errors: Array, shares: Array) -> Self:
        loss = replace(self, width=max(width, 1e-9))
        return replace(loss, curvature=max(float(shares @ loss._bend(errors)), 0.02))

    @abstractmethod
    def _bend(self, errors: Array) -> Array: ...


@dataclass(frozen=True)
class Huber(_Robust):
    name = "huber"

    def deviance(self, raw: Array, y: Array) -> Array:
        clipped = self.gradient(raw, y)
        return (clipped * (raw - y - clipped / 2))[:, 0]

    def gradient(self, raw: Array, y: Array) -> Array:
        return np.clip(raw - y, -self.width, self.width)

    def hessian(self, raw: Array, y: Array) -> Array:
        return self._bend(y - raw)[:, :, None]

    def _bend(self, errors: Array) -> Array:
        return 1.0 * (np.abs(errors) < self.width)

    def rescaled(self, errors: Array, shares: Array, precision: float) -> Self:
        spread = _robust_spread(errors, shares)
        return self._with_width(_HUBER_CORNER * spread, errors, shares)

    def pearson(self, raw: Array, y: Array) -> tuple[Array, Array]:
        errors = (raw - y)[:, 0]
        is_noise = np.abs(errors) < _OUTLYING * self.width
        return np.where(is_noise, errors**2, 0), 1.0 * is_noise


@dataclass(frozen=True)
class Quantile(_Robust):
    """The pinball loss, smoothed over `width`, and scaled to a curvature of 1 at 0."""

    quantile: float = 0.5
    name = "quantile"

    @property
    def unit(self) -> float:
        return self.scale / self._gain

    @property
    def _gain(self) -> float:
        return self.width / (self.quantile * (1 - self.quantile))

    def _odds(self, errors: Array) -> Array:
        return special.logit(self.quantile) - errors / self.width

    def deviance(self, raw: Array, y: Array) -> Array:
        errors = (y - raw)[:, 0]
        smooth = np.logaddexp(0, self._odds(errors)) + np.log1p(-self.quantile)
        return self._gain * (self.quantile * errors + self.width * smooth)

    def gradient(self, raw: Array, y: Array) -> Array:
        return self._gain * (special.expit(self._odds(y - raw)) - self.quantile)

    def hessian(self, raw: Array, y: Array) -> Array:
        return np.full((len(y), 1, 1), np.nan)  # The pinball loss itself has none.

    def _bend(self, errors: Array) -> Array:
        below = special.expit(self._odds(errors))
        return self._gain / self.width * below * (1 - below)

    def rescaled(self, errors: Array, shares: Array, precision: float) -> Self:
        # The rate at which the bias of smoothing stays below the sampling error.
        width = 0.5 * _robust_spread(errors, shares) * precision**0.4
        return self._with_width(width, errors, shares)

    def recentring(self, errors: Array, shares: Array) -> float:
        return weighted_quantile(errors, shares, self.quantile)


@dataclass(frozen=True)
class _LogLink(Loss):
    """The standardised target has mean 1."""

    def null_fit(self, y: Array, shares: Array, y_range: float) -> Self:
        mean, spread = _mean_and_spread(y[:, 0], shares, y_range)
        mean = mean or spread / len(y)
        return replace(self, offset=np.log(mean), scale=min(spread / mean, 1))

    def standardise(self, y: Array) -> Array:
        return y / np.exp(self.offset)

    def inverse_link(self, user_raw: Array) -> Array:
        return np.exp(user_raw)

    def _mean(self, raw: Array) -> Array:
        return np.exp(np.clip(self.scale * raw, -_LARGEST_EXPONENT, _LARGEST_EXPONENT))

    def interval(self, mean: Array, std: Array, tails: Array) -> Array:
        shape = np.clip((mean / std) ** 2, 1e-12, 1e30)
        return special.gammaincinv(shape, tails) * mean / shape


@dataclass(frozen=True)
class Poisson(_LogLink):
    is_count: bool = False  # Whether y is whole numbers, rather than rates.
    name = "poisson"

    @property
    def unit(self) -> float:
        return self.scale**2 * float(np.exp(self.offset))

    def check(self, low: float, high: float) -> None:
        if low < 0:
            raise ValueError(
                f'loss="poisson" needs y >= 0, but y holds {low:g}. Correct those '
                "rows, or use another loss."
            )

    def null_fit(self, y: Array, shares: Array, y_range: float) -> Self:
        return replace(super().null_fit(y, shares, y_range), is_count=not (y % 1).any())

    def deviance(self, raw: Array, y: Array) -> Array:
        mean = self._mean(raw)
        return (mean * _excess(y / mean))[:, 0] / self.scale**2

    def gradient(self, raw: Array, y: Array) -> Array:
        return (self._mean(raw) - y) / self.scale

    def fisher(self, raw: Array, y: Array) -> Array:
        return self._mean(raw)[:, :, None]

    def within_range(self, y: Array) -> Array:
        return np.maximum(y, 0)

    def std(self, mean: Array, spread: Spread) -> Array:
        noise = spread.dispersion * np.exp(self.offset) * mean
        return self.scale * np.sqrt(noise + spread.raw * mean**2)

    def interval(self, mean: Array, std: Array, tails: Array) -> Array:
        smooth = super().interval(mean, std, tails)
        if not self.is_count:
            return smooth
        # Negative binomial, unless the counts are much steadier than Poisson's.
        chance = np.clip(mean / std**2, 1e-12, 1 - 1e-6)
        counts = stats.nbinom.ppf(tails, mean * chance / (1 - chance), chance)
        return np.where(std**2 > mean / 2, counts, smooth)


@dataclass(frozen=True)
class Gamma(_LogLink):
    name = "gamma"

    def check(self, low: float, high: float) -> None:
        if low <= 0:
            raise ValueError(
                f'loss="gamma" needs y > 0, but y holds {low:g}. Correct those rows, '
                'or use loss="poisson", which allows zeros.'
            )

    def deviance(self, raw: Array, y: Array) -> Array:
        ratio = (y / self._mean(raw))[:, 0]
        return (ratio - 1 - np.log(ratio)) / self.scale**2

    def gradient(self, raw: Array, y: Array) -> Array:
        return (1 - y / self._mean(raw)) / self.scale

    def hessian(self, raw: Array, y: Array) -> Array:
        return (y / self._mean(raw))[:, :, None]

    def within_range(self, y: Array) -> Array:
        return np.maximum(y, 1e-3 * np.exp(self.offset))

    def std(self, mean: Array, spread: Spread) -> Array:
        return mean * super().std(mean, spread)


@dataclass(frozen=True)
class LogLoss(Loss):
    """y has a column for each class, holding the weight of the row's own class.

    The raw predictions are contrasts, one fewer than the classes, so that the logits
    sum to zero. Two classes give one output: the log odds of the second.
    """

    n_classes: int = 2
    name = "log_loss"
    has_dispersion = False

    @property
    def contrasts(self) -> Array:
        if self.n_classes == 2:
            return np.ones((1, 1))
        return linalg.helmert(self.n_classes)

    @property
    def _to_logits(self) -> Array:
        return np.array([[-0.5, 0.5]]) if self.n_classes == 2 else self.contrasts

    def null_fit(self, y: Array, shares: Array, y_range: float) -> Self:
        # Half a row of each class keeps one that is absent finite.
        logits = np.log(shares @ y + 0.5 * (shares @ y).sum() / len(y))
        return replace(self, offset=logits @ np.linalg.pinv(self._to_logits))

    def standardise(self, y: Array) -> Array:
        return y

    def _log_chances(self, raw: Array) -> Array:
        logits = (raw + self.offset) @ self._to_logits
        logits = logits - logits.max(axis=1, keepdims=True)
        return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))

    def deviance(self, raw: Array, y: Array) -> Array:
        return -(y * self._log_chances(raw)).sum(axis=1)

    def gradient(self, raw: Array, y: Array) -> Array:
        expected = np.exp(self._log_chances(raw)) * y.sum(axis=1, keepdims=True)
        return (expected - y) @ self._to_logits.T

    def fisher(self, raw: Array, y: Array) -> Array:
        chances = np.exp(self._log_chances(raw))
        centred = self._to_logits - (chances @ self._to_logits.T)[:, :, None]
        weighted = centred * (chances * y.sum(axis=1, keepdims=True))[:, None]
        return weighted @ centred.swapaxes(1, 2)

    def inverse_link(self, user_raw: Array) -> Array:
        logits = user_raw @ self._to_logits if self.n_classes == 2 else user_raw
        return special.softmax(logits, axis=1)

    def within_range(self, y: Array) -> Array:
        return np.maximum(y, 0)


LOSSES: dict[str, type[Loss]] = {
    loss.name: loss  # type: ignore[type-abstract]
    for loss in (SquaredError, Huber, Poisson, Gamma, Quantile, LogLoss)
}


def weighted_quantile(values: Array, shares: Array, level: float) -> float:
    return float(np.quantile(values, level, weights=shares, method="inverted_cdf"))


def _excess(ratio: Array) -> Array:
    """r log r − (r − 1)."""
    return special.xlogy(ratio, ratio) - (ratio - 1)


def _robust_spread(values: Array, shares: Array) -> float:
    """From the median absolute deviation of the values that deviate at all."""
    deviations = np.abs(values - weighted_quantile(values, shares, 0.5))
    if not (moving := deviations > 0).any():
        return 0.0
    return _MAD_TO_SPREAD * weighted_quantile(deviations[moving], shares[moving], 0.5)


def _mean_and_spread(y: Array, shares: Array, y_range: float) -> tuple[float, float]:
    mean = y[0] + shares @ (y - y[0])
    spread = np.sqrt(shares @ (y - mean) ** 2)
    if not np.isfinite(spread) or 0 < y_range < 1e-150:
        raise ValueError(
            f"y holds values too {'small' if y_range < 1 else 'large'} to square in "
            "double precision (the limits are about 1e-150 and 1e150). Rescale them."
        )
    # A target that is nearly always the same, or always, still has units.
    spread = spread or y_range / np.sqrt(len(y))
    return float(mean), float(spread if spread > 1e-15 * abs(mean) else abs(mean) or 1)
