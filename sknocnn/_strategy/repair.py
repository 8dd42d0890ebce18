"""Ways out of a bad minimum. Each returns a network to descend from."""

from dataclasses import replace

import numpy as np

from .._data.rows import Block
from .._network import Network
from .._start.outputs import (
    balance,
    centred,
    fit_outputs,
    fit_weights,
    mirrored,
    orient,
)
from .._typing import Architecture
from .diagnostics import probe_kernels, unexplained
from .settings import MAX_PARAMETERS
from .workspace import Candidate, Workspace


def next_try(
    space: Workspace, candidate: Candidate, attempt: int, rng: np.random.Generator
) -> Network:
    """Descend with spare kernels, then prune back.

    Spare kernels open downhill paths that the narrow network does not have. Extending
    the best network so far takes turns with starting afresh.
    """
    network = candidate.network
    count, architecture = network.n_kernels, _with_weights(network.architecture)
    room = MAX_PARAMETERS * count // space.settings.n_parameters(architecture) - count
    if attempt % 2 == 0 and room > 0:
        wide = extended(space, network, min(max(2, count // 2), room), rng)
    else:
        extra = max(min(max(2, count), room), 0)
        kernels = space.random_kernels(candidate.frame, count + extra, rng)
        wide = space.network(architecture, kernels)
        wide = fit_weights(wide, space.block(wide))
    return _narrowed(space, space.descend(wide).network, count, network.architecture)


def reoriented(space: Workspace, network: Network) -> Network | None:
    """The network with its wrongly signed kernels flipped; None if there are none."""
    block = space.block(network)
    signs, _ = orient(network, block)
    return fit_outputs(network, block) if (signs < 0).any() else None


def resized(
    space: Workspace, network: Network, count: int, rng: np.random.Generator
) -> Network:
    """The network with `count` kernels, by pruning or by extending it."""
    if count < network.n_kernels:
        return _narrowed(space, network, count, network.architecture)
    wide = extended(space, network, count - network.n_kernels, rng)
    return simplified(space, wide, "plain") if network.architecture == "plain" else wide


def extended(
    space: Workspace, network: Network, extra: int, rng: np.random.Generator
) -> Network:
    """Add, with small weights, the kernels that the residual most calls for."""
    probes = probe_kernels(space, network, 4 * extra + 8, rng)
    gram, _ = unexplained(space, network, probes)
    picked = []
    for _ in range(extra):
        size = gram.diagonal()[:-1] + 1e-9 * gram.diagonal()[:-1].max() + 1e-300
        pick = int(np.argmax(gram[-1, :-1] ** 2 / size))
        gram = gram - np.outer(gram[pick], gram[pick]) / size[pick]
        picked.append(pick)

    small = 0.1 * np.abs(network.weights + network.deviations).mean()
    wide = replace(
        network,
        architecture=_with_weights(network.architecture),
        kernels=np.vstack([network.kernels, probes[picked]]),
        weights=np.r_[network.weights, small * rng.choice([-1, 1], extra)],
        deviations=np.pad(network.deviations, ((0, 0), (0, extra))),
    )
    return balance(wide)


def simplified(
    space: Workspace, network: Network, architecture: Architecture
) -> Network:
    """The nearest network of a simpler architecture."""
    if architecture != "plain":
        shared = network.with_kernels(
            network.kernels, network.output_weights.mean(axis=0) / network.gain
        )
        return replace(shared, architecture=architecture)
    frame = space.frame(network)
    coef = (network.kernels @ frame.to_user)[:, : len(frame.centre)]
    plain = space.network("plain", space.frames[False].from_user(coef))
    return fit_outputs(plain, space.block(plain))


def pruned(network: Network, block: Block, count: int) -> Network:
    """Drop, one at a time, the kernel whose share the others best make up for."""
    activation = network.activation
    # A kernel stands with its mirror image, since its sign may yet be wrong.
    symmetric = activation.is_odd or activation.is_even
    shares = (network if symmetric else mirrored(network)).shares(block.X)
    design, y = centred(shares, block), centred(block.y, block)
    owner = np.arange(design.shape[1]) % network.n_kernels
    norms = np.linalg.norm(design, axis=0)
    design /= norms + 1e-6 * norms.max() + 1e-300
    inverse = np.linalg.inv(design.T @ design + 1e-6 * np.eye(len(owner)))
    pull = y @ design

    kept = list(range(network.n_kernels))
    while len(kept) > count:
        fit = inverse @ pull
        groups = np.array([np.flatnonzero(owner == kernel) for kernel in kept])
        blocks = inverse[groups[:, :, None], groups[:, None, :]]
        shifts = np.linalg.solve(blocks, fit[groups, None])[..., 0]
        cheapest = int((shifts * fit[groups]).sum(axis=1).argmin())
        rows = inverse[groups[cheapest]]
        inverse = inverse - rows.T @ np.linalg.solve(blocks[cheapest], rows)
        del kept[cheapest]
    return network.take(np.array(kept))


def _with_weights(architecture: Architecture) -> Architecture:
    """Spare kernels need output weights, so that they can fade out."""
    return "weighted" if architecture == "plain" else architecture


def _narrowed(
    space: Workspace, wide: Network, count: int, architecture: Architecture
) -> Network:
    narrow = pruned(wide, space.block(wide), count)
    if architecture == "plain":
        return simplified(space, narrow, "plain")
    return fit_outputs(narrow, space.block(wide))
