"""A random subsample that depends on what the rows hold, not on their order.

Each row gets a key in [0, 1) from its own values, scaled to their range so that
units and offsets drop out, and the rows with small keys are drawn. Shuffled,
rescaled or differently chunked data thus give the same subsample and the same fit.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from .._typing import Array
from .checks import require_finite, require_weights
from .rows import UNREAD, ArrayRows, Block, Rows, join

_WINDINGS = 10_007.3  # How often the keys wrap around over a column's range.
_GOLDEN = 0.6180339887498949

Key = Callable[[Block], Array]


@dataclass(frozen=True)
class Sample:
    """Distinct rows in random order, so that every prefix is a random sample too."""

    block: Block
    is_whole: bool  # Whether these are all the rows.
    n_total: float  # The effective number of rows in the whole set.
    total_weight: float
    y_range: float  # Over all rows.

    def __len__(self) -> int:
        return len(self.block.y)

    def all_of(self, rows: Rows) -> Rows:
        """All of the `rows` it was drawn from: its own copy, if it holds them all."""
        return ArrayRows(self.block) if self.is_whole else rows

    def first(self, size: int) -> Block:
        """A smaller sample, unless it would be nearly all of this one."""
        return self.block if len(self) <= 1.5 * size else self.block.take(slice(size))


def effective_rows(block: Block) -> float:
    """Kish's effective sample size, which ignores the scale of the weights."""
    if block.weight is None:
        return float(len(block.y))
    weight = block.weight / block.weight.max()
    return float(weight.sum() ** 2 / (weight @ weight))


def draw_sample(rows: Rows, size: int, rng: np.random.Generator) -> Sample:
    """Draw about `size` rows of positive weight. Checks all of y and the weights."""
    n_rows, total_weight, low, high = rows.targets().reduce(_survey, _merge_surveys)
    if not n_rows:
        raise ValueError(
            "All sample weights are zero, so there is nothing to fit. Give at least "
            "one row a positive sample_weight."
        )
    phase = rng.random()
    is_whole = n_rows <= 1.25 * size
    if is_whole:
        block = collect(rows)
    else:
        for key, source in _keys(rows, low, high, phase):
            chosen = partial(_chosen, key, size / n_rows)
            (count,) = source.reduce(partial(_count, chosen))
            # Tied keys are drawn or missed together, which shows in these counts.
            if abs(count - size) < 0.1 * size:
                block = _gather(rows, chosen, 0 if source is rows else UNREAD)
                if len(np.unique(key(block))) > size / 8:
                    break
        else:
            block = _gather(rows, partial(_chosen, _position_key, size / n_rows))
    require_finite(block.X, "X")
    share = block.weights().sum() / total_weight
    block = _canonical(block, rng)
    n_total = effective_rows(block) / (1 if is_whole else share)
    return Sample(
        block, is_whole, n_total, float(total_weight), float(high[0] - low[0])
    )


def collect(rows: Rows) -> Block:
    """A copy of all rows of positive weight. Checks all values."""
    survey_weights(rows)
    return _gather(rows, _live)


def survey_weights(rows: Rows) -> tuple[float, float]:
    """The sum of the weights, and of their squares. Checks all values."""
    return rows.reduce(_weight_sums)


def _weight_sums(block: Block) -> tuple[float, float]:
    _check(block)
    weight = block.weights()
    return float(weight.sum()), float(weight @ weight)


def _check(block: Block) -> None:
    require_finite(block.y, "y")
    require_finite(block.X, "X")
    if block.weight is not None:
        require_weights(block.weight)


def _live(block: Block) -> Array:
    return block.weights() > 0


def _survey(block: Block) -> tuple[int, float, Array, Array]:
    """The count, total weight and range of (X, y) over rows of positive weight."""
    _check(block)
    if block.weight is not None:
        block = block.take(_live(block))
    values = _values(block)
    low, high = values.min(axis=0, initial=np.inf), values.max(axis=0, initial=-np.inf)
    return len(values), block.weights().sum(), low, high


def _merge_surveys(a: tuple, b: tuple) -> tuple:
    return a[0] + b[0], a[1] + b[1], np.minimum(a[2], b[2]), np.maximum(a[3], b[3])


def _values(block: Block) -> Array:
    return np.column_stack([block.X, block.y]).astype(float, copy=False)


def _keys(
    rows: Rows, low: Array, high: Array, phase: float
) -> Iterator[tuple[Key, Rows]]:
    """Keys from y, which need no read of X; then, for a y with ties, from all."""
    yield partial(_value_key, low, high, phase), rows.targets()
    _, _, low, high = rows.reduce(_survey, _merge_surveys)
    yield partial(_value_key, low, high, phase), rows


def _value_key(low: Array, high: Array, phase: float, block: Block) -> Array:
    """A key from the last `len(low)` columns of (X, y)."""
    values = block.y[:, None] if len(low) == 1 else _values(block)
    rate = _WINDINGS * np.sqrt(1 + _GOLDEN * np.arange(len(low)))
    key = (values - low).dot(rate / np.where(high > low, high - low, 1)) + phase
    return key - np.floor(key)


def _position_key(block: Block) -> Array:
    """The last resort, for data that repeat a few distinct rows many times."""
    return (block.start + np.arange(len(block.y))) * _GOLDEN % 1


def _chosen(key: Key, fraction: float, block: Block) -> Array:
    return (key(block) < fraction) & _live(block)


def _count(chosen: Key, block: Block) -> tuple[int]:
    return (int(np.count_nonzero(chosen(block))),)


def _pick(chosen: Key, block: Block) -> tuple[list[Block]]:
    return ([block.take(np.flatnonzero(chosen(block)))],)


def _gather(rows: Rows, chosen: Key, width: int = 0) -> Block:
    parts = rows.reduce(partial(_pick, chosen), width=width)[0]
    return join(*parts) if len(parts) > 1 else parts[0]


def _canonical(block: Block, rng: np.random.Generator) -> Block:
    """Sort the rows, merge repeats into weights, and shuffle them reproducibly."""
    order = np.argsort(block.y)
    is_new = np.r_[True, np.diff(block.y[order]) != 0]
    tied = np.flatnonzero(~is_new | np.r_[~is_new[1:], False])
    if len(tied):
        rows = order[tied]
        order[tied] = rows = rows[np.lexsort((*block.X[rows].T, block.y[rows]))]
        X = block.X[rows]
        is_new[tied[1:]] |= (X[1:] != X[:-1]).any(axis=1)
    weight = np.add.reduceat(block.weights()[order], np.flatnonzero(is_new))
    shuffle = rng.permutation(len(weight))
    order, weight = order[is_new][shuffle], weight[shuffle]
    weights = weight / weight.mean() if np.ptp(weight) else None
    return Block(block.X[order], block.y[order], weights)
