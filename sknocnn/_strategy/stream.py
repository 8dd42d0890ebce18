"""Learning from batches, in memory that does not grow.

The rows seen so far are remembered as a quadratic: their loss, gradient and
Gauss-Newton matrix. Each batch is fitted together with it, and then joins it. A
quadratic cannot correct a wrong minimum, so while the model rests on too few rows to
have found the right one, the rows themselves are kept and searched afresh.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._curvature import exact_curvature
from .._data.rows import ArrayRows, Block, Rows, join
from .._data.sampling import collect, survey_weights
from .._model import Model, importance
from .._objective import ExactObjective
from .._solvers.base import Local
from .._solvers.preconditioned import minimise
from .._typing import Array
from .fit import Fit, fit_rows
from .settings import Settings
from .subsample import search_rows


@dataclass(frozen=True)
class Backlog:
    """The rows kept for the next search, and how many it waits for; None if never."""

    due: float | None
    kept: Block | None = None


def after_fit(rows: Rows, settings: Settings) -> Backlog:
    """`fit` keeps no rows, so a new search must bring enough to do without them."""
    return Backlog(3 * len(rows) if len(rows) < _enough(settings) else None)


def begin(rows: Rows, settings: Settings, seed: int) -> tuple[Fit, Backlog]:
    """Fit the first rows of a stream."""
    fit = fit_rows(rows, settings, seed)
    kept = collect(rows) if len(rows) < _enough(settings) else None
    return fit, Backlog(None if kept is None else 1.25 * len(kept.y), kept)


def advance(
    fit: Fit, backlog: Backlog, rows: Rows, settings: Settings, seed: int
) -> tuple[Fit, Backlog]:
    """Take in a further batch."""
    weight, squares = survey_weights(rows)
    if not weight:
        return fit, backlog
    if backlog.due is not None:
        if len(rows) > 100 * _enough(settings):  # Too large to copy, and enough alone.
            return begin(rows, settings, seed)
        new = collect(rows)
        kept = new if backlog.kept is None else join(backlog.kept, new)
        if len(kept.y) >= backlog.due:
            return begin(ArrayRows(kept), settings, seed)
        backlog = replace(backlog, kept=kept)
        if np.isclose(kept.weights().sum(), fit.model.total_weight + weight, atol=0):
            # All rows are still here, which is better than a quadratic of them.
            fit = replace(fit, model=replace(fit.model, total_weight=0.0))
            rows = ArrayRows(kept)
            weight, squares = survey_weights(rows)
    return _update(fit, rows, weight, squares, settings), backlog


def _enough(settings: Settings) -> int:
    return 2 * search_rows(settings)


@dataclass
class _PastAndBatch:
    past: Local
    anchor: Array
    batch: ExactObjective
    share: float  # The batch's share of all weight.
    n_rows: float

    def __post_init__(self) -> None:
        self.floor = 1e3 * self.batch.floor

    def evaluate(self, parameters: Array) -> Local:
        return self.blend(parameters, self.batch.evaluate(parameters))

    def blend(self, parameters: Array, batch: Local) -> Local:
        past = self.past.shifted(parameters - self.anchor)
        old, new = 1 - self.share, self.share
        return Local(
            old * past.loss + new * batch.loss,
            old * past.gradient + new * batch.gradient,
            old * past.curvature + new * batch.curvature,
        )

    def sharpen(self, parameters: Array, step: Array) -> bool:
        return False


def _update(
    fit: Fit, rows: Rows, weight: float, squares: float, settings: Settings
) -> Fit:
    model = _with_new_directions(fit.model, rows)
    network, frame = model.network, model.frame
    # The past is taken to be at its minimum under a fixed ridge. Any pull left over
    # would move the network along a symmetry, where its quadratic does not hold.
    ridge = replace(model.ridge, adaptive=False)
    pull = ridge.strengths * network.parameters() / model.n_rows
    past = model.local._replace(gradient=-pull)
    total = model.total_weight + weight
    share = weight / total
    n_rows = 1 / ((1 - share) ** 2 / model.n_rows + squares / total / total)
    if model.total_weight:
        # The ridge weighs against the past as before, whatever the new weights are.
        ridge.alpha *= (1 - share) * n_rows / model.n_rows
    batch = ExactObjective(network, rows, n_rows, frame)
    objective = _PastAndBatch(past, network.parameters(), batch, share, n_rows)
    settings.monitor.begin("all rows")
    descent = minimise(
        objective,
        network.parameters(),
        ridge,
        max_iter=settings.steps(settings.max_iter),
        tol=settings.tolerance(len(pull), n_rows),
        valley_tol=settings.tolerance(len(pull), n_rows, in_valley=True),
        damping=1e-6,
        extrapolate=True,
        observe=settings.observer(network, frame),
    )
    network, local, bend = (
        network.with_parameters(descent.parameters),
        descent.local,
        None,
    )
    if not local.is_finite:
        raise ValueError("The loss overflows on this batch. Check its units.")
    if settings.compute_hessian and model.bend is not None:
        exact, bend = exact_curvature(network, frame, rows)
        local = objective.blend(descent.parameters, exact)
        bend = model.bend + share * (bend - model.bend)
    (spread,) = rows.reduce(partial(_importance_sums, replace(model, network=network)))
    spread = model.importance + share * (spread / weight - model.importance)
    updated = Model(network, frame, ridge, local, n_rows, total, spread, bend)
    # The start's rows follow their kernels as the order of importance changes.
    init_coef = fit.init_coef[np.argsort(model.order)][updated.order]
    return Fit(
        updated, [*descent.losses[:-1], local.loss], descent.converged, init_coef
    )


def _importance_sums(model: Model, block: Block) -> tuple[Array]:
    total = block.weights().sum()
    if not total:
        return (0 * model.importance,)
    patches = model.frame.features(block.X)
    return (total * importance(model.network, patches, block.weight),)


def _with_new_directions(model: Model, rows: Rows) -> Model:
    """Let in features that were constant so far. Past rows say nothing about them."""
    frame = model.frame.completed(rows)
    woken = np.flatnonzero(frame.live & ~model.frame.live)
    kernels = model.network.kernels.copy()
    kernels[:, woken] = 0
    return replace(model, frame=frame, network=replace(model.network, kernels=kernels))
