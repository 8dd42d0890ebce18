"""Kernels to add to a network, and kernels to take from it."""

from dataclasses import replace

import numpy as np

from .._linalg import invert_factor, jittered_cholesky, least_squares
from .._model.batch import Batch
from .._model.frame import Frame
from .._model.jacobian import factored_jacobian
from .._model.network import Network, blank_network
from .._model.terms import POOLINGS
from .._optim.objective import HeldRows
from .._optim.products import QUICK_SIDE
from .._typing import Array
from ..metrics import match_kernels
from .outputs import (
    Target,
    balance,
    fit_weights,
    has_hidden_signs,
    is_sided,
    mirrored,
    weight_sizes,
    working_target,
)

_NEAR_COSINE, _BY_CHANCE = 0.875, 4.5  # The second is in standard deviations.
_PRECISE = 1e-4
_ROUNDING = 1e-13


def unit_rows(rows: Array) -> Array:
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-30)


def agree(first: Network, second: Network) -> bool:
    """Whether each kernel is near its match, or far nearer than chance would put it."""
    ends = [unit_rows(n.kernels[:, :-1] + 1e-30) for n in (first, second)]
    if not all(end.size and np.isfinite(end).all() for end in ends):
        return False
    cosine = 1 - match_kernels(ends[1], ends[0])[1].max() ** 2 / 2
    return bool(cosine > min(_NEAR_COSINE, _BY_CHANCE / np.sqrt(ends[0].shape[1])))


def random_kernels(frame: Frame, count: int, rng: np.random.Generator) -> Array:
    """Kernels of unit length, with biases that keep them within the data."""
    kernels = rng.standard_normal((count, frame.size))
    directions = unit_rows(kernels[:, :-1] * frame.support)
    return np.column_stack([directions, kernels[:, -1] / 2])


def probe_kernels(network: Network, count: int, rng: np.random.Generator) -> Array:
    """What a bad minimum is likely to lack: mirrors, shifts, blends, any others."""
    own = unit_rows(network.kernels)
    blends = unit_rows(rng.standard_normal((count, len(own))) ** 3 @ own)
    share = np.linspace(0, 1, count)[:, None] ** 2
    others = random_kernels(network.frame, count, rng)
    probes = [unit_rows((1 - share) * blends + share * others), *_shifts(network)]
    return np.vstack([-own, *probes] if is_sided(network) else probes)


def _shifts(network: Network) -> list[Array]:
    """Where patches overlap, a kernel that is one step out fits nearly as well."""
    frame, layout = network.frame, network.frame.layout
    coef = network.kernels @ frame.to_user[:, :-1]
    size, shifted = layout.patch_size - layout.n_covariates, []
    tiles = coef[:, :size].reshape(len(coef), *layout.tile, layout.image[2])
    for axis, (step, extent) in enumerate(zip(layout.stride, layout.tile, strict=True)):
        for shift in (step, -step) if step < extent else ():
            moved = np.roll(tiles, shift, axis + 1)
            wrapped = slice(shift) if shift > 0 else slice(shift, None)
            moved.swapaxes(0, axis + 1)[wrapped] = 0
            kernels = network.kernels.copy()
            entries = np.hstack([moved.reshape(len(coef), size), coef[:, size:]])
            kernels[:, :-1] = entries @ frame.loadings.T
            shifted.append(kernels)
    return shifted


def joined(first: Network, second: Network) -> Network:
    """The kernels of both, which have the same terms, and the rest of the first."""
    weights = {
        name: np.vstack([first.weights[name], second.weights[name]])
        for name in first.kernel_terms
    }
    kernels = np.vstack([first.kernels, second.kernels])
    return replace(first, kernels=kernels, weights=first.weights | weights)


def pooled_probes(like: Network, probes: Array, pooling: str) -> Network:
    """A network of these kernels, in which only one pooling has weights."""
    network = blank_network(
        like.frame, like.activation, probes, like.kernel_terms, like.n_outputs
    )
    return replace(
        network, weights=network.weights | {pooling: network.weights[pooling] + 1}
    )


def _affords_jacobian(network: Network, rows: HeldRows) -> bool:
    return len(network.parameters) < min(rows.n_rows / 2, QUICK_SIDE)


def extended(
    network: Network,
    probes: Array,
    count: int,
    rows: HeldRows,
    pooling: str | None = None,
) -> Network:
    """Add, with small weights, the probes that best fit what descent cannot."""
    pooling = pooling or next(name for name in POOLINGS if name in network.weights)
    offered = pooled_probes(network, probes, pooling)
    target = working_target(rows, network)
    features = rows.stack(offered.contributions)[:, :, 0]
    raw = rows.stack(network.predict)
    residuals = -rows.loss.gradient(raw, rows.y)
    extra = target.centred(np.hstack([features, residuals]))
    if network.n_kernels and _affords_jacobian(network, rows):
        own = rows.stack(network.first_jacobian)
    else:
        own = rows.stack(network.contributions)[:, :, 0]
    if own.size:
        own = target.centred(own)
        extra -= own @ least_squares(own, extra, 1e-7)

    gram, size = extra.T @ extra, len(probes)
    index, signs = forward_selection(
        gram, size, count, 1e-7 * gram.diagonal()[:size].max()
    )
    small = 0.1 * (weight_sizes(network).mean() if network.n_kernels else 1)
    return joined(network, offered.take(index, small * signs))


