"""The Poisson and gamma losses, for counts and positive amounts."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy import special

from ..._device import beside, clipped, like, namespace
from ..._typing import Array
from .base import unseen_share
from .regression import RegressionLoss, Spread
from .scales import mean_and_spread

_LARGEST_EXPONENT = 200
_BEYOND = 100  # Times the largest y: the most that is ever predicted.
_RARITIES = np.logspace(-3, 3, 61)
_WIDEST_COUNTS = 1e6  # Past this spread, whole numbers are as good as continuous.


@dataclass(frozen=True)
class _LogLink(RegressionLoss):
    """The standardised target has mean 1."""

    ceiling: Any = field(default=np.inf, kw_only=True)  # Of the user's raw prediction.
    has_link = True

    def _centred(self, y: Array, shares: Array, y_range: float) -> Self:
        mean, spread = mean_and_spread(y, shares, y_range)
        mean = mean or spread / len(y)
        return replace(self, offset=np.log(mean), scale=min(spread / mean, 1))

    def standardise(self, y: Array) -> Array:
        return y / beside(np.exp(self.offset), y)

    def bounded(self, y_high: Array) -> Self:
        """An exponential would turn a doubtful slope into an absurd prediction."""
        largest = np.maximum(y_high.reshape(np.shape(self.offset)), np.exp(self.offset))
        return replace(self, ceiling=np.log(_BEYOND * largest))

    def inverse_link(self, user_raw: Array) -> Array:
        highest = np.minimum(self.ceiling, self.offset + _LARGEST_EXPONENT)
        within = clipped(user_raw, self.offset - _LARGEST_EXPONENT, highest)
        return namespace(user_raw).exp(within)

    def averaged(self, user_raws: Array) -> Array:
        total = special.logsumexp(np.minimum(user_raws, self.ceiling), axis=0)
        return total - np.log(len(user_raws))

    def carried(self, y: Array, source: Array, destination: Array) -> Array:
        return y * np.exp(destination - source)

    def _mean(self, raw: Array) -> Array:
        logs = like(self.scale, raw) * raw
        return namespace(raw).exp(clipped(logs, -_LARGEST_EXPONENT, _LARGEST_EXPONENT))

    def interval(
        self, mean: Array, std: Array, tails: Array, exposure: Array | None = None
    ) -> Array:
        shape = np.clip((mean / std) ** 2, 1e-12, 1e30)
        return special.gammaincinv(shape, tails) * mean / shape


@dataclass(frozen=True)
class Poisson(_LogLink):
    is_count: Any = False  # Whether y is whole numbers, rather than rates.
    grain: Any = 0.0  # The least positive y, times the share of zeros.
    # The mean exposure, if y times its weight is whole; else 0.
    exposure: Any = 0.0
    rarity: Any = np.inf  # The chance of a zero is exp(−rarity · mean² / variance).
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
        smoothing = beside(self.smoothing, y)
        return super().standardise(y) * (1 - smoothing) + smoothing

    def _deviances(self, raw: Array, y: Array) -> Array:
        mean = self._mean(raw)
        return mean * _excess(y / mean) / like(self.scale**2, y)

    def _slopes(self, raw: Array, y: Array) -> Array:
        return (self._mean(raw) - y) / like(self.scale, y)

    def _expected_bends(self, raw: Array) -> Array:
        return self._mean(raw)

    def simulated(self, mean: Array, dispersion: Array, noise: Array) -> Array:
        return np.maximum(super().simulated(mean, dispersion, noise), 0)

    def std(self, mean: Array, spread: Spread) -> Array:
        at_mean = beside(spread.dispersion, mean) * beside(np.exp(self.offset), mean)
        return mean * super().std(mean, Spread(spread.raw, at_mean / mean))

    def with_outcomes(
        self, y: Array, exposures: Array, usual: float, mean: Array, std: Array
    ) -> Self:
        """With what intervals need to know of rows like these, given their moments
        at the `usual` exposure."""

        def fitted(loss: Self, y: Array, ratios: Array) -> Self:
            counts, n_zeros = y * exposures, np.count_nonzero(y == 0)
            is_whole = np.allclose(counts, counts.round(), rtol=1e-6, atol=1e-3)
            chances = np.exp(-np.outer(_RARITIES, ratios)).sum(axis=1)
            rarity = np.interp(-n_zeros, -chances, _RARITIES) if n_zeros else np.inf
            exposure = usual if is_whole and counts.max() > 0.5 else 0.0
            return replace(loss, exposure=exposure, rarity=float(rarity))

        sizes = (exposures / usual)[:, None]
        return self._by_target(fitted, y, sizes * (mean / (std + 1e-300)) ** 2)

    def interval(
        self, mean: Array, std: Array, tails: Array, exposure: Array | None = None
    ) -> Array:
        """For counts a negative binomial, unless they are much steadier than Poisson's.
        Otherwise zero has a chance of its own, and the rest is a gamma."""
        seen = np.maximum(-np.expm1(-self.rarity * (mean / std) ** 2), 1e-100)
        rest = np.sqrt(np.maximum(std**2 * seen - mean**2 * (1 - seen), 0)) / seen
        levels = np.clip(1 - (1 - tails) / seen, 0, 1)
        smooth = super().interval(mean / seen, rest + 1e-15 * mean / seen, levels)
        if not (self.is_count or self.exposure):
            return smooth
        usual = 1 if self.is_count else self.exposure
        size = np.full(mean.shape, usual if exposure is None else exposure, float)
        mean, std = size * mean, size * std
        rows = ((np.sqrt(mean / 2) < std) & (std < _WIDEST_COUNTS))[:, 0]
        smooth[rows] = _count_quantiles(mean[rows], std[rows], tails) / size[rows]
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
        return (ratio - 1 - namespace(y).log(ratio)) / like(self.scale**2, y)

    def _slopes(self, raw: Array, y: Array) -> Array:
        return (1 - y / self._mean(raw)) / like(self.scale, y)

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
    return ratio * namespace(ratio).log(clipped(ratio, low=1e-300)) - (ratio - 1)
