"""The Huber and quantile losses, which outliers in y cannot sway."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import special

from ..._device import beside, clipped, like, namespace
from ..._typing import Array
from ...activations import sigmoid
from .regression import RegressionLoss
from .scales import mean_and_spread, robust_spread, weighted_quantile

_HUBER_CORNER = 1.345  # In standard deviations; 95% efficient on Gaussian noise.
_OUTLYING = 4  # Corners. Errors further out are not noise, for Huber's intervals.


@dataclass(frozen=True)
class _Robust(RegressionLoss):
    """Linear in large errors, and curved within about `width` of zero."""

    width: Any = 1.0
    curvature: Any = 1.0  # The mean of the exact Hessian, over typical errors.
    has_width = True

    def _centred(self, y: Array, shares: Array, y_range: float) -> Self:
        centre = weighted_quantile(y, shares, getattr(self, "quantile", 0.5))
        spread = robust_spread(y, shares) or mean_and_spread(y, shares, y_range)[1]
        centred = replace(self, offset=centre, scale=spread)
        return centred._fitted(centred.standardise(y), shares, 1.0)

    def rescaled(self, errors: Array, shares: Array, precision: float) -> Self:
        def fitted(loss: Self, errors: Array) -> Self:
            return loss._fitted(errors, shares, precision)

        return self._by_target(fitted, errors)

    def _fitted(self, errors: Array, shares: Array, precision: float) -> Self:
        width = robust_spread(errors, shares) * self._width_in_spreads(precision)
        loss = replace(self, width=max(width, 1e-9))
        return replace(loss, curvature=max(float(shares @ loss._bend(errors)), 0.02))

    def _expected_bends(self, raw: Array) -> Array:
        return beside(np.reshape(self.curvature, (1, -1)), raw)

    def _with_scales_of(self, other: Self) -> Self:
        width = self.width * self.scale / other.scale
        return replace(super()._with_scales_of(other), width=width)

    def distance(self, other: Self) -> float:
        by_width = np.abs(np.log(self.width / other.width)).max()
        return max(by_width, super().distance(other))

    @abstractmethod
    def _width_in_spreads(self, precision: float) -> float: ...

    @abstractmethod
    def _bend(self, errors: Array) -> Array: ...


@dataclass(frozen=True)
class Huber(_Robust):
    name = "huber"

    def _deviances(self, raw: Array, y: Array) -> Array:
        slopes = self._slopes(raw, y)
        return slopes * (raw - y - slopes / 2)

    def _slopes(self, raw: Array, y: Array) -> Array:
        return clipped(raw - y, -self.width, self.width)

    def _bends(self, raw: Array, y: Array) -> Array:
        return self._bend(y - raw)

    def _bend(self, errors: Array) -> Array:
        return like(abs(errors) < beside(self.width, errors), errors)

    def _width_in_spreads(self, precision: float) -> float:
        return _HUBER_CORNER

    def pearson(self, raw: Array, y: Array) -> tuple[Array, Array]:
        errors = raw - y
        is_noise = np.abs(errors) < _OUTLYING * self.width
        return np.where(is_noise, errors**2, 0), 1.0 * is_noise


@dataclass(frozen=True)
class Quantile(_Robust):
    """The pinball loss, smoothed over `width`, and scaled to a curvature of 1 at 0.

    With an axis for the targets, `quantile` may hold rising levels of a single y.
    """

    quantile: Any = 0.5
    name = "quantile"

    @property
    def has_levels(self) -> bool:
        is_single = self.n_targets == 1
        return self.has_target_axis and bool(is_single or np.ptp(self.quantile))

    @property
    def n_columns(self) -> int:
        return 1 if self.has_levels else self.n_targets

    @property
    def identity(self) -> tuple[object, ...]:
        return *super().identity, *np.unique(self.quantile)

    @property
    def _units(self) -> Any:
        return self.scale / self._gain

    @property
    def _gain(self) -> Any:
        return self.width / (self.quantile * (1 - self.quantile))

    def inverse_link(self, user_raw: Array) -> Array:
        """Sorted, levels never cross."""
        xp = namespace(user_raw)
        return xp.sort(user_raw, axis=1) if self.has_levels else user_raw

    def carried(self, y: Array, source: Array, destination: Array) -> Array:
        moved = super().carried(y, source, destination)
        return moved.mean(axis=1, keepdims=True) if self.has_levels else moved

    def simulated(self, mean: Array, dispersion: Array, noise: Array) -> Array:
        """Levels give a Gaussian that runs through them as well as it can."""
        if self.n_columns == self.n_targets:
            return super().simulated(mean, dispersion, noise)
        slope, centre = np.polyfit(special.ndtri(self.quantile), mean.T, 1)
        return (centre + slope * noise[:, 0])[:, None]

    def _odds(self, errors: Array) -> Array:
        at_zero = beside(special.logit(self.quantile), errors)
        return at_zero - errors / beside(self.width, errors)

    def _below(self, errors: Array) -> Array:
        return sigmoid(self._odds(errors))

    def _deviances(self, raw: Array, y: Array) -> Array:
        xp, errors = namespace(raw), y - raw
        level, width = beside(self.quantile, raw), beside(self.width, raw)
        smooth = xp.logaddexp(like(0, raw), self._odds(errors)) + xp.log1p(-level)
        return beside(self._gain, raw) * clipped(level * errors + width * smooth, low=0)

    def _slopes(self, raw: Array, y: Array) -> Array:
        excess = self._below(y - raw) - beside(self.quantile, raw)
        return beside(self._gain, raw) * excess

    def _bends(self, raw: Array, y: Array) -> Array:
        return np.nan * raw  # The pinball loss itself has none.

    def _bend(self, errors: Array) -> Array:
        below = self._below(errors)
        return self._gain / self.width * below * (1 - below)

    def _width_in_spreads(self, precision: float) -> float:
        # The rate at which the bias of smoothing stays below the sampling error.
        # Only the rows beyond a quantile tell where it lies.
        return 0.5 * (precision / (4 * self.quantile * (1 - self.quantile))) ** 0.4

    def recentring(self, errors: Array, shares: Array, used: float) -> Array:
        """What to add to the intercept. Each level moves outward by `used` times its
        distance from 1/2, since new errors are larger than these."""
        levels = np.clip(self.quantile + (self.quantile - 0.5) * used, 0, 1)
        pairs = zip(errors.T, np.resize(levels, self.n_targets), strict=True)
        return np.array([weighted_quantile(own, shares, level) for own, level in pairs])
