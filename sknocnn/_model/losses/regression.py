"""Losses for numbers: a weighted sum of each target's own deviance."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from ..._device import beside, like, namespace
from ..._typing import Array
from .base import Loss
from .fisher import Fisher

_MOST_WEIGHT = 1e4  # Of one target beside another, however well it is fitted.


class Spread(NamedTuple):
    """The variance of each raw prediction, and each target's dispersion around it."""

    raw: Array
    dispersion: Array


@dataclass(frozen=True)
class RegressionLoss(Loss):
    """A subclass gives the deviance and its derivatives for each value of y."""

    @abstractmethod
    def _centred(self, y: Array, shares: Array, y_range: float) -> Self:
        """`null_fit`, for one target."""

    @abstractmethod
    def _deviances(self, raw: Array, y: Array) -> Array: ...

    @abstractmethod
    def _slopes(self, raw: Array, y: Array) -> Array: ...

    def _expected_bends(self, raw: Array) -> Array:
        return beside(np.ones((1, 1)), raw)

    def _bends(self, raw: Array, y: Array) -> Array | None:
        return None

    @property
    def _units(self) -> Any:
        """What converts each target's deviance to the user's units."""
        return self.scale**2

    @property
    def unit(self) -> float:
        """In the user's units, the targets' weights sum to 1."""
        return float(1 / np.sum(self.target_weights / self._units))

    @property
    def least_dispersions(self) -> Any:
        """What each target must have, however well a fit follows its training rows."""
        return 0.0

    def of_target(self, index: int) -> Self:
        own = {k: v[index].item() for k, v in vars(self).items() if np.ndim(v)}
        return replace(self, **own)

    def _by_target(self, function: Callable[..., Self], *arrays: Array) -> Self:
        """Join what `function` makes of each target's loss and its part of `arrays`."""
        wide = (np.broadcast_to(a, (*np.shape(a)[:-1], self.n_targets)) for a in arrays)
        columns = zip(*(np.moveaxis(array, -1, 0) for array in wide), strict=True)
        parts = [function(self.of_target(i), *own) for i, own in enumerate(columns)]
        if not self.has_target_axis:
            return parts[0]
        fields: Any = {k: np.array([vars(p)[k] for p in parts]) for k in vars(self)}
        return replace(self, **fields)

    def null_fit(self, y: Array, shares: Array, y_range: Array) -> Self:
        def centred(loss: Self, y: Array, y_range: float) -> Self:
            return loss._centred(y, shares, float(y_range))

        return self._by_target(centred, y, y_range)

    def standardise(self, y: Array) -> Array:
        return (y - beside(self.offset, y)) / like(self.scale, y)

    def deviance(self, raw: Array, y: Array) -> Array:
        deviances = self._deviances(raw, y)
        if self.has_target_axis:
            return deviances @ beside(self.target_weights, raw)
        return deviances[:, 0]

    def gradient(self, raw: Array, y: Array) -> Array:
        return self._weighted(self._slopes(raw, y))

    def fisher(self, raw: Array, y: Array) -> Fisher:
        return Fisher(self._weighted(self._expected_bends(raw)))

    def hessian(self, raw: Array, y: Array) -> Fisher | None:
        bends = self._bends(raw, y)
        return None if bends is None else Fisher(self._weighted(bends))

    def _weighted(self, values: Array) -> Array:
        return values * beside(self.target_weights, values)

    def pearson(self, raw: Array, y: Array) -> tuple[Array, Array]:
        """Each value's squared error, and what a dispersion of 1 would make it."""
        squares = self._slopes(raw, y) ** 2
        return squares, np.broadcast_to(self._expected_bends(raw), squares.shape)

    def reweighted(self, raw: Array, y: Array, shares: Array) -> Self:
        """With weights inverse to the targets' dispersions about the held-out `raw`.

        The loss keeps about the size that equal weights would give it. They stay if
        they are right to a factor of 2, and are powers of 2 so that many are equal.
        """
        squares = shares @ self._slopes(raw, y) ** 2
        bends = shares @ np.broadcast_to(self._expected_bends(raw), raw.shape)
        noises = np.fmax(squares / bends, self.least_dispersions)
        if not (self.n_targets > 1 and 0 < noises.max() < np.inf):
            return self
        noises = np.maximum(noises, noises.max() / _MOST_WEIGHT)
        powers = np.log2(noises.mean() / noises)
        if np.abs(powers - np.log2(self.target_weights * len(noises))).max() < 1:
            return self
        return replace(self, target_weights=2 ** powers.round() / len(noises))

    def rescaled(self, errors: Array, shares: Array, precision: float) -> Self:
        """The loss, fitted to a model's held-out `errors`, y − raw, if it has a width.

        `precision` is the model's degrees of freedom as a share of the values of y.
        """
        return self

    def distance(self, other: Self) -> float:
        """The largest log ratio between the spreads of the errors that each assumes."""
        return np.abs(np.log(self.target_weights / other.target_weights)).max() / 2

    def in_units_of(self, other: Self) -> Self:
        moved = self._with_scales_of(other)
        if not self.has_target_axis:
            return moved
        ratios = moved._units / self._units
        weights = self.target_weights * ratios / np.exp(np.log(ratios).mean())
        return replace(moved, target_weights=weights)

    def _with_scales_of(self, other: Self) -> Self:
        return super().in_units_of(other)

    def carried(self, y: Array, source: Array, destination: Array) -> Array:
        """The user's y, had the same noise met another raw prediction."""
        return y + (destination - source)

    def simulated(self, mean: Array, dispersion: Array, noise: Array) -> Array:
        """A y in the user's units, from standard normal `noise`."""
        return mean + self.std(mean, Spread(0 * mean, dispersion)) * noise

    def std(self, mean: Array, spread: Spread) -> Array:
        """Of a new observation, in the user's units."""
        variance = spread.raw + beside(spread.dispersion, mean)
        return like(self.scale, mean) * namespace(mean).sqrt(variance)

    def interval(
        self, mean: Array, std: Array, tails: Array, exposure: Array | None = None
    ) -> Array:
        """Quantiles of one target; `mean`, `std` and any `exposure` are columns."""
        return mean + std * special.ndtri(tails)
