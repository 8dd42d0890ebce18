"""Everything about y. To add a loss, write its class and list it in `LOSSES`."""

from .base import Loss, Spread
from .log_link import Gamma, Poisson
from .log_loss import LogLoss
from .robust import Huber, Quantile
from .squared_error import SquaredError

__all__ = [
    "LOSSES",
    "Gamma",
    "Huber",
    "LogLoss",
    "Loss",
    "Poisson",
    "Quantile",
    "Spread",
    "SquaredError",
]

LOSSES: dict[str, type[Loss]] = {
    loss.name: loss for loss in (SquaredError, Huber, Poisson, Gamma, Quantile, LogLoss)
}
