"""A subsample made ready for many quick descents."""

from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._data.rows import ArrayRows, Block
from .._data.sampling import Sample, effective_rows
from .._frame import Frame, Statistics
from .._network import Network
from .._objective import ExactObjective
from .._ridge import Ridge, make_ridge
from .._solvers.base import Descent
from .._solvers.preconditioned import minimise
from .._start.outputs import balance, centred, regress
from .._typing import Architecture, Array
from .settings import ROWS_A_PARAMETER, Settings

# Noise below this share of y's variance is rounding, in single precision.
EXACT = 1e-11
_SEARCH_STEPS = 60
_BRIEF_STEPS = 12
SEARCH_TOL = 1e-3
# Below this many hidden values, single precision saves less than it costs.
_SINGLE_PRECISION_FROM = 64_000


@dataclass(frozen=True)
class Candidate:
    """A network after a descent, and how it got there."""

    network: Network
    frame: Frame
    ridge: Ridge
    descent: Descent
    n_rows: float
    start: Network  # What the initialisation gave.

    @property
    def architecture(self) -> Architecture:
        return self.network.architecture

    @property
    def loss(self) -> float:
        return self.descent.local.loss

    @property
    def noise(self) -> float:
        """The estimated noise variance, as a share of y's."""
        noise = self.ridge.noise(self.loss, self.n_rows)
        return noise if np.isfinite(noise) else np.inf

    @property
    def is_determined(self) -> bool:
        """Whether the data, not the ridge, fix most parameters, as with a teacher."""
        return bool(self.ridge.determined.mean() > 0.7)

    @property
    def is_exact(self) -> bool:
        """Whether it fits to rounding, with too few parameters to do so by force."""
        spare = self.n_rows - self.ridge.degrees_of_freedom
        return 2 * self.loss < EXACT and spare > 1


