"""A ridge's exact leave-one-out error at every strength, from one decomposition."""

import numpy as np

from .._data.sampling import Sample
from .._typing import Array

ALPHAS = np.logspace(-6, 6, 37)


def best_ridge(
    features: Array, fixed: Array, target: Array, shares: Array, sample: Sample
) -> tuple[float, float]:
    """The best strength on `features`, beside `fixed` ones that have none, and its
    held-out mean square error. `shares` weigh the rows of the sample."""
    root = np.sqrt(shares * sample.n_effective.sum())[:, None]
    span, _ = _principal_axes(root * fixed)
    design, values = (
        weighted - span @ (span.T @ weighted)
        for weighted in (root * features, root * target)
    )
    axes, variances = _principal_axes(design)
    # A fit that can all but interpolate must keep its leverages clear of 1.
    least = np.clip(1e-5 * variances.min(initial=np.inf), 1e-4, 1)
    is_wide = 2 * len(variances) > len(sample)
    alphas = ALPHAS[np.searchsorted(ALPHAS, 0.99 * least) if is_wide else 0 :]
    kept = variances[:, None] / (variances[:, None] + alphas)
    leverages = (span**2).sum(axis=1, keepdims=True) + axes**2 @ kept
    slack = root * np.maximum(1 - leverages / sample.n_effective[:, None], 1e-12)
    losses = np.zeros(len(alphas))
    for y in values.T:
        errors = (y[:, None] - axes @ (kept.T * (y @ axes)).T) / slack
        losses += sample.tempered_shares @ errors**2
    best = len(alphas) - 1 - np.argmin(losses[::-1])
    return float(alphas[best]), float(np.clip(losses[best], 1e-30, 1))


def _principal_axes(design: Array) -> tuple[Array, Array]:
    """The left singular vectors, and squared values, from the smaller Gram matrix."""
    is_tall = len(design) >= design.shape[1]
    values, vectors = np.linalg.eigh(
        design.T @ design if is_tall else design @ design.T
    )
    is_real = values > 1e-13 * values[-1] + 1e-20
    values, vectors = values[is_real], vectors[:, is_real]
    return design @ (vectors / np.sqrt(values)) if is_tall else vectors, values
