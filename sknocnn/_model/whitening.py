"""Measure a sample, and make the frame in which it is white."""

from dataclasses import replace
from functools import partial

import numpy as np

from .._data.layout import Layout
from .._data.rows import ArrayRows, Block
from .._data.survey import Survey, varies
from .._typing import Array
from .frame import Frame, Standardiser

_RANK_TOLERANCE = 1e-11  # Smaller eigenvalues of a correlation matrix are rounding.
_SPARSE = 0.02
_MOST_GAP_VALUES = 2_000_000
_PADDING_REACH = 4  # In squared length, beside the furthest complete patch.


def measure_frame(
    block: Block, layout: Layout, survey: Survey, n_supported: int
) -> Frame:
    """`block.weight` sums to 1. `n_supported` directions are left wholly free."""
    if layout.padding:
        complete = replace(layout, padding=False)
        if layout.is_ragged or (
            min(complete.grid) > 0 and complete.grid != layout.grid
        ):
            frame = _measure(block, complete, survey, n_supported)
            # Zeros far from the data would swamp it. The linear term reads the rest.
            if _is_padding_far(frame, layout, block.X[:200]):
                return frame
    return _measure(block, layout, survey, n_supported)


def _is_padding_far(frame: Frame, padded: Layout, X: Array) -> bool:
    def furthest(layout: Layout) -> float:
        features = (layout.extract(X).values - frame.centre) @ frame.basis
        return (features**2).sum(axis=1).max()

    return furthest(padded) > _PADDING_REACH * furthest(frame.layout)


