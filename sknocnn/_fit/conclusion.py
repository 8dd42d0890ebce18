"""From the minimum to the fitted model, with its Hessian and its noise."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._data.sample import Sample
from .._inference.fitted import Model, importance
from .._inference.held_out import held_out_noise
from .._inference.least_eigenvalue import least_by_products
from .._inference.prediction import Predictor
from .._inference.standard_errors import ClusteredErrors
from .._model.formula import to_formula
from .._model.losses import Quantile, RegressionLoss
from .._model.network import Network
from .._typing import Array
from ..metrics import match_kernels
from .last_pass import Finished, is_dense
from .problem import Problem
from .results import search_results
from .search import Search
from .trial import Trial

# With so few the noise is itself in doubt, and is taken to be double.
_FEW_ROWS, _FEW_CLUSTERS = 12, 2


@dataclass(frozen=True)
class Fit:
    model: Model
    losses: tuple[float, ...]
    converged: bool
    init_coef: Array
    search_results: dict[str, Any] | None = None  # Of the last search.
    sample: Sample | None = None  # Of the rows. It is never stored.
    clustered: ClusteredErrors | None = None  # Nor is this.
    coef_path: Array | None = None
    least_curvature: float | None = None  # Of a Hessian that was too large to form.

    @property
    def held_out_loss(self) -> float:
        """In the user's units."""
        results = self.search_results or {}
        return results["held_out_loss"][results["chosen"]].item()


def concluded(search: Search, end: Finished) -> Fit:
    problem = replace(search.problem, loss=search.problem.loss.unsmoothed)
    chosen, found, n_kernels = search.chosen, end.trial, search.starts.n_kernels
    network, data = found.network, found.data
    if isinstance(data.loss, Quantile) and not network.is_plain:
        network = _recentred(network, data.loss, chosen)
    curvature = end.local.curvature.without_rows(found.n_effective)
    model = Model(
        network=network,
        loss=problem.loss,
        penalty=found.penalty,
        local=end.local._replace(curvature=curvature),
        survey=problem.survey,
        n_effective=found.n_effective,
        degrees_of_freedom=found.degrees_of_freedom,
        noise_ratio=1.0,
        importance=importance(
            data.rows.stack(network.contributions), data.sample.shares
        ),
        hessian=end.hessian,
        gaps=problem.gaps,
        n_kernels=n_kernels,
    )
    model = replace(model, noise_ratio=_noise_ratio(problem, chosen, model))
    losses = (*found.descent.losses[:-1], end.local.loss)
    first = first_kernels(to_formula(found.start, model.loss, n_kernels).coef, model)
    judged = found if found.is_on_all_rows else chosen
    results = search_results(search.trials, judged, problem.settings.layout)
    fit = Fit(model, losses, found.descent.converged, first, results, problem.sample)
    if (
        sample := chosen.data.sample
    ).clusters is not None or problem.loss.n_targets > 1:
        errors = ClusteredErrors(sample, chosen.data.rows, chosen.held_out.raw)
        fit = replace(fit, clustered=errors)
    if problem.settings.compute_hessian and not is_dense(found):
        problem.monitor.begin("Hessian")
        is_held = data.sample.is_whole and not np.any(data.loss.smoothing)
        rows = data.rows_in(np.float64) if is_held else problem.all_rows(np.float64)
        fit = replace(fit, least_curvature=least_by_products(model, rows))
    return fit


def _recentred(network: Network, loss: Quantile, chosen: Trial) -> Network:
    """A quantile must hold on new rows, as a small sample's nearly are."""
    rows, sample = chosen.data.rows, chosen.data.sample
    raw = chosen.held_out.raw if sample.is_whole else rows.stack(network.predict)
    shift = loss.recentring(rows.y - raw, sample.shares)
    intercept = network.weights["intercept"] + shift
    return replace(network, weights=network.weights | {"intercept": intercept})


def _noise_ratio(problem: Problem, chosen: Trial, model: Model) -> Any:
    """Intervals follow each target's held-out errors, less what gaps added to them."""
    sample, loss = chosen.data.sample, chosen.data.loss
    is_plentiful = not sample.is_whole and not problem.survey.has_gaps
    is_usual = loss.is_quadratic and sample.is_simple and loss.n_targets == 1
    if chosen.is_exact or (is_plentiful and is_usual):
        return 1.0
    if not isinstance(loss, RegressionLoss):
        return 1.0
    y = chosen.data.rows.y
    noise = held_out_noise(loss, chosen.held_out, y, sample.judged_shares)
    if problem.survey.has_gaps:
        predictor = Predictor(model.formula, model.loss, lambda: problem.gaps)
        _, variances = predictor.raw_and_variance(problem.unfilled.sample.block.X[:300])
        # The parameters still bear the gaps' error, by their share of the rows.
        used = model.degrees_of_freedom / (model.n_effective * loss.n_targets)
        from_gaps = max(1 - used, 0) * variances.mean(axis=0) / loss.scale**2
        noise = np.maximum(noise - from_gaps, noise / 4)
    noise *= 1 + _FEW_ROWS / chosen.n_effective
    if sample.clusters is not None:
        noise *= 1 + _FEW_CLUSTERS / sample.n_clusters
    trained = chosen.local.noise(chosen.degrees_of_freedom, chosen.n_effective)
    noise *= loss.target_weights
    return noise / ((model.noise if sample.is_whole else trained) + 1e-300)


def first_kernels(first: Array, model: Model) -> Array:
    """The start's kernels, each beside the one that it is nearest to."""
    coef = model.formula.coef
    first = np.pad(first, ((0, max(len(coef) - len(first), 0)), (0, 0)))[: len(coef)]
    if not (len(coef) and np.isfinite(first).all()):
        return first
    return first[match_kernels(coef + 1e-150, first)[0]]
