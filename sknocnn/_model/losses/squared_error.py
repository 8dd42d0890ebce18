"""The paper's loss."""

from dataclasses import dataclass, replace
from typing import Self

from ..._typing import Array
from .regression import RegressionLoss
from .scales import mean_and_spread


@dataclass(frozen=True)
class SquaredError(RegressionLoss):
    name = "squared_error"
    is_quadratic = True

    def _centred(self, y: Array, shares: Array, y_range: float) -> Self:
        mean, spread = mean_and_spread(y, shares, y_range)
        return replace(self, offset=mean, scale=spread)

    def _deviances(self, raw: Array, y: Array) -> Array:
        return (raw - y) ** 2 / 2

    def _slopes(self, raw: Array, y: Array) -> Array:
        return raw - y
