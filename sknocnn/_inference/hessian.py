"""The exact Hessian of the mean loss in the kernels, and its spectrum in user units."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from .._device import cast, like, namespace, to_numpy
from .._linalg import cholesky, invert_factor
from .._model.batch import Pass
from .._model.formula import kernel_scales
from .._model.losses import Fisher, Loss
from .._model.network import Network
from .._optim.by_outputs import ByOutputs
from .._optim.objective import (
    Chunk,
    Form,
    HeldRows,
    Quadratic,
    Source,
    mean_local,
)
from .._typing import Array
from ..activations import applied, is_bent
from .fitted import Model
from .score_test import Additions

# A kernel whose share of the variance is below this is rounding.
_DEAD = 1e-14
_ROUNDING = 1e-12  # An error so small adds nothing to the Hessian.
_VALUES_AT_ONCE = 1_000_000


class FullPass(NamedTuple):
    local: Quadratic  # With the Gauss-Newton matrix of all parameters.
    hessian: Array | None  # The exact one, in the kernels.
    scores: list[Array]


def full_pass(
    network: Network,
    source: Source,
    additions: Additions | None = None,
    with_residual: bool = True,
) -> FullPass:
    """The loss, its gradient, both curvatures and any scores, from one pass.

    For a loss L it is mean[L'' g gᵀ] + mean[L' Σ φ'' x xᵀ], whose second part is the
    residual term.
    """
    form = Form.of(network, source.loss, source.n_rows)
    sums = partial(_sums, form, additions or Additions(()), with_residual)
    *rest, blocks, difference = (totals := source.reduce(sums, form.width))[:7]
    local = mean_local(source.loss, *rest)
    hessian = local.curvature.dense(network.slices["kernels"]) + difference
    hessian = hessian.astype(float)
    for index, block in enumerate(blocks if np.ndim(blocks) else ()):
        own = slice(index * len(block), (index + 1) * len(block))
        hessian[own, own] += block
    return FullPass(local, hessian, list(totals[7:]))


def _sums(
    form: Form,
    additions: Additions,
    with_residual: bool,
    chunk: Chunk,
) -> tuple[Any, ...]:
    """Also the network's own second-order blocks, and the difference below."""
    (batch, y, shares), network, loss = chunk, form.network, form.loss
    run = network.forward(batch)
    if form.is_by_outputs:
        *sums, ((jacobian, _),) = form.coupled(chunk, run)
        difference = _left_out(loss, chunk, run.raw, jacobian.by_kernels(), sums[-1])
    else:
        dense = network.jacobian(run)
        lines = batch.xp.permute_dims(dense[:, :, network.slices["kernels"]], (2, 1, 0))
        difference = _left_out(loss, chunk, run.raw, lines)
        sums = list(form.dense_sums(chunk, run.raw, dense))
    blocks: Any = 0.0
    if with_residual and network.slices["kernels"].stop and is_bent(network.activation):
        gradient = loss.gradient(run.raw, y)
        if batch.xp.max(abs(gradient)) > _ROUNDING:
            bends = residual_bends(network, run, shares[:, None] * gradient)
            blocks = _weighted_outer_sums(network.kernel_features(batch).T, bends)
    return *sums, blocks, difference, *additions.of_residual(run, chunk, loss)


def residual_bends(network: Network, run: Pass, cotangent: Array) -> Array:
    """The second derivative of Σ cotangent · raw by each kernel · patch."""
    z = run.batch.project(network.kernels)
    bends = applied(network.activation.second_derivative, z)
    return like(bends, z) * network.hidden_vjp(run, cotangent)


def _left_out(
    loss: Loss, chunk: Chunk, raw: Array, lines: Array, arrow: ByOutputs | None = None
) -> Any:
    """Of mean[L'' g gᵀ], by the expected Hessian or by the `arrow` of a softmax.

    `lines` are the g: (n_kernel_entries, n_outputs, n_rows).
    """
    exact, is_rough = loss.hessian(raw, chunk.y), arrow is not None and loss.has_labels
    if exact is None and not is_rough:
        return 0.0
    bends, known = loss.fisher(raw, chunk.y), 0.0 if arrow is None else arrow.kernels
    if exact is not None:
        bends, known = Fisher(exact.weights - bends.weights), 0.0
    xp = namespace(lines)
    lines = xp.matrix_transpose(lines)
    weighted = bends.weighted(chunk.shares).times(lines)
    return to_numpy(xp.tensordot(weighted, lines, axes=((1, 2), (1, 2)))) - known


def residual_effect(
    network: Network, local: Quadratic, rows: HeldRows, n_rows: float
) -> float:
    """By what share the residual term would move the least eigenvalue on `n_rows`.

    At a teacher that term is noise, with a mean of 0. This is its standard error.
    """
    if not is_bent(network.activation):
        return 0.0
    if network.n_outputs > 1:
        return np.inf
    matrix = local.curvature.dense(network.slices["kernels"]).astype(float)
    (least,), vector = linalg.eigh(matrix, subset_by_index=(0, 0))
    directions = network.to_frame(vector.reshape(network.n_kernels, -1))

    def sums(chunk: Chunk) -> tuple[float, Array]:
        batch, run = chunk.batch, network.forward(chunk.batch)
        bends = residual_bends(network, run, np.ones((1, 1)))
        terms = batch.groups.sum(bends * batch.project(directions) ** 2).sum(axis=0)
        fisher = rows.loss.fisher(run.raw, chunk.y)
        weighted = chunk.shares * fisher.weights[:, 0] * terms
        return float(weighted @ terms), network.vjp(run, weighted[:, None])

    # At a minimum, the errors are orthogonal to whatever a step could fit.
    square, leaning = rows.reduce(sums)
    left = square - leaning @ local.curvature.inverse(0 * leaning).solve(leaning)
    return float(
        np.sqrt(max(left, 0) * local.noise(0, 1) / n_rows) / max(least, 1e-300)
    )


def _weighted_outer_sums(columns: Array, weights: Array) -> Array:
    """Σ weight · x xᵀ over the columns x, for each line of `weights`."""
    xp, (size, count), n_lines = namespace(columns), columns.shape, weights.shape[0]
    step, sums = max(_VALUES_AT_ONCE // (n_lines * size), 1), 0.0
    for start in range(0, count, step):
        part = slice(start, min(start + step, count))
        weighted = weights[:, None, part] * columns[:, part]
        sums = sums + xp.reshape(weighted, (n_lines * size, -1)) @ columns[:, part].T
    return cast(to_numpy(sums)).reshape(n_lines, size, size)


def to_kernel_entries(network: Network) -> Array:
    """Maps a change of a row of `coef_`, unscaled, to that of a kernel's parameters."""
    return network.from_frame(network.frame.to_patch.T).T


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
    if not model.hessian.size:  # No kernels, or no direction for them to have.
        return model.hessian
    entries = reduced_entries(model.network)
    hessian = model.hessian
    for _ in ("rows", "columns"):
        by_entry = hessian.reshape(-1, len(entries)) @ entries
        hessian = by_entry.reshape(len(hessian), -1).T
    factors = np.repeat(coef_factors(model), entries.shape[1])
    return hessian * factors * factors[:, None]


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
