"""The one comparison of models: by the user's weighted loss on rows that are new.

The winner is the simplest model that the best does not beat by a margin. On a sample,
the loss is that of held-out clusters. On all rows, which are then many, it is the
training loss plus its optimism.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from .._data.sample import Sample
from .._model.network import Network
from .._optim.objective import Local
from .._typing import Array
from .arena import EXACT, Candidate
from .results import Estimate

# In standard errors: a linear model is owed one, and identified kernels this many.
# Between flexible fits, the lower estimate wins.
_MARGIN = 1.5
_FEW_ROWS = 20  # With so few, the error is itself in doubt, and the margin doubles.


def choose(field: Sequence[Candidate]) -> Candidate:
    """All candidates are of the same rows. The settings allow the result."""
    problem = field[0].arena.problem
    field = [c for c in field if problem.settings.allows(c.network)] or field
    if len(field) == 1:
        return field[0]
    losses = {candidate: held_out_loss(candidate) for candidate in field}
    best = min(field, key=losses.__getitem__)
    ranked = sorted(field, key=lambda c: (_complexity(c.network), losses[c]))
    # A model that is worse than a simpler one is no compromise.
    least = np.minimum.accumulate([losses[candidate] for candidate in ranked])
    front = (c for c, loss in zip(ranked, least, strict=True) if losses[c] <= loss)
    return next(candidate for candidate in front if not beats(best, candidate))


def beats(richer: Candidate, simpler: Candidate) -> bool:
    gain = held_out_loss(simpler) - held_out_loss(richer)
    margin = _MARGIN * simpler.identification**2 if simpler.network.n_kernels else 1
    margin *= 1 + _FEW_ROWS / min(simpler.n_effective, simpler.arena.sample.n_clusters)
    return gain > margin * _error_of_gain(richer, simpler) + EXACT


def held_out_loss(candidate: Candidate) -> float:
    if not candidate.is_on_all_rows:
        return candidate.held_out_loss
    local, degrees = candidate.descent.local, candidate.degrees_of_freedom
    return with_optimism(local, degrees, candidate.own_n_effective)


def with_optimism(local: Local, degrees_of_freedom: float, n_effective: float) -> float:
    """The training loss + noise · degrees of freedom / rows, as in Mallows' Cp."""
    noise = local.noise(degrees_of_freedom, n_effective)
    return local.loss + noise * degrees_of_freedom / n_effective


def estimate(candidate: Candidate) -> Estimate:
    """The held-out loss and its standard error, in the user's units."""
    arena, loss = candidate.arena, held_out_loss(candidate)
    if candidate.is_on_all_rows:
        raw = arena.rows.stack(candidate.network.predict)
        losses = arena.rows.loss.deviance(raw, arena.rows.y)
    else:
        losses = candidate.held_out.losses
    variance = _deviations(losses, arena.sample) ** 2
    error = np.sqrt(variance.sum() * arena.rows.n_effective / candidate.n_effective)
    if not loss < 1e99:  # The rows cannot test it.
        return Estimate(np.inf, np.inf)
    return Estimate(loss * arena.rows.loss.unit, float(error * arena.rows.loss.unit))


def record(field: Sequence[Candidate]) -> None:
    """Note, for `search_results_`, the best of each kind of model."""
    results = field[0].arena.problem.results
    if len(field) > 1:
        field = sorted(field, key=held_out_loss, reverse=True)
    for candidate in field:
        results.add(candidate.network, partial(estimate, candidate))


def _error_of_gain(richer: Candidate, simpler: Candidate) -> float:
    """On a sample it is judged from the clusters below the mean, so that no model is
    spared by the size of its own worst errors."""
    if not richer.is_on_all_rows:
        gains = simpler.held_out.losses - richer.held_out.losses
        shortfalls = np.minimum(_deviations(gains, richer.arena.sample), 0)
        return float(np.sqrt(2 * shortfalls @ shortfalls))
    local, n_rows = richer.descent.local, richer.own_n_effective
    noise = local.noise(richer.degrees_of_freedom, n_rows)
    by_chance = (
        noise * (richer.degrees_of_freedom - simpler.degrees_of_freedom) / n_rows
    )
    fall = max(simpler.descent.local.loss - local.loss, by_chance, 0)
    return float(np.sqrt(2 * noise * fall / n_rows))


def _deviations(values: Array, sample: Sample) -> Array:
    """Independent terms, one a cluster, whose sum is the error of the weighted mean."""
    shares = sample.judged_shares
    deviations = shares * (values - shares @ values) / np.sqrt(sample.counts)
    return sample.cluster_sums(deviations)


def _complexity(network: Network) -> tuple[int, ...]:
    """Among linear models, the ridge on all columns is the one to beat."""
    is_shared = "shared" in network.weights
    return network.n_kernels, not network.is_plain, len(network.weights), is_shared
