"""Predictions for rows that may have gaps, and how sure they are."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from operator import iadd
from typing import Any

import numpy as np

from .._data.checks import refuse_infinity
from .._data.gaps import Completions, GapFiller
from .._data.layout import Layout
from .._data.rows import ArrayRows, Block, unlabelled
from .._data.survey import by_kind
from .._device import (
    beside,
    cast,
    clipped,
    like,
    namespace,
    take,
    through_host,
    to_numpy,
)
from .._model.batch import Batch
from .._model.formula import Formula
from .._model.losses import Loss, RegressionLoss, Spread
from .._optim.curvature import Inverse
from .._typing import Array
from .fitted import Model
from .noise import factors, variables
from .over_gaps import share_changes


def incomplete_rows(layout: Layout, X: Array) -> Array:
    """Their indices. Infinity is refused."""
    cells, groups = layout.cells(X)
    xp = namespace(cells)
    with np.errstate(invalid="ignore", over="ignore"):
        # One product finds both NaN and infinity.
        is_odd = ~xp.isfinite(cells @ like(np.zeros(cells.shape[1]), cells))
    if not xp.any(is_odd):
        return np.arange(0)
    refuse_infinity(cells)
    return np.flatnonzero(groups.sum(1.0 * to_numpy(is_odd)))


@dataclass(frozen=True)
class Predictor:
    """Functions of a block of rows. Only a block with gaps loads the filler."""

    formula: Formula
    loss: Loss
    load_gaps: Callable[[], GapFiller]

    @cached_property
    def gaps(self) -> GapFiller:
        return self.load_gaps()

    @property
    def width(self) -> int:
        return self.formula.width

    def raw(self, X: Array) -> Array:
        """With gaps, it is the link of the mean prediction."""
        return self._by_rows(self.formula.raw, self.loss.averaged, self.raw_draws, X)

    def standard_raw(self, block: Block) -> Array:
        """The same for a sample, in the units and contrasts that the loss reads."""
        loss, shape = self.loss, self.formula.weights.intercept.shape
        raw = ArrayRows(block).concatenate(self.raw, shape, self.width)
        return (raw @ loss.contrasts.T - loss.offset) / loss.scale

    def raw_draws(self, found: Completions) -> Array:
        """Shaped (n_draws, n_rows, n_outputs)."""
        draws = reduce(iadd, share_changes(self.formula, found))
        draws += self.formula.raw(found.X) + self._gap_share(found)
        return draws

    def raw_and_variance(self, X: Array) -> tuple[Array, Array]:
        """The variance is over the open gaps."""

        xp = namespace(X)

        def of_complete(X: Array) -> Array:
            raw = self.formula.raw(X)
            return xp.stack([raw, xp.zeros_like(raw)], axis=1)

        def summary(draws: Array) -> Array:
            return np.stack([self.loss.averaged(draws), draws.var(axis=0)], axis=1)

        both = self._by_rows(of_complete, summary, self.raw_draws, X)
        return both[:, 0, :], both[:, 1, :]

    def mean(self, X: Array) -> Array:
        """The inverse link of the raw prediction."""
        return self.loss.inverse_link(self.raw(X))

    def shares(self, with_linear: bool, X: Array) -> Array:
        shares = self._by_rows(self._shares, self._mean_shares, self._share_draws, X)
        shares = shares[..., : len(self.formula.coef) + with_linear]
        return namespace(X).reshape(shares, (X.shape[0], -1))

    def _by_rows(
        self,
        of_complete: Callable[[Array], Array],
        summary: Callable[[Array], Array],
        draws: Callable[[Completions], Array],
        X: Array,
    ) -> Array:
        """A row with gaps gets the summary of its draws, which the host computes."""
        X = self.formula.layout.ready(X)
        if not len(incomplete := incomplete_rows(self.formula.layout, X)):
            return of_complete(X)
        with np.errstate(invalid="ignore"):
            values = of_complete(X)
        rows = to_numpy(unlabelled(X).take(incomplete).X)
        averaged = beside(summary(draws(self.gaps.completions(rows))), X)
        # The standard has no writing by index.
        places = np.arange(X.shape[0])
        places[incomplete] = len(places) + np.arange(len(incomplete))
        return take(namespace(X).concat([values, averaged]), places, axis=0)

    def _gap_share(self, found: Completions) -> Array | float:
        weights = self.formula.weights.gaps
        return found.missing @ weights if weights.any() else 0.0

    def _shares(self, X: Array) -> Array:
        """Shaped (n_rows, n_outputs, n_kernels + 1)."""
        xp, linear = namespace(X), self.formula.linear_share(X)[None, ...]
        shares = xp.concat([self.formula.kernel_shares(X), linear])
        return xp.permute_dims(shares, (1, 2, 0))

    def _share_draws(self, found: Completions) -> Array:
        shares = self._shares(found.X)
        shares[..., -1] += self._gap_share(found)
        return np.stack(list(share_changes(self.formula, found)), axis=3) + shares

    def _mean_shares(self, draws: Array) -> Array:
        """What the link adds to their mean is split as their variance is."""
        raws = draws.sum(axis=-1) + self.formula.weights.intercept
        excess = self.loss.averaged(raws) - raws.mean(axis=0)
        variances = draws.var(axis=0).sum(axis=1, keepdims=True)
        parts = variances / (variances.sum(axis=-1, keepdims=True) + 1e-300)
        return draws.mean(axis=0) + excess[..., None] * parts


@dataclass(frozen=True)
class Uncertainty:
    """The spread of a model's predictions. All but `inverse` are for a regressor."""

    model: Model
    predictor: Predictor

    @property
    def width(self) -> int:
        network = self.model.network
        return (
            self.predictor.width
            + len(network.parameters)
            + network.n_outputs * (network.kernels.size + network.n_outputs)
        )

    @property
    def _loss(self) -> RegressionLoss:
        assert isinstance(self.model.loss, RegressionLoss)
        return self.model.loss

    def moments(self, X: Array) -> Array:
        """The mean, and the spreads of a new observation about it and of the mean
        itself: (n_rows, 3, n_targets)."""
        raw, from_gaps = self.predictor.raw_and_variance(X)
        filled, loss = self.predictor.gaps(unlabelled(X)), self._loss
        mean, variance = loss.inverse_link(raw), self._variance(filled, from_gaps)
        noise = self._dispersions(filled, raw)
        stds = (loss.std(mean, Spread(variance, each)) for each in (noise, 0 * noise))
        return namespace(X).stack([mean, *stds], axis=1)

    def interval(self, level: float, exposure: Any, block: Block) -> Array:
        """If the rows have an exposure each, those are the block's y."""
        if block.y.ndim == 1:
            exposure = to_numpy(block.y)[:, None]
        if exposure is not None and not np.all((exposure > 0) & (exposure < np.inf)):
            raise ValueError("exposure must be positive and finite.")
        # Devices lack the quantile functions.
        return through_host(
            partial(self._bounds, level, exposure), self.moments(block.X)
        )

    def _bounds(self, level: float, exposure: Any, moments: Array) -> Array:
        means, stds, of_means = moments.transpose(1, 2, 0)[..., None]
        usual = self.model.survey.weight / self.model.survey.n_rows
        if exposure is not None:
            stds = np.sqrt((stds**2 - of_means**2) * usual / exposure + of_means**2)
        stds = np.maximum(stds, 1e-15 * abs(means))
        tails = (1 + np.array([-level, level])) / 2
        bounds = [
            self._loss.of_target(index).interval(mean, std, tails, exposure)
            for index, (mean, std) in enumerate(zip(means, stds, strict=True))
        ]
        return np.stack(bounds, axis=2)

    @cached_property
    def inverse(self) -> Inverse:
        model = self.model
        return model.local.curvature.inverse(
            model.penalty.strengths / model.n_effective
        )

    @property
    def noise(self) -> Any:
        """Each target's dispersion, times its weight in the loss."""
        model, loss = self.model, self.model.loss
        least = loss.least_dispersions if isinstance(loss, RegressionLoss) else 0
        return np.maximum(model.noise * model.noise_ratio, least * loss.target_weights)

    def _dispersions(self, filled: Block, raw: Array) -> Any:
        model, loss = self.model, self._loss
        usual = self.noise / loss.target_weights
        if not model.noise_curves:
            return usual
        values = variables(model.gaps.layout, filled, raw, model.gaps.is_trained)
        each = beside(usual, raw) * factors(model.noise_curves, values, loss.n_targets)
        return clipped(each, low=loss.least_dispersions)

    def _variance(self, filled: Block, from_gaps: Array) -> Array:
        """Of the raw prediction. `from_gaps` is in the user's raw units."""
        model, network, X = self.model, self.model.network, filled.X
        xp, variance = namespace(X), from_gaps / like(model.loss.scale**2, from_gaps)
        if len(network.parameters):  # A plain network on rows of zeros has none.
            run = network.forward(Batch(network.frame, X, missing=filled.missing))
            own = xp.linalg.diagonal(self.inverse.row_covariances(network, run))
            variance += clipped(own, low=0) * beside(self.noise / model.n_effective, X)
        return variance + self._beyond_the_data(X)

    def _beyond_the_data(self, X: Array) -> Array | float:
        """Past a feature's range, a fitted curve may as well keep a typical slope.

        A teacher's own network, which has no free term, is taken at its word.
        """
        model, frame = self.model, self.model.network.frame
        if not (model.network.n_kernels and model.network.free_terms):
            return 0.0
        layout, kinds = frame.layout, frame.layout.kinds
        cells, groups = layout.cells(X)
        low = np.nan_to_num(by_kind(np.fmin, model.survey.low, kinds), nan=-np.inf)
        high = np.nan_to_num(by_kind(np.fmax, model.survey.high, kinds), nan=np.inf)
        excess = abs((cells := cast(cells)) - clipped(cells, low[kinds], high[kinds]))
        spreads = np.linalg.norm(frame.loadings, axis=0)
        rates = np.zeros(len(kinds) + 1)
        each = np.divide(frame.sum_gain, spreads, 0 * spreads, where=spreads > 0)
        np.add.at(rates, layout.entries, np.broadcast_to(each, layout.entries.shape))
        explained = np.clip(1 - model.noise / model.loss.target_weights, 0, 1)
        reach = groups.sum(excess @ beside(rates[:-1], X))[:, None]
        return beside(explained / max(frame.size - 1, 1), X) * reach**2
