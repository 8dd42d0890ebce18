"""How the shares of a raw prediction vary over the likely completions of a row.

Only the patches that read an open gap are computed anew.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from .._data.gaps import Completions
from .._data.groups import Groups, UnequalGroups
from .._model.formula import Formula
from .._typing import Array


def share_changes(formula: Formula, found: Completions) -> Iterator[Array]:
    """Each kernel's, and then the linear term's: (n_draws, n_rows, n_outputs)."""
    layout, weights, cells = formula.layout, formula.weights, found.cells
    z, groups = formula.projected(found.X)
    patches, readers, entries = _readers(formula, found)
    rows = _owners(groups, patches)
    lengths = np.broadcast_to(groups.lengths, groups.n_rows)[rows, None]
    for kernel, (coef, own) in enumerate(zip(formula.coef, z, strict=True)):
        readers.data = coef[entries]
        drawn = readers @ found.deviations
        drawn += own[patches, None]
        drawn, hidden = map(formula.activation.function, (drawn, own))
        each = weights.output_weights[patches % layout.n_patches, kernel]
        each = each + weights.mean_weights[kernel] / lengths
        changes = _totals(drawn - hidden[patches, None], each, rows, groups.n_rows)
        if weights.max_weights[kernel].any() and len(patches):
            rise = _peak_changes(hidden, groups, patches, drawn)
            changes += rise.T[:, :, None] * weights.max_weights[kernel]
        yield changes

    by_cell = (layout.cell_slopes(slopes, cells.groups) for slopes in weights.linear.T)
    slopes = [np.broadcast_to(s, cells.values.shape)[found.gaps] for s in by_cell]
    rows = _owners(cells.groups, found.gaps[0])
    yield _totals(found.deviations, np.transpose(slopes), rows, groups.n_rows)


def _readers(
    formula: Formula, found: Completions
) -> tuple[Array, sparse.csr_array, Array]:
    """The patches that read an open gap; a matrix of those by the gaps; and for each of
    its entries, the place in the patch."""
    layout, count = formula.layout, len(found.deviations)
    numbers = np.zeros(found.cells.values.shape, np.int32)
    numbers[found.gaps] = 1 + np.arange(count)
    numbered = layout.from_cells(found.cells._replace(values=numbers))
    numbered = layout.extract(numbered, np.int32).values.ravel()
    places = np.flatnonzero(numbered > 0)
    patches, starts = np.unique(places // layout.patch_size, return_index=True)
    parts = np.zeros(len(places)), numbered[places] - 1, np.r_[starts, len(places)]
    readers = sparse.csr_array(parts, shape=(len(patches), count))
    return patches, readers, places % layout.patch_size


def _owners(groups: Groups, places: Array) -> Array:
    ends = np.cumsum(np.broadcast_to(groups.lengths, groups.n_rows))
    return np.searchsorted(ends, places, side="right")


def _totals(changes: Array, weights: Array, rows: Array, n_rows: int) -> Array:
    """Add each line of `changes`, times its weight in each output, to its row."""
    count, n_outputs = weights.shape
    places = n_outputs * rows[:, None] + np.arange(n_outputs)
    parts = weights.ravel(), places.ravel(), n_outputs * np.arange(count + 1)
    totals = sparse.csc_array(parts, shape=(n_rows * n_outputs, count)) @ changes
    return totals.T.reshape(-1, n_rows, n_outputs)


def _peak_changes(hidden: Array, groups: Groups, patches: Array, drawn: Array) -> Array:
    """Of one kernel, shaped (n_rows, n_draws)."""
    others = hidden.copy()
    others[patches] = -np.inf
    peaks = np.repeat(groups.max(others)[:, None], drawn.shape[1], axis=1)
    rows, counts = np.unique(_owners(groups, patches), return_counts=True)
    peaks[rows] = np.maximum(peaks[rows], UnequalGroups(counts).max(drawn.T).T)
    return peaks - groups.max(hidden)[:, None]
