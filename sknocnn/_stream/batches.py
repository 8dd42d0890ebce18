"""Learning from batches, in memory that does not grow.

A young stream keeps its rows, and searches them afresh as they grow. An older one
fits each batch together with a summary of the past, and searches again, on synthetic
rows, when the new rows are unlike the old.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._data.rows import ArrayRows, Block, join
from .._data.sample import Sample
from .._data.sampling import draw_sample
from .._data.survey import Survey, take_survey, varies
from .._data.training import Training
from .._data.wild import wild_cells
from .._fit.fit import Fit, fit_rows
from .._fit.schedule import search_rows
from .._fit.settings import Monitor, Settings
from .._fit.spread import has_spread, noise_curves
from .._fit.trial import EXACT
from .._inference.fitted import Model
from .._inference.wild import ignored
from .._model.batch import Batch
from .._model.losses import RegressionLoss
from .._optim.penalty import IDENTIFIED, identification
from .._typing import Array
from .levels import errors_of, level_shift, mixed, shifted
from .replay import MOMENT_ROWS, labelled, replayed, with_moments
from .sketch import Sketch, SketchedPast, sketched_past, take_sketch
from .update import Arrival, past_from, quadratic_past, updated

_YOUNG_GROWTH, _OLD_GROWTH = 1.25, 4  # Of the rows, from one search to the next.
_SURPRISE = 1.25  # The rise in the loss that calls for a search.
_CALM = 0.02  # The share of the loss that a step may move the past's predictions by.
_DRIFT = 4  # Times what a batch of like rows would move them by.
_MOST_KEPT = 10  # Times `_enough`, however many of the rows are repeats.
_USUAL_ROWS = 200  # It takes so many to know a wild cell.
_ROWS_FOR_CURVES = 500
_ROWS_FOR_WIDTH, _MOST_WIDENING = 10, 10


@dataclass(frozen=True)
class Memory:
    """What a stream holds besides its model. After `fit`, it is blank."""

    kept: Block | None = None
    sketch: Sketch | None = None  # None while the model's own curvature will do.
    due: float = 0  # The count of rows at which to search again: of those kept, if any.
    searched_loss: float = 0.0  # In the user's units; the least since the last search.
    errors: Array | None = None  # Their distribution so far, under the quantile loss.
    shift: Any = 0.0  # What that has added to the intercept.


def begin(
    rows: Training, settings: Settings, monitor: Monitor, seed: int
) -> tuple[Fit, Memory]:
    """Fit the first rows of a stream."""
    if rows.reduce(lambda _: True, max) is None:
        # No row has weight. A constant stands in, until the first row that has.
        blank = _blank(settings)
        fit = fit_rows(Training(ArrayRows(blank)), settings, monitor, seed, None)
        return fit, Memory(blank.take(slice(0)), due=1)
    fit = fit_rows(rows, settings, monitor, seed, None)
    settings = replace(settings, layout=fit.model.gaps.layout, windows=())
    model, n_rows, enough = fit.model, fit.model.survey.n_rows, _enough(settings)
    sample = fit.sample
    assert sample is not None
    if len(sample) < enough and n_rows < _MOST_KEPT * enough:
        kept = _collected(rows)
        return fit, Memory(kept, None, _YOUNG_GROWTH * len(kept.y), _loss(model))
    sketch = None
    if new := _arrival(model, rows, settings, seed):
        sketch = take_sketch(model.network, new.source(model))
        gaps = with_moments(model.gaps, _spaced(new), 0.5)
        fit = replace(fit, model=replace(model, gaps=gaps))
    errors = errors_of(model, sample)
    return fit, Memory(None, sketch, _OLD_GROWTH * n_rows, _loss(model), errors)


def advance(
    fit: Fit,
    memory: Memory,
    rows: Training,
    settings: Settings,
    monitor: Monitor,
    seed: int,
) -> tuple[Fit, Memory]:
    """Take in a further batch."""
    model, context = fit.model, (settings, monitor, seed)
    n_past, enough = model.survey.n_rows, _enough(settings)
    if (new := _arrival(model, rows, settings, seed)) is None:
        return fit, memory
    if n_past < enough and new.survey.n_rows >= 100 * enough:
        return begin(rows, *context)  # Too large to copy, and enough alone.
    if not memory.due:  # `fit` keeps no rows, so new ones must first outnumber its own.
        blank = _flat(new.sample.block).take(slice(0))._replace(missing=None)
        kept = blank if n_past < enough else None
        memory = Memory(kept, None, 3 * n_past, _loss(model))
    if memory.kept is None:
        return _with_summary(fit, memory, new, *context)

    has_all, kept = len(memory.kept.y) >= n_past, join(memory.kept, _collected(rows))
    held, memory = Training(ArrayRows(kept)), replace(memory, kept=kept)
    if len(kept.y) >= memory.due:
        return begin(held, *context)
    if not has_all:
        return _with_summary(fit, memory, new, *context)
    new = _arrival(model, held, settings, seed) or new
    fit = updated(fit, None, new, settings, monitor)
    if _is_surprised(model, fit.model, memory.searched_loss):
        return begin(held, *context)
    shift = level_shift(fit.model, errors_of(fit.model, new.sample))
    return replace(fit, model=shifted(fit.model, shift)), memory


def _with_summary(
    fit: Fit,
    memory: Memory,
    new: Arrival,
    settings: Settings,
    monitor: Monitor,
    seed: int,
) -> tuple[Fit, Memory]:
    past, sketch = shifted(fit.model, -memory.shift), memory.sketch
    survey = past.survey.joined(new.survey)
    share = new.survey.weight / survey.weight
    rng = np.random.default_rng([seed, survey.n_rows])
    fit = replace(fit, model=_rescaled(past, new.sample, share))

    found, errors = None, memory.errors
    if errors is None and (errors := errors_of(past, new.sample)) is not None:
        errors -= level_shift(past, errors) * past.loss.scale  # It held after `fit`.
    if sketch is None and _is_identified(past):
        found = updated(fit, quadratic_past(fit.model), new, settings, monitor)
    if found is None or not _is_calm(past, found.model, memory):
        sketched = sketched_past(fit.model, sketch, _flat(new.sample.block).X, rng)
        found = updated(fit, past_from(sketched, fit.model), new, settings, monitor)
        is_due = memory.kept is None and survey.n_rows >= memory.due
        is_wanted = is_due or _is_surprised(past, found.model, memory.searched_loss)
        # Kernels that the data fix should not move far. If so, the terms may be off.
        is_wanted |= _is_identified(past) and not _is_calm(past, found.model, memory)
        if is_wanted and not monitor.has_stopped:
            rows = _like_all_rows(sketched.model, found.model, new, settings, rng)
            rival = _rival(rows, sketched, new, settings, monitor, seed)
            found = min(found, rival, key=lambda each: _cost(each.model))
            due = _OLD_GROWTH * survey.n_rows if memory.kept is None else memory.due
            memory = replace(memory, due=due, searched_loss=_loss(found.model))
        model, sketch = found.model, None
        if not (_is_identified(model) and _is_calm(past, model, memory)):
            sketch, errors = sketched.carried(model.network, model.loss, errors)
            sketch = sketch.mixed(take_sketch(model.network, new.source(model)), share)

    model = replace(found.model, gaps=with_moments(past.gaps, _spaced(new), share))
    model = _with_noise_curves(model, past, new.sample)
    if errors is not None and (late := errors_of(model, new.sample)) is not None:
        errors = mixed(errors, late, share)
    least, shift = min(memory.searched_loss, _loss(model)), level_shift(model, errors)
    memory = replace(
        memory, sketch=sketch, searched_loss=least, errors=errors, shift=shift
    )
    return replace(found, model=shifted(model, shift)), memory


def _like_all_rows(
    before: Model,
    after: Model,
    new: Arrival,
    settings: Settings,
    rng: np.random.Generator,
) -> Block:
    """The batch's rows and synthetic ones; only synthetic, if `after` explains both."""
    count = search_rows(settings)
    if _is_identified(after) and not _is_surprised(before, after, _loss(before)):
        return labelled(after, replayed(after, count, rng), rng)._replace(weight=None)
    weight = new.survey.weight * new.sample.shares
    late = _flat(new.sample.block)._replace(weight=weight)
    both = join(labelled(before, replayed(before, count, rng), rng), late)
    # Large weights would pass for counts.
    return both._replace(weight=both.weights() / both.weights().sum())