def forward_selection(
    gram: Array, size: int, count: int, ridge: float
) -> tuple[Array, Array]:
    """Which of the first `size` columns, taken one by one, best fit the others; and the
    sign with which each fits the first of those."""
    index, signs = np.zeros(count, int), np.zeros(count)
    for step in range(count):
        norms = gram.diagonal()[:size] + ridge + 1e-300
        gains = (gram[size:, :size] ** 2).sum(axis=0) / norms
        gains[index[:step]] = -1
        index[step] = pick = gains.argmax()
        signs[step] = 1 if gram[size, pick] > 0 else -1
        gram = gram - np.outer(gram[pick], gram[pick]) / norms[pick]
    return index, signs


def grown(
    network: Network, extra: int, rows: HeldRows, rng: np.random.Generator
) -> Network:
    """With the kernels that the residual most calls for, and free weights."""
    network = network.with_terms(network.weights)
    probes = probe_kernels(network, 4 * extra + 8, rng)
    return balance(extended(network, probes, extra, rows))


def widened(
    network: Network, extends: bool, target: Target, rng: np.random.Generator
) -> Network:
    """With spare kernels, which open downhill paths. It `extends`, or starts afresh."""
    frame, count = network.frame, network.n_kernels
    if extends:
        wide = grown(network, max(2, count // 2), target.rows, rng)
    else:
        kernels = random_kernels(frame, count + max(2, count), rng)
        context = network.weights, network.n_outputs
        wide = blank_network(frame, network.activation, kernels, *context)
        wide = fit_weights(wide, target)
    # Free slopes stand in for any flips, so that signs can wait until the end.
    if has_hidden_signs(network) and not frame.layout.is_ragged:
        return wide.with_terms([*wide.weights, "shared"])
    return wide


def distinctness(network: Network, target: Target) -> float:
    """How much of a typical kernel's share the others cannot make up for: 0 to 1."""
    design = unit_rows(target.design(target.rows.stack(network.contributions)).T)
    inverse = np.linalg.inv(design @ design.T + _ROUNDING * np.eye(len(design)))
    return float(np.median(1 / inverse.diagonal()))


def has_spares(network: Network, target: Target) -> bool:
    """Whether, to rounding, a kernel does nothing or two are parallel."""
    design = target.design(target.rows.stack(network.contributions))
    variances = (design**2).sum(axis=0)
    directions = unit_rows(network.kernels[:, :-1])
    cosines = np.abs(np.triu(directions @ directions.T, 1))
    return bool(min(variances.min(), 1 - cosines.max()) < _ROUNDING)


def pruned(network: Network, target: Target, count: int, noise: float = 1.0) -> Network:
    """Drop, one at a time, the kernel whose share the others best make up for.

    Near an exact fit they may also move a little, and the ridge is below the `noise`.
    Otherwise a near copy of a long kernel would be rated above a short kernel.
    """
    if count >= network.n_kernels:
        return network
    # A kernel stands with its mirror image, since its sign may yet be wrong.
    offered = mirrored(network) if is_sided(network) else network
    design = target.design(target.rows.stack(offered.contributions))
    owner = np.arange(design.shape[1]) % network.n_kernels
    if noise < _PRECISE and _affords_jacobian(network, target.rows):

        def by_kernels(batch: Batch) -> Array:
            return (
                factored_jacobian(network, network.forward(batch))
                .by_kernels()
                .transpose(2, 0, 1)
            )

        moves = target.design(target.rows.stack(by_kernels))
        design = np.hstack([design, moves])
        each = moves.shape[1] // network.n_kernels
        owner = np.r_[owner, np.arange(moves.shape[1]) // each]
    norms = np.linalg.norm(design, axis=0)
    design /= norms + 1e-6 * norms.max() + 1e-300
    gram, products = design.T @ design, target.centred(target.values).ravel() @ design

    kept = np.arange(network.n_kernels)
    while len(kept) > count:
        index = np.concatenate([np.flatnonzero(owner == kernel) for kernel in kept])
        ridge = np.clip(noise, _ROUNDING, 1e-6)
        root = invert_factor(jittered_cholesky(gram[np.ix_(index, index)], ridge))
        # What a kernel alone explains lies in the span of its columns of the root.
        spans = np.linalg.qr(root.reshape(len(root), len(kept), -1).swapaxes(0, 1))[0]
        costs = np.linalg.norm(root @ products[index] @ spans, axis=1)
        kept = np.delete(kept, costs.argmin())
    return network.take(kept)
