"""Distances between the rows of a sample, by a few features of each."""

from collections.abc import Iterator

import numpy as np

from .._typing import Array

_VALUES_AT_ONCE, _LEAST_AT_ONCE = 300_000, 8


def squared_distances(features: Array, rows: Array) -> Iterator[tuple[Array, Array]]:
    """A few of `rows` at a time, and their lines of the matrix; infinite to itself."""
    lines = np.column_stack([features, (features**2).sum(axis=1)]).astype(np.float32)
    step = max(_VALUES_AT_ONCE // len(lines), _LEAST_AT_ONCE)
    for part in np.split(rows, range(step, len(rows), step)):
        own, norms = -2 * lines[part], lines[part, -1:]
        own[:, -1] = 1
        squares = own @ lines.T
        squares += norms
        np.maximum(squares, 1e-6 * norms + 1e-30, out=squares)  # Less is rounding.
        squares[np.arange(len(part)), part] = np.inf
        yield part, squares
