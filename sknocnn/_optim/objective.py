"""The mean loss of a network over rows, as a function of its free parameters."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import inf, isfinite
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from .._data.rows import Block, add
from .._data.threads import map_reduce
from .._data.training import Training
from .._device import like, namespace, to_numpy
from .._model.batch import Batch, Pass, RawBatch
from .._model.frame import Frame
from .._model.jacobian import factored_jacobian
from .._model.losses import Fisher, Loss, RegressionLoss
from .._model.network import Network
from .._typing import Array
from .by_outputs import Coupled, by_outputs, is_by_outputs
from .curvature import ByParameters, Curvature, from_rows
from .products import ByProducts, is_matrix_free, linearised

T = TypeVar("T")

_MOST_SLACK = 0.25


class Chunk(NamedTuple):
    """A batch, its standardised target, and each row's share of all the weight."""

    batch: Batch
    y: Array
    shares: Array


class Source(ABC):
    """Rows that an objective is summed over."""

    loss: Loss
    n_rows: int
    n_effective: float
    dtype: Any

    @abstractmethod
    def reduce(self, function: Callable[[Chunk], T], width: int = 0) -> T:
        """Add up a function of the chunks; it holds `width` values for each row."""


@dataclass(frozen=True)
class HeldRows(Source):
    """Chunks that are ready, for many quick steps."""

    chunks: list[Chunk]
    loss: Loss
    n_rows: int
    n_effective: float
    dtype: Any

    def reduce(self, function: Callable[[Chunk], T], width: int = 0) -> T:
        combine: Any = add
        return map_reduce(function, self.chunks, combine)

    @cached_property
    def y(self) -> Array:
        return np.concatenate([chunk.y for chunk in self.chunks])

    @cached_property
    def shares(self) -> Array:
        return np.concatenate([chunk.shares for chunk in self.chunks])

    def map(self, function: Callable[[Batch], T]) -> list[T]:
        return self.reduce(lambda chunk: ([function(chunk.batch)],))[0]

    def stack(self, function: Callable[[Batch], Array]) -> Array:
        return np.concatenate(self.map(function))


@dataclass(frozen=True)
class PassingRows(Source):
    """Rows that are read block by block, each time anew."""

    rows: Training
    frame: Frame
    loss: Loss
    total_weight: float
    n_rows: int
    n_effective: float
    dtype: Any

    def reduce(self, function: Callable[[Chunk], T], width: int = 0) -> T:
        context = self.frame, self.loss, self.total_weight, self.dtype
        return self.rows.reduce(partial(_on_block, function, *context), width=width)


def _on_block(
    function: Any, frame: Frame, loss: Loss, total: float, dtype: Any, block: Block
) -> Any:
    # Raw patches can be rounded only if the frame does not magnify the rounding.
    kind = RawBatch if dtype == np.float64 or frame.suits_single else Batch
    batch = kind(frame, block.X, dtype, block.missing)
    return function(
        Chunk(batch, loss.standardise(block.y), block.weights() / float(total))
    )


class Quadratic(NamedTuple):
    """The mean loss near a point: its value, gradient and Gauss-Newton matrix."""

    loss: float
    gradient: Array
    curvature: Curvature
    # The mean squared gradient over the mean Fisher weight. For squared error, the MSE.
    dispersion: float
    known_noise: float | None = None
    n_targets: int = 1  # The dispersion is their total, each times its weight.

    @property
    def is_finite(self) -> bool:
        return isfinite(self.loss + float(self.curvature.diagonal().sum()))

    def noise(self, degrees_of_freedom: float, n_rows: float) -> float:
        """The dispersion of one value, made unbiased for the degrees of freedom."""
        if self.known_noise is not None:
            return self.known_noise
        spare = max(1 - degrees_of_freedom / (n_rows * self.n_targets), 0.02)
        return self.dispersion / (self.n_targets * spare)

    def with_optimism(self, degrees_of_freedom: float, n_rows: float) -> float:
        """The loss + noise · degrees of freedom / rows, as in Mallows' Cp."""
        noise = self.noise(degrees_of_freedom, n_rows)
        return self.loss + noise * degrees_of_freedom / n_rows

    def shifted(self, step: Array) -> "Quadratic":
        """What this quadratic says of the point `step` away."""
        change = self.curvature.matvec(step)
        loss = max(self.loss + float(step @ (self.gradient + change / 2)), 0.0)
        dispersion = self.dispersion * loss / (self.loss or 1)
        gradient = self.gradient + change
        return self._replace(loss=loss, gradient=gradient, dispersion=dispersion)


class Objective(Protocol):
    @property
    def n_effective(self) -> float: ...

    @property
    def floor(self) -> float:
        """A dispersion this small is rounding."""

    def evaluate(self, parameters: Array, ceiling: float = inf) -> Quadratic:
        """A loss above the `ceiling` may be given as infinite."""


def rounding_floor(dtype: Any) -> float:
    """The dispersion of an exact fit to a standardised target, at this precision."""
    return 2 * (4 * float(np.finfo(dtype).eps)) ** 2


