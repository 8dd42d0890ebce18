"""Wild cells, such as 99999 for a temperature, and reading them as missing.

One such cell would set a feature's scale, and the slope of anything that reads it. But
it may also be the fraud or the flood that y is about, so X alone does not decide.
"""

from dataclasses import dataclass, replace

import numpy as np

from .._device import is_foreign
from .._typing import Array
from .gaps import count_gaps
from .layout import Layout
from .rows import Block
from .survey import Survey, by_kind

_WILD = 20  # Times as far out as all but a few rows reach.
_FEW = 0.02
_ROWS_TO_JUDGE = 400
_LEAST_ROWS = 10


@dataclass(frozen=True)
class WildCells:
    layout: Layout
    bounds: Array  # (2, n_columns): the cells below the first or above the second.

    def __call__(self, block: Block) -> Block:
        """The block with a gap for each wild cell.

        Only the user's own gaps count as `missing`, as prediction will see no others.
        """
        if is_foreign(block.X):
            return block.through_host(self)
        block = block._replace(missing=count_gaps(self.layout, block.X))
        cells = self.layout.cells(block.X)
        is_wild = np.logical_or(*self._beyond(cells.values))
        if not is_wild.any():
            return block
        values = np.where(is_wild, np.nan, cells.values.astype(float))
        X = self.layout.from_cells(cells._replace(values=values))
        return block._replace(X=X.reshape(block.X.shape))

    def occur_in(self, survey: Survey) -> bool:
        return bool(np.any(self._beyond(np.array([survey.low, survey.high]))))

    def outside(self, survey: Survey) -> "WildCells":
        """Only those outside the survey's range."""
        low, high = self.bounds
        bounds = np.fmin(low, survey.low), np.fmax(high, survey.high)
        return replace(self, bounds=np.array(bounds))

    def unless(self, X: Array, excess: Array) -> "WildCells":
        """Drop each bound if the rows of X beyond it have a positive total `excess`."""
        cells, groups = self.layout.cells(X)
        each = np.broadcast_to(groups.spread(excess), len(cells))
        totals = each @ np.array(self._beyond(cells))
        bounds = np.where(totals > 0, [[-np.inf], [np.inf]], self.bounds)
        return replace(self, bounds=bounds)

    def _beyond(self, cells: Array) -> tuple[Array, Array]:
        return cells < self.bounds[0], cells > self.bounds[1]


def wild_cells(X: Array, layout: Layout) -> WildCells:
    """By the first rows of a random sample."""
    cells = layout.cells(X[:_ROWS_TO_JUDGE]).values
    return WildCells(layout, np.array(_bounds(cells, layout.kinds)))


def _bounds(cells: Array, kinds: Array) -> tuple[Array, Array]:
    """Each column's median, less and plus many times the reach of its kind."""
    ordered, columns = np.sort(cells.T.astype(float, order="C")), np.arange(len(kinds))
    median = ordered[columns, (~np.isnan(ordered)).sum(axis=1) // 2]
    reaches = -np.sort(-by_kind(np.fmax, np.abs(cells - median), kinds), axis=0)
    # Rows at the median do not count, or a rare feature would always be wild.
    n_moving = (reaches > 0).sum(axis=0)
    rank = np.minimum(2 + (_FEW * n_moving).astype(int), len(cells) - 1)
    reach = np.where(
        n_moving < _LEAST_ROWS, np.inf, reaches[rank, np.arange(len(rank))]
    )
    return median - _WILD * reach[kinds], median + _WILD * reach[kinds]
