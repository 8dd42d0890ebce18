"""One descent on a batch together with the past, which keeps the network's shape."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .._data.dependence import find_suspects
from .._data.sample import Sample
from .._data.survey import Survey
from .._data.training import Training
from .._fit.conclusion import Fit
from .._fit.effective_rows import counted
from .._fit.held import Held
from .._fit.schedule import tolerance
from .._fit.settings import Monitor, Settings
from .._fit.trial import NEGLIGIBLE
from .._inference.fitted import Model, importance
from .._inference.hessian import full_pass
from .._model.batch import Batch
from .._optim.curvature import from_rows
from .._optim.gauss_newton import Stopping, minimise
from .._optim.objective import MeanLoss, PassingRows, Quadratic
from .._optim.penalty import make_penalty
from .._typing import Array
from .sketch import SketchedPast, with_loss

Past = Callable[[Array], Quadratic]  # Its mean loss, as a function of the parameters.
_LOOSE = 20


class Arrival(NamedTuple):
    """Rows with their gaps filled."""

    rows: Training
    survey: Survey
    sample: Sample

    def source(self, model: Model) -> PassingRows:
        n_rows, weight = self.survey.n_rows, self.survey.weight
        context = model.network.frame, model.loss, weight, n_rows, model.n_effective
        return PassingRows(self.rows, *context, np.float64)

    def n_effective(self, model: Model, is_new: bool) -> float:
        """By the model's errors. Unless they are new, these rows stand for its own."""
        sample, frame, loss = self.sample, model.network.frame, model.loss
        suspects = find_suspects(sample, frame.layout)
        if suspects is not None or not sample.is_simple:
            rows = Held(sample, frame, loss, model.network.n_kernels).whitened(float)
            curvature, ridge = model.local.curvature, model.penalty.strengths
            own = MeanLoss(model.network, rows).evaluate(model.network.parameters)
            past = is_new * model.survey.weight / self.survey.weight
            inverse = (own.curvature + curvature * past).inverse(
                ridge * (1 + past) / model.n_effective
            )
            sample = counted(sample, suspects, model.network, inverse, rows)
        return sample.total_worth.n_effective


def quadratic_past(model: Model) -> Past:
    """Good where the data fix the parameters, and those barely move.

    Spare kernels leave it flat in directions that change predictions.
    """
    origin, local = model.network.parameters, model.local
    # Any gradient left over would move the network along a symmetry.
    pull = -model.penalty.strengths / model.n_effective * origin

    def past(parameters: Array) -> Quadratic:
        step = parameters - origin
        change = local.curvature.matvec(step)
        value = max(local.loss + float(step @ (pull + change / 2)), 0.0)
        return with_loss(local, value)._replace(gradient=pull + change)

    return past


def past_from(sketched: SketchedPast, model: Model) -> Past:
    """For the network of `model`, which need not be the one that was sketched."""
    network, batch = model.network, sketched.batch(model.network)
    return lambda at: sketched.local(network.with_parameters(at), model.loss, batch)


@dataclass(frozen=True)
class _PastAndBatch:
    past: Past | None
    batch: MeanLoss
    share: float  # The batch's share of all weight.
    gauge: Array  # Directions that are held still.

    @property
    def n_effective(self) -> float:
        return self.batch.n_effective

    @property
    def floor(self) -> float:
        return 1e3 * self.batch.floor

    def evaluate(self, parameters: Array, ceiling: float = np.inf) -> Quadratic:
        local = self.blended(parameters, self.batch.evaluate(parameters))
        if not len(self.gauge):
            return local
        along = self.gauge @ (parameters - self.batch.network.parameters)
        return local._replace(
            loss=local.loss + along @ along / 2,
            gradient=local.gradient + along @ self.gauge,
            curvature=local.curvature + from_rows(self.gauge),
        )

    def blended(self, parameters: Array, batch: Quadratic) -> Quadratic:
        if self.past is None:
            return batch
        past, old, new = self.past(parameters), 1 - self.share, self.share
        return batch._replace(
            loss=old * past.loss + new * batch.loss,
            gradient=old * past.gradient + new * batch.gradient,
            curvature=past.curvature * old + batch.curvature * new,
            dispersion=old * past.dispersion + new * batch.dispersion,
        )


