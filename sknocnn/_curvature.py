"""What the curvature of the loss says about a fit: its Hessian, its uncertainty."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import linalg

from ._data.layout import Layout
from ._data.rows import Rows
from ._frame import Frame
from ._linalg import cholesky, invert_factor, jittered_cholesky
from ._model import Model, kernel_scales
from ._network import Network
from ._objective import gauss_newton_sums, mean_local
from ._solvers.base import Local
from ._typing import Array

# Curvature below this share of the mean is rounding, by the precision it was summed in.
_FLAT = {np.dtype(np.float64): 1e-12, np.dtype(np.float32): 1e-6}


def exact_curvature(
    network: Network, frame: Frame | Layout, rows: Rows
) -> tuple[Local, Array]:
    """One pass for the Gauss-Newton matrix and the Hessian's second-order blocks."""
    sums = partial(gauss_newton_sums, network, frame, with_bend=True)
    *rest, bend = rows.reduce(sums, width=network.width + len(network.parameters()))
    return mean_local(*rest), bend / rest[0]


def kernel_hessian(local: Local, bend: Array) -> Array:
    """The exact Hessian with respect to the kernels: (n_kernels, size) twice over."""
    count, size, _ = bend.shape
    hessian = local.curvature[: count * size, : count * size].astype(float)
    hessian = hessian.reshape(count, size, count, size)
    hessian[np.arange(count), :, np.arange(count), :] += bend
    return hessian


def user_hessian(model: Model) -> Array:
    """The exact Hessian with respect to the flattened `coef_`, in the user's units."""
    assert model.bend is not None
    frame, order = model.frame, model.order
    hessian = kernel_hessian(model.local, model.bend)[order][:, :, order]
    hessian = ((hessian @ frame.to_patch).transpose(2, 3, 0, 1)) @ frame.to_patch
    scales = kernel_scales(model.network, frame)[order]
    # A kernel of no weight has no curvature.
    factors = np.divide(frame.y_scale, scales, np.zeros(len(order)), where=scales != 0)
    factors = np.repeat(factors, len(frame.centre))
    return hessian.reshape(len(factors), -1) * factors * factors[:, None]


def smallest_eigenvalue(matrix: Array) -> float:
    if not np.isfinite(matrix).all():
        return np.nan
    # Through the inverse it stays accurate when the features' units differ widely.
    factor = cholesky(matrix, 0.0)
    if factor is None:
        return float(np.linalg.eigvalsh(matrix)[0])
    root = invert_factor(factor)
    size = np.abs(root).max()
    root /= size
    return float(1 / np.linalg.eigvalsh(root @ root.T)[-1] / size / size)


def standard_errors(model: Model) -> Array:
    """Of `coef_`, from the data alone; infinite where the data leave it free.

    The ridge on the kernels is left out, since it would lend precision to what the
    data do not determine. Only the pooling of positional weights stays.
    """
    network, frame = model.network, model.frame
    curvature = model.local.curvature.astype(float)
    count, size = network.kernels.shape
    typical = curvature.trace() / len(curvature) + 1e-100
    flat = _FLAT[model.local.curvature.dtype] * typical
    pooling = model.ridge.strengths / model.n_rows
    pooling[: count * (size + 1)] = 0

    growth = _scale_gradients(network)
    if growth is not None:
        # Trading a kernel's scale for its weights' changes nothing: pin that down.
        unit = growth / (np.linalg.norm(growth, axis=0) + 1e-300)
        curvature += typical * unit @ unit.T
    root = invert_factor(jittered_cholesky(curvature, pooling + flat))
    spread: Array = root[:, : count * size].reshape(-1, count, size)
    if growth is not None:
        spread = spread + (root @ growth)[:, :, None] * network.kernels
    spread = spread.reshape(-1, size) @ frame.to_user[:, : len(frame.centre)]
    spread = spread.reshape(len(root), -1)
    norms = np.abs(spread).max(axis=0) + 1e-300
    spread /= norms
    variance = np.einsum("ij,ij->j", spread, spread)
    # The part of the variance that only the floor on the curvature keeps finite.
    pulled = linalg.blas.dtrmm(1.0, root, spread, lower=True, trans_a=True)
    is_free = flat * np.einsum("ij,ij->j", pulled, pulled) > 0.2 * variance

    errors = (norms * np.sqrt(variance * model.noise / model.n_rows)).reshape(count, -1)
    errors *= np.abs(kernel_scales(network, frame))[:, None]
    errors[is_free.reshape(count, -1) | frame.undetermined] = np.inf
    if network.activation.degree:
        # A kernel that has shrunk away has a direction by chance alone.
        chance = 2 * size * model.noise / model.n_rows + 1e-12 * model.importance.max()
        errors[model.importance <= chance] = np.inf
    return errors[model.order]


def _scale_gradients(network: Network) -> Array | None:
    """Column j: the gradient of the log of the scale that kernel j takes over."""
    degree = network.activation.degree
    if degree is None or network.architecture == "plain":
        return None
    weights = network.weights + network.deviations
    slopes = weights / (degree * (weights**2).sum(axis=0) + 1e-300)
    zero = np.zeros_like(network.kernels)
    columns = [
        network.pack(zero, (slopes * pick).sum(axis=0), 0.0, slopes * pick)
        for pick in np.eye(network.n_kernels)
    ]
    return np.column_stack(columns)


def predictive_spread(model: Model) -> Callable[[Array], Array]:
    """A function from rows to the standard deviation of a new y, as a column."""
    curvature = model.local.curvature.astype(float)
    factor = jittered_cholesky(curvature, model.ridge.strengths / model.n_rows)
    root = invert_factor(factor) / np.sqrt(model.n_rows)
    noise = np.sqrt(model.noise) * model.frame.y_scale
    return partial(_spread, model.network, model.frame, root, noise)


def _spread(
    network: Network, frame: Frame, root: Array, noise: float, X: Array
) -> Array:
    patches = frame.features(X)
    _, jacobian = network.jacobian(patches, network.preactivations(patches, check=True))
    whitened = jacobian @ root.T
    return noise * np.sqrt(1 + np.einsum("ij,ij->i", whitened, whitened))[:, None]
