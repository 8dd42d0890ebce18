"""Learning from batches, in memory that does not grow.

A young stream keeps its rows, and searches them afresh as they grow. An older one
fits each batch together with a summary of the past, and searches again, on rows drawn
from that summary, when the new rows are unlike the old.
"""

from dataclasses import dataclass, replace

import numpy as np

from .._data.clusters import Cluster
from .._data.gaps import learn_gaps
from .._data.rows import ArrayRows, Block, join
from .._data.sampling import Sample, draw_sample
from .._data.survey import Survey, take_survey, varies
from .._data.training import Training
from .._data.wild import wild_row_filter
from .._inference.fitted import Model
from .._model.batch import Batch
from .arena import EXACT
from .fit import Fit, first_kernels, fit_rows
from .replay import Replay, first_clusters, labelled, remembered, replayed
from .settings import Monitor, Settings
from .update import updated

_YOUNG_GROWTH, _OLD_GROWTH = 1.25, 4  # Of the rows, from one search to the next.
_SURPRISE = 1.1  # The rise in the loss that calls for a search.
_CLEAR_GAIN = 0.02
_MOST_KEPT = 10  # Times `_enough`, however many of the rows are repeats.


@dataclass(frozen=True)
class Memory:
    """What a stream holds besides its model. After `fit`, it is blank."""

    kept: Block | None = None
    clusters: tuple[Cluster, ...] = ()
    due: float = 0  # The count of rows at which to search again: of those kept, if any.
    searched_loss: float = 0.0


def begin(
    rows: Training, settings: Settings, monitor: Monitor, seed: int
) -> tuple[Fit, Memory]:
    """Fit the first rows of a stream."""
    fit = fit_rows(rows, settings, monitor, seed, None)
    model, tally, enough = fit.model, fit.model.survey.tally, _enough(settings)
    assert fit.sample is not None
    if len(fit.sample) < enough and tally.n_rows < _MOST_KEPT * enough:
        kept = _collected(rows)
        return fit, Memory(kept, due=_YOUNG_GROWTH * len(kept.y))
    clusters = remembered(model, (), fit.sample, tally[:2], np.random.default_rng(seed))
    return fit, Memory(None, clusters, _OLD_GROWTH * tally.n_rows, model.local.loss)


def advance(
    fit: Fit,
    memory: Memory,
    rows: Training,
    settings: Settings,
    monitor: Monitor,
    seed: int,
) -> tuple[Fit, Memory]:
    """Take in a further batch."""
    survey, model = take_survey(rows, settings.layout), fit.model
    if survey is None:
        return fit, memory
    settings.loss.check(survey.y_low.min(), survey.y_high.max())
    n_past, enough = model.survey.tally.n_rows, _enough(settings)
    if n_past < enough and survey.tally.n_rows >= 100 * enough:
        return begin(
            rows, settings, monitor, seed
        )  # Too large to copy, and enough alone.
    if not memory.due:  # `fit` keeps no rows, so new ones must first outnumber its own.
        kept = _collected(rows).take(slice(0)) if n_past < enough else None
        memory = Memory(kept, (), 3 * n_past, model.local.loss)
    if memory.kept is not None:
        has_all = not memory.clusters and len(memory.kept.y) >= n_past
        memory = replace(memory, kept=join(memory.kept, _collected(rows)))
        assert memory.kept is not None
        held = Training(ArrayRows(memory.kept))
        if len(memory.kept.y) >= memory.due:
            return begin(held, settings, monitor, seed)
        if has_all:
            survey = take_survey(held, settings.layout) or survey
            batch = _batch(model, None, held, survey, settings, seed)
            return (
                updated(fit, None, *batch, settings, monitor) if batch else fit
            ), memory
    return _with_summary(fit, memory, rows, survey, settings, monitor, seed)


