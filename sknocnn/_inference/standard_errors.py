"""The standard errors of the kernels."""

import numpy as np

from .._model.formula import kernel_scales
from .._model.terms import POSITIONS
from .._typing import Array
from .fitted import Model

_FLAT = 200  # Times the curvature's floor.


def standard_errors(model: Model) -> Array:
    """Of `coef_`, from the data alone; infinite where the data leave it free.

    The ridge on the kernels and their pooled weights is left out, since it would lend
    precision to what the data do not determine.
    """
    network, frame = model.network, model.network.frame
    errors = np.full((model.n_kernels, frame.layout.patch_size), np.inf)
    curvature, n_rows = model.local.curvature, model.survey.tally.n_observations
    if not 0 < network.slices["kernels"].stop < model.n_independent * network.n_outputs:
        return errors
    ridge = model.penalty.strengths / model.n_independent
    for name, where in network.slices.items():
        if name == "kernels" or (name in network.kernel_terms and name not in POSITIONS):
            ridge[where] = 0
    gradients = _coef_gradients(model)
    norms = np.abs(gradients).max(axis=1) + 1e-300
    lines = (gradients / norms[:, None])[:, None]
    variance, firmer = (
        curvature.inverse(ridge + times * curvature.floor).covariances(lines)[:, 0, 0]
        for times in (_FLAT / 100, _FLAT / 10)
    )
    noise = model.local.noise(model.degrees_of_freedom, n_rows)
    found = (norms * np.sqrt(np.abs(variance) * noise / n_rows)).reshape(
        network.n_kernels, -1
    )
    found *= np.abs(kernel_scales(network, model.loss))[:, None]
    # A variance that only the floor on the curvature keeps finite falls as that rises.
    found[(firmer < 0.7 * variance).reshape(found.shape) | _is_unseen(model)] = np.inf
    if network.activation.degree:
        # A kernel that has shrunk away has a direction by chance alone.
        chance = 2 * frame.size * noise / n_rows + 1e-12 * model.importance.max()
        found[model.importance <= chance] = np.inf
    errors[: len(found)] = found[model.order]
    return errors


def _coef_gradients(model: Model) -> Array:
    """Of each entry of `coef_`, over its kernel's scale, by the parameters."""
    network, frame = model.network, model.network.frame
    to_coef = frame.to_user[:, :-1]
    if network.is_plain:
        to_coef = to_coef + np.outer(frame.to_user[:, -1], frame.bias_carrier)
    own = frame.bias_free @ to_coef if network.is_plain else to_coef
    count, size = network.n_kernels, to_coef.shape[1]
    gradients = np.zeros((count * size, len(network.parameters)))
    gradients[:, network.slices["kernels"]] = np.kron(np.eye(count), own.T)
    if network.is_plain or not network.activation.degree:
        return gradients
    # The kernel also takes the scale of its weights: those of the first pooling.
    first, *others = network.kernel_terms
    names = [first, *(name for name in others if name in POSITIONS)]
    squares = sum((network.by_kernel(name) ** 2).sum(axis=(1, 2)) for name in names)
    coef = (
        network.kernels
        @ to_coef
        / (network.activation.degree * squares + 1e-300)[:, None]
    )
    for name in names:
        weights = network.by_kernel(name).reshape(count, -1)
        block = np.einsum("jl,jk,jw->jklw", np.eye(count), coef, weights)
        gradients[:, network.slices[name]] = block.reshape(count * size, -1)
    return gradients


def _is_unseen(model: Model) -> Array:
    """Which entries of a kernel move along a direction in which no patch varies."""
    frame = model.network.frame
    sizes = np.abs(np.hstack([frame.constants, frame.basis]))
    sizes /= sizes.max(axis=1, keepdims=True)
    return sizes[:, : frame.constants.shape[1]].max(axis=1, initial=0) > 1e-9
