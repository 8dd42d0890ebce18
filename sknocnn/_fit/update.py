"""One descent on a batch together with the past, which keeps the network's shape.

Where the data fix the parameters, the past is a quadratic in them. But spare kernels
leave that flat in directions that change predictions, so there the past instead holds
the predictions for rows like its own.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._data.rows import Block
from .._data.sampling import Sample
from .._data.survey import Survey
from .._data.training import Training
from .._inference.fitted import importance
from .._inference.hessian import exact_curvature
from .._model.batch import Batch
from .._optim.gauss_newton import Stopping, minimise
from .._optim.objective import Local, MeanLoss, PassingRows
from .._optim.penalty import identification, make_penalty
from .._typing import Array
from .arena import NEGLIGIBLE, observer
from .fit import Fit
from .replay import anchored
from .settings import Monitor, Settings

_TRUST = 0.6, 0.9  # The identification over which the quadratic takes over.
_SHARE_ROWS = 2000


@dataclass(frozen=True)
class _PastAndBatch:
    past: Local
    origin: Array
    anchor: MeanLoss | None
    trust: float  # In the past's quadratic.
    batch: MeanLoss
    share: float  # The batch's share of all weight.

    @property
    def n_independent(self) -> float:
        return self.batch.n_independent

    @property
    def floor(self) -> float:
        return 1e3 * self.batch.floor

    def evaluate(self, parameters: Array) -> Local:
        return self.blended(parameters, self.batch.evaluate(parameters))

    def blended(self, parameters: Array, batch: Local) -> Local:
        if self.share == 1:
            return batch
        step, past = parameters - self.origin, self.past
        curvature = past.curvature * self.trust
        change = curvature.matvec(step)
        rise, gradient = step @ (past.gradient + change / 2), past.gradient + change
        if self.anchor is not None:
            held, doubt = self.anchor.evaluate(parameters), 1 - self.trust
            rise, gradient = rise + doubt * held.loss, gradient + doubt * held.gradient
            curvature = curvature + held.curvature * doubt
        dispersion = past.dispersion + 2 * rise * (past.known_noise is None)
        old, new = 1 - self.share, self.share
        return batch._replace(
            loss=max(old * (past.loss + rise) + new * batch.loss, 0.0),
            gradient=old * gradient + new * batch.gradient,
            curvature=curvature * old + batch.curvature * new,
            dispersion=max(old * dispersion + new * batch.dispersion, 0.0),
        )


def updated(
    fit: Fit,
    like_the_past: Block | None,
    rows: Training,
    survey: Survey,
    sample: Sample,
    settings: Settings,
    monitor: Monitor,
) -> Fit:
    """Without `like_the_past`, `rows` are all the rows so far."""
    model, network, (n_rows, weight, _) = fit.model, fit.model.network, survey.tally
    n_independent = survey.tally.n_observations * sample.independence
    ridge = model.penalty.strengths / model.n_independent
    anchor, trust, share = None, 1.0, 1.0
    if like_the_past is not None:
        survey = model.survey.joined(survey)
        share = weight / survey.tally.weight
        n_independent = min(
            n_independent + model.n_independent, survey.tally.n_observations
        )
        fixed = identification(
            network, model.local.curvature.inverse(ridge).determined()
        )
        trust = float(np.interp(fixed, _TRUST, (0, 1)))
        anchor = (
            MeanLoss(network, anchored(model, like_the_past)) if trust < 1 else None
        )

    penalty = replace(model.penalty, is_adaptive=False)
    if settings.alpha is not None:
        alpha = settings.alpha * n_independent / survey.tally.n_observations
        penalty = make_penalty(network, alpha, 0)
    source = PassingRows(
        rows, network.frame, model.loss, weight, n_rows, n_independent, np.float64
    )
    # The past is taken to be at its minimum. Any gradient left over would move the
    # network along a symmetry, where neither summary of it holds.
    past = model.local._replace(gradient=-ridge * network.parameters)
    objective = _PastAndBatch(
        past, network.parameters, anchor, trust, MeanLoss(network, source), share
    )
    monitor.begin("all rows")
    tolerance = partial(settings.tolerance, len(ridge), n_independent)
    stopping = Stopping(settings.max_iter, tolerance(), tolerance(20), NEGLIGIBLE, True)
    observe = observer(monitor, network, model.loss)
    descent = minimise(objective, network.parameters, penalty, stopping, 1e-6, observe)
    network, local = network.with_parameters(descent.parameters), descent.local
    if not local.is_finite:
        raise ValueError("The loss overflows on this batch. Check its units.")

    hessian = None
    if settings.compute_hessian and model.hessian is not None:
        exact, hessian = exact_curvature(network, source)
        local = objective.blended(descent.parameters, exact)
        hessian = model.hessian + share * (hessian - model.hessian)
    first = sample.first(_SHARE_ROWS)
    shares = network.shares(Batch(network.frame, first.block.X))
    new = replace(
        model,
        network=network,
        penalty=penalty.on(network),
        local=local,
        survey=survey,
        n_independent=n_independent,
        importance=model.importance
        + share * (importance(shares, first.shares) - model.importance),
        hessian=hessian,
    )
    # The start's rows follow their kernels as the order of importance changes.
    init_coef = fit.init_coef.copy()
    init_coef[: network.n_kernels] = init_coef[np.argsort(model.order)][new.order]
    return Fit(new, (*descent.losses[:-1], local.loss), descent.converged, init_coef)
