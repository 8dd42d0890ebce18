"""Signs, norms and output weights for given kernels, by small least-squares fits."""

from dataclasses import replace

import numpy as np

from .._data.rows import Block
from .._linalg import least_squares
from .._network import Network
from .._typing import Array

_NORM_STEPS = 6


def centred(features: Array, block: Block) -> Array:
    """Less the weighted mean, and times the root weights, ready for least squares."""
    weight = block.weights() / block.weights().sum()
    return ((features - weight @ features).T * np.sqrt(weight)).T


def regress(features: Array, y: Array, block: Block, ridge: float = 1e-6) -> Array:
    """Weighted regression with a free intercept, which is not returned."""
    return least_squares(centred(features, block), centred(y, block), ridge)


def mirrored(network: Network) -> Network:
    """Every kernel, then every kernel negated."""
    both = network.take(np.tile(np.arange(network.n_kernels), 2))
    return replace(both, kernels=np.vstack([network.kernels, -network.kernels]))


def orient(network: Network, block: Block) -> tuple[Array, Array]:
    """Offer each kernel both signs, and keep the one that the fit leans on.

    Descent cannot flip a kernel, and even moments cannot tell w from −w. Returns
    each kernel's sign, and the factor by which its share should then be multiplied.
    """
    activation = network.activation
    if activation.is_odd or activation.is_even:
        factors = regress(network.shares(block.X), block.y, block)
        flip = (factors < 0) & activation.is_odd & (network.architecture == "plain")
        signs = np.where(flip, -1, 1)
        return signs, signs * factors
    shares = mirrored(network).shares(block.X)
    forward, backward = regress(shares, block.y, block).reshape(2, -1)
    if network.architecture == "plain":
        flip = backward > forward
    else:
        flip = np.abs(backward) > np.abs(forward)
    return np.where(flip, -1, 1), forward + backward


def fit_outputs(network: Network, block: Block) -> Network:
    """Orient the kernels; then fit their norms if plain, or else their weights."""
    signs, factors = orient(network, block)
    network = replace(network, kernels=network.kernels * signs[:, None])
    if network.architecture != "plain":
        return fit_weights(network, block)
    degree = network.activation.degree
    if degree is None:
        return _fit_norms(network, block)
    # A kernel that the fit has no use for starts small, but alive.
    norms = np.maximum(factors, 0.05 * np.abs(factors).mean() + 1e-12) ** (1 / degree)
    return replace(network, kernels=network.kernels * norms[:, None])


def fit_weights(network: Network, block: Block) -> Network:
    """Rescale each kernel's output weights, and fit the intercept."""
    shares = network.shares(block.X)
    factors = regress(shares, block.y, block, 1e-3)
    intercept = np.average(block.y - shares @ factors, weights=block.weight)
    return balance(replace(network.scaled(factors), intercept=float(intercept)))


def balance(network: Network) -> Network:
    """Split a homogeneous unit's scale between kernel and weight as a ridge would."""
    degree = network.activation.degree
    if degree is None:
        return network
    norms = np.linalg.norm(network.kernels, axis=1) + 1e-30
    sizes = np.sqrt(((network.weights + network.deviations) ** 2).mean(axis=0))
    sizes *= norms**degree
    sizes = np.maximum(sizes, 0.02 * sizes.mean() + 1e-30)
    stretch = (np.sqrt(degree) * sizes) ** (1 / (degree + 1)) / norms
    stretched = replace(network, kernels=network.kernels * stretch[:, None])
    return stretched.scaled(stretch**-degree)


def _fit_norms(network: Network, block: Block) -> Network:
    """Gauss-Newton on the logarithms of the norms alone."""
    activation, weights = network.activation, network.output_weights
    for _ in range(_NORM_STEPS):
        z = network.preactivations(block.X)
        error = block.y - network.output(activation.function(z))
        slopes = network.pool(z * activation.derivative(z), weights)
        step = np.clip(regress(slopes, error, block, 1e-3), -0.5, 0.5)
        network = replace(network, kernels=network.kernels * np.exp(step)[:, None])
        if np.abs(step).max() < 0.05:
            break
    return network
