"""Find the rows that share their noise: near copies, and neighbours in a series.

A model can copy one row's noise to another only if their features are alike. So X
names the suspects, and a fit's errors then confirm or clear them.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.utils import gen_batches

from .._typing import Array
from .copies import first_copies
from .interpolated import nearest_ends
from .layout import Layout
from .sample import Sample
from .series import beyond_sort_keys, neighbours, runs
from .survey import varies

_N_PROJECTIONS, _N_POOLED = 24, 8
_LEAST_ROWS = 16
_ROWS_FOR_SCALES = 1000
# In standard errors. Once X has shown a cause, the errors need show less.
_ALIKE_IN_X, _ALIKE_IN_ERROR = 3.5, 2.0
_SAME_Y = 0.1  # Of the usual difference.


@dataclass(frozen=True)
class Suspects:
    originals: Array  # For each row of a sample, the row that it comes from, or itself.
    are_interpolated: bool
    is_series: bool

    def clustered(self, sample: Sample, errors: Array | None = None) -> Sample:
        """With the clusters that a fit's `errors` confirm; without any, with all."""
        originals, rows, y = self.originals, np.arange(len(sample)), sample.block.y
        is_made = originals != rows if self.are_interpolated else None
        sample = replace(sample, clusters=None, is_made=is_made, are_copies=False)

        def share_noise(triples: Array) -> bool:
            return errors is None or _likeness(errors[triples]) > _ALIKE_IN_ERROR

        order = _in_order(sample, originals)
        if self.is_series and share_noise(neighbours(sample.positions, order)):
            rows[order] = runs(sample.classes, errors, order)
            return replace(sample, clusters=rows[originals])
        if not len(copies := np.flatnonzero(originals != rows)):
            return sample
        triples = np.array([copies, originals[copies], copies - 1])
        # Each target has a unit of its own.
        units = 1 if sample.has_labels else y.std(axis=0) + 1e-300
        near, far = _distances((y / units)[triples])
        # A fit can follow true copies so closely that its errors tell nothing.
        if self.are_interpolated or near.sum() < _SAME_Y * far.sum():
            return replace(sample, clusters=originals, are_copies=True)
        is_shared = len(copies) >= _LEAST_ROWS and share_noise(triples)
        return replace(sample, clusters=originals) if is_shared else sample


def find_suspects(sample: Sample, layout: Layout) -> Suspects | None:
    """None if X shows no rows to be alike, or the user has named the groups."""
    if sample.block.groups is not None or len(sample) < _LEAST_ROWS:
        return None
    X, y, originals = sample.block.X, sample.block.y, np.arange(len(sample))
    features, cells = _features(X, layout), layout.linear_features(X)

    # Rows of one X with different y are separate observations.
    untied: Any = ~sample.is_tied if sample.is_tied.any() else slice(None)
    ends = None
    if len(y[untied]) >= _LEAST_ROWS:
        rows = features[untied, :_N_PROJECTIONS], cells[untied]
        ends = nearest_ends(*rows, y[untied], classes := sample.classes[untied])
        found = first_copies(*rows, classes) if ends is None else ends
        if found is not None:
            originals[untied] = originals[untied][found]

    order = _in_order(sample, originals)
    triples = neighbours(sample.positions, order)
    if is_series := _likeness(alike := features[triples]) > _ALIKE_IN_X:
        left = beyond_sort_keys(alike, cells[triples], y[triples])
        is_series = _likeness(left) > _ALIKE_IN_X
    is_suspect = is_series or len(order) < len(sample)
    return Suspects(originals, ends is not None, is_series) if is_suspect else None


def _features(X: Array, layout: Layout) -> Array:
    """Random projections of the standardised cells, and then of their row means.

    Windows that overlap need not be alike cell by cell, but their means are.
    """
    cells, rows = layout.cells(X)
    leading = cells[:_ROWS_FOR_SCALES].astype(float)
    is_varying = varies(leading.min(axis=0), leading.max(axis=0))
    spreads = np.where(is_varying, leading.std(axis=0), np.inf)
    rng, kinds = np.random.default_rng(0), layout.kinds
    by_cell = rng.standard_normal((len(kinds), _N_PROJECTIONS))
    by_kind = rng.standard_normal((len(kinds), _N_POOLED))[kinds]
    directions = np.hstack([by_cell, by_kind]) / spreads[:, None]
    # In parts, so that float32 cells are never all copied to float64.
    parts = gen_batches(len(cells), _ROWS_FOR_SCALES)
    features = np.vstack([cells[part] @ directions for part in parts])
    features -= features[:_ROWS_FOR_SCALES].mean(axis=0)
    features /= features[:_ROWS_FOR_SCALES].std(axis=0) + 1e-300
    if layout.is_ragged:  # Bags with one mean are no copies, unless every step agrees.
        steps_left = rows.spread(np.cumsum(rows.lengths)) - np.arange(len(cells))
        rates = np.r_[1 + np.arange(_N_PROJECTIONS), np.zeros(_N_POOLED)]
        phases = np.outer(np.arange(steps_left.max() + 1), rates) % (2 * np.pi)
        waves = np.sin(features + phases[steps_left], dtype=np.float32)
        features = rows.mean(waves.T).T.astype(float)
        features -= features.mean(axis=0)
    return features


def _in_order(sample: Sample, originals: Array) -> Array:
    """The rows that others come from, or that stand alone, as X orders them."""
    rows = np.flatnonzero(np.bincount(originals))
    return rows[np.argsort(sample.positions[rows])]


def _distances(triples: Array) -> Array:
    """From some rows to their partners, and to other rows."""
    steps = triples[1:] - triples[0]
    return np.sqrt(np.einsum("snk,snk->sn", steps, steps))


def _likeness(triples: Array) -> float:
    """How much nearer the partners are than the other rows, in standard errors."""
    near, far = _distances(triples)
    # Ranks would let tiny differences count, and plain values would let outliers.
    gaps = np.tanh((far - near) / (far.mean() + 1e-300))
    return float(gaps.mean() / (gaps.std() + 1e-300) * np.sqrt(len(gaps) - 1))
