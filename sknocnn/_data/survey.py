"""The first pass: it checks all values, counts the rows, and finds their range."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from .._device import is_foreign, namespace, to_numpy
from .._typing import Array
from .checks import refuse_infinity, require_finite, require_groups
from .layout import Layout
from .rows import Block
from .training import Training

_FOLD = 16  # Lines are reduced side by side, as short ones would be slow.


class Survey(NamedTuple):
    """Of the rows that have weight. A column's range is NaN if it holds only gaps."""

    n_rows: int
    weight: float
    low: Array
    high: Array
    y_low: Array
    y_high: Array
    has_gaps: bool

    def joined(self, other: "Survey") -> "Survey":
        return Survey(
            self.n_rows + other.n_rows,
            self.weight + other.weight,
            np.fmin(self.low, other.low),
            np.fmax(self.high, other.high),
            np.fmin(self.y_low, other.y_low),
            np.fmax(self.y_high, other.y_high),
            self.has_gaps or other.has_gaps,
        )


def take_survey(rows: Training, layout: Layout) -> Survey | None:
    """None if no row has weight."""
    return rows.reduce(partial(_survey, layout), Survey.joined)


def varies(low: Array, high: Array) -> Array:
    """Whether a range is more than rounding, in the precision that its ends have."""
    ends = np.array([low, high])
    is_single = (ends.astype(np.float32) == ends).all(axis=0) & (ends % 1).any(axis=0)
    rounding = np.where(is_single, np.finfo(np.float32).eps, np.finfo(float).eps)
    return high - low > 8 * rounding * np.abs(ends).max(axis=0)


def by_kind(reduction: np.ufunc, values: Array, kinds: Array) -> Array:
    """Reduce the last axis over the columns of each kind."""
    order = np.argsort(kinds, kind="stable")
    starts = np.searchsorted(kinds[order], np.arange(kinds.max() + 1))
    return reduction.reduceat(values[..., order], starts, axis=-1)


def _survey(layout: Layout, block: Block) -> Survey:
    require_finite(block.y, "y")
    if block.groups is not None:
        require_groups(block.groups)
    cells, xp = layout.cells(block.X).values, namespace(block.X)
    low, high = _extremes(xp.min, cells), _extremes(xp.max, cells)
    has_gaps = bool(np.isnan(low).any())
    if has_gaps:
        cells = to_numpy(cells)
        low, high = _extremes(np.fmin.reduce, cells), _extremes(np.fmax.reduce, cells)
    refuse_infinity(np.r_[low, high])
    y_range = xp.min(block.y, axis=0), xp.max(block.y, axis=0)
    weight = float(block.n_rows if block.weight is None else xp.sum(block.weight))
    return Survey(block.n_rows, weight, low, high, *y_range, has_gaps)


def _extremes(reduction: Callable[..., Array], cells: Array) -> Array:
    whole = cells.shape[0] // _FOLD * _FOLD
    if whole and not is_foreign(cells) and cells.flags.c_contiguous:
        folded = reduction(cells[:whole].reshape(whole // _FOLD, -1), axis=0)
        cells = np.vstack([folded.reshape(_FOLD, -1), cells[whole:]])
    return to_numpy(reduction(cells, axis=0)).astype(float)


def require_constant_extras(rows: Training, layout: Layout) -> None:
    """Covariates and controls that are channels must not vary within a row."""
    if layout.n_extras and not layout.is_table:
        rows.reduce(partial(_check_extras, layout))


def _check_extras(layout: Layout, block: Block) -> None:
    cells, groups = layout.cells(block.X)
    xp, n_channels = namespace(cells), layout.image[2]
    steps = xp.reshape(cells, (-1, n_channels + layout.n_extras))[:, n_channels:]
    if not layout.is_ragged:
        by_row = xp.reshape(steps, (block.n_rows, -1, layout.n_extras))
        if xp.all(by_row == by_row[:, :1, :]):
            return
    steps = to_numpy(steps)
    lengths = np.broadcast_to(groups.lengths, block.n_rows)
    starts = (np.cumsum(lengths) - lengths) * (len(steps) // cells.shape[0])
    low, high = (f.reduceat(steps, starts).astype(float) for f in (np.fmin, np.fmax))
    if varies(low, high).any():
        raise ValueError(
            f"The last {layout.n_extras} channels of X are covariates and controls, "
            "and so must be constant within a row, but they vary. Move the channels "
            "that vary to the front, or lower n_covariates or n_controls."
        )
