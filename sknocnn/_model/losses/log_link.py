"""The Poisson and gamma losses, for counts and positive amounts."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special, stats

from ..._typing import Array
from .base import Loss, Spread
from .scales import mean_and_spread

_LARGEST_EXPONENT = 200


@dataclass(frozen=True)
class _LogLink(Loss):
    """The standardised target has mean 1."""

    def null_fit(self, y: Array, shares: Array, y_range: float) -> Self:
        mean, spread = mean_and_spread(y[:, 0], shares, y_range)
        mean = mean or spread / len(y)
        return replace(self, offset=np.log(mean), scale=min(spread / mean, 1))

    def standardise(self, y: Array) -> Array:
        return y / np.exp(self.offset)

    def inverse_link(self, user_raw: Array) -> Array:
        return np.exp(user_raw)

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
    is_count: bool = False  # Whether y is whole numbers, rather than rates.
    name = "poisson"

    @property
    def unit(self) -> float:
        return self.scale**2 * float(np.exp(self.offset))

    @property
    def has_exposures(self) -> bool:
        return not self.is_count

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


def _excess(ratio: Array) -> Array:
    """r log r − (r − 1)."""
    return special.xlogy(ratio, ratio) - (ratio - 1)