@dataclass(frozen=True)
class MeanLoss:
    """Over `source`; with the given curvature, if its own would be too dear."""

    network: Network
    source: Source
    curvature: Callable[[Array], Curvature] | None = None

    @property
    def n_effective(self) -> float:
        return self.source.n_effective

    @property
    def floor(self) -> float:
        return rounding_floor(self.source.dtype)

    def evaluate(self, parameters: Array, ceiling: float = inf) -> Quadratic:
        network, source = self.network.with_parameters(parameters), self.source
        loss, n_rows = source.loss, source.n_rows
        if self.curvature is not None:
            totals = source.reduce(
                partial(_gradient_sums, network, loss), network.width
            )
            if totals[0] > ceiling:
                return _too_high(parameters)
            return mean_local(loss, *totals, self.curvature(parameters))
        if not isinstance(source, HeldRows):
            form = Form.of(network, loss, n_rows)
            return mean_local(loss, *source.reduce(form.sums, form.width))

        # A step that fails is spared the Jacobian.
        runs = source.map(network.forward)
        raw = np.concatenate([run.raw for run in runs])
        if (value := float(source.shares @ loss.deviance(raw, source.y))) > ceiling:
            return _too_high(parameters)
        pairs = list(zip(source.chunks, runs, strict=True))
        form = Form.of(network, loss, n_rows, is_once=False)
        if form.is_by_outputs and loss.has_labels:
            *rest, arrow, parts = map_reduce(lambda p: form.coupled(*p), pairs, add)
            return mean_local(loss, *rest, Coupled(arrow, parts))
        # Steps need not be much more accurate than the fit is.
        form = form._replace(slack=min(value, _MOST_SLACK))
        if form.is_by_outputs or not is_matrix_free(network, n_rows):
            return mean_local(loss, *map_reduce(lambda p: form.sums(*p), pairs, add))
        *rest, parts = map_reduce(
            lambda p: _product_sums(network, loss, *p), pairs, add
        )
        return mean_local(loss, *rest, ByProducts(network, parts, source.n_effective))


def _too_high(parameters: Array) -> Quadratic:
    return Quadratic(inf, parameters, ByParameters(np.empty((0, 0))), inf)


def mean_local(loss: Loss, *sums: Any) -> Quadratic:
    value, squares, fisher, gradient, curvature = sums
    if not isinstance(loss, RegressionLoss):
        return Quadratic(value, gradient, curvature, 2 * value, loss.known_dispersion)
    least = loss.least_dispersions * loss.target_weights
    dispersion = float(np.maximum(squares / (fisher + 1e-300), least).sum())
    return Quadratic(value, gradient, curvature, dispersion, None, loss.n_targets)


def _loss_sums(
    loss: Loss, raw: Array, chunk: Chunk
) -> tuple[tuple[float, Array, Array], Array, Fisher]:
    """The sums behind the loss and the dispersion; the weighted gradient; and the
    Fisher matrices, which are not weighted."""
    _, y, shares = chunk
    gradient, fisher = loss.gradient(raw, y), loss.fisher(raw, y)
    xp, weights = namespace(raw), fisher.weights
    total = shares @ weights if weights.shape[0] > 1 else xp.sum(shares) * weights[0, :]
    sums = float(shares @ loss.deviance(raw, y)), shares @ gradient**2, total
    return sums, shares[:, None] * gradient, fisher


def _gradient_sums(network: Network, loss: Loss, chunk: Chunk) -> tuple[Any, ...]:
    run = network.forward(chunk.batch)
    sums, cotangent, _ = _loss_sums(loss, run.raw, chunk)
    return *sums, network.vjp(run, cotangent)


def _product_sums(
    network: Network, loss: Loss, chunk: Chunk, run: Pass
) -> tuple[Any, ...]:
    sums, cotangent, fisher = _loss_sums(loss, run.raw, chunk)
    part = linearised(network, run, fisher.weighted(chunk.shares))
    return *sums, network.vjp(run, cotangent), [part]


class Form(NamedTuple):
    """How the Gauss-Newton matrix of so many rows is formed, chunk by chunk."""

    network: Network
    loss: Loss
    n_rows: int
    is_by_outputs: bool
    slack: float = 0.0  # For the Jacobian, if it is in factors.

    @classmethod
    def of(
        cls, network: Network, loss: Loss, n_rows: int, is_once: bool = True
    ) -> "Form":
        return cls(network, loss, n_rows, is_by_outputs(network, loss, n_rows, is_once))

    @property
    def width(self) -> int:
        """The values that it holds for each row."""
        network, size = self.network, len(self.network.parameters)
        if self.is_by_outputs:
            return network.width + size + network.n_outputs * network.kernels.size
        return network.width + network.n_outputs * size

    def sums(self, chunk: Chunk, run: Pass | None = None) -> tuple[Any, ...]:
        """For `mean_local`."""
        run = run or self.network.forward(chunk.batch)
        if self.is_by_outputs:
            return self.coupled(chunk, run)[:-1]
        return self.dense_sums(chunk, run.raw, self.network.jacobian(run))

    def dense_sums(self, chunk: Chunk, raw: Array, jacobian: Array) -> tuple[Any, ...]:
        sums, cotangent, fisher = _loss_sums(self.loss, raw, chunk)
        xp, (n_rows, n_outputs, size) = namespace(raw), jacobian.shape
        lines = xp.reshape(jacobian, (n_rows * n_outputs, size))
        gradient = like(xp.reshape(cotangent, (-1,)), lines) @ lines
        gradient = to_numpy(gradient).astype(float)
        fisher, n_equations = fisher.weighted(chunk.shares), self.n_rows * n_outputs
        if n_outputs == 1 and xp.min(fisher.weights) == xp.max(fisher.weights):
            weight = float(fisher.weights[0, 0])
            return *sums, gradient, from_rows(lines, n_equations) * weight
        return *sums, gradient, from_rows(fisher.rooted(jacobian), n_equations)

    def coupled(self, chunk: Chunk, run: Pass) -> tuple[Any, ...]:
        """The sums, and then a list of the factors that exact products need."""
        sums, cotangent, fisher = _loss_sums(self.loss, run.raw, chunk)
        jacobian = factored_jacobian(self.network, run, self.slack)
        gradient = self.network.vjp(run, cotangent)
        arrow = replace(by_outputs(jacobian, fisher, chunk.shares), slack=self.slack)
        return *sums, gradient, arrow, [(jacobian, fisher.weighted(chunk.shares))]
