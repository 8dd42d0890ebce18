"""Everything about y. To add a loss, write its class and list it in `LOSSES`."""

from .base import Loss
from .fisher import Fisher
from .log_link import Gamma, Poisson
from .log_loss import LogLoss
from .regression import RegressionLoss, Spread
from .robust import Huber, Quantile
from .squared_error import SquaredError

__all__ = [
    "LOSSES",
    "Fisher",
    "Gamma",
    "Huber",
    "LogLoss",
    "Loss",
    "Poisson",
    "Quantile",
    "RegressionLoss",
    "Spread",
    "SquaredError",
]

LOSSES: dict[str, type[Loss]] = {
    loss.name: loss for loss in (SquaredError, Huber, Poisson, Gamma, Quantile, LogLoss)
}
