"""The spread of new observations, from a fitted model's held-out errors."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._data.rows import ArrayRows
from .._data.sample import Sample
from .._inference.fitted import Model
from .._inference.held_out import HeldOut, held_out_noise
from .._inference.noise import Curve, factors, fit_curves, variables
from .._inference.prediction import Predictor, Uncertainty
from .._model.batch import Batch
from .._model.losses import Huber, Loss, Poisson, Quantile, RegressionLoss
from .._typing import Array
from .judge import is_clear
from .problem import Problem
from .trial import Trial

# With so few the noise is itself in doubt, and is taken to be double.
_FEW_ROWS, _FEW_CLUSTERS = 12, 2
_ROWS_TO_LOOK, _ROWS_TO_FIT = 1000, 6000
_ROUNDS = 10


def has_spread(loss: Loss) -> bool:
    return not (loss.has_labels or isinstance(loss, Quantile))


def with_spread(model: Model, problem: Problem, chosen: Trial) -> Model:
    """With all that its intervals need."""
    if not has_spread(model.loss):
        return model
    if not chosen.is_exact:
        model = replace(model, noise_ratio=_noise_ratio(model, problem, chosen))
        curves = _curves(model, problem, chosen, _ROWS_TO_LOOK)
        if curves and problem.sample.first(_ROWS_TO_LOOK) is not problem.sample:
            curves = _curves(model, problem, chosen, _ROWS_TO_FIT)
        model = replace(model, noise_curves=curves)
    if not isinstance(loss := model.loss, Poisson):
        return model
    sample = problem.unfilled.sample.first(_ROWS_TO_LOOK)
    uncertainty = Uncertainty(model, _predictor(model))
    mean, std, _ = uncertainty.moments(sample.block.X).swapaxes(0, 1)
    exposures = sample.block.weights() * sample.unit_weight
    usual = model.survey.weight / model.survey.n_rows
    loss = loss.with_outcomes(sample.block.y, exposures, usual, mean, std)
    return replace(model, loss=loss)


def noise_curves(
    model: Model, sample: Sample, held_out: HeldOut | None = None, added: Any = 0.0
) -> tuple[Curve, ...]:
    """`added` is each row's variance from open gaps, over the noise's own."""
    loss, block = model.loss, sample.block
    assert isinstance(loss, RegressionLoss)
    if held_out is None:  # With so many rows, the training errors will do.
        batch = Batch(model.network.frame, block.X, missing=block.missing)
        raw = model.network.predict(batch)
        variances = 0 * raw
    else:
        raw, variances = held_out.raw[: len(sample)], held_out.variances[: len(sample)]
    y = loss.standardise(block.y)
    sizes = 1 + loss.fisher(raw, y).weights * variances + added
    if is_poisson := isinstance(loss, Poisson):
        exposures = (block.weights() / sample.counts)[:, None]
        sizes = sizes / np.where(loss.is_count, 1, exposures)
    # Held out, a prediction that barely varies only mirrors the row's own y.
    is_varying = raw.var(axis=0) > 1 / min(sample.n_clusters, sample.worth.n_effective)
    user_raw = loss.offset + loss.scale * raw * is_varying
    values = variables(model.gaps.layout, block, user_raw, model.gaps.is_trained)

    def weighed(loss: RegressionLoss) -> tuple[Array, Array]:
        squares, counts = loss.pearson(raw, y)
        weights = sample.judged_shares[:, None] * np.sqrt(counts)
        return squares / (sizes * counts + 1e-300), weights

    squares, weights = weighed(loss)
    usual = np.sum(weights * squares, axis=0) / weights.sum(axis=0)
    # The mean size of a small count's error tells of its mean, and not of its noise.
    power, judge = 1 + is_poisson, partial(is_clear, sample=sample)
    curves = fit_curves(values, usual, squares, weights, power, sample, judge)
    if curves and isinstance(loss, Huber):  # What is an outlier follows the noise too.
        width = loss.width * np.sqrt(factors(curves, values, loss.n_targets))
        squares, weights = weighed(replace(loss, width=width))
        curves = fit_curves(values, usual, squares, weights, power, sample, judge)
    return curves


def _curves(
    model: Model, problem: Problem, chosen: Trial, size: int
) -> tuple[Curve, ...]:
    sample = problem.sample.first(size)
    held_out = chosen.held_out if len(sample) <= len(chosen.data.sample) else None
    added = _from_gaps(model, problem, len(sample)) * model.loss.target_weights
    noise = model.noise * model.noise_ratio + 1e-300
    return noise_curves(model, sample, held_out, added / noise)


def _noise_ratio(model: Model, problem: Problem, chosen: Trial) -> Any:
    """Intervals follow each target's held-out errors, less what gaps added to them."""
    sample, loss = chosen.data.sample, chosen.data.loss
    assert isinstance(loss, RegressionLoss)
    is_plentiful = not sample.is_whole and not problem.survey.has_gaps
    if is_plentiful and loss.is_quadratic and sample.is_simple and loss.n_targets == 1:
        return 1.0
    y = chosen.data.rows.y
    noise = held_out_noise(loss, chosen.held_out, y, sample.judged_shares)
    if problem.survey.has_gaps:
        noise *= _share_of_noise(model, problem, chosen)
    noise *= 1 + _FEW_ROWS / chosen.n_effective
    if sample.clusters is not None:
        noise *= 1 + _FEW_CLUSTERS / sample.n_clusters
    trained = chosen.local.noise(chosen.degrees_of_freedom, chosen.n_effective)
    noise *= loss.target_weights
    return noise / ((model.noise if sample.is_whole else trained) + 1e-300)


def _share_of_noise(model: Model, problem: Problem, chosen: Trial) -> Array:
    """Of the squared errors, what open gaps do not explain, plus its standard error.

    Each row counts by its precision, so that the most complete ones decide.
    """
    loss, sample = chosen.data.loss, chosen.data.sample.first(_ROWS_TO_LOOK)
    assert isinstance(loss, RegressionLoss)
    raw, y = chosen.held_out.raw[: len(sample)], chosen.data.rows.y[: len(sample)]
    squares, counts = loss.pearson(raw, y)
    shares = sample.judged_shares[:, None] * counts
    total = sample.judged_shares @ squares / shares.sum(axis=0) + 1e-300
    # The parameters still bear the gaps' error, by their share of the rows.
    used = model.degrees_of_freedom / (model.n_effective * loss.n_targets)
    added = max(1 - used, 0) * counts * _from_gaps(model, problem, len(sample)) / total
    excess, share = squares / (counts * total + 1e-300) - added, np.ones(len(total))
    for _ in range(_ROUNDS * added.any()):
        weights = shares / (share + added) ** 2
        weights /= weights.sum(axis=0)
        share = np.clip(np.sum(weights * excess, axis=0), share / 2, 1)
        doubt = np.linalg.norm(weights * (excess - share), axis=0)
        share = np.minimum(share + doubt, 1)
    return share


def _from_gaps(model: Model, problem: Problem, n_rows: int) -> Array:
    """The variance that open gaps add to the first rows of the sample."""
    if not problem.survey.has_gaps:
        return np.zeros((1, 1))
    predictor, block = _predictor(model), problem.unfilled.sample.block
    variances = ArrayRows(block.take(slice(n_rows))).concatenate(
        lambda X: predictor.raw_and_variance(X)[1],
        (model.loss.n_targets,),
        predictor.width,
    )
    return variances / model.loss.scale**2


def _predictor(model: Model) -> Predictor:
    return Predictor(model.formula, model.loss, lambda: model.gaps)
