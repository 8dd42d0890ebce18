"""What a solver is given, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass
from math import isfinite
from typing import NamedTuple, Protocol

from .._typing import Array

# Called after each step with the parameters and the loss. True stops the descent.
Observer = Callable[[Array, float], bool]


class Local(NamedTuple):
    """The loss near a point: its value, gradient and Gauss-Newton matrix."""

    loss: float
    gradient: Array
    curvature: Array

    @property
    def is_finite(self) -> bool:
        return isfinite(self.loss + float(self.curvature.trace()))

    def shifted(self, step: Array) -> "Local":
        """What this quadratic says of the point `step` away."""
        change = self.curvature @ step
        loss = self.loss + float(step @ (self.gradient + change / 2))
        return Local(max(loss, 0.0), self.gradient + change, self.curvature)


class Objective(Protocol):
    n_rows: float  # The effective number of rows behind the loss.
    floor: float  # A loss this small is rounding.

    def evaluate(self, parameters: Array) -> Local: ...

    def sharpen(self, parameters: Array, step: Array) -> bool:
        """A step fell short. If the curvature was at fault, mend it, and say so."""


class Penalty(Protocol):
    """Adds Σ strengths·parameters² / 2n to the loss. It may adapt as descent goes."""

    @property
    def strengths(self) -> Array: ...

    def adapt(self, parameters: Array, local: Local, n_rows: float) -> None: ...


@dataclass(frozen=True)
class Descent:
    """The end of a descent. `losses` has the loss after each step."""

    parameters: Array
    local: Local
    losses: list[float]
    converged: bool
    damping: float = 0.0  # Where a descent that goes on from here should set it.
