"""The Huber and quantile losses, which outliers in y cannot sway."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from ..._device import special_function
from ..._typing import Array
from .base import Loss
from .scales import mean_and_spread, robust_spread, weighted_quantile

_HUBER_CORNER = 1.345  # In standard deviations; 95% efficient on Gaussian noise.
_OUTLYING = 4  # Corners. Errors further out are not noise, for Huber's intervals.


@dataclass(frozen=True)
class _Robust(Loss):
    """Linear in large errors, and curved within about `width` of zero."""

    width: float = 1.0
    curvature: float = 1.0  # The mean of the exact Hessian, over typical errors.
    has_width = True

    def null_fit(self, y: Array, shares: Array, y_range: float) -> Self:
        centre = weighted_quantile(y[:, 0], shares, getattr(self, "quantile", 0.5))
        spread = robust_spread(y[:, 0], shares)
        spread = spread or mean_and_spread(y[:, 0], shares, y_range)[1]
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
        spread = robust_spread(errors, shares)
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

    def _below(self, errors: Array) -> Array:
        return special_function("expit", self._odds(errors))

    def deviance(self, raw: Array, y: Array) -> Array:
        errors = (y - raw)[:, 0]
        smooth = np.logaddexp(0, self._odds(errors)) + np.log1p(-self.quantile)
        return self._gain * (self.quantile * errors + self.width * smooth)

    def gradient(self, raw: Array, y: Array) -> Array:
        return self._gain * (self._below(y - raw) - self.quantile)

    def hessian(self, raw: Array, y: Array) -> Array:
        return np.full_like(raw, np.nan)[:, None]  # The pinball loss itself has none.

    def _bend(self, errors: Array) -> Array:
        below = self._below(errors)
        return self._gain / self.width * below * (1 - below)

    def rescaled(self, errors: Array, shares: Array, precision: float) -> Self:
        # The rate at which the bias of smoothing stays below the sampling error.
        width = 0.5 * robust_spread(errors, shares) * precision**0.4
        return self._with_width(width, errors, shares)

    def recentring(self, errors: Array, shares: Array) -> float:
        return weighted_quantile(errors, shares, self.quantile)
