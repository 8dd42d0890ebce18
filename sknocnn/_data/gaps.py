"""Missing values: what the rest of a row says about them, by a Gaussian of the rows.

A step of a bag is told by its other channels, and by the mean of the other steps.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from .._device import is_foreign, namespace
from .._typing import Array
from .conditional import Conditional
from .gaussian import Gaussian, summarise
from .groups import EqualGroups, Groups
from .layout import Layout, Patches
from .rows import Block
from .survey import by_kind

N_DRAWS = 32
_MOST_ROUNDS = 8
_SETTLED = 0.05  # The mean change in the logarithm of a gap's spread, in one round.
_SHUFFLES = 256


class Completions(NamedTuple):
    """Rows with their gaps filled, and how far each open gap might lie from that."""

    X: Array
    cells: Patches  # Those of X.
    is_gap: Array  # Shaped as the cells.
    gaps: tuple[Array, Array]  # The lines and columns of the open ones.
    deviations: Array  # (n_open_gaps, n_draws)

    @property
    def missing(self) -> Array:
        return by_row(self.is_gap, self.cells.groups)

    def draws(self, layout: Layout) -> Iterator[Array]:
        for deviations in self.deviations.T:
            values = self.cells.values.copy()
            values[self.gaps] += deviations
            yield layout.from_cells(self.cells._replace(values=values))


@dataclass(frozen=True)
class GapFiller:
    """A gap is open, and averaged over, unless the model was trained on its fill."""

    layout: Layout
    moments: Gaussian
    is_trained: Any = False  # For each column of the cells.
    constants: Array | None = None  # Those columns' fills, if they ignore the row.

    def __call__(self, block: Block) -> Block:
        """The block with each gap filled, and counted unless that has been done."""
        xp = namespace(block.X)
        if not xp.any(xp.isnan(self.layout.cells(block.X).values)):
            return block
        if is_foreign(block.X):
            return block.through_host(self)
        found = self.completions(block.X, n_draws=0)
        missing = found.missing if block.missing is None else block.missing
        return block._replace(X=found.X, missing=missing)

    def completions(self, X: Array, n_draws: int = N_DRAWS) -> Completions:
        """A row's never depend on the rows beside it."""
        layout, cells = self.layout, self.layout.cells(X)
        lines, size = _lines(layout, cells), cells.values.shape[1]
        is_gap = np.isnan(lines)
        gaps = _places(is_gap)
        is_own, is_trained = gaps[1] < size, np.resize(self.is_trained, size)
        is_open = is_own & ~is_trained[gaps[1] % size]
        values, deviations = np.zeros(len(is_own)), np.zeros((len(is_own), n_draws))
        if self.constants is None or is_open.any():
            values, deviations = self._likely(lines, gaps, cells.groups, n_draws)
        if self.constants is not None:
            values = np.where(is_open, values, self.constants[gaps[1] % size])
        lines[gaps] = values
        cells = cells._replace(values=lines[:, :size])
        open_gaps = gaps[0][is_open], gaps[1][is_open]
        filled = layout.from_cells(cells)
        return Completions(
            filled, cells, is_gap[:, :size], open_gaps, deviations[is_open]
        )

    @cached_property
    def _conditional(self) -> Conditional:
        return Conditional.of(self.moments)

    def _likely(
        self, lines: Array, gaps: tuple[Array, Array], bags: Groups, n_draws: int
    ) -> tuple[Array, Array]:
        """Each gap's mean, and its deviations, which come in opposite pairs."""
        half = special.ndtri(np.linspace(0.5, 1, n_draws + 1)[1::2])[:, None]
        rng, shape = np.random.default_rng(0), (len(half), lines.shape[1])
        noise = rng.permuted(half * rng.choice([-1, 1], shape), axis=0)
        pulls = self._conditional.pulls(noise).T[gaps[1]]
        means, spreads, drawn = self._conditional.of_gaps(lines, gaps, pulls)
        # So few draws would miss each gap's variance by a third.
        squares = np.einsum("gd,gd->g", drawn, drawn) / max(len(half), 1)
        drawn *= (spreads / np.sqrt(squares + 1e-300))[:, None]
        deviations = np.hstack([drawn, -drawn])
        if self.layout.is_ragged and n_draws:
            deviations = _decorrelated(deviations, gaps, lines, bags, self.layout)
        return means, deviations


