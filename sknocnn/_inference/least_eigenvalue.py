"""The least eigenvalue of a Hessian too large to form, by Davidson's method."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from .._model.losses import Loss
from .._model.network import Network
from .._optim.objective import Chunk, Source
from .._optim.products import linearised
from .._typing import Array
from ..activations import is_bent
from .fitted import Model
from .hessian import coef_factors, reduced_entries, residual_bends

Operator = Callable[[Array], Array]  # On the lines of a matrix.

_BLOCK, _KEPT, _MOST_VECTORS = 3, 30, 150
_MOST_PASSES = 1000
_DIGITS, _OF_LARGEST = 2e-5, 1e-8


def least_by_products(model: Model, source: Source) -> float:
    """As `least_curvature`, from passes over `source`; NaN if it does not settle."""
    network, count = model.network, model.network.n_kernels
    entries, factors = reduced_entries(network), coef_factors(model)[:, None]
    is_alive = factors[:, 0] != 0
    size = model.n_kernels * len(network.frame.centre)
    is_whole = is_alive.sum() * entries.shape[1] == size
    if not is_alive.any():
        return 0.0
    scale = np.abs(factors).max() * np.abs(entries).max()
    entries, factors = entries / scale, factors[is_alive]
    # Columns are equilibrated first, since the features' units may differ widely.
    norms = np.linalg.norm(entries, axis=0) + 1e-300
    back = np.linalg.pinv(entries / norms) / norms[:, None]

    def between(
        function: Operator, basis: Array, factors: Array, lines: Array
    ) -> Array:
        kernels = np.zeros((len(lines), count, len(basis)))
        kernels[:, is_alive] = (
            lines.reshape(len(lines), len(factors), -1) * factors @ basis.T
        )
        return (function(kernels)[:, is_alive] @ basis * factors).reshape(lines.shape)

    def hessian(kernels: Array) -> Array:
        sums = partial(_product, network, source.loss, network.to_frame(kernels))
        return network.from_frame(source.reduce(sums, network.width)[0])

    # The Gauss-Newton matrix preconditions, with the weights held still.
    curvature, end = model.local.curvature, network.slices["kernels"].stop
    diagonal = curvature.diagonal()
    shift = model.penalty.strengths / model.n_effective + 1e-6 * diagonal[:end].mean()
    shift[end:] += 1e6 * diagonal[end:]
    inverse = curvature.inverse(shift)

    def rough(kernels: Array) -> Array:
        lines = np.pad(
            kernels.reshape(len(kernels), -1), ((0, 0), (0, len(shift) - end))
        )
        return inverse.solve(lines.T).T[:, :end].reshape(kernels.shape)

    least = least_eigenvalue(
        partial(between, hessian, entries, factors),
        partial(between, rough, back.T, 1 / factors),
        len(factors) * entries.shape[1],
    )
    return float((least if is_whole else np.minimum(least, 0)) * scale**2)


def _product(
    network: Network, loss: Loss, kernels: Array, chunk: Chunk
) -> tuple[Array]:
    """The exact Hessian times `kernels`, shaped (m, n_kernels, frame.size)."""
    batch, y, shares = chunk
    run = network.forward(batch)
    bend = (loss.hessian(run.raw, y) or loss.fisher(run.raw, y)).weighted(shares)
    part = replace(linearised(network, run, bend), features=[])
    own = None
    if is_bent(network.activation):
        own = residual_bends(network, run, shares[:, None] * loss.gradient(run.raw, y))
    return (part.product(kernels, kernels[:, :0], own)[0].astype(float),)


def least_eigenvalue(matrix: Operator, rough_inverse: Operator, size: int) -> float:
    """Of a symmetric matrix, to four digits or to 1e-8 of the largest in size."""
    start = np.random.default_rng(0).standard_normal((_BLOCK, size))
    new = np.vstack([rough_inverse(start), start[:1]])
    basis = images = np.empty((0, size))
    for _ in range(_MOST_PASSES):
        for _ in range(2):  # The second wins back the digits that the first loses.
            new = np.linalg.qr((new - new @ basis.T @ basis).T)[0].T
        basis, images = np.vstack([basis, new]), np.vstack([images, matrix(new)])
        if not np.isfinite(images[-len(new) :]).all():
            break
        values, vectors = np.linalg.eigh(basis @ images.T)
        lowest = vectors.T[:_BLOCK]
        residuals = lowest @ images - values[:_BLOCK, None] * (lowest @ basis)
        # The bound of Kato and Temple, with the gap as small as it may yet prove.
        first, second = np.linalg.norm(residuals[:2], axis=1)
        error = first**2 / max(values[1] - second - values[0], first, 1e-300)
        allowed = max(_DIGITS * abs(values[0]), _OF_LARGEST * np.abs(values).max() / 2)
        if error <= allowed:
            return float(values[0])
        if len(basis) > min(_MOST_VECTORS, size - 2 * _BLOCK):
            kept = vectors.T[np.r_[:_KEPT, -1]]
            basis, images = kept @ basis, kept @ images
        new = rough_inverse(residuals) if values[0] > 0 else residuals
    return np.nan
