"""The mean loss of a network over rows, as a function of its free parameters."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from math import inf, isfinite
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from .._data.rows import Block, add
from .._data.threads import map_reduce
from .._data.training import Training
from .._model.batch import Batch, Pass, RawBatch
from .._model.frame import Frame
from .._model.losses import Loss
from .._model.network import Network
from .._typing import Array
from .curvature import ByParameters, Curvature, from_rows, weighted_jacobian
from .products import ByProducts, is_matrix_free, linearised

T = TypeVar("T")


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
    shares = block.weights() / total
    return function(
        Chunk(kind(frame, block.X, dtype), loss.standardise(block.y), shares)
    )


class Quadratic(NamedTuple):
    """The mean loss near a point: its value, gradient and Gauss-Newton matrix."""

    loss: float
    gradient: Array
    curvature: Curvature
    # The mean squared gradient over the mean Fisher weight. For squared error, the MSE.
    dispersion: float
    known_noise: float | None = None

    @property
    def is_finite(self) -> bool:
        return isfinite(self.loss + float(self.curvature.diagonal().sum()))

    def noise(self, degrees_of_freedom: float, n_rows: float) -> float:
        """The dispersion, made unbiased for the degrees of freedom used."""
        if self.known_noise is not None:
            return self.known_noise
        return self.dispersion / max(1 - degrees_of_freedom / n_rows, 0.02)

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
        loss, n_equations = source.loss, source.n_rows * network.n_outputs
        if self.curvature is not None:
            totals = source.reduce(
                partial(_gradient_sums, network, loss), network.width
            )
            if totals[0] > ceiling:
                return _too_high(parameters)
            return mean_local(loss, *totals, self.curvature(parameters))
        sums = partial(_gauss_newton_sums, network, loss, n_equations)
        if not isinstance(source, HeldRows):
            width = network.width + network.n_outputs * len(parameters)
            return mean_local(loss, *source.reduce(sums, width))

        # A step that fails is spared the Jacobian.
        runs = source.map(network.forward)
        raw = np.concatenate([run.raw for run in runs])
        if source.shares @ loss.deviance(raw, source.y) > ceiling:
            return _too_high(parameters)
        pairs = list(zip(source.chunks, runs, strict=True))
        if not is_matrix_free(network, source.n_rows):
            return mean_local(loss, *map_reduce(lambda pair: sums(*pair), pairs, add))
        *rest, parts = map_reduce(
            lambda p: _product_sums(network, loss, *p), pairs, add
        )
        return mean_local(loss, *rest, ByProducts(network, parts, source.n_effective))


def _too_high(parameters: Array) -> Quadratic:
    return Quadratic(inf, parameters, ByParameters(np.empty((0, 0))), inf)


def mean_local(loss: Loss, *sums: Any) -> Quadratic:
    value, squares, fisher, gradient, curvature = sums
    if loss.has_dispersion:
        dispersion = max(squares / (fisher or 1e-300), loss.least_dispersion)
        return Quadratic(value, gradient, curvature, dispersion)
    return Quadratic(value, gradient, curvature, 2 * value, loss.known_dispersion)


def _loss_sums(
    loss: Loss, raw: Array, chunk: Chunk
) -> tuple[tuple[float, float, float], Array, Array]:
    """The sums behind the loss and the dispersion; the weighted gradient and Fisher."""
    _, y, shares = chunk
    gradient = loss.gradient(raw, y)
    cotangent = shares[:, None] * gradient
    fisher = shares[:, None, None] * loss.fisher(raw, y)
    sums = shares @ loss.deviance(raw, y), np.vdot(cotangent, gradient)
    return (*map(float, sums), float(np.einsum("naa->", fisher))), cotangent, fisher  # type: ignore[return-value]


def _gradient_sums(network: Network, loss: Loss, chunk: Chunk) -> tuple[Any, ...]:
    run = network.forward(chunk.batch)
    sums, cotangent, _ = _loss_sums(loss, run.raw, chunk)
    return *sums, network.vjp(run, cotangent)


def _product_sums(
    network: Network, loss: Loss, chunk: Chunk, run: Pass
) -> tuple[Any, ...]:
    sums, cotangent, fisher = _loss_sums(loss, run.raw, chunk)
    return *sums, network.vjp(run, cotangent), [linearised(network, run, fisher)]


def _gauss_newton_sums(
    network: Network,
    loss: Loss,
    n_equations: int,
    chunk: Chunk,
    run: Pass | None = None,
) -> tuple[Any, ...]:
    run = run or network.forward(chunk.batch)
    return gauss_newton_sums(loss, n_equations, chunk, run.raw, network.jacobian(run))


def gauss_newton_sums(
    loss: Loss, n_equations: int, chunk: Chunk, raw: Array, jacobian: Array
) -> tuple[Any, ...]:
    """For `mean_local`. All the chunks together have `n_equations` raw predictions."""
    sums, cotangent, fisher = _loss_sums(loss, raw, chunk)
    lines = jacobian.reshape(cotangent.size, jacobian.shape[2])
    gradient = (cotangent.ravel().astype(lines.dtype) @ lines).astype(float)
    if fisher.size > 1 and fisher.shape[1] == 1 and fisher.min() == fisher.max():
        return *sums, gradient, from_rows(lines, n_equations) * float(fisher.max())
    return *sums, gradient, from_rows(weighted_jacobian(jacobian, fisher), n_equations)