def _rival(
    rows: Block,
    sketched: SketchedPast,
    new: Arrival,
    settings: Settings,
    monitor: Monitor,
    seed: int,
) -> Fit:
    """Synthetic rows propose a network. The true sums then fit it, and judge it."""
    held = sketched.model
    if "max" not in held.network.weights:  # No sum over the past could judge a peak.
        settings = replace(settings, optional=settings.optional - {"max"})
    fit = fit_rows(Training(ArrayRows(rows)), settings, monitor, seed, None)
    model = replace(
        fit.model,
        loss=held.loss.in_units_of(fit.model.loss),
        survey=held.survey,
        n_effective=held.n_effective,
        noise_ratio=held.noise_ratio,
    )
    past = past_from(sketched, model)
    return updated(replace(fit, model=model), past, new, settings, monitor)


def _rescaled(model: Model, sample: Sample, share: float) -> Model:
    """A robust loss's width follows the errors of each batch, by the batch's share."""
    loss, network = model.loss, model.network
    if not loss.has_width or len(sample) < _ROWS_FOR_WIDTH:
        return model
    assert isinstance(loss, RegressionLoss)
    block = sample.block
    raw = network.predict(Batch(network.frame, block.X, missing=block.missing))
    errors = loss.standardise(block.y) - raw
    precision = max(model.degrees_of_freedom / loss.n_targets, 1) / model.n_effective
    wanted = loss.rescaled(errors, sample.shares, precision)
    old, new = vars(loss), vars(wanted)
    mixed = {
        name: old[name]
        * (1 + share * (np.minimum(new[name] / old[name], _MOST_WIDENING) - 1))
        for name in ("width", "curvature")
    }
    loss = replace(loss, **mixed)
    local = model.local._replace(
        loss=model.local.loss * model.loss.unit / loss.unit,
        dispersion=model.local.dispersion * model.loss.unit / loss.unit,
    )
    return replace(model, loss=loss, local=local)


