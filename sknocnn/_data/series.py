"""Neighbours in the order of the rows, and runs of them to hold out together."""

import numpy as np
from scipy import fft

from .._linalg import least_squares
from .._typing import Array

_MOST_PAIRS = 1000
_LEAST_RUNS = 24
_RUN_LENGTH = 3  # In autocorrelation times.


def neighbours(positions: Array, order: Array) -> Array:
    """Three lines of indices: some rows, the next of each, and one about √n further on.

    A sort makes the last two equally like the first; a series does not. A sample of a
    long series has gaps, so the rows are those that lie nearest to their next.
    """
    rng, reach = np.random.default_rng(0), int(2 * np.sqrt(len(order)))
    places = rng.permutation(max(len(order) - reach - 1, 1))
    gaps = np.diff(positions[order], append=0)[places]
    places = places[np.argsort(gaps, kind="stable")[:_MOST_PAIRS]]
    further = places + rng.integers(2, reach + 2, len(places))
    return order.take([places, places + 1, further], mode="clip")


def beyond_sort_keys(features: Array, cells: Array, y: Array) -> Array:
    """The features of `neighbours`, less their fit on y and on any sorted column.

    Sorted rows are alike in what their key explains, and in nothing else.
    """
    firsts, nexts, _ = cells
    is_sorted = (firsts <= nexts).all(axis=0) ^ (firsts >= nexts).all(axis=0)
    keys = np.concatenate(np.dstack([y, cells[:, :, is_sorted]]))
    keys = (keys - keys.mean(axis=0)) / (np.ptp(keys, axis=0) + 1e-300)
    lines = features.reshape(len(keys), -1)
    left = lines - lines.mean(axis=0) - keys @ least_squares(keys, lines, 1e-12)
    return left.round(6).reshape(features.shape)  # The rest is rounding.


def runs(classes: Array, errors: Array | None, order: Array) -> Array:
    """Cut the rows in `order` into runs, each long beside the memory of their errors.

    If the classes come one after another, a run takes its share of each.
    """
    classes = classes[order]
    starts = np.flatnonzero(np.diff(classes, prepend=-1))
    parts = np.split(order, starts[1:]) if len(starts) == len(set(classes)) else [order]
    n_runs = _LEAST_RUNS
    if errors is not None:
        centred = np.vstack([errors[p] - errors[p].mean(axis=0) for p in parts])
        length = _RUN_LENGTH * len(parts) * _autocorrelation_time(centred)
        n_runs = max(int(len(order) / length), _LEAST_RUNS)
    return np.concatenate([np.arange(len(p)) * n_runs // len(p) for p in parts])


def _autocorrelation_time(values: Array) -> float:
    """1 + 2 Σ ρ(lag), up to the first lag at which ρ is not positive."""
    power = np.abs(fft.rfft(values, 2 * len(values), axis=0)) ** 2
    covariances = fft.irfft(power.sum(axis=1))[: len(values)]
    end = max(np.argmax(covariances <= 0), 1)
    return float(1 + 2 * covariances[1:end].sum() / (covariances[0] + 1e-300))
