"""Tests of whether a fit has left structure in its residual."""

from dataclasses import replace

import numpy as np

from .._linalg import invert_factor, jittered_cholesky
from .._network import Network
from .._start.outputs import centred
from .._typing import Array
from .workspace import Candidate, Workspace

STANDARD_SCORE = 3.7  # A one-sided false alarm in 10,000.
_SIGN_FLIPS = 64


def chi_squared_limit(count: float, standard_score: float = STANDARD_SCORE) -> float:
    """A chi-squared quantile, by Wilson and Hilferty's approximation."""
    count = max(count, 1.0)
    spread = 2 / (9 * count)
    return float(count * (1 - spread + standard_score * np.sqrt(spread)) ** 3)


def residual(space: Workspace, network: Network) -> Array:
    """y less the prediction, times root weights whose mean is 1."""
    block = space.block(network)
    error = block.y - network.predict(block.X)
    return error * np.sqrt(block.weights() / block.weights().mean())


def probe_kernels(
    space: Workspace, network: Network, count: int, rng: np.random.Generator
) -> Array:
    """Kernels that a bad minimum is likely to lack: mirrors, blends, and any others."""
    kernels = network.kernels
    unit = kernels / (np.linalg.norm(kernels, axis=1, keepdims=True) + 1e-30)
    blends = rng.standard_normal((count, len(unit))) ** 3 @ unit
    blends /= np.linalg.norm(blends, axis=1, keepdims=True) + 1e-30
    others = space.random_kernels(space.frame(network), count, rng)
    share = np.linspace(0, 1, count)[:, None] ** 2
    mixed = (1 - share) * blends + share * others
    mixed /= np.linalg.norm(mixed, axis=1, keepdims=True) + 1e-30
    if network.activation.is_odd or network.activation.is_even:
        return mixed
    return np.vstack([-unit, mixed])


def unexplained(
    space: Workspace, network: Network, probes: Array
) -> tuple[Array, Array]:
    """The residual, and each probe's output, less what a step of descent can fit.

    Returns the Gram matrix of the probes so reduced, with the residual last, and
    the residual itself.
    """
    block = space.block(network)
    root = np.sqrt(block.weights() / block.weights().mean())[:, None]
    prediction, jacobian = network.jacobian(block.X, network.preactivations(block.X))
    shares = space.network("weighted", probes).shares(block.X)
    error = (block.y - prediction) * root[:, 0]
    jacobian, extra = jacobian * root, np.column_stack([shares * root, error])
    inverse_root = invert_factor(jittered_cholesky(jacobian.T @ jacobian))
    explained = inverse_root @ (jacobian.T @ extra)
    return extra.T @ extra - explained.T @ explained, error


def lacks_fit(space: Workspace, candidate: Candidate, rng: np.random.Generator) -> bool:
    """A score test for more kernels, and for biases and weights where none are free."""
    network = candidate.network
    if network.architecture == "plain":
        network = with_free_outputs(space, network)
    probes = probe_kernels(space, network, 16, rng)
    gram, error = unexplained(space, network, probes)
    # Probes that descent explains entirely leave only rounding, of either sign.
    values, vectors = np.linalg.eigh(gram[:-1, :-1])
    values = np.abs(values) + 1e-6 * np.abs(values).mean() + 1e-300
    left = gram[-1, -1] - ((gram[-1, :-1] @ vectors) ** 2 / values).sum()
    freed = (
        len(probes) + len(network.parameters()) - len(candidate.network.parameters())
    )
    spare = len(error) - len(network.parameters()) - len(probes)
    gain = spare * (error @ error - left)
    return bool(spare < 1 or gain > chi_squared_limit(freed) * left)


def with_free_outputs(space: Workspace, network: Network) -> Network:
    """A plain network as the same function in the weighted architecture."""
    coef = network.kernels @ space.frame(network).to_user
    kernels = space.frames[True].from_user(coef)
    return replace(network, architecture="weighted", kernels=kernels)


def depends_on_position(
    space: Workspace,
    network: Network,
    rng: np.random.Generator,
    score: Array | None = None,
) -> bool:
    """A score test for positional output weights, at a cost linear in the patches.

    The null distribution comes from flipping the residual's signs. `score` stands
    in for the subsample's own: Σ e·hidden / √n over all rows, by patch and kernel.
    """
    block, shape = space.block(network), network.deviations.shape
    hidden = centred(network.hidden(block.X), block) * np.sqrt(
        space.n_rows / len(block.y)
    )
    hidden = hidden.reshape(-1, *shape)
    contrasts = (hidden - hidden.mean(axis=1, keepdims=True)).reshape(-1, shape[1])
    gram = contrasts.T @ contrasts
    whitener = invert_factor(jittered_cholesky(gram, 1e-4 * gram.diagonal().mean()))

    signs = rng.choice([-1.0, 1.0], (_SIGN_FLIPS + 1, len(block.y)))
    signs[0] = 1
    scores = (signs * residual(space, network)) @ contrasts.reshape(len(block.y), -1)
    scores = scores.reshape(-1, *shape)
    if score is not None:
        scores[0] = score - score.mean(axis=0)
    sizes = ((scores @ whitener.T) ** 2).sum(axis=(1, 2))
    mean, variance = sizes[1:].mean(), sizes[1:].var() + 1e-300
    # Matched to a scaled chi-squared by its first two moments.
    count = 2 * mean**2 / variance
    return bool(sizes[0] * count > chi_squared_limit(count) * mean)
