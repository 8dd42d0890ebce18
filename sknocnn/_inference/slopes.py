"""The mean derivative of the raw prediction by each cell, and how sure it is."""

from dataclasses import replace

import numpy as np
from scipy import linalg

from .._data.layout import Patches
from .._linalg import jittered_cholesky
from .._model.formula import Formula
from .._typing import Array
from .contributions import peak_shares
from .prediction import Uncertainty

_MOST_PARAMETERS = 8000
_N_DIRECTIONS = 128
_STEP = 0.02  # In standard errors.


def total_slopes(formula: Formula, X: Array) -> tuple[Array, int]:
    """Their sums over the lines of cells, (n_columns, n_outputs); and that count."""
    layout, weights = formula.layout, formula.weights
    cells, lines = layout.cells(X)
    by_cell = (layout.cell_slopes(own, lines) for own in weights.linear.T)
    linear = [np.broadcast_to(each, cells.shape).sum(axis=0) for each in by_cell]
    totals = np.pad(np.transpose(linear), [(0, 1), (0, 0)])  # For the padding.
    if formula.poolings:
        z, groups = formula.projected(X)
        slopes = formula.activation.derivative(z)
        peaks = peak_shares(formula.activation.function(z), groups)
        lengths = groups.spread(np.atleast_1d(groups.lengths))
        ones = layout.from_cells(Patches(np.ones(cells.shape), lines))
        shape = -1, layout.n_patches, layout.patch_size
        is_read = layout.extract(ones).values.reshape(shape).swapaxes(0, 1)
        for share, weight in zip((1, 1 / lengths, peaks), weights[:3], strict=True):
            by_position = (slopes * share).T.reshape(*shape[:2], len(z))
            by_entry = by_position.transpose(1, 2, 0) @ is_read * formula.coef
            np.add.at(totals, layout.entries, by_entry.swapaxes(1, 2) @ weight)
    return totals[:-1], len(cells)


def slope_errors(uncertainty: Uncertainty, X: Array) -> Array:
    """By the delta method: along all the parameters' axes, or some random blends."""
    model, network = uncertainty.model, uncertainty.model.network
    first, count = total_slopes(model.formula, X)
    if not 0 < (size := len(network.parameters)) <= _MOST_PARAMETERS:
        return np.full(first.shape, np.nan if size else 0.0)
    curvature = model.local.curvature
    ridge = model.penalty.strengths / model.n_effective + curvature.floor
    factor = jittered_cholesky(curvature.dense().astype(float), ridge)
    blends = np.random.default_rng(0).standard_normal((size, min(size, _N_DIRECTIONS)))
    steps = linalg.solve_triangular(factor.T, np.linalg.qr(blends)[0]).T
    unit = np.sqrt(np.mean(uncertainty.noise) / model.n_effective) * _STEP + 1e-9
    changes = [
        total_slopes(replace(model, network=moved).formula, X)[0] - first
        for moved in map(network.with_parameters, network.parameters + unit * steps)
    ]
    spreads = np.hypot.reduce(changes, initial=0) * np.sqrt(size / len(steps)) / count
    return spreads / unit * np.sqrt(uncertainty.noise / model.n_effective)
