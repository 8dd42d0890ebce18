"""What the user asked for, and what follows from it."""

from dataclasses import dataclass
from typing import NamedTuple

from .._data.layout import Layout
from .._model.losses import Loss
from .._model.network import Network
from .._model.terms import LINEAR, POSITIONS
from .._optim.gauss_newton import Observer
from .._typing import Array
from ..activations import Activation

DEFAULT_TOL = 1e-3
MOST_KERNELS = 32  # Under "auto".


class Monitor:
    """Follows a fit, and may stop it. This one does neither."""

    is_watching = False
    has_stopped = False

    def begin(self, stage: str) -> None:
        """A stage starts."""

    def step(self, value: float, network: Network, loss: Loss) -> None:
        """A solver has taken a step, to this value of the loss."""

    def note(self, line: str) -> None:
        """A decision was taken."""

    def observer(self, network: Network, loss: Loss) -> Observer | None:
        """What passes on the steps of a solver."""

        def observe(parameters: Array, value: float) -> bool:
            self.step(value, network.with_parameters(parameters), loss)
            return self.has_stopped

        return observe if self.is_watching else None


class FixedStep(NamedTuple):
    """The options of the paper's solver."""

    learning_rate: float | None
    resample: bool


@dataclass(frozen=True)
class Settings:
    """None stands for "auto"."""

    layout: Layout
    activation: Activation
    loss: Loss
    n_kernels: int | None
    required: frozenset[str]  # Terms that every network with kernels has.
    optional: frozenset[str]  # Those that it has if held-out loss supports them.
    may_be_plain: bool = True
    may_be_free: bool = False  # Whether biases and output weights may be learnt.
    may_drop_kernels: bool = False
    alpha: float | None = None
    init: str | Array = "tensor"
    fixed_step: FixedStep | None = None
    max_iter: int = 5000
    tol: float = DEFAULT_TOL
    compute_hessian: bool = True
    windows: tuple["Settings", ...] = ()  # To choose among, each with its own layout.

    @property
    def terms(self) -> frozenset[str]:
        return self.required | self.optional

    @property
    def first_terms(self) -> frozenset[str]:
        """Of the first network with free weights."""
        return self.required | (self.optional & {"sum"})

    def allows(self, network: Network) -> bool:
        """Whether it may be the result, rather than only a way there."""
        terms = set(network.weights) - {"intercept"}
        if network.is_plain:
            return self.may_be_plain
        if not network.n_kernels:
            is_linear = bool(terms & set(LINEAR))
            return self.may_drop_kernels and (
                is_linear or "columns" not in self.required
            )
        needed = set(network.with_terms(self.required).weights) - {"intercept"}
        return self.may_be_free and needed <= terms <= self.terms


def architecture(network: Network) -> str:
    """The name that users know a set of terms by."""
    if network.is_plain or not network.n_kernels:
        return "plain" if network.is_plain else "linear"
    return "positional" if set(POSITIONS) & set(network.weights) else "weighted"
