"""The Poisson and gamma losses, for counts and positive amounts."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import special

from ..._typing import Array
from .base import unseen_share
from .regression import RegressionLoss, Spread
from .scales import mean_and_spread

_LARGEST_EXPONENT = 200
_WIDEST_COUNTS = 1e6  # Past this spread, whole numbers are as good as continuous.


@dataclass(frozen=True)
class _LogLink(RegressionLoss):
    """The standardised target has mean 1."""

    def _centred(self, y: Array, shares: Array, y_range: float) -> Self:
        mean, spread = mean_and_spread(y, shares, y_range)
        mean = mean or spread / len(y)
        return replace(self, offset=np.log(mean), scale=min(spread / mean, 1))

    def standardise(self, y: Array) -> Array:
        return y / np.exp(self.offset)

    def inverse_link(self, user_raw: Array) -> Array:
        reach = self.offset - _LARGEST_EXPONENT, self.offset + _LARGEST_EXPONENT
        return np.exp(np.minimum(np.maximum(user_raw, reach[0]), reach[1]))

    def averaged(self, user_raws: Array) -> Array:
        return special.logsumexp(user_raws, axis=0) - np.log(len(user_raws))

    def carried(self, y: Array, source: Array, destination: Array) -> Array:
        return y * np.exp(destination - source)

    def _mean(self, raw: Array) -> Array:
        return np.exp(np.clip(self.scale * raw, -_LARGEST_EXPONENT, _LARGEST_EXPONENT))

    def interval(self, mean: Array, std: Array, tails: Array) -> Array:
        shape = np.clip((mean / std) ** 2, 1e-12, 1e30)
        return special.gammaincinv(shape, tails) * mean / shape


@dataclass(frozen=True)
class Poisson(_LogLink):
    is_count: Any = False  # Whether y is whole numbers, rather than rates.
    grain: Any = 0.0  # The least positive y, times the share of zeros.
    name = "poisson"
    takes_rates = True

    @property
    def _units(self) -> Any:
        return self.scale**2 * np.exp(self.offset)

    @property
    def least_dispersions(self) -> Any:
        """A y of mean μ that is either 0 or at least g has a variance of μ (g − μ)."""
        return self.grain / self._units

    def check(self, low: float, high: float) -> None:
        if low < 0:
            raise ValueError(
                f'loss="poisson" needs y >= 0, but y holds {low:g}. Correct those '
                "rows, or use another loss."
            )

    def _centred(self, y: Array, shares: Array, y_range: float) -> Self:
        grain = shares @ (y == 0) * y[y > 0].min(initial=y.max())
        centred = super()._centred(y, shares, y_range)
        return replace(centred, is_count=not (y % 1).any(), grain=float(grain))

    def smoothed(self, y: Array, counts: Array) -> Self:
        """If most rows are 0, the others give half an event to all."""
        n_events = counts @ (y > 0)
        share_of_zeros = 1 - n_events / counts.sum()
        return replace(self, smoothing=share_of_zeros * unseen_share(n_events))

    def standardise(self, y: Array) -> Array:
        return super().standardise(y) * (1 - self.smoothing) + self.smoothing

    def _deviances(self, raw: Array, y: Array) -> Array:
        mean = self._mean(raw)
        return mean * _excess(y / mean) / self.scale**2

    def _slopes(self, raw: Array, y: Array) -> Array:
        return (self._mean(raw) - y) / self.scale

    def _expected_bends(self, raw: Array) -> Array:
        return self._mean(raw)

    def simulated(self, mean: Array, dispersion: Array, noise: Array) -> Array:
        return np.maximum(super().simulated(mean, dispersion, noise), 0)

    def std(self, mean: Array, spread: Spread) -> Array:
        noise = spread.dispersion * np.exp(self.offset) / mean
        return self.scale * mean * np.sqrt(noise + spread.raw)

    def interval(self, mean: Array, std: Array, tails: Array) -> Array:
        smooth = super().interval(mean, std, tails)
        if not self.is_count:
            return smooth
        # Negative binomial, unless the counts are much steadier than Poisson's.
        rows = ((np.sqrt(mean / 2) < std) & (std < _WIDEST_COUNTS))[:, 0]
        smooth[rows] = _count_quantiles(mean[rows], std[rows], tails)
        return smooth


@dataclass(frozen=True)
class Gamma(_LogLink):
    name = "gamma"

    def check(self, low: float, high: float) -> None:
        if low <= 0:
            raise ValueError(
                f'loss="gamma" needs y > 0, but y holds {low:g}. Correct those rows, '
                'or use loss="poisson", which allows zeros.'
            )

    def _deviances(self, raw: Array, y: Array) -> Array:
        ratio = y / self._mean(raw)
        return (ratio - 1 - np.log(ratio)) / self.scale**2

    def _slopes(self, raw: Array, y: Array) -> Array:
        return (1 - y / self._mean(raw)) / self.scale

    def _bends(self, raw: Array, y: Array) -> Array:
        return y / self._mean(raw)

    def simulated(self, mean: Array, dispersion: Array, noise: Array) -> Array:
        y = super().simulated(mean, dispersion, noise)
        return np.maximum(y, 1e-3 * np.exp(self.offset))

    def std(self, mean: Array, spread: Spread) -> Array:
        return mean * super().std(mean, spread)


def _count_quantiles(mean: Array, std: Array, tails: Array) -> Array:
    """Of the negative binomial, by bisection: SciPy's own can abort the process."""
    chance = np.clip(mean / std**2, 1e-12, 1 - 1e-6)
    size, spread = mean * chance / (1 - chance), np.sqrt(mean / chance)
    # Cantelli's inequality brackets each quantile.
    odds = np.sqrt(tails / np.maximum(1 - tails, 1e-16))
    low = np.maximum(np.floor(mean - spread / odds), 0) - 1
    high = np.ceil(mean + spread * odds)
    for _ in range(int(np.log2((high - low).max(initial=1))) + 1):
        middle = (low + high + 1) // 2
        is_enough = special.betainc(size, middle + 1, chance) >= tails
        low, high = np.where(is_enough, low, middle), np.where(is_enough, middle, high)
    return high


def _excess(ratio: Array) -> Array:
    """r log r − (r − 1)."""
    return ratio * np.log(np.maximum(ratio, 1e-300)) - (ratio - 1)