def learn_gaps(X: Array, shares: Array, layout: Layout) -> GapFiller:
    """Estimate the moments; if X has gaps itself, by stochastic EM."""
    cells = layout.cells(X)
    lines = _lines(layout, cells)
    shares = np.broadcast_to(cells.groups.spread(shares), len(lines))
    shares, is_gap = shares / shares.sum(), np.isnan(lines)
    if not is_gap.any():
        return GapFiller(layout, summarise(lines, shares))

    rng, gaps = np.random.default_rng(0), _places(is_gap)
    lines[gaps] = _typical(lines, gaps, layout)
    filler = GapFiller(layout, summarise(lines, shares))
    for _ in range(_MOST_ROUNDS):
        before = filler._conditional
        pulls = before.pulls(rng.standard_normal(lines.shape))[gaps]
        means, _, deviations = before.of_gaps(lines, gaps, pulls[:, None])
        lines[gaps] = means + deviations[:, 0]
        filler = GapFiller(layout, summarise(lines, shares))
        old, new = (np.log(c.spreads) for c in (before, filler._conditional))
        if len(old) == len(new) and np.abs(old - new).sum() <= _SETTLED * len(new):
            break
    return filler


def count_gaps(layout: Layout, X: Array) -> Array:
    """A block's `missing`."""
    cells = layout.cells(X)
    is_gap = np.isnan(_lines(layout, cells)[:, : cells.values.shape[1]])
    return by_row(is_gap, cells.groups)


def by_row(is_gap: Array, lines: Groups) -> Array:
    return is_gap if len(is_gap) == lines.n_rows else lines.sum(1.0 * is_gap.T).T


def _places(is_gap: Array) -> tuple[Array, Array]:
    """As `nonzero`, which is several times slower on two axes."""
    return np.divmod(np.flatnonzero(is_gap), is_gap.shape[1])


def _lines(layout: Layout, cells: Patches) -> Array:
    steps, bags = np.array(cells.values, float, order="C"), cells.groups
    _share_extras(layout, steps, bags)
    if not layout.is_ragged:
        return steps
    seen, known = 1.0 * ~np.isnan(steps.T), np.nan_to_num(steps.T)
    n_others = bags.spread(bags.sum(seen)) - seen
    others = (bags.spread(bags.sum(known)) - known) / np.maximum(n_others, 1)
    if seen.all():  # Nothing to fill, so a lone step need not make a gap.
        return np.hstack([steps, np.where(n_others > 0, others, known).T])
    return np.hstack([steps, np.where(n_others > 0, others, np.nan).T])


def _share_extras(layout: Layout, cells: Array, bags: Groups) -> None:
    """A covariate or control holds for a whole row, so any step may give it."""
    if layout.is_table or not layout.n_extras:
        return
    n_channels = layout.image[2]
    extras = cells.reshape(-1, n_channels + layout.n_extras)[:, n_channels:].T
    n_steps = extras.shape[1] // len(cells)
    rows = bags if layout.is_ragged else EqualGroups(len(cells), n_steps)
    counts = rows.sum(1.0 * ~np.isnan(extras))
    means = rows.sum(np.nan_to_num(extras)) / np.where(counts > 0, counts, np.nan)
    np.copyto(extras, rows.spread(means), where=np.isnan(extras))


def _decorrelated(
    values: Array, gaps: tuple[Array, Array], lines: Array, bags: Groups, layout: Layout
) -> Array:
    """Each incomplete step of a bag takes the draws in an order of its own.

    That order follows the step's rank by value, so that the bag's order is immaterial.
    """
    steps, step_of_gap = np.unique(gaps[0], return_inverse=True)
    owners = np.searchsorted(np.cumsum(bags.lengths), steps, side="right")
    channels = lines[steps, : layout.image[2]]
    order = np.lexsort((*np.nan_to_num(channels, nan=np.inf).T, owners))
    ranks = np.argsort(order) - np.searchsorted(owners, owners)
    ranks = np.where(gaps[1] < layout.image[2], ranks[step_of_gap], 0)
    shuffles = np.random.default_rng(0).random((_SHUFFLES, values.shape[1])).argsort()
    return np.take_along_axis(values, shuffles[ranks % _SHUFFLES], axis=1)


def _typical(lines: Array, gaps: tuple[Array, Array], layout: Layout) -> Array:
    """A first guess: the column's mean, or for a blank column the row's like cells."""
    kinds = np.resize(layout.kinds, lines.shape[1])
    n_seen = len(lines) - np.bincount(gaps[1], minlength=len(kinds))
    origin = np.fmax.reduce(lines)  # About this, a constant's mean is exact.
    means = origin + np.nansum(lines - origin, axis=0) / n_seen
    if n_seen.all():
        return means[gaps[1]]
    known, seen = np.nan_to_num(lines), 1.0 * ~np.isnan(lines)
    totals, counts = (by_kind(np.add, values, kinds) for values in (known, seen))
    overall = totals.sum(axis=0) / np.maximum(counts.sum(axis=0), 1)
    alike = np.where(counts > 0, totals / np.maximum(counts, 1), overall)
    return np.where(n_seen[gaps[1]], means[gaps[1]], alike[gaps[0], kinds[gaps[1]]])