def _with_noise_curves(model: Model, past: Model, sample: Sample) -> Model:
    """A long batch gives its own, and otherwise the past's stay. There are none if the
    rows seem to come in the order of y, which distorts their errors."""
    middle = np.median(sample.block.y, axis=0)
    is_beyond = np.any((middle < past.survey.y_low) | (middle > past.survey.y_high))
    if is_beyond and len(sample) >= _ROWS_FOR_WIDTH:
        return replace(model, noise_curves=())
    is_long = sample.worth.n_effective >= _ROWS_FOR_CURVES
    if not (is_long and has_spread(model.loss) and model.local.dispersion > EXACT):
        return replace(model, noise_curves=past.noise_curves)
    return replace(model, noise_curves=noise_curves(model, sample))


def _arrival(
    model: Model, rows: Training, settings: Settings, seed: int
) -> Arrival | None:
    """None if no row has weight. No value within the model's range is wild."""
    layout, size = settings.layout, search_rows(settings)
    if (survey := take_survey(rows, layout)) is None:
        return None
    settings.loss.check(survey.y_low.min(), survey.y_high.max())
    options = size, seed, settings.loss.takes_rates, settings.loss.has_labels
    sample = draw_sample(rows, layout, survey, *options)
    usual = _flat(sample.block).X
    if len(sample) < _USUAL_ROWS:
        rng = np.random.default_rng(seed)
        usual = np.concatenate([usual, replayed(model, _USUAL_ROWS, rng)])
    wild = wild_cells(usual, layout).outside(model.survey)
    if wild.occur_in(survey):
        rows = rows.then(ignored(wild, model, sample.block))
        survey = take_survey(rows, layout) or survey
        sample = draw_sample(rows, layout, survey, *options)
    if survey.has_gaps:
        rows = rows.then(model.gaps)
        sample = replace(sample, block=model.gaps(sample.block))
    return Arrival(rows, survey, sample)


def _loss(model: Model) -> float:
    return model.local.loss * model.loss.unit


def _cost(model: Model) -> float:
    """Its degrees of freedom count twice, as a search has picked the network."""
    degrees = 2 * model.degrees_of_freedom
    return model.local.with_optimism(degrees, model.n_effective) * model.loss.unit


def _is_identified(model: Model) -> bool:
    inverse = model.local.curvature.inverse(model.penalty.strengths / model.n_effective)
    return bool(model.network.n_kernels) and (
        identification(model.network, inverse.determined()) > IDENTIFIED
    )


def _is_calm(before: Model, after: Model, memory: Memory) -> bool:
    """Whether the step was short enough for a quadratic, and for chance."""
    if after.network.frame is not before.network.frame:
        return False
    step = after.network.parameters - before.network.parameters
    limit = _CALM * before.local.loss
    if before.network.free_terms:  # Their weights may only reflect the order.
        share = 1 - before.survey.weight / after.survey.weight
        chance = before.noise * len(step) * share / before.n_effective / 2
        limit = min(limit, _DRIFT * chance)
    is_short = step @ before.local.curvature.matvec(step) / 2 < limit + EXACT
    return is_short and not _is_surprised(before, after, memory.searched_loss)


def _is_surprised(before: Model, after: Model, usual_loss: float) -> bool:
    """Whether a constant has begun to vary, or the loss has risen."""
    has_woken = _n_varying(after.survey) > _n_varying(before.survey)
    limit = _SURPRISE * usual_loss + EXACT * after.loss.unit
    return has_woken or _loss(after) > limit


def _n_varying(survey: Survey) -> int:
    lows, highs = np.r_[survey.low, survey.y_low], np.r_[survey.high, survey.y_high]
    return int(varies(lows, highs).sum())


def _enough(settings: Settings) -> int:
    return 2 * search_rows(settings)


def _blank(settings: Settings) -> Block:
    y = np.ones((1, settings.loss.n_columns))
    return Block(settings.layout.blank_row(), y)


def _flat(block: Block) -> Block:
    X = block.X
    return block if X.dtype == object else block._replace(X=X.reshape(len(X), -1))


def _collected(rows: Training) -> Block:
    """A copy of all rows that have weight."""
    block = _flat(rows.collected())
    if block.X.dtype != object:
        return block
    return block._replace(X=np.fromiter((bag.copy() for bag in block.X), object))


def _spaced(new: Arrival) -> Block:
    """A few rows, among which a much repeated one has its share, unlike in a sample."""
    if new.sample.is_whole:
        return new.sample.block
    step = new.survey.n_rows // MOMENT_ROWS
    return new.rows.strided(0, step).collected() or new.sample.block
