"""scikit-learn's contract. The mathematics is in the layers below."""

import warnings
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.callback import CallbackSupportMixin, with_callbacks
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from . import _prediction, _score, _storage
from ._data.convert import is_dask
from ._data.rows import Rows
from ._data.threads import serial_blas
from ._input import INPUT_ATTRIBUTES, query_rows, require_default_output, training_rows
from ._parameters import make_seed, make_settings
from ._progress import Progress
from ._strategy import stream
from ._strategy.fit import Fit, fit_rows
from ._strategy.settings import Settings
from .activations import Activation

Training = Callable[[Rows, Settings, int], tuple[Fit, stream.Backlog]]


def _can_stream(estimator: "NonOverlappingCNNRegressor") -> bool:
    if estimator.solver == "gd":
        raise AttributeError('partial_fit needs solver="preconditioned".')
    return True


class NonOverlappingCNNRegressor(
    CallbackSupportMixin,
    ClassNamePrefixFeaturesOutMixin,
    RegressorMixin,
    TransformerMixin,
    BaseEstimator,
):
    """A one-hidden-layer CNN whose patches do not overlap.

    Each row is cut into patches, and the prediction, in your own units, is::

        intercept_ + sum(
            output_weights_[i, j] * activation(coef_[j] @ patch_i + kernel_bias_[j])
            for each patch i and kernel j
        )

    `fit` finds the kernels by the tensor method of Zhong, Song and Dhillon (2017), and
    refines them by gradient descent. Neither X nor y needs scaling.

    Parameters
    ----------
    n_kernels : int or "auto", default=12
        The number of kernels. It may exceed the patch size. "auto" takes the fewest
        that the data support, up to 32.
    kernel_size : int, (int, int) or None, default=None
        The number of consecutive columns in a patch; with `input_shape`, the height
        and width of a tile. None makes the whole row one patch.
    activation : str or Activation, default="tanh"
        "tanh", "relu", "leaky_relu" (slope 0.01), "squared_relu", "sigmoid", "erf",
        "softplus", "quadratic", or your own :class:`Activation`.
    architecture : {"auto", "plain", "weighted", "positional"}, default="auto"
        "plain" is the paper's model, and learns only the kernels. "weighted" adds an
        intercept, and a bias and an output weight for each kernel. "positional" has an
        output weight for each patch and kernel, shrunk toward the kernel's mean.
        "auto" takes the simplest that the data support.
    alpha : float or "auto", default="auto"
        The ridge strength, beside the sum of squared errors, for whitened patches and
        a standardised target. 0 is the paper's loss. "auto" follows the noise, and
        vanishes on noiseless data.
    init : {"tensor", "random"} or array-like shaped like `coef_`, default="tensor"
        The first kernels.
    solver : {"preconditioned", "gd"}, default="preconditioned"
        "preconditioned" scales the gradient by a Gauss-Newton matrix, and repairs bad
        minima. "gd" is the paper's descent, with a fixed step and no repair.
    learning_rate : float or "auto", default="auto"
        The step of "gd". "auto" is half the inverse of the largest curvature at the
        start.
    resample : bool, default=False
        Whether "gd" takes a fresh block of rows for each step.
    input_shape : tuple of int or None, default=None
        (height, width) or (height, width, channels), if each row is an image
        flattened in C order. Tiles, and the entries in a tile, run in C order too.
    n_covariates : int, default=0
        How many of the last columns of X are appended to every patch.
    padding : bool, default=False
        Whether to fill incomplete patches with zeros, rather than raise an error.
    max_iter : int, default=5000
        The most steps of descent.
    tol : float, default=1e-3
        Descent stops when less than this share of the loss is left to gain. Past ten
        rows a parameter the share shrinks in proportion, so that the default ends
        within about a tenth of a standard error of the minimum. A noiseless fit
        goes on to machine precision.
    compute_hessian : bool, default=True
        Whether to make the pass over all rows that gives `hessian_min_eig_`. Without
        it, uncertainties on large data rest on a subsample's curvature.
    warm_start : bool, default=False
        Whether `fit` starts from the previous fit, where their shapes agree.
    verbose : int, default=0
        1 draws a progress bar on standard error, with the stage and the loss.
    random_state : int, Generator, RandomState or None, default=None
        Seeds the subsample and the restarts. Pass an int for repeatable results.

    Attributes
    ----------
    coef_ : ndarray of shape (n_kernels, patch_size)
        The kernels, in falling order of the variance of their share of the
        prediction. Weights on covariates follow the patch's own.
    coef_std_ : ndarray of shape (n_kernels, patch_size)
        The standard errors of `coef_`; infinite where the data leave it free.
    kernel_bias_ : ndarray of shape (n_kernels,)
        The bias of each kernel.
    output_weights_ : ndarray of shape (n_patches, n_kernels)
        With a homogeneous activation, such as relu, each column has a root mean
        square of 1. With an odd one, such as tanh, its mean is positive.
    intercept_ : float
        The constant term.
    hessian_min_eig_ : float
        The smallest eigenvalue of the exact Hessian of half the mean squared error
        with respect to `coef_`: on all training rows, in your units, without the
        penalty. NaN with `compute_hessian=False`.
    init_coef_ : ndarray of shape (n_kernels, patch_size)
        The kernels that the initialisation gave, before any descent.
    architecture_ : str
        The architecture that was fitted.
    n_kernels_ : int
        The number of kernels.
    alpha_ : float
        The ridge strength at the end of the fit.
    loss_curve_ : list of float
        Half the mean squared error after each step of the descent that won. Early
        entries are on a subsample; the last is on all rows.
    n_iter_ : int
        The length of `loss_curve_`.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of str
        The column names, if X had string names.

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
        kernel_size: int | tuple[int, int] | None = None,
        activation: str | Activation = "tanh",
        *,
        architecture: str = "auto",
        alpha: float | str = "auto",
        init: Any = "tensor",
        solver: str = "preconditioned",
        learning_rate: float | str = "auto",
        resample: bool = False,
        input_shape: tuple[int, ...] | None = None,
        n_covariates: int = 0,
        padding: bool = False,
        max_iter: int = 5000,
        tol: float = 1e-3,
        compute_hessian: bool = True,
        warm_start: bool = False,
        verbose: int = 0,
        random_state: Any = None,
    ) -> None:
        self.n_kernels = n_kernels
        self.kernel_size = kernel_size
        self.activation = activation
        self.architecture = architecture
        self.alpha = alpha
        self.init = init
        self.solver = solver
        self.learning_rate = learning_rate
        self.resample = resample
        self.input_shape = input_shape
        self.n_covariates = n_covariates
        self.padding = padding
        self.max_iter = max_iter
        self.tol = tol
        self.compute_hessian = compute_hessian
        self.warm_start = warm_start
        self.verbose = verbose
        self.random_state = random_state

    _state: dict[str, Any]
    init_coef_: np.ndarray
    n_kernels_: int

    @with_callbacks
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. If this raises, an earlier fit stays as it was.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            An array, memory map, data frame or Dask collection.
        y : array-like of shape (n_samples,)
            The target.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights. Only their ratios matter.

        Returns
        -------
        self : NonOverlappingCNNRegressor
            The fitted estimator.
        """
        return self._train(X, y, sample_weight, self._fit_whole, reset=True)

    @available_if(_can_stream)
    @with_callbacks
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from one more batch. If this raises, the model stays as it was.

        The model holds on to the first few thousand rows, until it has enough to find
        its kernels and architecture. After that it keeps no rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The batch, of any length.
        y : array-like of shape (n_samples,)
            Its target.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights, on the same scale in every batch.

        Returns
        -------
        self : NonOverlappingCNNRegressor
            The updated estimator.
        """
        if self.__sklearn_is_fitted__():
            return self._train(X, y, sample_weight, self._fit_batch, reset=False)
        return self._train(X, y, sample_weight, stream.begin, reset=True)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Predict the target.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows. A Dask collection gives lazy results.
        return_std : bool, default=False
            Whether to return the standard deviation too.

        Returns
        -------
        y : ndarray of shape (n_samples,)
            The predictions.
        std : ndarray of shape (n_samples,)
            Only with `return_std`: the standard deviation of a new observation, from
            the noise and from the uncertainty of the parameters.
        """
        rows = self._query(X)
        mean = _prediction.predictions(self, rows)
        return (
            (mean, _prediction.standard_deviations(self, rows)) if return_std else mean
        )

    def transform(self, X: Any) -> Any:
        """Split each prediction among the kernels.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows. A Dask collection gives a lazy result.

        Returns
        -------
        ndarray of shape (n_samples, n_kernels)
            Each kernel's share. A row's sum plus `intercept_` is its prediction.
        """
        require_default_output(self, X)
        return _prediction.kernel_shares(self, self._query(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the coefficient of determination, R².

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows. A Dask collection is scored on its workers.
        y : array-like of shape (n_samples,)
            The true target.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights.

        Returns
        -------
        float
            R² of `predict(X)` against y.
        """
        if not any(map(is_dask, (X, y, sample_weight))):
            return super().score(X, y, sample_weight)
        check_is_fitted(self)
        rows = training_rows(self, X, y, sample_weight, reset=False)
        return _score.r2(rows, *_prediction.block_predictor(self))

    def __sklearn_is_fitted__(self) -> bool:
        return "_state" in vars(self)

    @property
    def _n_features_out(self) -> int:
        return self.n_kernels_

    def _query(self, X: Any) -> Rows:
        if not self.__sklearn_is_fitted__():  # The full check outlasts a small predict.
            check_is_fitted(self)
        return query_rows(self, X)

    def _train(self, X: Any, y: Any, weight: Any, train: Training, reset: bool) -> Self:
        # Validation writes to the estimator, so it gets a copy.
        draft = copy(self)
        rows = training_rows(draft, X, y, weight, reset)
        shape = {k: v for k, v in vars(draft).items() if k in INPUT_ATTRIBUTES}
        data = {"X": X, "y": y, "metadata": {"sample_weight": weight}}
        context = self._init_callback_context(max_subtasks=None)
        progress = Progress(self, context, data, shape)
        settings = make_settings(self, draft.n_features_in_, progress)
        context.call_on_fit_task_begin(estimator=self, **data)

        # A trial step may overflow; the solvers reject it.
        with serial_blas(), np.errstate(all="ignore"):
            fit, backlog = train(rows, settings, make_seed(self.random_state))
            fitted = shape | _storage.fitted_attributes(fit, backlog)
        progress.end(fitted["loss_curve_"][-1])
        if not (fit.converged or progress.has_stopped):
            warnings.warn(_advice(settings), ConvergenceWarning, stacklevel=4)
        context.call_on_fit_task_end(
            estimator=self, reconstruction_attributes=fitted, **data
        )
        # One assignment, so that even an interrupt cannot leave half a model.
        kept = {k: v for k, v in vars(self).items() if k not in INPUT_ATTRIBUTES}
        self.__dict__ = kept | fitted
        return self

    def _fit_whole(
        self, rows: Rows, settings: Settings, seed: int
    ) -> tuple[Fit, stream.Backlog]:
        earlier = None
        if self.warm_start and self.__sklearn_is_fitted__() and self._fits(settings):
            earlier = _prediction.user_network(self)
            settings = replace(
                settings,
                n_kernels=earlier.n_kernels,
                counts_kernels=False,
                init=earlier.kernels[:, :-1],
            )
        return fit_rows(rows, settings, seed, earlier), stream.after_fit(rows, settings)

    def _fit_batch(
        self, rows: Rows, settings: Settings, seed: int
    ) -> tuple[Fit, stream.Backlog]:
        model = _storage.load_model(self._state)
        architecture = model.network.architecture
        if not self._fits(settings) or settings.architecture not in (
            None,
            architecture,
        ):
            raise ValueError(
                "n_kernels, activation, architecture and the shape of a patch cannot "
                "change between calls to partial_fit. Call fit, or clone the estimator."
            )
        previous = Fit(model, [model.local.loss], True, self.init_coef_)
        backlog = _storage.load_backlog(self._state)
        return stream.advance(previous, backlog, rows, settings, seed)

    def _fits(self, settings: Settings) -> bool:
        """Whether the fitted network is of the kind that `settings` ask for."""
        return (
            _storage.load_layout(self._state) == settings.layout
            and _prediction.user_network(self).activation.name
            == settings.activation.name
            and (settings.counts_kernels or settings.n_kernels == self.n_kernels_)
        )


def _advice(settings: Settings) -> str:
    remedy = "Increase max_iter, or raise tol."
    if settings.fixed_step is not None:
        remedy = (
            'Increase max_iter, tune learning_rate, or use solver="preconditioned".'
        )
    return (
        f"The fit did not converge within max_iter={settings.max_iter} steps. {remedy}"
    )
