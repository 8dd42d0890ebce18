"""The one comparison of models: by the user's weighted loss on rows that are new.

The winner is the simplest model that the best does not beat by a margin.
"""

from collections.abc import Sequence

import numpy as np

from .._data.sample import Sample
from .._model.network import Network
from .._typing import Array
from .settings import Settings
from .trial import EXACT, Trial

# In standard errors: a linear model is owed one, and identified kernels this many.
# Between flexible fits, the lower estimate wins.
_MARGIN = 1.5
_FEW_ROWS = 20  # With so few, the error is itself in doubt, and the margin doubles.


def choose(trials: Sequence[Trial], settings: Settings) -> Trial:
    """All trials are of the same rows. The settings allow the result, if they can."""
    trials = [trial for trial in trials if settings.allows(trial.network)] or trials
    if len(trials) == 1:
        return trials[0]
    best = min(trials, key=lambda trial: trial.held_out_loss)
    ranked = sorted(trials, key=lambda t: (_complexity(t.network), t.held_out_loss))
    # A model that is worse than a simpler one is no compromise.
    least = np.minimum.accumulate([trial.held_out_loss for trial in ranked])
    front = (
        t for t, loss in zip(ranked, least, strict=True) if t.held_out_loss <= loss
    )
    return next(trial for trial in front if not beats(best, trial))


def beats(richer: Trial, simpler: Trial) -> bool:
    gain = simpler.held_out_loss - richer.held_out_loss
    margin = _MARGIN * simpler.identification**2 if simpler.network.n_kernels else 1
    margin *= _doubt(simpler.data.sample, simpler.n_effective)
    return gain > margin * _error_of_gain(richer, simpler) + EXACT


def is_clear(gains: Array, sample: Sample) -> bool:
    """Whether the rows' gains in held-out loss come to more than a standard error."""
    margin = _doubt(sample, sample.worth.n_effective)
    return bool(
        sample.judged_shares @ gains > margin * _error_of(gains, sample) + EXACT
    )


def _doubt(sample: Sample, n_effective: float) -> float:
    return 1 + _FEW_ROWS / min(n_effective, sample.n_clusters)


def _error_of(gains: Array, sample: Sample) -> float:
    """It is judged from the clusters below the mean, so that no model is spared by the
    size of its own worst errors."""
    shortfalls = np.minimum(_deviations(gains, sample), 0)
    return float(np.sqrt(2 * shortfalls @ shortfalls))


def standard_error(trial: Trial) -> float:
    """Of its held-out loss."""
    data = trial.data
    if trial.is_on_all_rows:
        raw = data.rows.stack(trial.network.predict)
        losses = data.loss.deviance(raw, data.rows.y)
    else:
        losses = trial.held_out.losses
    return error_of_mean(losses, data.sample) * np.sqrt(
        data.rows.n_effective / trial.n_effective
    )


def error_of_mean(losses: Array, sample: Sample) -> float:
    return float(np.linalg.norm(_deviations(losses, sample)))


def _error_of_gain(richer: Trial, simpler: Trial) -> float:
    if not richer.is_on_all_rows:
        gains = simpler.held_out.losses - richer.held_out.losses
        return _error_of(gains, richer.data.sample)
    n_rows, degrees = richer.own_rows, richer.degrees_of_freedom
    noise = richer.local.noise(degrees, n_rows)
    by_chance = noise * (degrees - simpler.degrees_of_freedom) / n_rows
    fall = max(simpler.local.loss - richer.local.loss, by_chance, 0)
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
