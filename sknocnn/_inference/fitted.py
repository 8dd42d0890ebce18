"""A fitted model: its network, and a summary of its rows whose size is fixed."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._data.gaps import GapFiller
from .._data.survey import Survey
from .._model.formula import Formula, OneLength, to_formula
from .._model.losses import Loss
from .._model.network import Network
from .._optim.objective import Quadratic
from .._optim.penalty import Penalty
from .._typing import Array
from .noise import Curve


@dataclass(frozen=True)
class Model:
    network: Network
    loss: Loss
    penalty: Penalty
    local: Quadratic
    survey: Survey
    n_effective: float
    degrees_of_freedom: float
    noise_ratio: Any  # What each target's held-out errors show, over `noise`.
    importance: Array  # The variance of each kernel's share of the raw prediction.
    hessian: Array | None  # The exact one, in the network's kernels alone.
    gaps: GapFiller
    n_kernels: int  # As the user sees it. Those that the network lacks are zero.
    noise_curves: tuple[Curve, ...] = ()
    one_length: OneLength | None = None

    @property
    def noise(self) -> float:
        return self.local.noise(self.degrees_of_freedom, self.n_effective)

    @property
    def order(self) -> Array:
        """The kernels, most important first."""
        return np.argsort(-self.importance, kind="stable")

    @cached_property
    def formula(self) -> Formula:
        formula = to_formula(self.network.take(self.order), self.loss, self.n_kernels)
        return (
            self.one_length.extended(formula, self.loss) if self.one_length else formula
        )


def importance(shares_of_kernels: Array, shares: Array) -> Array:
    """The variance of each kernel's share; `shares` are the rows' weights."""
    deviations = shares_of_kernels - np.tensordot(shares, shares_of_kernels, 1)
    return shares @ (deviations**2).sum(axis=2)
