"""Rows that are no longer held, as a few Gaussians from which like rows can be drawn."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from .._typing import Array
from .gaussian import Gaussian, summarise
from .groups import UnequalGroups
from .layout import Layout, Patches

MOST_CLUSTERS = 10
_LEAST_ROWS = 24  # No cluster describes fewer, so that none gives a row away.
_LEAST_LINES = 128  # Enough to carry a cluster's moments exactly.


class Cluster(NamedTuple):
    """Its lines are a row's `description`, and then its target."""

    weight: float
    n_rows: float
    moments: Gaussian


class Lines(NamedTuple):
    values: Array
    weights: Array
    n_rows: float  # That they stand for.


def description(layout: Layout, X: Array) -> Array:
    """A row's cells; or a bag's mean step, its steps' spread, and their number."""
    cells, bags = layout.cells(X)
    if not layout.is_ragged:
        return cells
    means = bags.mean(cells.T)
    spreads = np.sqrt(bags.mean((cells.T - bags.spread(means)) ** 2))
    return np.vstack([means, spreads, bags.lengths]).T


def described_rows(layout: Layout, lines: Array, rng: np.random.Generator) -> Array:
    if not layout.is_ragged:
        return lines
    bags = UnequalGroups(np.maximum(lines[:, -1].round(), layout.tile[1]).astype(int))
    means, spreads = np.split(np.repeat(lines[:, :-1], bags.lengths, axis=0), 2, axis=1)
    spreads[:, layout.image[2] :] = 0
    steps = means + spreads * rng.standard_normal(means.shape)
    return layout.from_cells(Patches(steps, bags))


def drawn(cluster: Cluster, rng: np.random.Generator, n_lines: int = 0) -> Lines:
    n_lines = max(n_lines, _LEAST_LINES)
    weights = np.full(n_lines, cluster.weight / n_lines)
    return Lines(cluster.moments.draw(n_lines, rng), weights, cluster.n_rows)


def absorbed(
    clusters: Sequence[Cluster], new: Lines, n_targets: int, rng: np.random.Generator
) -> tuple[Cluster, ...]:
    """Split what is widest, and merge what is nearest, by Ward's criterion."""
    clusters, whole = list(clusters), _summary(new)
    scale = _scale([*clusters, whole], n_targets)
    if clusters and new.n_rows < _LEAST_ROWS:
        nearest = np.argmin([_merge_cost(whole, c, scale) for c in clusters])
        clusters[nearest] = _summary(_joined(drawn(clusters[nearest], rng), new))
        widest = np.argmax([c.weight * c.moments.variance @ scale**2 for c in clusters])
        parts = _split(drawn(clusters.pop(widest), rng, 4 * _LEAST_LINES), scale, 1)
    else:
        parts = _split(new, scale, 2 if clusters else 3)
    clusters += map(_summary, parts)
    while len(clusters) > MOST_CLUSTERS:
        pair = min(
            combinations(range(len(clusters)), 2),
            key=lambda pair: _merge_cost(clusters[pair[0]], clusters[pair[1]], scale),
        )
        lines = [drawn(clusters.pop(index), rng) for index in reversed(pair)]
        clusters.append(_summary(_joined(*lines)))
    return tuple(clusters)


def _summary(lines: Lines) -> Cluster:
    weight = float(lines.weights.sum())
    moments = summarise(lines.values, lines.weights / weight, lines.n_rows)
    return Cluster(weight, lines.n_rows, moments)


def _joined(first: Lines, second: Lines) -> Lines:
    values, weights = (np.concatenate([first[i], second[i]]) for i in (0, 1))
    return Lines(values, weights, first.n_rows + second.n_rows)


def _scale(clusters: Sequence[Cluster], n_targets: int) -> Array:
    """Standardises the columns, and lets the target count as much as a fair few."""
    weights = np.array([cluster.weight for cluster in clusters])
    means = np.array([cluster.moments.mean for cluster in clusters])
    means -= means[0]
    within = np.array([cluster.moments.variance for cluster in clusters])
    between = (means - np.average(means, 0, weights)) ** 2
    spread = np.sqrt(np.average(within + between, 0, weights))
    scale = np.divide(1, spread, np.zeros_like(spread), where=spread > 0)
    scale[-n_targets:] *= len(scale) ** 0.25
    return scale


def _merge_cost(first: Cluster, second: Cluster, scale: Array) -> float:
    gap = (first.moments.mean - second.moments.mean) * scale
    return float(gap @ gap / (1 / first.weight + 1 / second.weight))


def _split(lines: Lines, scale: Array, depth: int) -> list[Lines]:
    """Cut across the main axis, and the halves again, while each has rows enough."""
    parts = [lines]
    for _ in range(depth):
        parts = [half for part in parts for half in _halves(part, scale)]
    return parts


def _halves(lines: Lines, scale: Array) -> list[Lines]:
    centred = (lines.values - np.average(lines.values, 0, lines.weights)) * scale
    scores = centred.sum(axis=1)
    for _ in range(8):
        scores = centred @ ((lines.weights * scores) @ centred)
        scores /= np.abs(scores).max() + 1e-300
    sides = scores > 0, scores <= 0
    halves = [Lines(lines[0][s], lines[1][s], lines.n_rows * s.mean()) for s in sides]
    return halves if min(half.n_rows for half in halves) >= _LEAST_ROWS else [lines]
