"""Predictions for rows that may have gaps, and how sure they are."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._data.checks import refuse_infinity
from .._data.gaps import GapFiller
from .._data.layout import Layout
from .._data.rows import unlabelled
from .._data.survey import by_kind
from .._model.batch import Batch
from .._model.formula import Formula
from .._model.losses import Loss, Spread
from .._optim.curvature import Inverse
from .._typing import Array
from .fitted import Model


def over_gaps(
    function: Callable[[Array], Array],
    layout: Layout,
    gaps: Callable[[], GapFiller],
    X: Array,
) -> tuple[Array, Array]:
    """The mean and variance of a function of rows, over what their gaps may hold."""
    cells, groups = layout.cells(X)
    with np.errstate(invalid="ignore", over="ignore"):
        # One product finds both NaN and infinity.
        is_odd = ~np.isfinite(cells @ np.zeros(cells.shape[1], cells.dtype))
        if not is_odd.any():
            values = function(X)
            return values, np.broadcast_to(0.0, values.shape)
        refuse_infinity(cells[is_odd])
        values = function(X)
    incomplete = np.flatnonzero(groups.sum(1.0 * is_odd))
    draws = np.array([function(filled) for filled in gaps().draws(X[incomplete])])
    variances = np.zeros_like(values)
    values[incomplete], variances[incomplete] = draws.mean(axis=0), draws.var(axis=0)
    return values, variances


@dataclass(frozen=True)
class Predictor:
    """Functions of a block of rows. Only a block with gaps loads the `gaps`."""

    formula: Formula
    loss: Loss
    gaps: Callable[[], GapFiller]

    @property
    def width(self) -> int:
        return self.formula.width

    def raw(self, X: Array) -> Array:
        return over_gaps(self.formula.raw, self.formula.layout, self.gaps, X)[0]

    def mean(self, X: Array) -> Array:
        """The inverse link of the raw prediction."""
        return self.loss.inverse_link(self.raw(X))

    def shares(self, with_linear: bool, X: Array) -> Array:
        def of_complete(X: Array) -> Array:
            shares = self.formula.kernel_shares(X)
            if with_linear:
                shares = np.concatenate([shares, self.formula.linear_share(X)[None]])
            return shares.transpose(1, 2, 0).reshape(len(X), -1)

        return over_gaps(of_complete, self.formula.layout, self.gaps, X)[0]


@dataclass(frozen=True)
class Uncertainty:
    """The spread of a model's prediction, for a single output."""

    model: Model
    predictor: Predictor

    @property
    def width(self) -> int:
        return self.predictor.width + len(self.model.network.parameters)

    def mean_and_std(self, X: Array) -> Array:
        """Two columns; the second is the standard deviation of a new observation."""
        formula, loss, gaps = (
            self.predictor.formula,
            self.model.loss,
            self.predictor.gaps,
        )
        raw, from_gaps = over_gaps(formula.raw, formula.layout, gaps, X)
        spread = self.spread(self.model.gaps(unlabelled(X)).X, from_gaps[:, 0])
        mean = loss.inverse_link(raw)[:, 0]
        return np.column_stack([mean, loss.std(mean, spread)])

    def interval(self, level: float, X: Array) -> Array:
        mean, std = np.split(self.mean_and_std(X), 2, axis=1)
        tails = (1 + np.array([-level, level])) / 2
        return self.model.loss.interval(mean, np.maximum(std, 1e-15 * abs(mean)), tails)

    @cached_property
    def inverse(self) -> Inverse:
        model = self.model
        return model.local.curvature.inverse(
            model.penalty.strengths / model.n_independent
        )

    @property
    def noise(self) -> float:
        return self.model.noise * self.model.noise_ratio

    def spread(self, X: Array, from_gaps: Array) -> Spread:
        """X is complete. `from_gaps` is a further variance, in the user's raw units."""
        model, network = self.model, self.model.network
        jacobian = network.jacobian(network.forward(Batch(network.frame, X)))
        variance = np.maximum(self.inverse.covariances(jacobian)[:, 0, 0], 0)
        variance *= self.noise / model.n_independent
        variance += self._beyond_the_data(X) + from_gaps / model.loss.scale**2
        return Spread(variance, self.noise)

    def _beyond_the_data(self, X: Array) -> Array | float:
        """Past the range of a feature, a fitted curve may as well keep a typical slope.

        A teacher's own network is taken at its word.
        """
        model, frame = self.model, self.model.network.frame
        if model.network.is_plain or not model.network.n_kernels:
            return 0.0
        layout, kinds = frame.layout, frame.layout.kinds
        cells, groups = layout.cells(X)
        low = by_kind(np.fmin, model.survey.low, kinds)[kinds]
        high = by_kind(np.fmax, model.survey.high, kinds)[kinds]
        excess = np.nan_to_num(np.maximum(np.maximum(low - cells, cells - high), 0))
        spreads = np.linalg.norm(frame.loadings, axis=0)
        rates = np.zeros(len(kinds) + 1)
        each = np.divide(frame.sum_gain, spreads, 0 * spreads, where=spreads > 0)
        np.add.at(rates, layout.entries, np.broadcast_to(each, layout.entries.shape))
        explained = np.clip(1 - model.noise, 0, 1) / max(frame.size - 1, 1)
        return explained * groups.sum(excess @ rates[:-1]) ** 2
