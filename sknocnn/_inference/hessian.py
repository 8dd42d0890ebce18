"""The exact Hessian of the mean loss in the kernels, and its spectrum in user units."""

from functools import partial
from typing import Any

import numpy as np
from scipy import linalg

from .._linalg import cholesky, invert_factor
from .._model.formula import kernel_scales
from .._model.losses import Loss
from .._model.network import Network
from .._optim.objective import Chunk, Local, Source, gauss_newton_sums, mean_local
from .._typing import Array
from .fitted import Model

# A kernel whose share of the variance is below this is rounding.
_DEAD = 1e-14


def exact_curvature(network: Network, source: Source) -> tuple[Local, Array]:
    """One pass for the Gauss-Newton matrix of all parameters, and the exact Hessian."""
    sums = partial(_sums, network, source.loss, source.n_rows * network.n_outputs)
    width = network.width + network.n_outputs * len(network.parameters)
    *rest, blocks, difference = source.reduce(sums, width)
    local = mean_local(source.loss, *rest)
    hessian = local.curvature.dense(network.slices["kernels"]) + difference
    hessian = hessian.astype(float)
    for index, block in enumerate(blocks):
        own = slice(index * len(block), (index + 1) * len(block))
        hessian[own, own] += block
    return local, hessian


def _sums(network: Network, loss: Loss, n_lines: int, chunk: Chunk) -> tuple[Any, ...]:
    """Also the network's own second-order blocks, and what the loss's expected Hessian
    leaves out."""
    batch, y, shares = chunk
    run = network.forward(batch)
    jacobian, difference = network.jacobian(run), 0.0
    if (exact := loss.hessian(run.raw, y)) is not None:
        lines = jacobian[:, 0, network.slices["kernels"]]
        weights = shares * (exact - loss.fisher(run.raw, y))[:, 0, 0]
        difference = (lines.T * weights) @ lines
    blocks = np.zeros((0, 0, 0))
    if network.n_kernels and network.activation.second_derivative is not np.zeros_like:
        scale = network.activation.second_derivative(batch.project(network.kernels))
        scale = scale * network.hidden_vjp(
            run, shares[:, None] * loss.gradient(run.raw, y)
        )
        columns = (batch.bias_free_features if network.is_plain else batch.features).T
        blocks = np.stack([(columns * row) @ columns.T for row in scale], dtype=float)
    sums = gauss_newton_sums(loss, n_lines, chunk, run.raw, jacobian)
    return *sums, blocks, difference


def to_kernel_entries(network: Network) -> Array:
    """Maps a change of a row of `coef_`, unscaled, to that of a kernel's parameters."""
    frame = network.frame
    return frame.bias_free @ frame.to_patch if network.is_plain else frame.to_patch


def reduced_entries(network: Network) -> Array:
    """The same, from just the directions that change any patch's product."""
    entries = to_kernel_entries(network)
    if entries.shape[1] > len(entries):
        entries = linalg.qr(entries.T, mode="economic")[1].T
    return entries


def coef_factors(model: Model) -> Array:
    """For each kernel, the root of what takes its Hessian to user units; 0 if dead."""
    scales = kernel_scales(model.network, model.loss)
    is_alive = (scales != 0) & (model.importance > _DEAD * model.importance.sum())
    return np.divide(np.sqrt(model.loss.unit), scales, 0 * scales, where=is_alive)


def _reduced_hessian(model: Model) -> Array:
    """The Hessian in `coef_`, within the directions that change any patch's product."""
    assert model.hessian is not None
    network, count = model.network, model.network.n_kernels
    if not count:
        return model.hessian
    entries = reduced_entries(network)
    hessian = model.hessian.reshape(count, len(entries), count, len(entries))
    hessian = (hessian @ entries).transpose(2, 3, 0, 1) @ entries
    factors = np.repeat(coef_factors(model), entries.shape[1])
    return hessian.reshape(len(factors), len(factors)) * factors * factors[:, None]


def hessian_spectrum(model: Model) -> Array:
    """All eigenvalues of the Hessian in the flattened `coef_`, rising."""
    values = np.linalg.eigvalsh(_reduced_hessian(model))
    size = model.n_kernels * model.network.frame.layout.patch_size
    return np.sort(np.pad(values, (0, size - len(values))))


def least_curvature(model: Model) -> float:
    """The first of `hessian_spectrum`; NaN if there is none."""
    if model.hessian is None or not model.n_kernels:
        return np.nan
    matrix = _reduced_hessian(model)
    if not np.isfinite(matrix).all():
        return np.nan
    is_whole = len(matrix) == model.n_kernels * model.network.frame.layout.patch_size
    factor = cholesky(matrix, 0.0) if len(matrix) else None
    if factor is None:
        least = _eigenvalue(matrix, 0) if len(matrix) else 0.0
        return least if is_whole else min(least, 0.0)
    if not is_whole:
        return 0.0
    # Through the inverse it stays accurate when the features' units differ widely.
    root = invert_factor(factor)
    size = np.abs(root).max()
    root /= size
    return float(1 / _eigenvalue(root @ root.T, len(root) - 1) / size / size)


def _eigenvalue(matrix: Array, index: int) -> float:
    return float(linalg.eigvalsh(matrix, subset_by_index=(index, index))[0])