def _with_summary(
    fit: Fit,
    memory: Memory,
    rows: Training,
    survey: Survey,
    settings: Settings,
    monitor: Monitor,
    seed: int,
) -> tuple[Fit, Memory]:
    past = fit.model
    rng = np.random.default_rng([seed, past.survey.tally.n_rows])
    clusters = memory.clusters or first_clusters(past, rng)
    n_lines = max(_enough(settings), 4 * len(past.network.parameters))
    replay = replayed(past, clusters, n_lines, rng)
    if (batch := _batch(past, replay, rows, survey, settings, seed)) is None:
        return fit, memory
    fit = updated(fit, replay.block, *batch, settings, monitor)
    _, survey, sample = batch
    new = _flat(sample.block)._replace(weight=survey.tally.weight * sample.shares)

    model, n_rows = fit.model, fit.model.survey.tally.n_rows
    has_woken = varies(*model.survey[1:3]).sum() > varies(*past.survey[1:3]).sum()
    is_surprised = model.local.loss > _SURPRISE * memory.searched_loss + EXACT
    is_due = memory.kept is None and n_rows >= memory.due
    if (has_woken or is_surprised or is_due) and not monitor.has_stopped:
        training, testing = (
            join(labelled(past, rows_drawn, rng), new)
            for rows_drawn in (replay, replayed(past, clusters, n_lines, rng))
        )
        fit = _searched_again(fit, training, testing, settings, monitor, seed)
        due = memory.due if memory.kept is not None else _OLD_GROWTH * n_rows
        memory = replace(memory, due=due, searched_loss=fit.model.local.loss)

    both = join(replay.block, new.take(slice(len(replay.lines))))
    gaps = learn_gaps(both.X, both.weights(), model.gaps.layout)
    clusters = remembered(fit.model, clusters, sample, survey.tally[:2], rng)
    return replace(fit, model=replace(fit.model, gaps=gaps)), replace(
        memory, clusters=clusters
    )


def _batch(
    model: Model,
    replay: Replay | None,
    rows: Training,
    survey: Survey,
    settings: Settings,
    seed: int,
) -> tuple[Training, Survey, Sample] | None:
    """The rows, without the wild ones and with their gaps filled; None if all are wild."""
    layout, size = settings.layout, 5 * _enough(settings)
    sample = draw_sample(rows, layout, survey, size, seed)
    judges = _flat(sample.block)
    if replay is not None:
        spaced = slice(None, None, len(replay.lines) // 200 + 1)
        judges = join(replay.block.take(spaced), judges.take(slice(200)))
    if (tame := wild_row_filter(judges, layout, survey)) is not None:
        rows = rows.then(tame)
        if (tamed := take_survey(rows, layout)) is None:
            return None
        survey, sample = tamed, draw_sample(rows, layout, tamed, size, seed)
    if survey.has_gaps:
        rows, sample = (
            rows.then(model.gaps),
            replace(sample, block=model.gaps(sample.block)),
        )
    return rows, survey, sample


def _searched_again(
    fit: Fit,
    training: Block,
    testing: Block,
    settings: Settings,
    monitor: Monitor,
    seed: int,
) -> Fit:
    """A new fit to `training`, if it is clearly the better on `testing`."""
    held = fit.model
    rival = fit_rows(Training(ArrayRows(training)), settings, monitor, seed, held)
    model, n_rows = rival.model, held.n_independent
    # Both are judged by the held model's loss, whose width or centre may differ.
    losses = []
    for each in (held, model):
        raw = each.network.predict(Batch(each.network.frame, testing.X))
        raw = (
            each.loss.offset + each.loss.scale * raw - held.loss.offset
        ) / held.loss.scale
        deviance = held.loss.deviance(raw, held.loss.standardise(testing.y))
        losses.append(np.average(deviance, weights=testing.weight))
    gain = losses[0] - losses[1]
    if not gain > held.local.loss * (
        _CLEAR_GAIN + 2 * model.degrees_of_freedom / n_rows
    ):
        return fit

    # The synthetic rows have less noise than the true ones, and are fewer.
    left = max(held.local.loss - gain, losses[1])
    model = replace(model, loss=held.loss.in_units_of(model.loss))
    local = model.local._replace(loss=left * held.loss.unit / model.loss.unit)
    penalty = model.penalty
    if model.loss.has_dispersion:
        dispersion = held.local.dispersion * local.loss / (held.local.loss + 1e-300)
        local = local._replace(dispersion=dispersion)
        penalty = replace(penalty, noise=penalty.noise * n_rows / model.n_independent)
    model = replace(
        model,
        local=local,
        penalty=penalty,
        survey=held.survey,
        n_independent=n_rows,
        noise_ratio=held.noise_ratio,
    )
    first = first_kernels(rival.init_coef, model)
    return Fit(model, (*rival.losses[:-1], local.loss), rival.converged, first)


def _enough(settings: Settings) -> int:
    return 2 * settings.search_rows


def _flat(block: Block) -> Block:
    X = block.X
    return block if X.dtype == object else block._replace(X=X.reshape(len(X), -1))


def _collected(rows: Training) -> Block:
    """A copy of all rows that have weight."""
    block = _flat(join(*rows.reduce(_listed)[0]))
    if block.X.dtype != object:
        return block
    return block._replace(X=np.fromiter((bag.copy() for bag in block.X), object))


def _listed(block: Block) -> tuple[list[Block]]:
    return ([block],)
