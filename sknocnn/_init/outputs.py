"""Signs, norms and output weights for given kernels, by small least-squares fits."""

from dataclasses import dataclass, replace

import numpy as np

from .._linalg import least_squares
from .._model.batch import Batch
from .._model.network import Network
from .._model.terms import TERMS
from .._optim.objective import HeldRows
from .._typing import Array
from ..activations import hermite_orders, value_and_slope

_NORM_STEPS = 20
_BLOCK = 16  # Kernels whose signs are tried in every combination.


@dataclass(frozen=True)
class Target:
    """A weighted least-squares problem that stands in for the loss, near a fit."""

    rows: HeldRows
    values: Array  # (n_rows, n_outputs)
    shares: Array  # Sums to 1.

    def centred(self, values: Array) -> Array:
        """Less the weighted mean, and times the root weights."""
        deviations = values - np.tensordot(self.shares, values, 1)
        return (deviations.T * np.sqrt(self.shares)).T

    def design(self, shares: Array) -> Array:
        """Shares (n_rows, n_kernels, n_outputs), with a line for each value."""
        return self.centred(shares).swapaxes(1, 2).reshape(self.values.size, -1)

    def factors(self, shares: Array, ridge: float = 1e-6) -> Array:
        """The multiples of `shares` that best fit, beside a free intercept."""
        values = self.centred(self.values).ravel()
        return least_squares(self.design(shares), values, ridge)


def working_target(
    rows: HeldRows, near: Network | None = None, beside: Network | None = None
) -> Target:
    """What kernels should add to the slopes of `beside`, by a step of scoring from
    `near`. By default that is the constant, and `beside` is `near`."""
    raw = linear = np.zeros((rows.n_rows, len(rows.loss.contrasts)))
    if near is not None:
        raw = rows.stack(near.predict)
        beside = beside or near
        slopes = beside.take(np.arange(0)).with_terms(beside.weights)
        linear = rows.stack(slopes.predict) - beside.weights["intercept"]
    fisher = rows.loss.fisher(raw, rows.y)
    weights = fisher.diagonal
    if fisher.contrasts is not None:  # The mean over the outputs stands for each.
        weights = weights.sum(axis=1, keepdims=True) / raw.shape[1]
    weights = weights + 0.1 * weights.mean(axis=0) * (np.ptp(weights, axis=0) > 0)
    # Where every row is certain, the weights all underflow.
    weights = np.maximum(weights, np.finfo(float).eps)
    values = raw - linear - rows.loss.gradient(raw, rows.y) / weights
    shares = rows.shares * (weights / weights.mean(axis=0)).mean(axis=1)
    return Target(rows, values, shares / shares.sum())


def mirrored(network: Network) -> Network:
    """Every kernel, then every kernel negated."""
    both = network.take(np.tile(np.arange(network.n_kernels), 2))
    return replace(both, kernels=np.vstack([network.kernels, -network.kernels]))


def is_sided(network: Network) -> bool:
    """Whether a kernel's sign matters in a way that its weights cannot make up for."""
    activation = network.activation
    return not (
        activation.is_even or (activation.is_odd and "max" not in network.weights)
    )


def orient(network: Network, target: Target) -> tuple[Array, Array]:
    """Offer each kernel both signs, and keep the one that the fit leans on.

    Descent cannot flip a kernel, and even moments cannot tell w from −w. Returns
    each kernel's sign, and the factor by which its share should then be multiplied.
    """
    if not is_sided(network):
        factors = target.factors(target.rows.stack(network.contributions))
        signs = np.where(
            (factors < 0) & network.activation.is_odd & network.is_plain, -1, 1
        )
        return signs, signs * factors
    shares = target.rows.stack(mirrored(network).contributions)
    forward, backward = target.factors(shares).reshape(2, -1)
    factors = forward + backward
    flip = backward > forward if network.is_plain else abs(backward) > abs(forward)
    if has_hidden_signs(network):
        own, mirrors = np.split(target.design(shares) * np.tile(factors, 2), 2, axis=1)
        left = target.centred(target.values).ravel() - own.sum(axis=1)
        flip = _best_subset(mirrors - own, left, flip)
    return np.where(flip, -1, 1), factors


def has_hidden_signs(network: Network) -> bool:
    """Whether flips only add slopes, and are too many for the slopes to tell apart."""
    is_linear = is_sided(network) and 3 not in hermite_orders(network.activation)
    return is_linear and network.n_kernels >= max(network.frame.size, 2)


