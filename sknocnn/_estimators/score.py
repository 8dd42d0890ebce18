"""Scores in one pass over rows, so that each prediction meets its own target.

`predict` takes a block of X. For Dask it must be picklable.
"""

import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.metrics import d2_pinball_score

from .._data.checks import require_finite, require_weights
from .._data.rows import Block, Rows
from .._device import namespace, to_host
from .._typing import Array
from .labels import one_hot

Predict = Callable[[Array], Array]
Squares = tuple[int, float, Array, Array, Array]


def r2(rows: Rows, predict: Predict, width: int = 0) -> float:
    """As `sklearn.metrics.r2_score`: the mean over the targets."""
    squares = rows.reduce(partial(_squares, predict), _merge_squares, width)
    n_rows, total, _, spread, error = squares
    _require_weight(total)
    if n_rows < 2:
        message = "R^2 score is not well-defined with less than two samples."
        warnings.warn(message, UndefinedMetricWarning, stacklevel=3)
        return np.nan
    # A constant is explained wholly, or not at all.
    return float(
        1 - np.divide(error, spread, 1.0 * (error > 0), where=spread > 0).mean()
    )


def pinball_d2(rows: Rows, predict: Predict, levels: Array, width: int = 0) -> float:
    """The mean of `sklearn.metrics.d2_pinball_score` over the levels."""
    (parts,) = rows.reduce(partial(_beside_predictions, predict), width=width)
    y, weight, *columns = np.vstack(parts).T
    _require_weight(weight.sum())
    scores = [
        d2_pinball_score(y, column, sample_weight=weight, alpha=level)
        for column, level in zip(columns, levels, strict=True)
    ]
    return float(np.mean(scores))


def accuracy(rows: Rows, predict: Predict, classes: Array, width: int = 0) -> float:
    """As `sklearn.metrics.accuracy_score`. `predict` gives the classes' chances."""
    hits, total = rows.reduce(partial(_hits, predict, classes), width=width)
    _require_weight(total)
    return float(hits / total)


def _squares(predict: Predict, block: Block) -> Squares:
    """The count, total weight, mean of y, and squares about it and the prediction."""
    xp, weight = namespace(block.y), block.weights()
    y = xp.reshape(block.y, (block.n_rows, -1))
    require_finite(y, "y")
    require_weights(weight)
    total, first = float(xp.sum(weight)), y[0, :]
    mean = first + weight @ (y - first) / total if total else 0 * first  # Exact.
    if (predicted := predict(block.X)).shape != y.shape:
        raise ValueError(
            f"y has {y.shape[1]} targets, but the model has {predicted.shape[1]}."
        )
    error = y - predicted
    return block.n_rows, total, mean, weight @ (y - mean) ** 2, weight @ error**2


def _merge_squares(a: Squares, b: Squares) -> Squares:
    total, gap = a[1] + b[1], b[2] - a[2]
    share = b[1] / total if total else 0.0
    spread = a[3] + b[3] + a[1] * share * gap**2
    return a[0] + b[0], total, a[2] + share * gap, spread, a[4] + b[4]


def _beside_predictions(predict: Predict, block: Block) -> tuple[list[Array]]:
    if block.y.ndim > 1:
        raise ValueError(f"Quantile levels are of one target, not {block.y.shape[1]}.")
    require_weights(block.weights())
    return ([np.column_stack(to_host([block.y, block.weights(), predict(block.X)]))],)


def _hits(predict: Predict, classes: Array, block: Block) -> tuple[float, float]:
    xp, weight = namespace(block.X), block.weights()
    require_weights(weight)
    likeliest = xp.argmax(predict(block.X), axis=1, keepdims=True)
    hits = xp.take_along_axis(one_hot(block, classes), likeliest, axis=1)
    return float(weight @ hits[:, 0]), float(xp.sum(weight))


def _require_weight(total: float) -> None:
    if not total:
        raise ValueError("All sample weights are zero, so there is nothing to score.")