def _rescalings(model: Model) -> Array:
    """The directions in which a homogeneous kernel trades scale with its weights.

    They change no prediction, but a summary of the past holds at one scale only.
    """
    network, size = model.network, len(model.network.parameters)
    if not (network.n_kernels and network.has_free_scale):
        return np.empty((0, size))
    lines, degree = [], network.activation.degree or 0
    for own in np.eye(network.n_kernels):
        weights = network.scaled(1 - degree * own).weights
        kernels = network.kernels * (1 + own[:, None])
        line = replace(network, kernels=kernels, weights=weights).parameters
        line = line - network.parameters
        lines.append(line / (np.linalg.norm(line) + 1e-300))
    return np.array(lines) * np.sqrt(model.local.curvature.diagonal().mean())


def updated(
    fit: Fit, past: Past | None, new: Arrival, settings: Settings, monitor: Monitor
) -> Fit:
    """Without a `past`, the `new` rows are all the rows so far."""
    model, network, survey = fit.model, fit.model.network, new.survey
    n_effective = new.n_effective(model, is_new=past is not None)
    if past is not None:
        survey = model.survey.joined(survey)
        n_effective += model.n_effective
    model = replace(model, survey=survey, n_effective=n_effective)
    one = model.one_length
    if one and any(len(bag) != one.length for bag in new.sample.block.X):
        model = replace(model, one_length=None)
    share, source = new.survey.weight / survey.weight, new.source(model)
    gauge = _rescalings(model)[: None if past else 0]
    objective = _PastAndBatch(past, MeanLoss(network, source), share, gauge)

    penalty = replace(model.penalty, is_adaptive=False)
    if settings.alpha is not None:
        alpha = (
            settings.alpha * model.n_effective / (survey.weight * model.loss.n_targets)
        )
        penalty = make_penalty(network, alpha, 0)
    monitor.begin("all rows")
    size = len(network.parameters)
    tol, valley_tol = (tolerance(settings, c * size, n_effective) for c in (1, _LOOSE))
    stopping = Stopping(settings.max_iter, tol, valley_tol, NEGLIGIBLE, True)
    observe = monitor.observer(network, model.loss)
    descent = minimise(objective, network.parameters, penalty, stopping, 1e-6, observe)
    network, local = network.with_parameters(descent.parameters), descent.local
    if not local.is_finite:
        raise ValueError("The loss overflows on this batch. Check its units.")

    hessian = None
    if settings.compute_hessian and model.hessian is not None:
        exact, hessian, _ = full_pass(network, source)
        local = objective.blended(descent.parameters, exact)
        hessian = model.hessian + share * (hessian - model.hessian)
    elif len(gauge):
        last = objective.batch.evaluate(descent.parameters)
        local = objective.blended(descent.parameters, last)
    shares = network.contributions(Batch(network.frame, new.sample.block.X))
    change = importance(shares, new.sample.shares) - model.importance
    inverse = local.curvature.inverse(penalty.strengths / model.n_effective)
    result = replace(
        model,
        network=network,
        loss=model.loss.bounded(survey.y_high),
        penalty=descent.penalty.on(network),
        local=local,
        degrees_of_freedom=float(inverse.determined().sum()),
        importance=model.importance + share * change,
        hessian=hessian,
    )
    # The start's rows follow their kernels as the order of importance changes.
    init_coef = fit.init_coef.copy()
    init_coef[: network.n_kernels] = init_coef[np.argsort(model.order)][result.order]
    losses = (*descent.losses[:-1], local.loss)
    return Fit(result, losses, descent.converged, init_coef, fit.search_results)
