"""Near copies: rows that lie far closer together than chance would put them.

Where rows fill q dimensions, the number within a distance d of a row grows as d^q. If
the k-th nearest lies at D, then chance puts k · (d / D)^q rows within d.
"""

from collections.abc import Iterator

import numpy as np
from scipy import special

from .._typing import Array

_N_PROBES = 128
_MOST_RANK = 32  # Of the row that sets the scale. Fewer than that can be one's copies.
_ROWS_A_RANK = 16
_CHANCE = 0.01
_EXCESS = 5  # Times the close rows that chance would give, and as many at the least.
_VALUES_AT_ONCE, _LEAST_AT_ONCE = 300_000, 8


def near_copies(features: Array, classes: Array) -> Array:
    """For each row, the first row that it is a near copy of, which may be itself."""
    rows = np.arange(len(features))
    rank = min(len(rows) // _ROWS_A_RANK, _MOST_RANK)
    lines = np.column_stack([features, (features**2).sum(axis=1)]).astype(np.float32)
    probed = _squared_distances(lines, rows[:_N_PROBES])
    nearest = np.vstack([_nearest(squares, 2 * rank) for _, squares in probed])
    growth = np.median(np.log(nearest[:, -1] / nearest[:, rank - 1]))
    dimension = 2 * np.log(2) / max(growth, 1e-3)

    chances = np.sort(_chances(nearest[:, :rank], dimension).min(axis=1))
    n_by_chance, n_close = len(chances) * chances, 1 + np.arange(len(chances))
    is_excess = n_close >= _EXCESS * np.maximum(n_by_chance, 1)
    if not (is_excess & (chances < _CHANCE)).any():
        return rows

    originals = rows.copy()
    for part, squares in _squared_distances(lines, rows):
        nearest = _nearest(squares, rank)
        is_copy = _chances(nearest, dimension) < _CHANCE
        squares[np.arange(len(part)), part] = 0
        reach = (nearest * is_copy).max(axis=1, keepdims=True)
        originals[part] = (squares <= reach).argmax(axis=1)
    # A small, tight class is no set of copies: held out whole, it could not be learnt.
    sizes = np.bincount(originals * (classes.max() + 1) + classes)
    own_size = sizes[originals * (classes.max() + 1) + classes]
    return np.where(2 * own_size > np.bincount(classes)[classes], rows, originals)


def _nearest(squares: Array, count: int) -> Array:
    """The least squared distances from each row to others, rising."""
    return np.sort(np.partition(squares, count)[:, : count + 1])[:, 1:]


def _chances(nearest: Array, dimension: float) -> Array:
    """Of finding the first row so close, the first two, and so on, by Poisson's law.

    Whatever the dimension, a copy lies within half the distance of the last.
    """
    ratios, counts = np.sqrt(nearest / nearest[:, -1:]), 1 + np.arange(nearest.shape[1])
    chances = special.gammainc(counts, counts[-1] * ratios**dimension)
    return np.where(
        ratios < 0.5, chances * counts**2, 1
    )  # Every count is one more try.


def _squared_distances(lines: Array, rows: Array) -> Iterator[tuple[Array, Array]]:
    """From a few of `rows` at a time to all. A line ends in its own squared norm."""
    step = max(_VALUES_AT_ONCE // len(lines), _LEAST_AT_ONCE)
    for part in np.split(rows, range(step, len(rows), step)):
        own, norms = -2 * lines[part], lines[part, -1:]
        own[:, -1] = 1
        squares = own @ lines.T
        squares += norms
        # Anything less is rounding.
        yield part, np.maximum(squares, 1e-6 * norms + 1e-30, out=squares)
