"""Rows with a wild cell, such as 99999 for a temperature, that their target ignores.

One such row would set a feature's scale, and the slope of anything that reads it. They
are picked by X, so leaving them out does not bias the fit.
"""

from dataclasses import dataclass

import numpy as np

from .._typing import Array
from .layout import Layout
from .rows import Block
from .survey import Survey, by_kind

_WILD = 20  # Times as far out as all but a few rows reach.
_RESPONSE = 2  # A target this far out, by the same measure, vouches for its row.
_FEW = 0.02
_ROWS_TO_JUDGE = 400
_LEAST_ROWS = 10


@dataclass(frozen=True)
class WildRowFilter:
    layout: Layout
    low: Array
    high: Array
    y_low: Array
    y_high: Array

    def __call__(self, block: Block) -> Block:
        cells, groups = self.layout.cells(block.X)
        is_wild = ((cells < self.low) | (cells > self.high)).any(axis=1)
        is_vouched = ((block.y < self.y_low) | (block.y > self.y_high)).any(axis=1)
        is_kept = (groups.sum(is_wild.astype(float)) == 0) | is_vouched
        return block if is_kept.all() else block.take(np.flatnonzero(is_kept))


def wild_row_filter(
    sample: Block, layout: Layout, survey: Survey
) -> WildRowFilter | None:
    """None if no cell is wild."""
    sample = sample.take(slice(_ROWS_TO_JUDGE))
    low, high = _bounds(layout.cells(sample.X).values, layout.kinds, _WILD)
    if not ((survey.low < low) | (survey.high > high)).any():
        return None
    y_bounds = _bounds(sample.y, np.arange(sample.y.shape[1]), _RESPONSE)
    return WildRowFilter(layout, low, high, *y_bounds)


def _bounds(cells: Array, kinds: Array, factor: float) -> tuple[Array, Array]:
    """Each column's median, less and plus `factor` times the reach of its kind."""
    ordered, columns = np.sort(cells.T.astype(float, order="C")), np.arange(len(kinds))
    median = ordered[columns, (~np.isnan(ordered)).sum(axis=1) // 2]
    reaches = -np.sort(-by_kind(np.fmax, np.abs(cells - median), kinds), axis=0)
    # Rows at the median do not count, or a rare feature would always be wild.
    n_moving = (reaches > 0).sum(axis=0)
    rank = np.minimum(2 + (_FEW * n_moving).astype(int), len(cells) - 1)
    reach = np.where(
        n_moving < _LEAST_ROWS, np.inf, reaches[rank, np.arange(len(rank))]
    )
    return median - factor * reach[kinds], median + factor * reach[kinds]
