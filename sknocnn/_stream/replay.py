"""Synthetic rows like a model's training rows, drawn from its moments."""

from dataclasses import replace

import numpy as np

from .._data.gaps import GapFiller, learn_gaps
from .._data.gaussian import Gaussian
from .._data.groups import UnequalGroups
from .._data.layout import Patches
from .._data.rows import ArrayRows, Block, unlabelled
from .._inference.fitted import Model
from .._model.losses import RegressionLoss
from .._typing import Array

MOMENT_ROWS = 300  # Fewer are repeated, or their correlations would be dropped.
_MOST_FACTORS = 48


def replayed(model: Model, n_rows: int, rng: np.random.Generator) -> Array:
    frame, layout = model.network.frame, model.gaps.layout
    if not layout.is_ragged:
        return _within_range(model, model.gaps.moments.draw(n_rows, rng))
    lengths = frame.mean_gain / frame.sum_gain * rng.uniform(0.2, 1.8, n_rows)
    bags = UnequalGroups(np.maximum(lengths.round(), layout.tile[1]).astype(int))
    lines = model.gaps.moments.draw(int(bags.lengths.sum()), rng)
    steps, means = np.split(lines, 2, axis=1)
    shared = np.repeat(means[:n_rows], bags.lengths, axis=0)
    own = steps - means
    own *= np.sqrt(
        np.maximum(steps.var(axis=0) - means.var(axis=0), 0)
        / (own.var(axis=0) + 1e-300)
    )
    own[:, layout.image[2] :] = 0  # Covariates and controls are constant in a bag.
    return _within_range(model, layout.from_cells(Patches(shared + own, bags)))


def _within_range(model: Model, X: Array) -> Array:
    """The nearest rows within the range of the model's training rows."""
    layout, survey = model.gaps.layout, model.survey
    cells = layout.cells(X)
    values = np.fmin(np.fmax(cells.values, survey.low), survey.high)
    return layout.from_cells(cells._replace(values=values))


def expected(model: Model, user_raw: Array) -> Array:
    """The mean target, as the loss reads it, at raw predictions in the user's units."""
    mean = model.loss.inverse_link(user_raw)
    if not model.loss.has_labels:
        return mean
    class_weights = np.where(model.survey.y_high > 0, model.survey.y_high, 1)
    return mean / (mean / class_weights).sum(axis=1, keepdims=True)


def labelled(model: Model, X: Array, rng: np.random.Generator) -> Block:
    """With targets as the model believes them to be, and all its training weight."""
    formula, loss = model.formula, model.loss
    raw = ArrayRows(unlabelled(X)).concatenate(
        formula.raw, formula.weights.intercept.shape, formula.width
    )
    y = expected(model, raw)
    if isinstance(loss, RegressionLoss):
        dispersions = model.local.noise(0, 1) / loss.target_weights
        y = loss.simulated(y, dispersions, rng.standard_normal(y.shape))
    return Block(X, y, np.full(len(X), model.survey.weight / len(X)))


def with_moments(gaps: GapFiller, block: Block, share: float) -> GapFiller:
    """The moments once rows like these have come, with this share of the weight."""
    index = np.resize(np.arange(len(block.y)), max(len(block.y), MOMENT_ROWS))
    shares = block.weights()[index] / np.bincount(index)[index]
    new = learn_gaps(block.X[index], shares / shares.sum(), gaps.layout).moments
    return replace(gaps, moments=_mixture(gaps.moments, new, share))


def _mixture(old: Gaussian, new: Gaussian, share: float) -> Gaussian:
    """Means and variances are exact; the weakest factors become own variance."""
    gap, rest = new.mean - old.mean, 1 - share
    parts = (rest, old.factors), (share, new.factors), (rest * share, gap[None])
    factors = np.vstack([np.sqrt(weight) * part for weight, part in parts])
    own = rest * old.own_variance + share * new.own_variance
    variance = own + (factors**2).sum(axis=0)
    scaled = factors / np.sqrt(np.where(variance > 0, variance, 1))
    axes = np.linalg.eigh(scaled @ scaled.T).eigenvectors.T[::-1]
    kept, dropped = np.split(axes @ factors, [min(_MOST_FACTORS, len(gap))])
    return Gaussian(old.mean + share * gap, kept, own + (dropped**2).sum(axis=0))
