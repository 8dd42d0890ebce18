"""A random subsample that depends on what the rows hold, not on their order.

Each row gets a key in [0, 1) from all its values, scaled to their range so that units
and offsets drop out, and the rows with small keys are drawn. Shuffled, rescaled or
differently chunked data thus give the same subsample, and repeats are drawn together.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from .._device import beside, namespace, take
from .._typing import Array
from .checks import group_codes
from .layout import Layout
from .rows import Block, join
from .sample import Sample, Worth
from .survey import Survey, varies
from .training import Training

# How often a key wraps around over a column's range: often enough to tell the bulk
# apart beside an outlier, and seldom enough that rounding does not move it.
_WINDINGS = 1e6
_SAME_KEY = 1e-6
# A class is scattered if it has more rows than this, at a lesser share of all X.
_FEW_ROWS, _PRESENT = 4, 0.75


class _Drawn(NamedTuple):
    block: Block
    repeats: Array
    positions: Array
    keys: Array  # (n_rows, 2): of the row, and of its X alone.


_Gathered = tuple[int, list[_Drawn]]  # The count of rows read, and those drawn.


@dataclass(frozen=True)
class _Key:
    layout: Layout
    rates: Array
    y_rates: Array
    low: Array
    y_low: Array
    has_gaps: bool

    def __call__(self, block: Block) -> Array:
        cells, groups = self.layout.cells(block.X)
        xp = namespace(cells)
        if self.has_gaps:
            fills = beside(self.low - np.pi / self._spans, cells)
            cells = xp.where(xp.isnan(cells), fills, cells)
        turns = xp.matmul(cells, beside(self.rates, cells))
        turns -= float(self.low @ self.rates)
        if self.layout.is_ragged:  # Bags with equal totals must differ too.
            turns = groups.sum(turns % 1 + np.sin(2 * np.pi * (turns % 1) + 1))
        of_y = (block.y - beside(self.y_low, cells)) @ beside(self.y_rates, cells)
        keys = xp.stack([turns + of_y, turns], axis=1)
        keys += 0.5**0.5  # Keeps the least row away from the point of wrapping.
        return keys - xp.floor(keys)

    @property
    def _spans(self) -> Array:
        return np.where(self.rates > 0, self.rates / _WINDINGS, 1)


def draw_sample(
    rows: Training,
    layout: Layout,
    survey: Survey,
    size: float,
    seed: int,
    may_be_rates: bool = False,
    has_labels: bool = False,
) -> Sample:
    """Draw about `size` distinct rows, or all if there are hardly more.

    If y `may_be_rates` and has fractions, its weights are exposures, and never counts.
    """
    rng = np.random.default_rng(seed)
    key = _Key(
        layout,
        _rates(survey.low, survey.high, rng),
        _rates(survey.y_low, survey.y_high, rng),
        np.nan_to_num(survey.low),
        survey.y_low,
        survey.has_gaps,
    )
    fraction, n_drawn = 1 / survey.n_rows, 1.0
    while True:
        fraction *= size / max(n_drawn, 1)
        fraction = fraction if fraction < 0.8 else 1
        draw = partial(_draw, key, fraction)
        drawn = _merged(rows.reduce(draw, partial(_gather, size))[1])
        n_drawn = len(drawn.repeats)
        if fraction == 1 or n_drawn > size / 2:  # Else most rows are repeats.
            break
    n_distinct = float(survey.n_rows)
    if drawn.repeats.max() > 1:
        n_distinct = min(n_drawn / fraction, n_distinct)
    block, weight = drawn.block, drawn.block.weights()
    order, is_tied = np.argsort(drawn.keys[:, 1]), np.zeros(n_drawn, bool)
    tied = _same_as_next(block.X, drawn.keys[:, 1], order)
    is_tied[order[tied]] = is_tied[order[tied + 1]] = True
    is_rate = may_be_rates and (block.y % 1).any()
    sizes = (
        drawn.repeats
        if is_rate
        else weight * max(drawn.repeats.sum() / weight.sum(), 1)
    )
    counts = _counts(block, sizes, is_tied, n_drawn - len(tied), layout, has_labels)
    most_worth, clusters = float(n_drawn * counts.max()), None
    if block.groups is not None:  # All of a row's observations lie in its group.
        clusters, counts = group_codes(block.groups), np.ones(n_drawn)
        clusters = None if clusters.max() + 1 == n_drawn else clusters
    return Sample(
        block._replace(weight=weight / weight.mean() if np.ptp(weight) else None),
        counts,
        is_tied,
        drawn.positions,
        clusters,
        Worth(float(counts.sum())),
        most_worth,
        n_distinct,
        is_whole=fraction == 1,
        has_labels=has_labels,
        unit_weight=float(weight.mean()),
    )


def _counts(
    block: Block,
    sizes: Array,
    is_tied: Array,
    n_distinct_X: int,
    layout: Layout,
    has_labels: bool,
) -> Array:
    """How many separate observations each row stands for: 1, or its entry of `sizes`.

    Equal rows are copies of one observation, unless chance could have made them equal:
    their X occurs with another y, and their y in another row. For a label it is enough
    that X is likely to recur. If most rows are such, all form a frequency table.
    """
    if sizes.max() <= 1:
        return np.ones(len(sizes))
    if has_labels:
        is_count = is_tied | _is_likely(layout.linear_features(block.X))
        # If a class is thinly scattered over X, its true counts go down to one.
        # Only in a table of plain counts is a class on a few rows a pattern instead.
        is_table = np.median(sizes) > 1 and not (sizes % 1).any()
        for is_own in block.y.T > 0:
            if _FEW_ROWS * is_table < is_own.sum() < _PRESENT * n_distinct_X:
                sizes = np.where(is_own, sizes / max(sizes[is_own].min(), 1), sizes)
    else:
        is_count = is_tied & np.all([_n_others(column) for column in block.y.T], axis=0)
    is_count |= 2 * is_count.sum() >= len(is_count)
    return np.where(is_count, np.maximum(sizes, 1), 1)


def _is_likely(cells: Array) -> Array:
    """Whether so many rows, with columns drawn apart, would as a rule repeat each."""
    expected = np.full(len(cells), len(cells) - 1.0)
    for column in cells.T:
        expected *= _n_others(column) / max(len(cells) - 1, 1)
        if expected.max() < 0.5:
            break
    return expected >= 0.5


def _n_others(values: Array) -> Array:
    """For each value, how many others equal it."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[which] - 1