def _measure(block: Block, layout: Layout, survey: Survey, n_supported: int) -> Frame:
    # Moments about a value that the data take are exactly zero for a constant.
    leading = layout.extract(block.X[:5]).values
    origin = np.sort(leading, axis=0)[len(leading) // 2]
    length, first, second, pooled, active = ArrayRows(block).reduce(
        partial(_moments, layout, origin), width=layout.n_patches * layout.patch_size
    )
    first, pooled = first / length, pooled - (first / length) ** 2
    covariance = second / length - np.outer(first, first)
    if not np.isfinite(covariance).all():
        raise ValueError(
            "X holds values too large to square in double precision (beyond about "
            "1e150). Rescale them."
        )
    low, high = _entry_ranges(layout, survey)
    variance, is_varying = covariance.diagonal(), varies(low, high)
    is_seen = is_varying & (variance > 0)
    # Of a whitened feature's mean over a row: 1 if patches agree, 1 / length if not.
    shared = (pooled[is_seen] / variance[is_seen]).mean() if is_seen.any() else 1
    mean_gain = 1 / np.sqrt(max(shared, 1 / length))

    # A feature that rarely moves gets the variance that it has when it does. At unit
    # variance its few values would be huge, and would saturate any kernel.
    share = np.where((active > 0) & (active < _SPARSE * length), active / length, 1)
    widened = np.where(variance > 0, variance / share, (high - low) ** 2 / 4)
    np.fill_diagonal(covariance, np.where(is_varying, widened, 0))
    values, basis, loadings, constants = _whiten(covariance)
    floor = values[-1 - n_supported] if n_supported < len(values) else 0

    features = layout.linear_features(block.X)
    step_centre = np.zeros(features.shape[1])
    low, high = survey.low, survey.high
    if layout.is_ragged:
        _, totals, lengths = np.split(features, [len(low), 2 * len(low)], axis=1)
        step_centre[len(low) : -1] = block.weight @ totals / (block.weight @ lengths)
        features = features - lengths * step_centre
        is_free = np.r_[varies(low, high), varies(low, high), True]
        low, high = (
            np.where(is_free, f(features, axis=0), 0) for f in (np.min, np.max)
        )
    standardise = partial(_standardiser, features, block.weights(), low, high)
    return Frame(
        layout,
        origin + first,
        basis,
        loadings,
        values / (values + floor),
        constants,
        float(mean_gain / length),
        float(mean_gain),
        standardise(layout.linear_columns["columns"]),
        standardise(layout.linear_columns["controls"]),
        step_centre,
        np.zeros((len(layout.kinds), 0)),
    )


def gap_features(missing: Array, shares: Array, kinds: Array) -> Array:
    """A frame's `gaps`. Each column that is at times missing has a feature of unit
    spread, if the rows outnumber such columns. Like columns also have their sum."""
    rates = shares @ missing
    spreads = np.sqrt(shares @ (missing - rates) ** 2)
    index = np.flatnonzero(missing.max(axis=0) != missing.min(axis=0))
    has_own = len(index) < min(len(missing), _MOST_GAP_VALUES / len(kinds))
    counts = np.bincount(kinds[index])
    summed = np.flatnonzero(counts > 1)
    matrix = np.zeros((len(kinds), has_own * len(index) + len(summed)))
    if has_own:
        matrix[index, len(summed) + np.arange(len(index))] = 1 / spreads[index]
    typical = np.bincount(kinds[index], spreads[index])[summed] / counts[summed]
    matrix[index, : len(summed)] = (kinds[index, None] == summed) / typical
    return matrix


def _moments(layout: Layout, origin: Array, block: Block) -> tuple[Array, ...]:
    """Weighted sums about `origin`: of 1, patches, their outer products, squared row
    means, and non-zeros."""
    values, groups = layout.extract(block.X)
    columns = np.subtract(values.T, origin[:, None], order="C")
    weight = block.weights()
    each = np.broadcast_to(groups.spread(weight), len(values))
    first, pooled = columns @ each, groups.mean(columns) ** 2 @ weight
    active = (columns != 0) @ each
    columns *= np.sqrt(each)
    return each.sum(), first, columns @ columns.T, pooled, active


def _entry_ranges(layout: Layout, survey: Survey) -> tuple[Array, Array]:
    """Of each entry of the patch, over all rows. Padding is 0."""
    low, high = (np.r_[ends, 0][layout.entries] for ends in (survey.low, survey.high))
    return np.fmin.reduce(low), np.fmax.reduce(high)


def _whiten(covariance: Array) -> tuple[Array, Array, Array, Array]:
    """The correlation matrix's eigenvalues, rising; its axes at unit variance; their
    loadings; and the directions that are left."""
    spread = np.sqrt(covariance.diagonal())
    varying, identity = np.flatnonzero(spread), np.eye(len(spread))
    spread, embed = spread[varying], identity[:, varying]
    correlation = covariance[np.ix_(varying, varying)] / np.outer(spread, spread)
    values, vectors = np.linalg.eigh(correlation)
    # LAPACK's signs are arbitrary, and must not depend on rounding.
    vectors *= np.copysign(1, np.sqrt(np.arange(2, len(varying) + 2)) @ vectors)
    is_live = values > _RANK_TOLERANCE * values.max(initial=0)
    axes, roots = embed @ (vectors / spread[:, None]), np.sqrt(values[is_live])
    loadings = (vectors[:, is_live] * roots).T * spread @ embed.T
    constants = np.hstack([np.delete(identity, varying, axis=1), axes[:, ~is_live]])
    return values[is_live], axes[:, is_live] / roots, loadings, constants


def _standardiser(
    features: Array, shares: Array, low: Array, high: Array, index: Array
) -> Standardiser:
    # A thousand rows give a scale closely enough for a penalty to rest on.
    deviations = np.subtract(features[:1000, index], features[0, index], dtype=float)
    shares = shares[:1000] / shares[:1000].sum()
    shift = shares @ deviations
    spread = np.sqrt(shares @ (deviations - shift) ** 2)
    spread = np.where(spread > 0, spread, (high - low)[index] / 2)
    factor = np.where(varies(low, high)[index], 1 / spread, 0)
    return Standardiser(index, features[0, index] + shift, factor)
