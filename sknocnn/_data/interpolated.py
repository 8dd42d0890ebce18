"""Rows that were made on the straight line between two others, as SMOTE makes them."""

import numpy as np

from .._typing import Array
from .distances import squared_distances

_N_PROBES, _LEAST_SIGNS = 32, 3
# The nearest rows among which to look for one on either side, in each round. In a
# crowd, a row's own line shows only once the rows around it are gone.
_N_NEAREST = 12, 24, 48
_ROUNDING = 1e-10  # In a cosine, from single-precision input.
_LEAST_COLUMNS = 3
_CLASS_DISTANCE = 20
_GRID = 840  # Every whole number up to 8 divides it.


def nearest_ends(
    features: Array, cells: Array, y: Array, classes: Array
) -> Array | None:
    """For each row, the nearest of its class that lies between no two others.

    None if the rows do not look made.
    """
    rows = ends = np.arange(len(y))
    # y is interpolated too. Other classes are moved out of the way.
    y, gain = (np.sign(y), _CLASS_DISTANCE) if classes.any() else (y, 1)
    y = gain * (y - y.mean(axis=0)) / (np.ptp(y, axis=0) + 1e-300)
    points = np.hstack([features, y])
    if (
        _lie_between(points, cells, rows[:_N_PROBES], _N_NEAREST[0]).sum()
        < _LEAST_SIGNS
    ):
        return None
    if np.linalg.matrix_rank(features, rtol=1e-6) < _LEAST_COLUMNS:
        return None
    for count in _N_NEAREST:
        ends = ends[~_lie_between(points[ends], cells[ends], rows[: len(ends)], count)]
    found = rows.copy()
    for part, squares in squared_distances(features, np.setdiff1d(rows, ends)):
        is_own = classes[ends] == classes[part, None]
        found[part] = ends[np.where(is_own, squares[:, ends], np.inf).argmin(axis=1)]
    return found


def _lie_between(points: Array, cells: Array, rows: Array, count: int) -> Array:
    """Whether a straight line through each of `rows` meets near rows on both sides.

    Ordinary tables have such lines too, along a column or two and at the even steps of
    a grid. Those do not count.
    """
    count, found = min(count, len(points) - 1), np.zeros(len(points), bool)
    for part, squares in squared_distances(points, rows):
        nearest = np.argpartition(squares, count)[:, :count]
        steps = points[nearest] - points[part, None]
        lengths = np.linalg.norm(steps, axis=2, keepdims=True) + 1e-300
        n_moving = (cells[nearest] != cells[part, None]).sum(axis=2, keepdims=True)
        directions = steps / lengths * (n_moving >= _LEAST_COLUMNS)
        cosines = directions @ directions.swapaxes(1, 2)
        line, left, right = np.nonzero(cosines < _ROUNDING - 1)
        places = _GRID / (1 + lengths[line, left, 0] / lengths[line, right, 0])
        found[part[line[np.abs(places - places.round()) > 1 / _GRID]]] = True
    return found[rows]