def _best_subset(design: Array, values: Array, first: Array) -> Array:
    """Which columns add up closest to `values`: of all subsets, a block at a time."""
    gram, products, chosen = design.T @ design, values @ design, first.astype(float)
    for start in range(0, max(len(first) - _BLOCK // 2, 1), _BLOCK // 2):
        block = np.arange(len(first))[start : start + _BLOCK]
        chosen[block] = 0
        slopes = 2 * (gram @ chosen - products)
        # The two halves meet in one table, so that no subset is written out.
        left, right = np.array_split(block, 2)
        a, b = (np.indices((2,) * len(i)).reshape(len(i), -1).T for i in (left, right))
        rows, columns = (
            (bits * (bits @ gram[np.ix_(i, i)] + slopes[i])).sum(axis=1)
            for bits, i in ((a, left), (b, right))
        )
        table = rows[:, None] + columns + 2 * a @ gram[np.ix_(left, right)] @ b.T
        row, column = np.unravel_index(table.argmin(), table.shape)
        chosen[block] = np.r_[a[row], b[column]]
    return chosen > 0


def centred_on_signal(network: Network, target: Target) -> Network:
    """With each kernel's bias set so that it is 0 where the target varies most.

    That is near the mean patch, unless a few rows far out carry the target.
    """
    means = target.rows.stack(lambda b: b.groups.mean(b.project(network.kernels)).T)
    weights = target.centred(target.values)[:, 0] ** 2 + 1e-300
    kernels = network.kernels.copy()
    kernels[:, -1] -= weights @ means / weights.sum() - target.shares @ means
    return replace(network, kernels=kernels)


def fit_outputs(network: Network, target: Target) -> Network:
    """Orient the kernels; then fit their norms if plain, or else their weights."""
    if not (network.is_plain or is_sided(network)):
        return fit_weights(network, target)
    signs, factors = orient(network, target)
    network = replace(network, kernels=network.kernels * signs[:, None])
    if not network.is_plain:
        return fit_weights(network, target)
    degree = network.activation.degree
    if degree is None:
        return _fit_norms(network, target)
    # A kernel that the fit has no use for starts small, but alive.
    norms = np.maximum(factors, 0.05 * np.abs(factors).mean() + 1e-12) ** (1 / degree)
    return replace(network, kernels=network.kernels * norms[:, None])


def kernel_features(network: Network, batch: Batch) -> Array:
    """The features of all terms that read the kernels, side by side."""
    hidden = network.hidden(batch)
    parts = [TERMS[name].features(hidden, batch) for name in network.kernel_terms]
    return np.hstack(parts)


def fit_weights(network: Network, target: Target) -> Network:
    """Fit the weights on the kernels, and the intercept."""
    features = target.rows.stack(lambda batch: kernel_features(network, batch))
    design, values = target.centred(features), target.centred(target.values)
    ridge = 1e-3 + 1 / target.rows.n_effective
    solution = least_squares(design, values, ridge)
    ends = np.cumsum([len(network.weights[name]) for name in network.kernel_terms])
    weights = dict(zip(network.kernel_terms, np.split(solution, ends), strict=False))
    weights["intercept"] = target.shares[None] @ (target.values - features @ solution)
    return balance(replace(network, weights=network.weights | weights))


def weight_sizes(network: Network) -> Array:
    """The norm of all the weights on each kernel."""
    squares = [
        (network.by_kernel(n) ** 2).sum(axis=(1, 2)) for n in network.kernel_terms
    ]
    return np.sqrt(np.sum(squares, axis=0))


def balance(network: Network) -> Network:
    """Split a homogeneous unit's scale between kernel and weight as a ridge would."""
    degree = network.activation.degree
    if degree is None or not network.n_kernels:
        return network
    norms = np.linalg.norm(network.kernels, axis=1) + 1e-30
    sizes = weight_sizes(network) * norms**degree
    sizes = np.maximum(sizes, 0.02 * sizes.mean() + 1e-30)
    stretch = (np.sqrt(degree) * sizes) ** (1 / (degree + 1)) / norms
    stretched = replace(network, kernels=network.kernels * stretch[:, None])
    return stretched.scaled(stretch**-degree)


def _fit_norms(network: Network, target: Target) -> Network:
    """Gauss-Newton on the logarithms of the norms alone, until a step gains no more
    than as many parameters as the kernels have would gain by chance."""
    weights = network.frame.sum_gain * network.weights["sum"][:, 0]
    chance = network.kernels.size / target.rows.n_effective

    def raw_and_slopes(batch: Batch) -> Array:
        z = batch.project(network.kernels)
        hidden, slope = value_and_slope(network.activation, z)
        slope *= z
        raw = batch.groups.sum(weights.astype(z.dtype) @ hidden)
        return np.column_stack([raw, batch.groups.sum(slope).T * weights])

    for _ in range(_NORM_STEPS):
        both = target.rows.stack(raw_and_slopes)
        error = target.centred(target.values[:, 0] - both[:, 0])
        slopes = target.centred(both[:, 1:])
        step = np.clip(least_squares(slopes, error, 1e-3), -0.5, 0.5)
        network = replace(network, kernels=network.kernels * np.exp(step)[:, None])
        left = error - slopes @ step
        if error @ error <= (1 + chance) * (left @ left):
            break
    return network
