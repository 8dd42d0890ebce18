"""First kernels for the peak term. Those that suit a sum seldom suit a peak."""

from dataclasses import replace

import numpy as np

from .._model.batch import Batch
from .._model.network import Network, blank_network
from .._typing import Array
from .outputs import Target, fit_weights, kernel_features
from .resizing import random_kernels

_PROBES = 48
# Of a probe's peaks over the rows. Alone, they stay where the activation is straight.
_SPREAD_ALONE, _SPREAD_BESIDE_OTHERS = 0.25, 0.5
_RIDGE = 1e-2
_VALUES_AT_ONCE = 4_000_000


def with_peak_kernels(
    network: Network, kept: Array, target: Target, rng: np.random.Generator
) -> Network:
    """Keep the kernels at `kept`; replace the rest by those whose peaks fit best."""
    spread = _SPREAD_BESIDE_OTHERS if len(kept) else _SPREAD_ALONE
    probes = spread * _probes(network, target.rows.chunks[0].batch, rng)

    def peaks(batch: Batch) -> Array:
        context = network.frame, network.activation
        offered = (blank_network(*context, p, ["max"], 1) for p in _few(probes, batch))
        return np.hstack([kernel_features(each, batch) for each in offered])

    features = target.rows.stack(peaks)
    values = target.values
    if len(kept):
        values = values - target.rows.stack(network.take(kept).shares).sum(axis=1)
    lines = target.centred(np.hstack([features, values]))
    gram, size, picked = lines.T @ lines, len(probes), list[int]()
    least = _RIDGE * gram.diagonal()[:size].mean() + 1e-300
    for _ in range(network.n_kernels - len(kept)):
        norms = gram.diagonal()[:size] + least
        gains = (gram[size:, :size] ** 2).sum(axis=0) / norms
        gains[picked] = -1
        picked.append(pick := int(gains.argmax()))
        gram = gram - np.outer(gram[pick], gram[pick]) / norms[pick]
    kernels = np.vstack([network.kernels[kept], probes[picked]])
    terms = [*network.weights, "max"]
    fresh = blank_network(
        network.frame, network.activation, kernels, terms, network.n_outputs
    )
    slopes = {n: w for n, w in network.weights.items() if n not in network.kernel_terms}
    return fit_weights(replace(fresh, weights=fresh.weights | slopes), target)


def _probes(network: Network, batch: Batch, rng: np.random.Generator) -> Array:
    """Own, principal, smooth and random directions, of both signs; peaks centred."""
    frame = network.frame
    random = random_kernels(frame, _PROBES + network.n_kernels, rng)
    # Weights that are random in the user's own coordinates favour the main axes.
    spreads = np.linalg.norm(frame.loadings, axis=0)
    smooth = (
        random[::2]
        * np.r_[np.linalg.norm(frame.loadings / (spreads + 1e-300), axis=1), 0]
    )
    axes = np.eye(frame.size)[-2 : -2 - _PROBES // 8 : -1]
    probes = np.vstack([network.kernels, axes, smooth, random[1::2]])
    probes = np.vstack([probes, -probes])
    for part in _few(probes, batch):
        z = batch.project(part)
        peaks = batch.groups.max(z)
        part[:, -1] -= peaks.mean(axis=1)
        # A peak that hardly varies, as at a floor, must not make a huge kernel.
        part /= np.maximum(peaks.std(axis=1), z.std(axis=1) / 2)[:, None] + 1e-30
    return probes


def _few(probes: Array, batch: Batch) -> list[Array]:
    """Views of a few at a time: a batch is sized for far fewer kernels."""
    step = max(_VALUES_AT_ONCE // len(batch.features), 1)
    return [probes[first : first + step] for first in range(0, len(probes), step)]
