"""The paper's loss."""

from dataclasses import dataclass, replace
from typing import Self

from ..._typing import Array
from .base import Loss
from .scales import mean_and_spread


@dataclass(frozen=True)
class SquaredError(Loss):
    name = "squared_error"
    is_quadratic = True

    def null_fit(self, y: Array, shares: Array, y_range: float) -> Self:
        mean, spread = mean_and_spread(y[:, 0], shares, y_range)
        return replace(self, offset=mean, scale=spread)

    def deviance(self, raw: Array, y: Array) -> Array:
        return (raw - y)[:, 0] ** 2 / 2

    def gradient(self, raw: Array, y: Array) -> Array:
        return raw - y
