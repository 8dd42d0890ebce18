"""The mean loss of a network over rows, as a function of its free parameters."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ._data.checks import require_finite
from ._data.layout import Layout
from ._data.rows import Block, Rows
from ._frame import Frame
from ._network import Network
from ._solvers.base import Local
from ._typing import Array


def rounding_floor(dtype: Any) -> float:
    """The loss of an exact fit to a standardised target, at this precision."""
    return (4 * float(np.finfo(dtype).eps)) ** 2


def gauss_newton_sums(
    network: Network,
    frame: Frame | Layout | None,
    block: Block,
    dtype: Any = np.float64,
    with_bend: bool = False,
) -> tuple[Any, ...]:
    """A block's weight, loss, gradient, Gauss-Newton matrix, and perhaps its bend.

    `frame` turns rows into features. A bare layout only cuts them into patches, and
    None means that the block holds features already.
    """
    if isinstance(frame, Layout):
        block = block._replace(X=frame.patches(block.X, dtype))
    elif frame is not None:
        require_finite(block.X, "X")
        block = frame.convert(block, dtype)
    z = network.preactivations(block.X)
    prediction, jacobian = network.jacobian(block.X, z)
    error = (prediction - block.y).astype(z.dtype, copy=False)
    bend = (network.bend(block.X, z, block.weights() * error),) if with_bend else ()
    total = float(len(error))
    if block.weight is not None:
        total, root = block.weight.sum(), np.sqrt(block.weight).astype(z.dtype)
        error *= root
        jacobian *= root[:, None]
    loss = float(error @ error) / 2
    return total, loss, error.dot(jacobian).astype(float), jacobian.T @ jacobian, *bend


def mean_local(total: float, loss: float, gradient: Array, curvature: Array) -> Local:
    curvature /= total
    return Local(float(loss / total), gradient / total, curvature)


def _gradient_sums(
    raw: Network, frame: Frame, dtype: Any, block: Block
) -> tuple[float, float, Array]:
    patches = frame.layout.patches(block.X, dtype)
    y, weight, unit = frame.target(block.y), block.weight, 1.0
    if weight is not None:  # Weights may lie outside the range of single precision.
        unit = weight.max() or 1.0
        weight = weight / unit
    loss, gradient = raw.gradient(patches, y, weight, check=True)
    return block.weights().sum(), unit * loss, unit * gradient.astype(float)


def mean_gradient(
    network: Network, frame: Frame, rows: Rows, dtype: Any = np.float64
) -> tuple[float, Array]:
    """The loss and its gradient over raw rows, which are checked on the way.

    The frame is folded into the kernels, so the rows are never whitened.
    """
    sums = partial(_gradient_sums, frame.raw_network(network), frame, dtype)
    total, loss, gradient = rows.reduce(sums, width=network.width)
    gradient, size = gradient / total, network.kernels.size
    kernels = gradient[:size].reshape(network.kernels.shape) @ frame.to_user.T
    return float(loss / total), np.concatenate([kernels.ravel(), gradient[size:]])


def _square_sums(
    network: Network, other: Network | None, frame: Frame, block: Block
) -> tuple[float, float]:
    patches, weight = frame.layout.patches(block.X), block.weights()
    target = frame.target(block.y) if other is None else other.predict(patches)
    return weight.sum(), weight @ (network.predict(patches, check=True) - target) ** 2


def mean_square_gap(
    network: Network, other: Network | None, frame: Frame, rows: Rows
) -> float:
    """Between the predictions of `network` on raw rows, and those of `other`, or y."""
    raw_other = None if other is None else frame.raw_network(other)
    sums = partial(_square_sums, frame.raw_network(network), raw_other, frame)
    total, squares = rows.reduce(sums, width=network.width)
    return float(squares / total)


@dataclass
class ExactObjective:
    """Loss, gradient and curvature, all from the same rows.

    Without a frame, the rows hold features already.
    """

    network: Network
    rows: Rows
    n_rows: float
    frame: Frame | None = None
    dtype: Any = np.float64

    def __post_init__(self) -> None:
        self.floor = rounding_floor(self.dtype)
        self.n_evaluations = 0

    def evaluate(self, parameters: Array) -> Local:
        self.n_evaluations += 1
        network = self.network.with_parameters(parameters)
        sums = partial(gauss_newton_sums, network, self.frame, dtype=self.dtype)
        width = network.width + len(parameters)
        return mean_local(*self.rows.reduce(sums, width=width))

    def sharpen(self, parameters: Array, step: Array) -> bool:
        return False
