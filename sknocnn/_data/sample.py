"""A subsample of the rows, and how many independent rows it is worth."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._typing import Array
from .rows import Block

_HEAVIEST = 10


class Worth(NamedTuple):
    """Rows are worth n_separate / (1 + sharing) independent ones of equal weight.

    The divisor is the design effect. Its `sharing` comes from pairs of rows in one
    cluster, so it grows in proportion to the share of all rows that a sample holds.
    """

    n_separate: float  # What they would be worth if no two shared their noise.
    sharing: float = 0.0

    @property
    def n_effective(self) -> float:
        return self.n_separate / (1 + self.sharing)

    def scaled(self, factor: float) -> "Worth":
        """Of a random sample that is `factor` times as large."""
        return Worth(factor * self.n_separate, factor * self.sharing)


@dataclass(frozen=True)
class Sample:
    """Distinct rows in random order, so that every prefix is a random sample too."""

    block: Block  # A row's weight is the total over its copies.
    counts: Array  # How many separate observations each row stands for.
    is_tied: Array  # Whether its X also occurs with another y.
    positions: Array  # Where each row first occurs in X.
    clusters: Array | None  # Rows with one number are held out together.
    worth: Worth
    most_worth: float  # What no estimate of `n_separate` may pass.
    n_distinct: float  # In all of X.
    is_whole: bool  # Whether these are all the rows.
    has_labels: bool = False  # Whether the columns of y are classes, and not targets.
    is_made: Array | None = None  # Whether a row was interpolated between two others.
    are_copies: bool = False  # Whether a cluster holds just one observation.
    unit_weight: float = 1.0  # What the user gave a row whose weight here is 1.

    def __len__(self) -> int:
        return len(self.counts)

    def first(self, size: int) -> "Sample":
        """A smaller sample, unless it would be nearly all of this one."""
        if len(self) <= 1.5 * size:
            return self
        part, factor = slice(size), size / len(self)
        return replace(
            self,
            block=self.block.take(part),
            counts=self.counts[part],
            is_tied=self.is_tied[part],
            positions=self.positions[part],
            clusters=None if self.clusters is None else self.clusters[part],
            worth=self.worth.scaled(factor),
            most_worth=self.most_worth * factor,
            is_whole=False,
            is_made=None if self.is_made is None else self.is_made[part],
        )

    @property
    def expansion(self) -> float:
        """How many distinct rows of X there are for each of these."""
        return self.n_distinct / len(self)

    @property
    def total_worth(self) -> Worth:
        """Of all the rows that this is a sample of."""
        each = Worth(*(part / len(self) for part in self.worth))
        return each.scaled(self.n_distinct)

    @property
    def is_simple(self) -> bool:
        """Whether each row is one independent observation of the same weight."""
        is_even = self.block.weight is None and self.counts.max() == 1
        return is_even and self.clusters is None

    @cached_property
    def shares(self) -> Array:
        """The weights, summing to 1."""
        return self.block.weights() / self.block.weights().sum()

    @cached_property
    def capped_shares(self) -> Array:
        """The same, with no observation heavier than the tenth heaviest.

        Then no few rows decide a comparison. Each class keeps its total.
        """
        each, rank = self.shares / self.counts, min(_HEAVIEST, len(self) // 10 + 1)
        capped = np.minimum(each, np.partition(each, -rank)[-rank]) * self.counts
        return self._with_class_totals(capped)

    @cached_property
    def judged_shares(self) -> Array:
        """The same without the rows that were made, which no new row will be like."""
        if self.is_made is None:
            return self.capped_shares
        return self._with_class_totals(self.capped_shares * (1e-12 + ~self.is_made))

    @cached_property
    def classes(self) -> Array:
        """Rows with numbers for targets are all of one."""
        return self.block.y.argmax(axis=1) * self.has_labels

    def _with_class_totals(self, shares: Array) -> Array:
        classes = self.classes
        wanted, found = (np.bincount(classes, s) for s in (self.shares, shares))
        return shares * wanted[classes] / found[classes]

    @cached_property
    def n_clusters(self) -> float:
        if self.clusters is None:
            return float(self.counts.sum())
        return len(np.unique(self.clusters))

    def cluster_sums(self, values: Array) -> Array:
        """Of a value for each row."""
        return values if self.clusters is None else np.bincount(self.clusters, values)

    def stacks(self, most_rows: int, longest: int | None = None) -> Iterator[Array]:
        """The indices of whole clusters of one size, shaped (n_clusters, size).

        A stack has about `most_rows`, or one cluster. Those past `longest` are cut.
        """
        assert self.clusters is not None
        order = np.lexsort((self.positions, self.clusters))
        firsts = np.searchsorted(self.clusters[order], self.clusters[order])
        ranks = np.arange(len(self)) - firsts
        starts = np.flatnonzero(ranks % (longest or len(self)) == 0)
        sizes = np.diff(starts, append=len(self))
        for size in np.unique(sizes):
            stack = order[starts[sizes == size, None] + np.arange(size)]
            step = max(most_rows // size, 1)
            yield from (stack[i : i + step] for i in range(0, len(stack), step))
