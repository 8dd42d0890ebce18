"""The mean change in the raw prediction when rows are altered, and how sure it is."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from .._data.rows import ArrayRows, Block, unlabelled
from .._model.batch import RawBatch
from .._typing import Array
from .contributions import Attribution
from .prediction import Uncertainty


class Response(NamedTuple):
    """Each has a first axis for the alterations, and a last for the outputs."""

    effect: Array
    std: Array
    by_patch: Array


def mean_response(
    attribution: Attribution,
    uncertainty: Uncertainty,
    X: Array,
    altered: Iterable[Array],
    unseen: float,
) -> Response:
    """All rows are complete. They are a sample that left out the share `unseen`."""
    model = uncertainty.model
    raw, patches, gradient = _measured(attribution, uncertainty, X)
    changes, by_patch, gradients = [], [], []
    for rows in altered:
        found = _measured(attribution, uncertainty, rows)
        changes.append(found[0] - raw)
        by_patch.append(found[1] - patches)
        gradients.append(model.loss.contrasts.T @ (found[2] - gradient))
    covariances = uncertainty.inverse.covariances(np.array(gradients))
    variance = np.maximum(np.einsum("voo->vo", covariances), 0)
    variance *= uncertainty.noise / model.n_effective
    # Squares are taken in the loss's units, where they cannot overflow.
    variance += unseen * np.var(np.array(changes) / model.loss.scale, axis=1) / len(X)
    std = model.loss.scale * np.sqrt(variance)
    return Response(np.mean(changes, axis=1), std, np.array(by_patch))


def _measured(
    attribution: Attribution, uncertainty: Uncertainty, X: Array
) -> tuple[Array, Array, Array]:
    """Each row's raw prediction, less the baseline; then two means over the rows.

    Those are of each patch's part, and of the prediction's gradient by the parameters.
    """
    network, layout = uncertainty.model.network, attribution.layout

    def totals(block: Block) -> tuple[list[Array], Array, Array]:
        (patches, controls), n_rows = attribution.parts(block.X), len(block.X)
        raw = layout.groups(block.X).sum(patches.T).T + controls.sum(axis=1)
        by_position = patches.reshape(-1, layout.n_patches, raw.shape[1]).sum(axis=0)
        run = network.forward(RawBatch(network.frame, block.X))
        outputs = np.repeat(np.eye(network.n_outputs)[:, None], n_rows, axis=1)
        return [raw], by_position, np.array([network.vjp(run, o) for o in outputs])

    raw, patches, gradient = ArrayRows(unlabelled(X)).reduce(
        totals, width=network.width
    )
    return np.vstack(raw), patches / len(X), gradient / len(X)
