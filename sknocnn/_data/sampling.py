"""A random subsample that depends on what the rows hold, not on their order.

Each row gets a key in [0, 1) from all its values, scaled to their range so that units
and offsets drop out, and the rows with small keys are drawn. Shuffled, rescaled or
differently chunked data thus give the same subsample, and repeats are drawn together.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from .._typing import Array
from .layout import Layout
from .rows import Block, join
from .survey import Survey, varies
from .training import Training

# How often a key wraps around over a column's range: often enough to tell the bulk
# apart beside an outlier, and seldom enough that rounding does not move it.
_WINDINGS = 1e6
_SAME_KEY = 1e-6
_AMBIGUOUS_SHARE = 0.03
_TEMPERED_SHARE = 0.9


@dataclass(frozen=True)
class Sample:
    """Distinct rows in random order, so that every prefix is a random sample too."""

    block: Block  # A row's weight is the total over its repeats.
    repeats: Array
    # Where more than the odd X occurs with several y, the data are discrete, and
    # repeats are separate observations. Else they may be mere copies, and count as
    # one when a model is tuned or judged.
    n_effective: Array
    is_whole: bool  # Whether these are all the rows.

    def __len__(self) -> int:
        return len(self.repeats)

    def first(self, size: int) -> "Sample":
        """A smaller sample, unless it would be nearly all of this one."""
        if len(self) <= 1.5 * size:
            return self
        part = slice(size)
        return Sample(
            self.block.take(part), self.repeats[part], self.n_effective[part], False
        )

    @property
    def independence(self) -> float:
        """The share of the observations that are not copies."""
        return float(self.n_effective.sum() / self.repeats.sum())

    @cached_property
    def shares(self) -> Array:
        """The weights, summing to 1."""
        return self.block.weights() / self.block.weights().sum()

    @cached_property
    def tempered_shares(self) -> Array:
        """The weights with the heaviest tenth cut down, so that no few rows decide."""
        each = self.shares / self.n_effective
        most = np.quantile(each, _TEMPERED_SHARE) if np.ptp(each) else each[0]
        tempered = np.minimum(each, most) * self.n_effective
        return tempered / tempered.sum()


class _Drawn(NamedTuple):
    block: Block
    repeats: Array
    keys: Array  # (n_rows, 2): of the row, and of its X alone.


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
        if self.has_gaps:
            cells = np.where(np.isnan(cells), self.low - np.pi / self._spans, cells)
        turns = cells @ self.rates - self.low @ self.rates
        if self.layout.is_ragged:  # Bags with equal totals must differ too.
            turns = groups.sum(turns % 1 + np.sin(2 * np.pi * (turns % 1) + 1))
        keys = np.column_stack([turns + (block.y - self.y_low) @ self.y_rates, turns])
        keys += np.sqrt(0.5)  # Keeps the least row away from the point of wrapping.
        return keys - np.floor(keys)

    @property
    def _spans(self) -> Array:
        return np.where(self.rates > 0, self.rates / _WINDINGS, 1)


def draw_sample(
    rows: Training, layout: Layout, survey: Survey, size: float, seed: int
) -> Sample:
    """Draw about `size` distinct rows, or all if there are hardly more."""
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
        draw = partial(_draw, key, fraction, not survey.weight % 1)
        drawn = _merged(rows.reduce(draw, partial(_gather, size)))
        n_drawn = len(drawn.repeats)
        if fraction == 1 or n_drawn > size / 2:  # Else most rows are repeats.
            break
    order = np.argsort(drawn.keys[:, 1])
    tied = _same_as_next(drawn.block.X, drawn.keys[:, 1], order)
    is_discrete = len(tied) >= _AMBIGUOUS_SHARE * len(order)
    block, weight = drawn.block, drawn.block.weights()
    block = block._replace(weight=weight / weight.mean() if np.ptp(weight) else None)
    n_effective = drawn.repeats if is_discrete else np.ones(len(order))
    return Sample(block, drawn.repeats, n_effective, fraction == 1)


def _rates(low: Array, high: Array, rng: np.random.Generator) -> Array:
    spans = np.where(varies(low, high), high - low, np.inf)
    return _WINDINGS * rng.uniform(1, 2, len(low)) / spans


def _draw(key: _Key, fraction: float, are_counts: bool, block: Block) -> list[_Drawn]:
    keys = key(block)
    chosen = np.flatnonzero(keys[:, 0] <= fraction)
    block = block.take(chosen)
    repeats = block.weights().copy() if are_counts else np.ones(len(chosen))
    return [_Drawn(block, repeats, keys[chosen])]


def _gather(size: float, left: list[_Drawn], right: list[_Drawn]) -> list[_Drawn]:
    """Merge on the way, or the repeats of one drawn row could fill the memory."""
    parts = left + right
    n_unmerged = sum(len(part.repeats) for part in parts[1:])
    return [_merged(parts)] if n_unmerged > 2 * size else parts


def _merged(parts: list[_Drawn]) -> _Drawn:
    """In the order of their keys, with repeats merged."""
    block = join(*(part.block for part in parts))
    repeats = np.concatenate([part.repeats for part in parts])
    keys = np.concatenate([part.keys for part in parts])
    order = np.argsort(keys[:, 0])
    tied = _same_as_next(block.X, keys[:, 0], order)
    tied = tied[(block.y[order[tied]] == block.y[order[tied + 1]]).all(axis=1)]
    starts = np.delete(np.arange(len(order)), tied + 1)
    weight, repeats = (
        np.add.reduceat(values[order], starts) for values in (block.weights(), repeats)
    )
    kept = order[starts]
    return _Drawn(Block(block.X[kept], block.y[kept], weight), repeats, keys[kept])


def _same_as_next(X: Array, keys: Array, order: Array) -> Array:
    """The places in `order` whose row of X equals the next."""
    near = np.flatnonzero(np.diff(keys[order]) < _SAME_KEY)
    left, right = X[order[near]], X[order[near + 1]]
    if X.dtype == object:
        pairs = zip(left, right, strict=True)
        return near[[np.array_equal(a, b, equal_nan=True) for a, b in pairs]]
    is_same = (left == right) | ((left != left) & (right != right))
    return near[is_same.all(axis=tuple(range(1, X.ndim)))]
