"""Missing values: what the rest of a row says about them, by a Gaussian of the rows.

A step of a bag is told by its other channels, and by the mean of the other steps.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from .._device import DeviceArray, through_host
from .._typing import Array
from .gaussian import Gaussian, summarise
from .groups import EqualGroups, Groups
from .layout import Layout, Patches
from .rows import Block
from .survey import by_kind

N_DRAWS = 32
_ROUNDS = 8
_SHUFFLES = 256
_ELEMENTS = 2_000_000  # Conditioning holds a few matrices for each line.


@dataclass(frozen=True)
class GapFiller:
    layout: Layout
    moments: Gaussian

    def __call__(self, block: Block) -> Block:
        """The block with each gap at its expected value."""
        cells = self.layout.cells(block.X)
        if not np.isnan(cells.values).any():
            return block
        if isinstance(block.X, DeviceArray):
            return through_host(self, block, place=block.X.place)
        (filled,) = self._filled(cells, np.zeros((1, 1, self._n_noises)))
        return block._replace(X=filled)

    def picks(self, X: Array) -> Array:
        """For each row, the index of one of its `draws`, set by its own values."""
        cells, groups = self.layout.cells(X)
        moments = self.moments.leading(cells.shape[1])
        scores = np.nan_to_num(cells - moments.mean) / np.sqrt(
            moments.variance + 1e-300
        )
        keys = groups.sum(np.sin(scores @ np.sqrt(np.arange(cells.shape[1]) + 2e3)))
        return (np.floor(100 * keys + np.sqrt(0.5)) % N_DRAWS).astype(int)

    def draws(self, X: Array) -> Iterator[Array]:
        """Likely completions of X. A row's never depend on the rows beside it."""
        half = special.ndtri(0.5 + (np.arange(N_DRAWS // 2) + 0.5) / N_DRAWS)
        half /= np.sqrt(np.mean(half**2))
        rng, shape = np.random.default_rng(0), (len(half), self._n_noises)
        noise = rng.permuted(half[:, None] * rng.choice([-1, 1], shape), axis=0)
        return self._filled(self.layout.cells(X), np.vstack([noise, -noise])[:, None])

    @property
    def _n_noises(self) -> int:
        return sum(self.moments.factors.shape)

    def _filled(self, cells: Patches, noises: Array) -> Iterator[Array]:
        layout, lines = self.layout, _lines(self.layout, cells)
        gaps, values = _gap_values(self.moments, lines, noises)
        if layout.is_ragged and len(noises) > 1:
            values = _decorrelated(values, gaps, cells, layout)
        own = lines[:, : cells.values.shape[1]]
        is_own = gaps[1] < own.shape[1]
        for draw in values[:, is_own]:
            filled = own.copy()
            filled[gaps[0][is_own], gaps[1][is_own]] = draw
            _share_extras(layout, filled, cells.groups, np.isnan(own))
            yield layout.from_cells(cells._replace(values=filled))


def learn_gaps(X: Array, shares: Array, layout: Layout) -> GapFiller:
    """Estimate the moments; if X has gaps itself, by stochastic EM."""
    cells = layout.cells(X)
    lines = _lines(layout, cells)
    shares = np.broadcast_to(cells.groups.spread(shares), len(lines))
    shares, is_gap = shares / shares.sum(), np.isnan(lines)
    if not is_gap.any():
        return GapFiller(layout, summarise(lines, shares))

    rng = np.random.default_rng(0)
    filled = np.where(is_gap, _typical(lines, is_gap, layout), lines)
    for _ in range(_ROUNDS):
        moments = summarise(filled, shares)
        noise = rng.standard_normal((1, len(lines), sum(moments.factors.shape)))
        gaps, values = _gap_values(moments, lines, noise)
        filled[gaps] = values[0]
    return GapFiller(layout, summarise(filled, shares))


def _lines(layout: Layout, cells: Patches) -> Array:
    steps, bags = np.array(cells.values, float, order="C"), cells.groups
    _share_extras(layout, steps, bags, np.isnan(steps))
    if not layout.is_ragged:
        return steps
    seen, known = 1.0 * ~np.isnan(steps.T), np.nan_to_num(steps.T)
    n_others = bags.spread(bags.sum(seen)) - seen
    others = (bags.spread(bags.sum(known)) - known) / np.maximum(n_others, 1)
    if seen.all():  # Nothing to fill, so a lone step need not make a gap.
        return np.hstack([steps, np.where(n_others > 0, others, known).T])
    return np.hstack([steps, np.where(n_others > 0, others, np.nan).T])


def _share_extras(layout: Layout, cells: Array, bags: Groups, where: Array) -> None:
    """A covariate or control holds for a whole row: it takes its mean, `where`."""
    if layout.is_table or not layout.n_extras:
        return
    extras, where = (
        array.reshape(-1, layout.image[2] + layout.n_extras)[:, layout.image[2] :].T
        for array in (cells, where)
    )
    n_steps = extras.shape[1] // len(cells)
    rows = bags if layout.is_ragged else EqualGroups(len(cells), n_steps)
    counts = rows.sum(1.0 * ~np.isnan(extras))
    means = rows.sum(np.nan_to_num(extras)) / np.where(counts > 0, counts, np.nan)
    np.copyto(extras, rows.spread(means), where=where)


def _decorrelated(
    values: Array, gaps: tuple[Array, ...], cells: Patches, layout: Layout
) -> Array:
    """Each incomplete step of a bag takes the draws in an order of its own.

    That order follows the step's rank by value, so that the bag's order is immaterial.
    """
    steps, step_of_gap = np.unique(gaps[0], return_inverse=True)
    bags = np.searchsorted(np.cumsum(cells.groups.lengths), steps, side="right")
    channels = cells.values[steps, : layout.image[2]]
    order = np.lexsort((*np.nan_to_num(channels, nan=np.inf).T, bags))
    ranks = np.argsort(order) - np.searchsorted(bags, bags)
    ranks = np.where(gaps[1] < layout.image[2], ranks[step_of_gap], 0)
    shuffles = np.random.default_rng(0).random((_SHUFFLES, len(values))).argsort()
    return np.take_along_axis(values, shuffles[ranks % _SHUFFLES].T, axis=0)


def _typical(lines: Array, is_gap: Array, layout: Layout) -> Array:
    """A first guess: the column's mean, or for a blank column the row's like cells."""
    kinds = np.resize(layout.kinds, lines.shape[1])
    known, seen = np.where(is_gap, 0, lines), 1.0 * ~is_gap
    origin = np.fmax.reduce(lines)  # About this, a constant's mean is exact.
    means = origin + np.nansum(lines - origin, axis=0) / seen.sum(axis=0)
    totals, counts = (by_kind(np.add, values, kinds) for values in (known, seen))
    overall = totals.sum(axis=0) / np.maximum(counts.sum(axis=0), 1)
    alike = np.where(counts > 0, totals / np.maximum(counts, 1), overall)
    return np.where(seen.any(axis=0), means, alike[:, kinds])


def _gap_values(
    moments: Gaussian, lines: Array, noises: Array
) -> tuple[tuple[Array, ...], Array]:
    """The gaps' places, and their values for each draw of noise.

    `noises` is (n_draws, 1 or n_lines, rank + n_columns), and standard normal.
    """
    is_gap, (rank, size) = np.isnan(lines), moments.factors.shape
    noises = np.broadcast_to(noises, (len(noises), len(lines), rank + size))
    incomplete = np.flatnonzero(is_gap.any(axis=1))
    n_parts = 1 + len(incomplete) * size * (rank + len(noises)) // _ELEMENTS
    values = []
    for part in np.array_split(incomplete, n_parts):
        scores, root = moments.conditioned(lines[part])
        noise = noises[:, part].swapaxes(0, 1)
        where = is_gap[part]
        deviations = noise[..., :rank] @ root @ moments.factors
        deviations += noise[..., rank:] * np.sqrt(moments.own_variance)
        deviations = deviations.swapaxes(0, 1)[:, where]
        if len(noises) > 1:  # So few draws would miss each gap's variance by a third.
            wanted = ((root @ moments.factors) ** 2).sum(axis=1) + moments.own_variance
            deviations *= np.sqrt(wanted[where] / (deviations.var(axis=0) + 1e-300))
        values.append((moments.mean + scores @ moments.factors)[where] + deviations)
    return np.nonzero(is_gap), np.hstack(values)
