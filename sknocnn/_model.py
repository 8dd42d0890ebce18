"""A fitted model in its frame, and its way back to the user's units."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ._frame import Frame
from ._network import Network
from ._ridge import Ridge
from ._solvers.base import Local
from ._typing import Array


@dataclass(frozen=True)
class Model:
    """The network, and a summary of its training rows whose size is fixed."""

    network: Network
    frame: Frame
    ridge: Ridge
    local: Local
    n_rows: float  # Effective.
    total_weight: float
    importance: Array  # The variance of each kernel's share of the prediction.
    bend: Array | None = None  # The Hessian's second-order blocks, if computed.

    @property
    def noise(self) -> float:
        """The noise variance, as a share of y's."""
        if self.n_rows - self.ridge.degrees_of_freedom < 1:
            return max(1.0, self.local.loss)  # An interpolant says nothing of it.
        return self.ridge.noise(self.local.loss, self.n_rows)

    @property
    def order(self) -> Array:
        """The kernels, most important first."""
        return np.argsort(-self.importance, kind="stable")


class Coefficients(NamedTuple):
    coef: Array
    kernel_bias: Array
    output_weights: Array
    intercept: float


def kernel_scales(network: Network, frame: Frame) -> Array:
    """The factor on each kernel that fixes its symmetry.

    A homogeneous activation's kernels take the scale of their output weights, and an
    odd one's take the sign.
    """
    activation, weights = network.activation, network.output_weights * frame.y_scale
    scales = np.ones(network.n_kernels)
    if activation.degree:
        scales *= _root_mean_square(weights) ** (1 / activation.degree)
    if activation.is_odd:
        scales *= np.where(weights.sum(axis=0) < 0, -1, 1)
    return scales


def coefficients(network: Network, frame: Frame, order: Array) -> Coefficients:
    """The same function in the user's units, with its symmetries fixed."""
    network = network.take(order)
    activation, scales = network.activation, kernel_scales(network, frame)
    kernels = network.kernels @ frame.to_user * scales[:, None]
    weights = network.output_weights * frame.y_scale
    if network.architecture == "plain":
        return Coefficients(kernels, np.zeros(len(kernels)), np.ones_like(weights), 0.0)

    intercept = frame.y_centre + frame.y_scale * network.intercept
    if activation.is_odd:
        # φ(z) = 2φ(0) − φ(−z)
        at_zero = activation.function(np.zeros(1))[0]
        intercept += 2 * at_zero * weights[:, scales < 0].sum()
        weights = np.where(scales < 0, -weights, weights)
    if activation.degree:
        size = _root_mean_square(weights)
        weights = np.divide(weights, size, np.ones_like(weights), where=size > 0)
    return Coefficients(
        kernels[:, :-1].copy(), kernels[:, -1].copy(), weights, float(intercept)
    )


def importance(network: Network, patches: Array, weight: Array | None) -> Array:
    """The variance of each kernel's share, over features in the network's frame."""
    shares = network.shares(patches).astype(float)
    weight = (
        np.full(len(shares), 1 / len(shares))
        if weight is None
        else weight / weight.sum()
    )
    return weight @ (shares - weight @ shares) ** 2


def _root_mean_square(weights: Array) -> Array:
    return np.hypot.reduce(weights, axis=0, initial=0) / np.sqrt(len(weights))
