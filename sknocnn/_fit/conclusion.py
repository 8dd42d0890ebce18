"""From the minimum to the fitted model, with its Hessian and its noise."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._data.sample import Sample
from .._inference.fitted import Model, importance
from .._inference.held_out import held_out_noise
from .._inference.hessian import exact_curvature
from .._inference.least_eigenvalue import least_by_products
from .._inference.prediction import over_gaps
from .._inference.standard_errors import ClusteredErrors
from .._model.formula import to_formula
from .._model.network import Network
from .._optim.products import DENSE_SIDE, without_rows
from .._typing import Array
from ..metrics import match_kernels
from .arena import Candidate
from .finish import precision
from .judge import estimate

# With so few the noise is itself in doubt, and is taken to be double.
_FEW_ROWS, _FEW_CLUSTERS = 12, 2


@dataclass(frozen=True)
class Fit:
    model: Model
    losses: tuple[float, ...]
    converged: bool
    init_coef: Array
    search_results: dict[str, Any] | None = None  # Of the last search.
    held_out_loss: float = np.nan  # In the user's units.
    sample: Sample | None = None  # Of the rows. It is never stored.
    clustered: ClusteredErrors | None = None  # Nor is this.
    coef_path: Array | None = None
    least_curvature: float | None = None  # Of a Hessian that was too large to form.


def concluded(chosen: Candidate, found: Candidate, n_kernels: int) -> Fit:
    arena = found.arena
    problem = replace(arena.problem, loss=arena.problem.loss.unsmoothed)
    network, local, hessian = found.network, found.descent.local, None
    if not local.is_finite:
        raise ValueError(
            "The loss overflows on these data. Rescale X and y, or use "
            'architecture="auto".'
        )
    if problem.loss.has_width and not network.is_plain:
        network = _recentred(network, chosen)
    is_large = network.slices["kernels"].stop > DENSE_SIDE
    if problem.settings.compute_hessian and not is_large:
        problem.monitor.begin("Hessian")
        dtype = np.float64 if problem.sample.is_whole else precision(found)
        local, hessian = exact_curvature(network, problem.all_rows(dtype))
    local = local._replace(curvature=without_rows(local.curvature, found.n_effective))

    variances = importance(arena.rows.stack(network.shares), arena.sample.shares)
    summary = problem.survey, found.n_effective, found.degrees_of_freedom
    model = Model(
        network, problem.loss, found.penalty, local, *summary, 1.0, variances, hessian,
        problem.gaps, n_kernels,
    )  # fmt: skip
    model = replace(model, noise_ratio=_noise_ratio(chosen, model))
    losses = (*found.descent.losses[:-1], local.loss)
    first = first_kernels(to_formula(found.start, model.loss, n_kernels).coef, model)
    verdict = estimate(found if found.is_on_all_rows else chosen)
    problem.results.add(network, lambda: verdict)
    results = problem.results.columns(network, problem.settings.layout)
    search = results, verdict.held_out_loss, problem.sample
    fit = Fit(model, losses, found.descent.converged, first, *search)
    if (judged := chosen.arena).sample.clusters is not None:
        errors = ClusteredErrors(judged.sample, judged.rows, chosen.held_out.raw)
        fit = replace(fit, clustered=errors)
    if problem.settings.compute_hessian and is_large:
        problem.monitor.begin("Hessian")
        is_held = arena.sample.is_whole and not np.any(arena.rows.loss.smoothing)
        rows = arena.rows_in(np.float64) if is_held else problem.all_rows(np.float64)
        fit = replace(fit, least_curvature=least_by_products(model, rows))
    return fit


def _recentred(network: Network, chosen: Candidate) -> Network:
    """A quantile must hold on new rows, as a small sample's nearly are."""
    rows, sample = chosen.arena.rows, chosen.arena.sample
    raw = chosen.held_out.raw if sample.is_whole else rows.stack(network.predict)
    shift = rows.loss.recentring((rows.y - raw)[:, 0], sample.shares)
    intercept = network.weights["intercept"] + shift
    return replace(network, weights=network.weights | {"intercept": intercept})


def _noise_ratio(chosen: Candidate, model: Model) -> float:
    """Intervals follow the held-out errors, less what gaps added to them."""
    arena, problem = chosen.arena, chosen.arena.problem
    is_plentiful = not arena.sample.is_whole and not problem.survey.has_gaps
    is_usual = problem.loss.is_quadratic and arena.sample.is_simple
    if (
        chosen.is_exact
        or (is_plentiful and is_usual)
        or not problem.loss.has_dispersion
    ):
        return 1.0
    noise = held_out_noise(chosen.held_out, arena.rows, arena.sample.judged_shares)
    if problem.survey.has_gaps:
        layout, X = problem.frame.layout, problem.unfilled[:300]
        _, variances = over_gaps(model.formula.raw, layout, lambda: problem.gaps, X)
        # The parameters still bear the gaps' error, by their share of the rows.
        spare = max(1 - model.degrees_of_freedom / model.n_effective, 0)
        noise = max(noise - spare * variances.mean() / problem.loss.scale**2, noise / 4)
    noise *= 1 + _FEW_ROWS / chosen.n_effective
    if arena.sample.clusters is not None:
        noise *= 1 + _FEW_CLUSTERS / arena.sample.n_clusters
    trained = chosen.descent.local.noise(chosen.degrees_of_freedom, chosen.n_effective)
    return noise / ((model.noise if arena.sample.is_whole else trained) + 1e-300)


def first_kernels(first: Array, model: Model) -> Array:
    """The start's kernels, each beside the one that it is nearest to."""
    coef = model.formula.coef
    first = np.pad(first, ((0, max(len(coef) - len(first), 0)), (0, 0)))[: len(coef)]
    if not (len(coef) and np.isfinite(first).all()):
        return first
    return first[match_kernels(coef + 1e-150, first)[0]]
