"""Near copies: rows that lie far closer together than chance would put them.

Where rows fill q dimensions, the number within a distance d of a row grows as d^q. So
if the k-th nearest lies at D, chance puts k · (d / D)^q rows within d.
"""

import numpy as np
from scipy import special

from .._typing import Array
from .distances import squared_distances

# The row that sets the scale lies past an eighth of the rows, or past this many.
_ROWS_A_RANK, _MOST_RANK = 8, 256
_N_PROBES = 128  # All distances are computed only if these rows show a sign.
_CHANCE = 0.01
_EXCESS = 5  # Times the close rows that chance would give, and as many at the least.
_MOST_PAIRS = 1000


def first_copies(features: Array, cells: Array, classes: Array) -> Array | None:
    """For each row, the first of its near copies, which may be itself.

    None if there are no more than chance gives.
    """
    rows, rank = np.arange(len(cells)), min(len(cells) // _ROWS_A_RANK, _MOST_RANK)
    probed = squared_distances(features, rows[:_N_PROBES])
    nearest = np.vstack([_nearest(squares, 2 * rank) for _, squares in probed])
    growth = np.median(np.log(nearest[:, -1] / nearest[:, rank - 1]))
    dimension = 2 * np.log(2) / max(growth, 1e-3)
    chances = np.sort(_chances(nearest[:, :rank], dimension).min(axis=1))
    n_by_chance, n_close = len(chances) * chances, 1 + np.arange(len(chances))
    is_excess = n_close >= _EXCESS * np.maximum(n_by_chance, 1)
    if not (is_excess & (chances < _CHANCE)).any():
        return None

    firsts = rows.copy()
    for part, squares in squared_distances(features, rows):
        nearest = _nearest(squares, rank)
        is_copy = _chances(nearest, dimension) < _CHANCE
        reach = (nearest * is_copy).max(axis=1, keepdims=True)
        squares[np.arange(len(part)), part] = 0
        firsts[part] = (squares <= reach).argmax(axis=1)
    # A small, tight class is no set of copies: held out whole, it could not be learnt.
    pairs = firsts * (classes.max() + 1) + classes
    is_class = 2 * np.bincount(pairs)[pairs] > np.bincount(classes)[classes]
    firsts[is_class] = rows[is_class]
    return firsts if _agree_throughout(cells, firsts) else None


def _nearest(squares: Array, count: int) -> Array:
    return np.sort(np.partition(squares, count)[:, :count])


def _chances(nearest: Array, dimension: float) -> Array:
    """Of finding the first row so close, the first two, and so on, by Poisson's law.

    Whatever the dimension, m copies lie within D / 2√m. A looser crowd is a mode.
    """
    ratios, chances = np.sqrt(nearest / nearest[:, -1:]), np.ones(nearest.shape)
    is_close = ratios < 0.5 / np.sqrt(1 + np.arange(nearest.shape[1]))
    counts = 1 + np.nonzero(is_close)[1]
    expected = nearest.shape[1] * ratios[is_close] ** dimension
    chances[is_close] = special.gammainc(counts, expected)
    chances[is_close] *= counts**2  # Every count is one more try.
    return chances


def _agree_throughout(cells: Array, firsts: Array) -> bool:
    """Whether copies are close in most of the columns in which they differ at all.

    Rows that only share a level of a category are not.
    """
    copies = np.flatnonzero(firsts != np.arange(len(firsts)))[:_MOST_PAIRS]
    near, far = (
        np.abs(cells[copies].astype(float) - cells[others]).sum(axis=0)
        for others in (firsts[copies], copies - 1)
    )
    return bool(len(copies) and np.sum(near > far / 2) <= np.sum(near > 0) / 2)
