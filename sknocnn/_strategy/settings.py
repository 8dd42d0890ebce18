"""What the user asked for, and the sizes that follow from it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from .._data.layout import Layout
from .._frame import Frame
from .._network import Network, count_parameters
from .._solvers.base import Observer
from .._typing import Architecture, Array
from ..activations import Activation

# Enough for a subsample to have the minima and the curvature of the whole set.
ROWS_A_PARAMETER = 10
# A fit holds a few dense matrices of this side: 200 MB each, in double precision.
MAX_PARAMETERS = 5000
# The positional architecture is worth offering unasked only while it is quick.
MAX_AUTO_POSITIONAL = 2500


class Monitor:
    """Follows a fit, and may stop it. This one does neither."""

    is_watching = False
    has_stopped = False

    def begin(self, stage: str) -> None:
        """A stage starts."""

    def step(self, loss: float, network: Network, frame: Frame) -> None:
        """A solver has taken a step; the loss is in the frame's units."""


class FixedStep(NamedTuple):
    """The options of the paper's solver."""

    learning_rate: float | None
    resample: bool


@dataclass(frozen=True)
class Settings:
    """None stands for "auto"."""

    layout: Layout
    activation: Activation
    n_kernels: int
    counts_kernels: bool = False  # Whether n_kernels is only the first to try.
    architecture: Architecture | None = None
    alpha: float | None = None
    init: str | Array = "tensor"
    fixed_step: FixedStep | None = None
    max_iter: int = 5000
    tol: float = 1e-3
    compute_hessian: bool = True
    monitor: Monitor = field(default_factory=Monitor)

    @property
    def is_narrow(self) -> bool:
        """Whether there are no more kernels than the paper allows, t <= k."""
        return self.n_kernels <= self.layout.patch_size

    def steps(self, wanted: int) -> int:
        return 0 if self.monitor.has_stopped else min(wanted, self.max_iter)

    def tolerance(
        self, n_parameters: int, n_rows: float, in_valley: bool = False
    ) -> float:
        """The share of the loss that may be left to gain on all rows.

        With many rows a parameter, a fixed share would be many standard errors. In a
        flat valley only the predictions matter, and they need less.
        """
        share = ROWS_A_PARAMETER * n_parameters / n_rows
        return self.tol * min(1, (20 if in_valley else 1) * share)

    def observer(self, network: Network, frame: Frame) -> Observer | None:
        """Pass a solver's steps on to the monitor."""

        def observe(parameters: Array, loss: float) -> bool:
            self.monitor.step(loss, network.with_parameters(parameters), frame)
            return self.monitor.has_stopped

        return observe if self.monitor.is_watching else None

    def n_parameters(self, architecture: Architecture, n_kernels: int = 0) -> int:
        size, n_patches = self.layout.patch_size, self.layout.n_patches
        count = n_kernels or self.n_kernels
        return count_parameters(architecture, count, size, n_patches)

    def allows(self, architecture: Architecture) -> bool:
        if self.architecture is not None:
            return architecture == self.architecture
        return architecture != "positional" or (
            self.layout.n_patches > 1
            and self.n_parameters("positional") <= MAX_AUTO_POSITIONAL
        )

    def check_size(self) -> None:
        """Refuse, before any work, a model whose dense matrices would be too large."""
        size = self.layout.patch_size
        count = self.n_parameters(self.architecture or "weighted")
        if count > MAX_PARAMETERS:
            raise ValueError(
                f"{self.n_kernels} kernels on {self.layout.n_patches} patches of "
                f"{size} features make {count:,} parameters, past the limit of "
                f"{MAX_PARAMETERS:,} for the dense Hessian. Lower n_kernels or "
                "kernel_size"
                + (
                    ', or use architecture="weighted".'
                    if self.architecture == "positional"
                    else "."
                )
            )
