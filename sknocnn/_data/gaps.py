"""Missing values: what the rest of a row says about them, by a Gaussian of the rows.

A step of a bag is told by its other channels, and by the mean of the other steps.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from .._typing import Array
from .gaussian import Gaussian, summarise
from .layout import Layout, Patches
from .rows import Block
from .survey import by_kind

N_DRAWS = 32
_ROUNDS = 8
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
        (filled,) = self._filled(cells, np.zeros((1, 1, self._n_noises)))
        return block._replace(X=filled)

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
        lines = _lines(self.layout, cells)
        gaps, values = _gap_values(self.moments, lines, noises)
        for draw in values:
            filled = lines.copy()
            filled[gaps] = draw
            own = filled[:, : cells.values.shape[1]]
            yield self.layout.from_cells(cells._replace(values=own))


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
    steps, bags = cells.values.astype(float), cells.groups
    if not layout.is_ragged:
        return steps
    seen, known = 1.0 * ~np.isnan(steps.T), np.nan_to_num(steps.T)
    n_others = bags.spread(bags.sum(seen)) - seen
    others = (bags.spread(bags.sum(known)) - known) / np.maximum(n_others, 1)
    if seen.all():  # Nothing to fill, so a lone step need not make a gap.
        return np.hstack([steps, np.where(n_others > 0, others, known).T])
    return np.hstack([steps, np.where(n_others > 0, others, np.nan).T])


def _typical(lines: Array, is_gap: Array, layout: Layout) -> Array:
    """A first guess: the column's mean, or for a blank column the row's like cells."""
    kinds = np.resize(layout.kinds, lines.shape[1])
    known, seen = np.where(is_gap, 0, lines), 1.0 * ~is_gap
    means = known.sum(axis=0) / seen.sum(axis=0)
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
        shared = (scores[:, None] + noise[..., :rank] @ root) @ moments.factors
        own = noise[..., rank:] * np.sqrt(moments.own_variance)
        values.append((moments.mean + shared + own).swapaxes(0, 1)[:, is_gap[part]])
    return np.nonzero(is_gap), np.hstack(values)
