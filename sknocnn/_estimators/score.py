"""Scores in one pass over rows, so that each prediction meets its own target.

`predict` takes a block of X. For Dask it must be picklable.
"""

import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning

from .._data.checks import require_finite, require_weights
from .._data.rows import Block, Rows
from .._typing import Array

Predict = Callable[[Array], Array]
Squares = tuple[int, float, float, float, float]


def r2(rows: Rows, predict: Predict, width: int = 0) -> float:
    """As `sklearn.metrics.r2_score`."""
    squares = rows.reduce(partial(_squares, predict), _merge_squares, width)
    n_rows, total, _, spread, error = squares
    _require_weight(total)
    if n_rows < 2:
        message = "R^2 score is not well-defined with less than two samples."
        warnings.warn(message, UndefinedMetricWarning, stacklevel=3)
        return np.nan
    return float(1 - error / spread) if spread else float(not error)


def accuracy(rows: Rows, predict: Predict, width: int = 0) -> float:
    """As `sklearn.metrics.accuracy_score`. `predict` gives labels like those in y."""
    hits, total = rows.reduce(partial(_hits, predict), width=width)
    _require_weight(total)
    return float(hits / total)


def _squares(predict: Predict, block: Block) -> Squares:
    """The count, total weight, mean of y, and squares about it and the prediction."""
    y, weight = block.y, block.weights()
    require_finite(y, "y")
    require_weights(weight)
    total = weight.sum()
    mean = y[0] + weight @ (y - y[0]) / total if total else 0.0  # Exact if constant.
    error = y - predict(block.X).reshape(y.shape)
    return len(y), total, mean, float(weight @ (y - mean) ** 2), weight @ error**2


def _merge_squares(a: Squares, b: Squares) -> Squares:
    total, gap = a[1] + b[1], b[2] - a[2]
    share = b[1] / total if total else 0.0
    spread = a[3] + b[3] + a[1] * share * gap**2
    return a[0] + b[0], total, a[2] + share * gap, spread, a[4] + b[4]


def _hits(predict: Predict, block: Block) -> tuple[float, float]:
    weight = block.weights()
    require_weights(weight)
    return weight @ (predict(block.X).reshape(block.y.shape) == block.y), weight.sum()


def _require_weight(total: float) -> None:
    if not total:
        raise ValueError("All sample weights are zero, so there is nothing to score.")
