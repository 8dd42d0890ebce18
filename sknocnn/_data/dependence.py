"""Find the rows that share their noise: near copies, and neighbours in a series.

A model can copy one row's noise to another only if their features are alike. So X
names the suspects, and a fit's errors then confirm or clear them.
"""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from .._linalg import least_squares
from .._typing import Array
from .copies import near_copies
from .layout import Layout
from .rows import Block
from .sample import Sample
from .survey import varies

_N_PROJECTIONS = 24
_N_POOLED = 8
_LEAST_ROWS = 16
_MOST_PAIRS = 1000
_LEAST_RUNS = 24
_RUN_LENGTH = 3  # In autocorrelation times.
# In standard errors. Once X has shown a cause, the errors need show less.
_ALIKE_IN_X, _ALIKE_IN_ERROR = 3.5, 2.0


@dataclass(frozen=True)
class Suspects:
    sample: Sample
    originals: Array  # For each row, the row that it is a near copy of, or itself.
    is_series: bool

    def clusters(self, errors: Array | None = None) -> Array | None:
        """A number for each row, shared by those that must be held out together.

        Without the `errors` of a fit, every suspicion stands. None if none does.
        """
        originals, rows = self.originals, np.arange(len(self.sample))
        if self.is_series:
            order = _in_order(self.sample, originals)
            pairs = _neighbours(self.sample.positions, order)
            if errors is None or _likeness(*errors[pairs]) > _ALIKE_IN_ERROR:
                runs = np.zeros(len(rows), int)
                runs[order] = _runs(self.sample.block.y, errors, order)
                return runs[originals]
        if not len(copies := np.flatnonzero(originals != rows)):
            return None
        pairs = np.array([copies, originals[copies], copies - 1])
        is_shared = errors is None or _likeness(*errors[pairs]) > _ALIKE_IN_ERROR
        return originals if is_shared else None


def find_suspects(sample: Sample, layout: Layout) -> Suspects | None:
    """None if X shows no rows to be alike, or the user has named the groups."""
    if sample.block.groups is not None or len(sample) < _LEAST_ROWS:
        return None
    features, y = _features(sample.block.X, layout), sample.block.y
    originals, untied = np.arange(len(sample)), np.flatnonzero(~sample.is_tied)
    if len(untied) >= _LEAST_ROWS:
        lines, classes = features[untied, :_N_PROJECTIONS], y[untied].argmax(axis=1)
        originals[untied] = untied[near_copies(lines, classes)]
    order = _in_order(sample, originals)
    rows = _neighbours(sample.positions, order)
    left = _beyond_sort_keys(features[rows], sample.block.take(rows.ravel()), layout)
    is_series = _likeness(*left) > _ALIKE_IN_X
    is_suspect = is_series or len(order) < len(sample)
    return Suspects(sample, originals, is_series) if is_suspect else None


def _beyond_sort_keys(features: Array, block: Block, layout: Layout) -> Array:
    """The features of `_neighbours`, less their fit on y and on any sorted column.

    Sorted rows are alike in what their key explains, and in nothing else.
    """
    cells = layout.linear_features(block.X)
    firsts, nexts, _ = np.split(cells, 3)
    is_sorted = (firsts <= nexts).all(axis=0) ^ (firsts >= nexts).all(axis=0)
    keys = np.hstack([block.y, cells[:, is_sorted]], dtype=float)
    keys = (keys - keys.mean(axis=0)) / (np.ptp(keys, axis=0) + 1e-300)
    lines = features.reshape(len(keys), -1)
    left = lines - lines.mean(axis=0) - keys @ least_squares(keys, lines, 1e-12)
    return left.round(6).reshape(features.shape)


def _features(X: Array, layout: Layout) -> Array:
    """Random projections of the standardised cells, and then of their row means.

    Windows that overlap need not be alike cell by cell, but their means are.
    """
    cells, rows = layout.cells(X)
    leading = cells[:_MOST_PAIRS].astype(float)
    is_varying = varies(leading.min(axis=0), leading.max(axis=0))
    spreads = np.where(is_varying, leading.std(axis=0), np.inf)
    rng, kinds = np.random.default_rng(0), layout.kinds
    by_cell = rng.standard_normal((len(kinds), _N_PROJECTIONS))
    by_kind = rng.standard_normal((len(kinds), _N_POOLED))[kinds]
    features = cells @ (np.hstack([by_cell, by_kind]) / spreads[:, None])
    features -= features.mean(axis=0)
    features /= features.std(axis=0) + 1e-300
    if layout.is_ragged:  # Bags with one mean are no copies, unless every step agrees.
        steps_left = rows.spread(np.cumsum(rows.lengths)) - np.arange(len(cells))
        rates = np.r_[1 + np.arange(_N_PROJECTIONS), np.zeros(_N_POOLED)]
        features = rows.mean(np.sin(features + np.outer(steps_left, rates)).T).T
        features -= features.mean(axis=0)
    return features


def _in_order(sample: Sample, originals: Array) -> Array:
    """The rows that others are copies of, or that stand alone, as X orders them."""
    rows = np.unique(originals)
    return rows[np.argsort(sample.positions[rows])]


def _neighbours(positions: Array, order: Array) -> Array:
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


def _likeness(values: Array, partners: Array, others: Array) -> float:
    """How much nearer the rows lie to partners than to others, in standard errors."""
    near, far = (np.linalg.norm(values - each, axis=1) for each in (partners, others))
    # Ranks would let tiny differences count, and plain values would let outliers.
    gaps = np.tanh((far - near) / (far.mean() + 1e-300))
    return float(gaps.mean() / (gaps.std() + 1e-300) * np.sqrt(len(gaps) - 1))


def _runs(y: Array, errors: Array | None, order: Array) -> Array:
    """Cut the rows in `order` into runs, each long beside the memory of their errors.

    If the classes come one after another, a run takes its share of each.
    """
    classes = y[order].argmax(axis=1)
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
