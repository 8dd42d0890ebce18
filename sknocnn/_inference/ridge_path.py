"""A ridge's exact held-out error at every strength, from one decomposition."""

from typing import NamedTuple

import numpy as np

from .._data.sample import Sample
from .._typing import Array

ALPHAS = np.logspace(-6, 6, 37)
_FEW_ROWS = 100


class Ridge(NamedTuple):
    alphas: Array
    noises: Array  # The mean squares of the errors.
    errors: Array  # On held-out rows: (n_rows, n_outputs).


def best_ridge(
    features: Array,
    fixed: Array,
    target: Array,
    shares: Array,
    sample: Sample,
    alphas: Array = ALPHAS,
) -> Ridge:
    """Each target's best strength on `features`, beside `fixed` ones that have none.
    `shares` weigh the rows of the sample.

    On few rows, held-out error alone can favour a weak ridge by luck. So the marginal
    likelihood has a say too, if the rows are independent, and less the more they are.
    """
    root = np.sqrt(shares * sample.worth.n_effective)[:, None]
    span, _ = _principal_axes(root * fixed)
    design, values = (
        weighted - span @ (span.T @ weighted)
        for weighted in (root * features, root * target)
    )
    axes, variances = _principal_axes(design)
    # A fit that can all but interpolate must keep its leverages clear of 1.
    least = np.clip(1e-5 * variances.min(initial=np.inf), 1e-4, 1)
    is_wide = 2 * len(variances) > len(sample)
    alphas = alphas[np.searchsorted(alphas, 0.99 * least) if is_wide else 0 :]
    kept = variances[:, None] / (variances[:, None] + alphas)
    # The hat matrix at each strength is basis · diag(kept) · basisᵀ.
    basis = np.hstack([span, axes])
    kept = np.vstack([np.ones((span.shape[1], len(alphas))), kept])
    errors = values - basis @ (kept.T[:, :, None] * (basis.T @ values))
    misfits = np.ones((len(alphas), target.shape[1]))
    if sample.clusters is None:
        # The marginal likelihood, as an error: yᵀ (I − H) y / det(I − H)^(1 / n).
        volumes = np.log1p(variances[:, None] / alphas).sum(axis=0)
        volumes = np.exp(volumes / max(len(sample) - span.shape[1], 1))[:, None]
        misfits = np.maximum(np.einsum("ano,no->ao", errors, values), 0) * volumes
        leverages = kept.T @ (basis**2).T / sample.counts
        errors /= np.maximum(1 - leverages, 1e-12)[:, :, None]
    else:
        for index in sample.stacks(len(sample)):
            own, counts = basis[index], sample.counts[index, None]
            errors[:, index] = _without_clusters(own, counts, kept, errors[:, index])
    losses = sample.judged_shares @ (errors / root) ** 2
    if sample.has_labels:  # The classes are one target.
        losses, misfits = (a.sum(axis=1, keepdims=True) for a in (losses, misfits))
    say = min(_FEW_ROWS / len(sample), 1)
    best = len(alphas) - 1 - np.argmin((losses * misfits**say)[::-1], axis=0)
    noises = np.clip(losses[best, np.arange(len(best))], 1e-30, 1)
    held_out = np.take_along_axis(errors, best[None, None], axis=0)[0] / root
    return Ridge(alphas[best], noises, held_out)


def _without_clusters(basis: Array, counts: Array, kept: Array, errors: Array) -> Array:
    """(I − H)⁻¹ errors, with H a cluster's own part of the hat matrix.

    `basis` is (n_clusters, size, rank), and `errors` has a first axis for the strength.
    """
    size, rank = basis.shape[1:]
    back = (basis / counts).swapaxes(1, 2)
    if size <= rank:
        slacks = ((1 + 1e-12) * np.eye(size) - basis * k @ back for k in kept.T)
        return np.array(list(map(np.linalg.solve, slacks, errors)))
    gram = back @ basis
    slacks = (np.diag(1e-12 + 1 / k) - gram for k in kept.T)
    return errors + basis @ np.array(list(map(np.linalg.solve, slacks, back @ errors)))


def _principal_axes(design: Array) -> tuple[Array, Array]:
    """The left singular vectors, and squared values, from the smaller Gram matrix."""
    is_tall = len(design) >= design.shape[1]
    values, vectors = np.linalg.eigh(
        design.T @ design if is_tall else design @ design.T
    )
    is_real = values > 1e-13 * values[-1] + 1e-20
    values, vectors = values[is_real], vectors[:, is_real]
    return design @ (vectors / np.sqrt(values)) if is_tall else vectors, values