def _rates(low: Array, high: Array, rng: np.random.Generator) -> Array:
    spans = np.where(varies(low, high), high - low, np.inf)
    return _WINDINGS * rng.uniform(1, 2, len(low)) / spans


def _draw(key: _Key, fraction: float, block: Block) -> _Gathered:
    keys = key(block)
    (chosen,) = namespace(keys).nonzero(keys[:, 0] <= fraction)
    repeats, keys = np.ones(chosen.shape[0]), take(keys, chosen, axis=0)
    return block.n_rows, [_Drawn(block.take(chosen), repeats, chosen, keys)]


def _gather(size: float, left: _Gathered, right: _Gathered) -> _Gathered:
    """Merge on the way, or the repeats of one drawn row could fill the memory."""
    later = [part._replace(positions=left[0] + part.positions) for part in right[1]]
    parts = left[1] + later
    n_unmerged = sum(len(part.repeats) for part in parts[1:])
    return left[0] + right[0], [_merged(parts)] if n_unmerged > 2 * size else parts


def _merged(parts: list[_Drawn]) -> _Drawn:
    """In the order of their keys, with the repeats within a group merged."""
    blocks, *rest = zip(*parts, strict=True)
    block, (repeats, positions, keys) = join(*blocks), map(np.concatenate, rest)
    order = np.argsort(keys[:, 0])
    tied = _same_as_next(block.X, keys[:, 0], order)
    tied = tied[(block.y[order[tied]] == block.y[order[tied + 1]]).all(axis=1)]
    if block.groups is not None and len(tied):
        is_new = np.ones(len(order), bool)
        is_new[tied + 1], codes = False, group_codes(block.groups)
        order = order[np.lexsort((codes[order], np.cumsum(is_new)))]
        tied = tied[codes[order[tied]] == codes[order[tied + 1]]]
    starts = np.delete(np.arange(len(order)), tied + 1)
    weight, repeats = (
        np.add.reduceat(values[order], starts) for values in (block.weights(), repeats)
    )
    kept, firsts = order[starts], np.minimum.reduceat(positions[order], starts)
    return _Drawn(block.take(kept)._replace(weight=weight), repeats, firsts, keys[kept])


def _same_as_next(X: Array, keys: Array, order: Array) -> Array:
    """The places in `order` whose row of X equals the next."""
    near = np.flatnonzero(np.diff(keys[order]) < _SAME_KEY)
    if X.dtype != object:  # Most pairs differ in their first cell already.
        firsts = X[(slice(None),) + (0,) * (X.ndim - 1)]
        near = near[~(np.abs(firsts[order[near]] - 1.0 * firsts[order[near + 1]]) > 0)]
    left, right = X[order[near]], X[order[near + 1]]
    if X.dtype == object:
        pairs = zip(left, right, strict=True)
        return near[[np.array_equal(a, b, equal_nan=True) for a, b in pairs]]
    is_same = (left == right) | ((left != left) & (right != right))
    return near[is_same.all(axis=tuple(range(1, X.ndim)))]
