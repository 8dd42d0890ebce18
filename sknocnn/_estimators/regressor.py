"""The regressor."""

from collections.abc import Sequence, Sized
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.callback import with_callbacks
from sklearn.utils import check_scalar
from sklearn.utils.metaestimators import available_if

from .._data.rows import Block, Rows
from .._data.training import Training
from .._device import namespace
from .._inference.prediction import Predictor, Uncertainty
from .._model.losses import LOSSES, LogLoss, Loss, Quantile
from ..activations import Activation
from . import score, storage
from .base import BaseCNN, can_stream
from .devices import require_same_place
from .docstrings import ATTRIBUTES, PARAMETERS
from .input import exposed_rows, training_rows
from .parameters import choice

_LOSS_NAMES = tuple(name for name, loss in LOSSES.items() if loss is not LogLoss)


class NonOverlappingCNNRegressor(RegressorMixin, BaseCNN):
    __doc__ = f"""A one-hidden-layer CNN for a target that depends on many like windows.

    Each row is cut into patches. With z[i, j] = coef_[j] @ patch_i + kernel_bias_[j],
    the raw prediction, in your own units, is::

        intercept_
        + sum(output_weights_[i, j] * activation(z[i, j]) for each i and j)
        + sum(max_weights_[j] * max(activation(z[:, j])) for each j)
        + linear_coef_ @ row
        + gap_coef_ @ isnan(row)

    `predict` is that, or its exponential for the Poisson and gamma losses. `fit` finds
    the kernels by the tensor method of Zhong, Song and Dhillon (2017), refines them by
    gradient descent, and keeps the terms that held-out loss supports. Neither X nor y
    needs scaling.

    Several targets share the kernels. The other weights, and all predictions, then gain
    a last axis for the target, as they do for a list of quantiles.

    Parameters
    ----------
{PARAMETERS}\
    loss : str, default="squared_error"
        Also "poisson", "gamma", "huber" or "quantile", with scikit-learn's meanings.
        Huber finds its own scale, and Poisson allows for overdispersion.
    quantile : float or list of float, default=0.5
        The level of the quantile loss, between 0 and 1; or increasing levels of one
        target, whose predictions never cross.

    Attributes
    ----------
{ATTRIBUTES}
    Examples
    --------
    >>> from sknocnn import NonOverlappingCNNRegressor
    >>> from sknocnn.datasets import make_planted_cnn
    >>> from sknocnn.metrics import recovery_error
    >>> X, y, coef = make_planted_cnn(activation="relu", random_state=0)
    >>> model = NonOverlappingCNNRegressor(2, 5, "relu", random_state=0).fit(X, y)
    >>> model.architecture_, recovery_error(coef, model.coef_) < 1e-10
    ('plain', True)
    """

    def __init__(
        self,
        n_kernels: int | str = 12,
        kernel_size: int | tuple[int, int] | str | None = None,
        activation: str | Activation = "tanh",
        *,
        architecture: str = "auto",
        linear: bool | str = "auto",
        pooling: str | tuple[str, ...] = "auto",
        stride: int | tuple[int, int] | None = None,
        alpha: float | str = "auto",
        init: Any = "tensor",
        solver: str = "preconditioned",
        learning_rate: float | str = "auto",
        resample: bool = False,
        input_shape: tuple[int, ...] | None = None,
        n_covariates: int = 0,
        n_controls: int = 0,
        padding: bool = False,
        max_iter: int = 5000,
        tol: float = 1e-3,
        compute_hessian: bool = True,
        warm_start: bool = False,
        verbose: int = 0,
        random_state: Any = None,
        loss: str = "squared_error",
        quantile: float | Sequence[float] = 0.5,
    ) -> None:
        self._store(locals())

    @with_callbacks
    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None
    ) -> Self:
        """Fit the model. If this raises, an earlier fit stays as it was.

        Parameters
        ----------
        X : array-like or list of array-likes
            A table, an array of sequences or images, or a list of bags. Memory maps,
            data frames and Dask collections work too. NaN marks a missing value.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets, each in any unit. One column is read as a vector.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative factors on each row's loss. Whole numbers give the same fit as
            repeated rows.
        groups : array-like of shape (n_samples,), default=None
            Labels of any type. Rows with one label, such as a subject's, are held out
            together, and the model is chosen for rows of a new group. Without them,
            the fit looks for near copies and for neighbours that share their noise.

        Returns
        -------
        self : NonOverlappingCNNRegressor
            The fitted estimator.
        """
        return self._fit(X, y, sample_weight, groups)

    @available_if(can_stream)
    @with_callbacks
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from one more batch. If this raises, the model stays as it was.

        The model holds on to the first few thousand rows, until it has enough to find
        its kernels and terms. After that it keeps no rows.

        Parameters
        ----------
        X : array-like or list of array-likes
            The batch, of any length.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Its targets.
        sample_weight : array-like of shape (n_samples,), default=None
            As in `fit`, and on the same scale in every batch.

        Returns
        -------
        self : NonOverlappingCNNRegressor
            The updated estimator.
        """
        return self._partial_fit(X, y, sample_weight)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Predict the target.

        Parameters
        ----------
        X : array-like or list of array-likes
            Rows of the kind that was fitted. A Dask collection gives lazy results.
        return_std : bool, default=False
            Whether to return the standard deviation too. The quantile loss has none.

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_targets)
            The predictions.
        std : ndarray of the same shape
            Only with `return_std`: the standard deviation of a new observation, from
            the noise, the uncertainty of the parameters, and any gaps in the row.
        """
        rows, predictor = self._query(X)
        count, targets = predictor.loss.n_targets, _index_of_targets(predictor.loss)
        if not return_std:
            mean = rows.concatenate(predictor.mean, (count,), predictor.width)
            return mean[:, targets]
        uncertainty = self._uncertainty(predictor)
        both = rows.concatenate(uncertainty.moments, (3, count), uncertainty.width)
        return both[:, 0, targets], both[:, 1, targets]

    def predict_interval(
        self, X: Any, level: float = 0.95, exposure: Any = None
    ) -> Any:
        """Bound a new observation, under the fitted loss.

        Parameters
        ----------
        X : array-like or list of array-likes
            Rows of the kind that was fitted. A Dask collection gives a lazy result.
        level : float, default=0.95
            The chance that the observation lies within the bounds.
        exposure : float or array-like of shape (n_samples,), default=None
            For rates under the Poisson loss: each row's exposure, on the scale of the
            training weights. The bounds are then on its count, over that exposure.
            None is the mean exposure in training.

        Returns
        -------
        ndarray of shape (n_samples, 2) or (n_samples, 2, n_targets)
            The lower and upper bounds. They are never negative for the Poisson and
            gamma losses.
        """
        _check_level(level, "level")
        rows, predictor = self._query(X, "predict_interval")
        uncertainty = self._uncertainty(predictor)
        if exposure is not None and not predictor.loss.takes_rates:
            raise ValueError(
                f'exposure needs loss="poisson", not "{predictor.loss.name}".'
            )
        if not isinstance(exposure, Real | None):
            rows, exposure = exposed_rows(self, X, exposure), None
        interval = partial(uncertainty.interval, float(level), exposure)
        bounds = rows.stack(interval, (2, predictor.loss.n_targets), uncertainty.width)
        return bounds[:, :, _index_of_targets(predictor.loss)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the coefficient of determination, R².

        Parameters
        ----------
        X : array-like or list of array-likes
            The rows. A Dask collection is scored on its workers.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The true targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights.

        Returns
        -------
        float
            R² of `predict(X)` against y, averaged over any targets. For a list of
            quantiles it is the mean of their pinball D² instead.
        """
        predictor = self._predictor()
        if isinstance(loss := predictor.loss, Quantile) and loss.has_levels:
            require_same_place(self, X, "score")
            given = training_rows(self, X, y, sample_weight, reset=False)
            return score.pinball_d2(
                given, predictor.mean, loss.quantile, predictor.width
            )
        if (rows := self._scored_rows(X, y, sample_weight)) is None:
            return super().score(X, y, sample_weight)
        return score.r2(rows, predictor.mean, predictor.width)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss in ("poisson", "gamma")
        has_levels = self.loss == "quantile" and isinstance(self.quantile, Sized)
        tags.target_tags.multi_output = not (has_levels or self.architecture == "plain")
        return tags

    def _targets(
        self, rows: Rows, reset: bool, **options: Any
    ) -> tuple[Training, Loss]:
        kind = LOSSES[choice(self.loss, "loss", _LOSS_NAMES)]
        levels, shape = _levels(self.quantile), rows.target_shape
        if np.ndim(levels) and kind is Quantile:
            if shape:
                raise ValueError(
                    f"A list of quantiles needs one target, but y has {shape[0]}. Fit "
                    "each target apart, or give one level."
                )
            shape = np.shape(levels)
        loss = Quantile(quantile=levels) if kind is Quantile else kind()
        if shape:
            loss = replace(loss, target_weights=np.full(shape, 1 / shape[0]))
        return Training(rows).then(_with_target_axis), loss

    def _uncertainty(self, predictor: Predictor) -> Uncertainty:
        if isinstance(predictor.loss, Quantile):
            raise ValueError(
                'loss="quantile" says nothing of the spread of y. For an interval, '
                "give quantile a low and a high level."
            )
        return Uncertainty(storage.load_model(self._state), predictor)


def _index_of_targets(loss: Loss) -> Any:
    """What drops the last axis, unless the user has one."""
    return slice(None) if loss.has_target_axis else 0


def _with_target_axis(block: Block) -> Block:
    return block._replace(y=namespace(block.y).reshape(block.y, (block.n_rows, -1)))


def _levels(quantile: Any) -> Any:
    if not np.ndim(quantile):
        _check_level(quantile, "quantile")
        return float(quantile)
    for level in quantile:
        _check_level(level, "Each quantile")
    levels = np.array(quantile, float)
    if not (len(levels) and (np.diff(levels) > 0).all()):
        raise ValueError(f"quantile must hold increasing levels, got {quantile!r}.")
    return levels


def _check_level(level: Any, name: str) -> None:
    check_scalar(level, name, Real)
    if not 0 < level < 1:
        raise ValueError(f"{name} must lie strictly between 0 and 1, got {level!r}.")
