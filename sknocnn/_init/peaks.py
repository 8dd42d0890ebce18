"""First kernels for the peak term. Those that suit a sum seldom suit a peak."""

from dataclasses import replace
from functools import partial

import numpy as np

from .._model.batch import Batch
from .._model.network import Network, blank_network
from .._optim.objective import HeldRows
from .._typing import Array
from .outputs import Target, fit_weights
from .resizing import forward_selection, random_kernels

_PROBES = 48
# Of a probe's peaks over the rows. Alone, they stay where the activation is straight.
_SPREAD_ALONE, _SPREAD_BESIDE_OTHERS = 0.25, 0.5
_RIDGE = 1e-2
_VALUES_AT_ONCE = 200_000


def with_peak_kernels(
    network: Network, kept: Array, target: Target, rng: np.random.Generator
) -> Network:
    """Keep the kernels at `kept`; replace the rest by those whose peaks fit best."""
    spread = _SPREAD_BESIDE_OTHERS if len(kept) else _SPREAD_ALONE
    probes, peaks = _probes(network, target.rows, rng)
    # Exactly the peaks of a rising activation, and near enough to pick by for others.
    probes, features = spread * probes, network.activation.function(spread * peaks)
    values = target.values
    if len(kept):
        shares = target.rows.stack(network.take(kept).contributions)
        values = values - shares.sum(axis=1)
    lines = target.centred(np.hstack([features, values]))
    gram, size = lines.T @ lines, len(probes)
    ridge = _RIDGE * gram.diagonal()[:size].mean()
    picked, _ = forward_selection(gram, size, network.n_kernels - len(kept), ridge)
    kernels = np.vstack([network.kernels[kept], probes[picked]])
    terms = [*network.weights, "max"]
    fresh = blank_network(
        network.frame, network.activation, kernels, terms, network.n_outputs
    )
    slopes = {n: w for n, w in network.weights.items() if n not in network.kernel_terms}
    return fit_weights(replace(fresh, weights=fresh.weights | slopes), target)


def _probes(
    network: Network, rows: HeldRows, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Own, principal, smooth and random directions, of both signs, scaled so that their
    peaks are standardised; and those peaks."""
    frame = network.frame
    random = random_kernels(frame, _PROBES + network.n_kernels, rng)
    # Weights that are random in the user's own coordinates favour the main axes.
    spreads = np.linalg.norm(frame.loadings, axis=0)
    sizes = np.linalg.norm(frame.loadings / (spreads + 1e-300), axis=1)
    smooth = random[::2] * np.r_[sizes, 0]
    axes = np.eye(frame.size)[-2 : -2 - _PROBES // 8 : -1]
    probes = np.vstack([network.kernels, axes, smooth, random[1::2]])
    probes = np.vstack([probes, -probes])
    peaks = rows.stack(partial(_peaks, probes)).astype(float)
    centres, lengths = peaks.mean(axis=0), np.linalg.norm(probes[:, :-1], axis=1)
    # A peak that hardly varies, as at a floor, must not make a huge kernel.
    scales = np.maximum(peaks.std(axis=0), lengths / 2) + 1e-30
    probes[:, -1] -= centres
    return probes / scales[:, None], (peaks - centres) / scales


def _peaks(probes: Array, batch: Batch) -> Array:
    """A few probes at a time: a batch is sized for far fewer kernels."""
    step = max(_VALUES_AT_ONCE // len(batch.features), 1)
    parts = np.split(probes, range(step, len(probes), step))
    return np.vstack([batch.groups.max(batch.project(part)) for part in parts]).T
