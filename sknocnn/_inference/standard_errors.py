"""The standard errors of the kernels."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._data.sample import Sample
from .._model.batch import Batch
from .._model.formula import kernel_scales, leading_pooling
from .._model.frame import Frame
from .._model.jacobian import factored_jacobian
from .._model.network import Network
from .._model.terms import POSITIONS
from .._optim.objective import HeldRows
from .._optim.products import DENSE_SIDE
from .._typing import Array
from .fitted import Model

_FLAT = 200  # Times the curvature's floor.
_ROUNDING = 1e-9
_VALUES_AT_ONCE = 1_000_000


class Sandwich(NamedTuple):
    """A sample whose noise is shared or uneven, and its held-out predictions."""

    sample: Sample
    rows: HeldRows
    raw: Array
    is_uneven: bool

    def inflation(self, network: Network, directions: Array) -> Array:
        """The design effect along each column of `directions`, over the mean one.

        It is a sandwich's variance by clusters, over that by rows. The targets of a
        row may share their noise too, and uneven noise may fall where it tells most.
        """
        sample, rows = self.sample, self.rows
        errors = rows.loss.gradient(self.raw, rows.y)
        errors = errors * (sample.shares / np.sqrt(sample.counts))[:, None]

        def moves(batch: Batch) -> Array:
            jacobian = factored_jacobian(network, network.forward(batch))
            return jacobian.times(directions.T).swapaxes(0, 1)

        changes = rows.stack(moves).swapaxes(0, 1)
        terms = changes * errors
        scores = terms.sum(axis=2)
        by_rows = (scores**2).sum(axis=1)
        by_clusters = np.array([np.sum(sample.cluster_sums(s) ** 2) for s in scores])
        sharing = np.fmax(by_clusters / by_rows - 1, 0) * sample.expansion
        inflation = (1 + sharing) / (1 + sample.total_worth.sharing)
        if rows.loss.n_targets > 1:
            inflation *= np.fmax(by_rows / (terms**2).sum(axis=(1, 2)), 1)
        if self.is_uneven:
            fisher = rows.loss.fisher(self.raw, rows.y).weighted(sample.shares).diagonal
            even = fisher * (errors**2).sum(axis=0) / fisher.sum(axis=0)
            expected = np.tensordot(changes**2, even, 2) + 1e-300
            inflation *= (terms**2).sum(axis=(1, 2)) / expected
        return inflation


def standard_errors(model: Model, sandwich: Sandwich | None = None) -> Array:
    """Of `coef_`, from the data alone; infinite where the data leave it free.

    The ridge on the kernels and their pooled weights is left out, since it would lend
    precision to what the data do not determine.
    """
    network, frame = model.network, model.network.frame
    errors = np.full((model.n_kernels, frame.layout.patch_size), np.inf)
    curvature, n_rows = model.local.curvature, model.n_effective
    if not 0 < network.slices["kernels"].stop < model.n_effective * network.n_outputs:
        return errors
    ridge = model.penalty.strengths / model.n_effective
    for name, where in network.slices.items():
        if name == "kernels" or (
            name in network.kernel_terms and name not in POSITIONS
        ):
            ridge[where] = 0
    if network.has_free_scale:
        # Scale passes freely between a kernel and its weights, so one weight is pinned.
        name = leading_pooling(network)
        largest = np.abs(network.weights[name]).argmax(axis=1)
        pinned = network.slices[name].start + largest
        pinned += network.n_outputs * np.arange(network.n_kernels)
        ridge[pinned] = curvature.diagonal()[pinned]
    groups, parts = _one_hot_groups(frame), []
    inverses = [
        curvature.inverse(ridge + times * curvature.floor)
        for times in (_FLAT / 100, _FLAT / 10)
    ]
    for gradients in _coef_gradients(model):
        # A plain network has no bias to take up the common level of a lone group.
        if network.has_bias or len(groups) != 1:
            _to_contrasts(gradients, groups, frame)
        norms = np.abs(gradients).max(axis=1) + 1e-300
        gradients /= norms[:, None]
        each = (
            inverse.covariances(gradients[:, None])[:, 0, 0] for inverse in inverses
        )
        if sandwich is not None and len(ridge) <= DENSE_SIDE * model.loss.n_targets:
            directions = inverses[0].solve(gradients.T)
            norms *= np.sqrt(sandwich.inflation(network, directions))
        parts.append([norms, *each])
    norms, variance, firmer = np.hstack(parts)
    noise = model.local.noise(model.degrees_of_freedom, n_rows)
    found = norms * np.sqrt(np.abs(variance) * noise / n_rows)
    found = found.reshape(network.n_kernels, -1)
    found *= np.abs(kernel_scales(network, model.loss))[:, None]
    # A variance that only the floor on the curvature keeps finite falls as that rises.
    is_free = (firmer < 0.7 * variance).reshape(found.shape)
    found[is_free | _is_unseen(frame, groups)] = np.inf
    if network.activation.degree:
        # A kernel that has shrunk away has a direction by chance alone.
        chance = 2 * frame.size * noise / n_rows + 1e-12 * model.importance.max()
        found[model.importance <= chance] = np.inf
    errors[: len(found)] = found[model.order]
    return errors


def _coef_gradients(model: Model) -> Iterator[Array]:
    """Of each entry of `coef_`, over its kernel's scale, by the parameters.

    They come a few kernels at a time, shaped (kernels × patch size, n_parameters).
    """
    network, frame = model.network, model.network.frame
    to_coef, _ = network.coef_and_bias(frame.to_user)
    own = network.from_frame(to_coef.T).T
    shape = to_coef.shape[1], len(network.parameters)
    # A homogeneous kernel also takes the scale of its weights in the leading pooling.
    names, rates = [], network.kernels @ to_coef
    units = (model.loss.scale / np.max(model.loss.scale)) ** 2
    if network.has_free_scale:
        names = [
            leading_pooling(network),
            *(n for n in POSITIONS if n in network.weights),
        ]
        sizes = np.hstack([network.by_kernel(n) for n in names]) ** 2 * units
        squares = sizes.sum(axis=(1, 2))
        rates /= (network.activation.degree * squares + 1e-300)[:, None]
    step = max(_VALUES_AT_ONCE // (shape[0] * shape[1]), 1)
    for first in range(0, network.n_kernels, step):
        kernels = range(network.n_kernels)[first : first + step]
        gradients = np.zeros((len(kernels), *shape))
        for kernel, lines in zip(kernels, gradients, strict=True):
            lines[:, kernel * len(own) : (kernel + 1) * len(own)] = own.T
            for name in names:
                weights = (network.by_kernel(name)[kernel] * units).ravel()
                start = network.slices[name].start + kernel * len(weights)
                lines[:, start : start + len(weights)] = np.outer(
                    rates[kernel], weights
                )
        yield gradients.reshape(-1, shape[1])


def _one_hot_groups(frame: Frame) -> list[list[int]]:
    """Sets of entries of which just one is 1 in each patch, while the others are 0."""
    means = frame.centre
    products = frame.loadings.T @ frame.loadings + np.outer(means, means)
    is_apart = np.abs(products) < _ROUNDING
    left = [k for k in np.argsort(-means) if _ROUNDING < means[k] < 1 - _ROUNDING]
    left, groups = [k for k in left if is_apart[k, left].any()], []
    while left:
        group = [left[0]]
        for entry in left[1:]:
            if is_apart[entry, group].all():
                group.append(entry)
        is_whole = abs(means[group].sum() - 1) < _ROUNDING
        groups += [group] * int(is_whole)
        left = [k for k in left[1:] if not (is_whole and k in group)]
    return groups


def _to_contrasts(gradients: Array, groups: list[list[int]], frame: Frame) -> None:
    """Each entry of a group less the group's mean, weighted as the frame weighs it."""
    by_entry = gradients.reshape(-1, len(frame.centre), gradients.shape[1])
    for group in groups:
        variances = frame.centre[group] * (1 - frame.centre[group])
        means = variances / variances.sum() @ by_entry[:, group]
        by_entry[:, group] -= means[:, None]


def _is_unseen(frame: Frame, groups: list[list[int]]) -> Array:
    """Which entries of a kernel move along a direction in which no patch varies."""
    constants = frame.constants.copy()
    for group in groups:  # Their common level is the bias's, and not a freedom.
        constants[group] -= np.median(constants[group], axis=0)
    scales = np.abs(np.hstack([frame.constants, frame.basis])).max(axis=1)
    return np.abs(constants).max(axis=1, initial=0) > 1e-9 * scales
