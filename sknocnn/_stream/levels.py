"""A quantile's level in a stream.

No sums over rows say how many lie below a new curve. So a stream of quantiles keeps
the distribution of its errors, which it moves and stretches as the network changes, and
sets the intercept by that.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from .._data.sample import Sample
from .._inference.fitted import Model
from .._model.batch import Batch
from .._model.losses import Quantile
from .._typing import Array

_N_POINTS = 1000


def errors_of(model: Model, sample: Sample) -> Array | None:
    """Points of equal weight, in the user's units: (n_points, n_outputs)."""
    loss, network, block = model.loss, model.network, sample.block
    if not isinstance(loss, Quantile):
        return None
    raw = network.predict(Batch(network.frame, block.X, missing=block.missing))
    return _condensed(loss.scale * (loss.standardise(block.y) - raw), sample.shares)


def mixed(past: Array, new: Array, share: float) -> Array:
    shares = np.repeat([1 - share, share], _N_POINTS) / _N_POINTS
    return _condensed(np.vstack([past, new]), shares)


def stretched(errors: Array, mean: Array, variance: Array) -> Array:
    stretch = np.sqrt(np.maximum(variance, 0) / (errors.var(axis=0) + 1e-300))
    return mean + (errors - errors.mean(axis=0)) * stretch


def level_shift(model: Model, errors: Array | None) -> Any:
    """What the intercept lacks for each quantile to hold, by these training errors."""
    loss = model.loss
    if errors is None or model.network.is_plain:
        return 0.0
    assert isinstance(loss, Quantile)
    used = model.degrees_of_freedom / (loss.n_targets * model.n_effective)
    return loss.recentring(errors, np.ones(_N_POINTS), used) / loss.scale


def shifted(model: Model, shift: Any) -> Model:
    return replace(model, network=model.network.shifted(shift))


def _condensed(errors: Array, shares: Array) -> Array:
    """The means of equal slices, stretched to keep the variance."""
    edges, slices = np.linspace(0, 1, _N_POINTS + 1), []
    for own, order in zip(errors.T, np.argsort(errors.T), strict=True):
        ends = np.cumsum([shares[order], (shares * own)[order]], axis=1)
        totals = np.interp(edges, *np.pad(ends, [(0, 0), (1, 0)]))
        slices.append(np.diff(totals) * _N_POINTS)
    mean = shares @ errors
    return stretched(np.transpose(slices), mean, shares @ (errors - mean) ** 2)