class Workspace:
    """The first rows of a sample, in both frames, with a count of the work done."""

    def __init__(
        self,
        sample: Sample,
        size: int,
        statistics: Statistics,
        frames: dict[bool, Frame],
        settings: Settings,
    ) -> None:
        self.sample, self.statistics = sample, statistics
        self.frames, self.settings = frames, settings
        self.raw = sample.first(size)
        size = len(self.raw.y)
        self.n_rows = effective_rows(self.raw)
        self.is_whole = sample.is_whole and size == len(sample)
        hidden = size * settings.layout.n_patches * settings.n_kernels
        # The plain model has no intercept and may have no scale to absorb y's units.
        spread = frames[False].y_scale
        sizes = [
            abs(statistics.y_mean) / spread,
            0 if settings.activation.degree else 1 / spread,
        ]
        self.suits_plain = max(sizes) < 1e6
        is_single = hidden > _SINGLE_PRECISION_FROM and (
            self.suits_plain or settings.architecture != "plain"
        )
        self.dtype: Any = np.float32 if is_single else np.float64
        self.work = 0.0  # Roughly in seconds, but counted, so that fits are repeatable.
        self._blocks: dict[bool, Block] = {}

    def derive(self, size: int) -> "Workspace":
        """A workspace on more rows of the same sample."""
        return Workspace(self.sample, size, self.statistics, self.frames, self.settings)

    def for_kernels(self, n_kernels: int) -> "Workspace":
        """The same rows, for another number of kernels."""
        other = copy(self)
        other.settings = replace(self.settings, n_kernels=n_kernels)
        return other

    def allows(self, architecture: Architecture) -> bool:
        """Whether the user allows it, and the units of y leave it a chance."""
        if architecture == "plain" and self.settings.architecture is None:
            return self.suits_plain
        return self.settings.allows(architecture)

    def rows_a_parameter(self, architecture: Architecture) -> float:
        return self.n_rows / self.settings.n_parameters(architecture)

    def is_scarce(self, architecture: Architecture) -> bool:
        """Whether there are too few rows for tests on the residual to have power."""
        return self.rows_a_parameter(architecture) < 0.7 * ROWS_A_PARAMETER

    def frame(self, network: Network) -> Frame:
        return self.frames[network.kernels.shape[1] > self.settings.layout.patch_size]

    def block(self, network: Network) -> Block:
        """The rows, in the frame of `network`."""
        return self.block_in(self.frame(network))

    def block_in(self, frame: Frame) -> Block:
        if frame.has_bias not in self._blocks:
            self._blocks[frame.has_bias] = frame.convert(self.raw, self.dtype)
        return self._blocks[frame.has_bias]

    def network(self, architecture: Architecture, kernels: Array) -> Network:
        """A network of these kernels, with equal output weights."""
        frame, count = self.frames[False], len(kernels)
        activation, gain = self.settings.activation, 1 / self.statistics.pooled_spread
        weight, intercept = 1.0, 0.0
        if architecture == "plain":
            intercept = -frame.y_centre / frame.y_scale
            # A homogeneous activation lets the kernels absorb y's units afterwards.
            weight = 1.0 if activation.degree else 1 / (gain * frame.y_scale)
        deviations = np.zeros((frame.layout.n_patches, count))
        weights = np.full(count, weight)
        return Network(
            architecture, activation, kernels, weights, deviations, intercept, gain
        )

    def from_user(self, user: Network) -> Network:
        """The same function as a network in the user's units, biases last."""
        is_plain = user.architecture == "plain"
        frame = self.frames[not is_plain]
        kernels = frame.from_user(user.kernels[:, :-1], user.kernels[:, -1])
        network = self.network(user.architecture, kernels)
        unit = network.gain * frame.y_scale
        if is_plain:
            degree = network.activation.degree
            return replace(
                network, kernels=kernels / (unit ** (1 / degree) if degree else 1)
            )
        network = replace(
            network,
            weights=user.weights / unit,
            deviations=user.deviations / unit,
            intercept=(user.intercept - frame.y_centre) / frame.y_scale,
        )
        return balance(network)

    def random_kernels(
        self, frame: Frame, count: int, rng: np.random.Generator
    ) -> Array:
        """Kernels of unit length, with biases that keep them within the data."""
        size = len(frame.live)
        kernels = rng.standard_normal((count, frame.size))
        kernels[:, :size] *= frame.live
        kernels[:, :size] /= np.linalg.norm(kernels[:, :size], axis=1)[:, None] + 1e-30
        kernels[:, size:] *= 0.5
        return kernels

    def loss(self, network: Network) -> float:
        block = self.block(network)
        error = network.predict(block.X) - block.y
        return float(np.average(error**2, weights=block.weight)) / 2

    def _ridge(self, network: Network, like: Ridge | None) -> Ridge:
        """The penalty for a descent from `network`, as strong as `like` if given."""
        if self.settings.alpha is not None:
            return make_ridge(network, self.settings.alpha, adaptive=False)
        if like is not None:
            return make_ridge(network, like.alpha, adaptive=True)
        if network.architecture == "plain":
            return make_ridge(network, 1e-2 / network.gain**2, adaptive=True)
        # From a weak start, the evidence rule can settle on fitting pure noise.
        return make_ridge(network, 3 * self._linear_noise, adaptive=True)

    @cached_property
    def _linear_noise(self) -> float:
        """The share of y's variance that a linear fit to the mean patch leaves."""
        block = self.block_in(self.frames[True])
        means = np.einsum("nik->nk", block.X)[:, :-1]
        error = centred(block.y - means @ regress(means, block.y, block), block)
        spare = self.n_rows - means.shape[1] - 1
        return min(float(error @ error) * self.n_rows / spare, 1) if spare > 1 else 1.0

    def step_cost(self, size: int) -> float:
        """The work of one step of descent on `size` parameters."""
        a_row = size * (size + 12 * self.settings.layout.n_patches)
        return 3e-4 + (len(self.raw.y) * a_row + size**3) / 4e10

    def descend(
        self,
        network: Network,
        ridge: Ridge | None = None,
        brief: bool = False,
    ) -> Candidate:
        settings, frame = self.settings, self.frame(network)
        ridge = self._ridge(network, ridge)
        rows = ArrayRows(self.block(network))
        objective = ExactObjective(network, rows, self.n_rows, dtype=self.dtype)
        descent = minimise(
            objective,
            network.parameters(),
            ridge,
            max_iter=settings.steps(_BRIEF_STEPS if brief else _SEARCH_STEPS),
            # Precision on a subsample would be lost on the way to all rows.
            tol=max(settings.tol, SEARCH_TOL * (1 if self.is_whole else 3)),
            observe=settings.observer(network, frame),
        )
        if np.isfinite(descent.local.curvature.trace()):
            ridge.count(descent.local.curvature, self.n_rows)
        self.work += objective.n_evaluations * self.step_cost(len(descent.parameters))
        fitted = network.with_parameters(descent.parameters)
        return Candidate(fitted, frame, ridge, descent, self.n_rows, network)
