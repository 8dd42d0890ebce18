"""Near copies: rows that lie far closer together than chance would put them.

Where rows fill q dimensions, the number within a distance d of a row grows as d^q. If
the k-th nearest lies at D, then chance puts k · (d / D)^q rows within d.
"""

import numpy as np

from .._typing import Array

_N_PROBES = 128
_MOST_RANK = 32  # Of the row that sets the scale. Fewer than that can be one's copies.
_ROWS_A_RANK = 16
_CHANCE = 0.01
_EXCESS = 5  # Times the close rows that chance would give, and as many at the least.
_VALUES_AT_ONCE = 2_000_000


def near_copies(features: Array, classes: Array) -> Array:
    """For each row, the first row that it is a near copy of, which may be itself."""
    rows = np.arange(len(features))
    rank = min(len(rows) // _ROWS_A_RANK, _MOST_RANK)
    lines = np.column_stack([features, (features**2).sum(axis=1)]).astype(np.float32)
    squares = _squared_distances(lines, rows[:_N_PROBES])
    nearest = np.sort(np.partition(squares, 2 * rank)[:, : 2 * rank + 1])
    growth = np.median(np.log(nearest[:, 2 * rank] / nearest[:, rank]))
    power = np.log(2) / max(growth, 1e-3)  # q / 2, as the distances are squared.
    # Whatever the dimension, a copy lies within half the usual distance.
    reach = min((_CHANCE / rank) ** (1 / power), 1 / 4)

    ratios = np.sort(nearest[:, 1] / nearest[:, rank])
    n_close, n_by_chance = (
        1 + np.arange(len(ratios)),
        len(ratios) * rank * ratios**power,
    )
    is_excess = n_close >= _EXCESS * np.maximum(n_by_chance, 1)
    if not (is_excess & (ratios < reach)).any():
        return rows

    originals = rows.copy()
    for part in np.array_split(rows, 1 + len(rows) ** 2 // _VALUES_AT_ONCE):
        squares = _squared_distances(lines, part)
        is_close = squares < reach * np.partition(squares, rank)[:, rank, None]
        is_close[np.arange(len(part)), part] = True
        originals[part] = is_close.argmax(axis=1)
    # A small, tight class is no set of copies: held out whole, it could not be learnt.
    sizes = np.bincount(originals * (classes.max() + 1) + classes)
    own_size = sizes[originals * (classes.max() + 1) + classes]
    return np.where(2 * own_size > np.bincount(classes)[classes], rows, originals)


def _squared_distances(lines: Array, part: Array) -> Array:
    """From some rows to all. A line holds the features, and then their squared norm."""
    own, norms = lines[part], lines[part, -1:]
    own[:, :-1] *= -2
    own[:, -1] = 1
    squares = own @ lines.T
    squares += norms
    return np.maximum(squares, 1e-6 * norms + 1e-30, out=squares)  # Less is rounding.
