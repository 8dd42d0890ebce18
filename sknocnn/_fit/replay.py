"""Synthetic rows that stand in for the past of a stream."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._data.clusters import (
    Cluster,
    Lines,
    absorbed,
    described_rows,
    description,
    drawn,
)
from .._data.rows import ArrayRows, Block
from .._data.sampling import Sample
from .._inference.fitted import Model
from .._linalg import least_squares
from .._model.batch import Batch
from .._model.losses import Loss, Spread
from .._optim.objective import Chunk, HeldRows
from .._typing import Array

_SUMMARY_ROWS = 2000


class Replay(NamedTuple):
    """y is as the clusters' Gaussians have it: linear in X within each cluster."""

    block: Block
    lines: Array  # The rows' descriptions.
    cluster: Array


def replayed(
    model: Model, clusters: Sequence[Cluster], n_lines: int, rng: np.random.Generator
) -> Replay:
    total = sum(cluster.weight for cluster in clusters)
    parts = [drawn(c, rng, int(n_lines * c.weight / total)) for c in clusters]
    values, weights = (np.concatenate([part[i] for part in parts]) for i in (0, 1))
    lines, y = np.split(values, [-len(model.survey.y_low)], axis=1)
    X = described_rows(model.network.frame.layout, lines, rng)
    owner = np.repeat(np.arange(len(parts)), [len(part.values) for part in parts])
    return Replay(Block(X, y, weights), lines, owner)


def remembered(
    model: Model,
    clusters: Sequence[Cluster],
    sample: Sample,
    amount: tuple[int, float],
    rng: np.random.Generator,
) -> tuple[Cluster, ...]:
    """The clusters, with the rows that `sample` was drawn from: so many, so heavy."""
    sample, loss = sample.first(_SUMMARY_ROWS), model.loss
    X, y = sample.block[:2]
    if loss.has_width:  # Its own target has no useful mean; a step of scoring does.
        raw = model.network.predict(Batch(model.network.frame, X))
        step = loss.gradient(raw, loss.standardise(y)) / loss.fisher(raw, y)[:, 0]
        y = loss.offset + loss.scale * (raw - step)
    values = np.hstack([description(model.network.frame.layout, X), y])
    lines = Lines(values, amount[1] * sample.shares, amount[0])
    return absorbed(clusters, lines, y.shape[1], rng)


def first_clusters(model: Model, rng: np.random.Generator) -> tuple[Cluster, ...]:
    """After `fit`, all that is known of the rows is their moments, and the model."""
    frame, moments = model.network.frame, model.gaps.moments
    lines = moments.draw(_SUMMARY_ROWS, rng)
    if frame.layout.is_ragged:
        steps, means = np.split(lines, 2, axis=1)
        lengths = (
            frame.mean_gain / frame.sum_gain * rng.uniform(0.5, 1.5, (len(lines), 1))
        )
        lines = np.hstack([means, 0 * means + (steps - means).std(axis=0), lengths])
    y = _expected(model, described_rows(frame.layout, lines, rng))
    n_rows, weight, _ = model.survey.tally
    weights = np.full(len(y), weight / len(y))
    return absorbed((), Lines(np.hstack([lines, y]), weights, n_rows), y.shape[1], rng)


def labelled(model: Model, replay: Replay, rng: np.random.Generator) -> Block:
    """The rows with the model's predictions for targets, corrected by as much as the
    true moments of each cluster differ. Each has the noise of a mean of the rows that
    it stands for."""
    (X, y, weights), loss = replay.block, model.loss
    expected = _expected(model, X)
    correction = y - expected
    for own in (replay.cluster == index for index in np.unique(replay.cluster)):
        design = replay.lines[own] - replay.lines[own].mean(axis=0)
        design /= design.std(axis=0) + 1e-300
        mean = correction[own].mean(axis=0)
        ridge = 1e-6 + (design.shape[1] / len(design)) ** 4
        correction[own] = mean + design @ least_squares(
            design, correction[own] - mean, ridge
        )
    if loss.has_dispersion:
        # Rows are not Gaussian, which shows here as an error that they never had.
        noise = loss.std(expected, Spread(0 * expected, model.local.dispersion))
        room, used = (np.average(a**2, 0, weights)[0] for a in (noise, correction))
        correction *= np.sqrt(min(room / (used + 1e-300), 1))
        each = np.minimum(
            model.survey.tally.weight / model.survey.tally.n_rows / weights, 1
        )
        correction += noise * np.sqrt(each)[:, None] * rng.standard_normal(y.shape)
    return Block(X, loss.within_range(expected + correction), weights)


def _expected(model: Model, X: Array) -> Array:
    formula = model.formula
    raw = ArrayRows(Block(X, np.empty((len(X), 0)))).concatenate(
        formula.raw, len(formula.weights.intercept), formula.width
    )
    return model.loss.inverse_link(raw)


@dataclass(frozen=True)
class _Anchor(Loss):
    """Holds raw predictions where they are. y has those, and then their Fisher weights."""

    has_dispersion = False

    def null_fit(self, y: Array, shares: Array, y_range: float) -> Any:
        return self

    def fisher(self, raw: Array, y: Array) -> Array:
        return y[:, raw.shape[1] :].reshape(len(y), raw.shape[1], -1)

    def gradient(self, raw: Array, y: Array) -> Array:
        return np.einsum("nab,nb->na", self.fisher(raw, y), raw - y[:, : raw.shape[1]])

    def deviance(self, raw: Array, y: Array) -> Array:
        return (
            np.einsum("na,na->n", self.gradient(raw, y), raw - y[:, : raw.shape[1]]) / 2
        )


def anchored(model: Model, block: Block) -> HeldRows:
    """Rows whose loss is the rise in the past's, as the predictions for them move."""
    network, total = model.network, block.weights().sum()

    def chunk(part: Block) -> tuple[list[Chunk]]:
        batch = Batch(network.frame, part.X)
        raw = network.predict(batch)
        fisher = model.loss.fisher(raw, np.maximum(part.y, 0)) * np.ones(
            (len(raw), 1, 1)
        )
        y = np.hstack([raw, fisher.reshape(len(raw), -1)])
        return ([Chunk(batch, y, part.weights() / total)],)

    (chunks,) = ArrayRows(block).reduce(chunk, width=network.width)
    return HeldRows(chunks, _Anchor(), len(block.y), len(block.y), np.float64)
