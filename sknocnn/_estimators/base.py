"""What the regressor and the classifier share. The mathematics lies below."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.callback import CallbackSupportMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from .._data.convert import is_dask
from .._data.layout import Layout
from .._data.rows import ArrayRows, Rows
from .._data.survey import require_constant_extras
from .._data.threads import serial_blas
from .._data.training import Training
from .._device import place_of, to_numpy
from .._fit.conclusion import Fit
from .._fit.fit import fit_rows
from .._fit.limits import check_size
from .._fit.settings import Monitor, Settings
from .._inference.prediction import Predictor
from .._model.losses import Loss
from .._stream import batches
from .._typing import Array
from . import storage
from .attributes import fitted_attributes, user_formula
from .devices import DevicesMixin, placed, require_same_place
from .input import INPUT_ATTRIBUTES, query_rows, require_default_output, training_rows
from .migration import migrated
from .parameters import is_auto, make_seed, make_settings
from .progress import Progress
from .summary import ImportancesMixin
from .windows import Window

Train = Callable[[Training, Settings, Monitor, int], tuple[Fit, batches.Memory]]


def can_stream(estimator: Any) -> bool:
    if estimator.solver == "gd":
        raise AttributeError('partial_fit needs solver="preconditioned".')
    return True


class BaseCNN(
    DevicesMixin,
    ImportancesMixin,
    CallbackSupportMixin,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
    BaseEstimator,
):
    # A search whose splitter takes `groups` would otherwise fail under routing.
    __metadata_request__fit: ClassVar = {"groups": True}

    _has_labels = False
    _state: dict[str, Any]
    init_coef_: Array
    n_kernels_: int
    kernel_size: Any
    kernel_size_: Any
    stride_: Any
    _row_shape: Any
    max_weights_: Array

    def _store(self, arguments: dict[str, Any]) -> None:
        """scikit-learn reads the parameters from each subclass's own signature."""
        for name in self._get_param_names():
            setattr(self, name, arguments[name])

    def transform(self, X: Any) -> Any:
        """Split each raw prediction among the kernels and the linear term.

        Parameters
        ----------
        X : array-like or list of array-likes
            Rows of the kind that was fitted. A Dask collection gives a lazy result.

        Returns
        -------
        ndarray of shape (n_samples, n_kernels + 1)
            Each kernel's share, and then the linear term's, unless the parameters rule
            it out. A row's sum plus `intercept_` is its raw prediction. With several
            targets, or more than two classes, each has as many columns in turn.
        """
        require_default_output(self, X)
        rows, predictor = self._query(X, "transform")
        shares = partial(predictor.shares, self._state["has_linear_share"])
        return rows.concatenate(shares, (self._n_features_out,), predictor.width)

    def __sklearn_is_fitted__(self) -> bool:
        return "_state" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        tags.array_api_support = True
        return tags

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(migrated(state))

    @property
    def _n_features_out(self) -> int:
        n_outputs = int(np.prod(self.max_weights_.shape[1:]))
        return n_outputs * (self.n_kernels_ + self._state["has_linear_share"])

    def _targets(
        self, rows: Rows, reset: bool, **options: Any
    ) -> tuple[Training, Loss]:
        """The rows with y as the loss reads it. It may set attributes about y."""
        raise NotImplementedError

    def _predictor(self) -> Predictor:
        if not self.__sklearn_is_fitted__():  # The full check outlasts a small predict.
            check_is_fitted(self)
        state = self._state
        gaps = partial(storage.load_gaps, state)
        return Predictor(user_formula(self), storage.load_loss(state), gaps)

    def _query(self, X: Any, method: str = "predict") -> tuple[Rows, Predictor]:
        predictor = self._predictor()
        require_same_place(self, X, method)
        rows = query_rows(self, X)
        # A user who did not choose the window cannot know how short a bag may be.
        if not (self._state["padding"] or is_auto(self.kernel_size)):
            _require_whole_patch(rows, predictor.formula.layout)
        return rows, predictor

    def _scored_rows(self, X: Any, y: Any, weight: Any) -> Rows | None:
        """None where scikit-learn's metrics will do.

        They would not keep Dask rows paired, nor take every type of label and array.
        """
        check_is_fitted(self)
        require_same_place(self, X, "score")
        classes = to_numpy(getattr(self, "classes_", np.zeros(1)))
        is_exotic = classes.dtype.kind in "OS" and not isinstance(classes[0], str)
        if not (is_exotic or any(is_dask(a) or place_of(a) for a in (X, y, weight))):
            return None
        return training_rows(self, X, y, weight, reset=False, labels=self._has_labels)

    def _fit(self, X: Any, y: Any, weight: Any, groups: Any) -> Self:
        return self._train(X, y, weight, self._fit_whole, reset=True, groups=groups)

    def _partial_fit(self, X: Any, y: Any, weight: Any, **options: Any) -> Self:
        reset = not self.__sklearn_is_fitted__()
        if not reset:
            require_same_place(self, X, "partial_fit")
        train = batches.begin if reset else self._fit_batch
        return self._train(X, y, weight, train, reset, is_batch=True, **options)

    def _train(
        self,
        X: Any,
        y: Any,
        weight: Any,
        train: Train,
        reset: bool,
        groups: Any = None,
        **options: Any,
    ) -> Self:
        # Validation writes to the estimator, so it gets a copy.
        draft = self._on_host()
        given = training_rows(draft, X, y, weight, reset, self._has_labels, groups)
        rows, loss = draft._targets(given, reset, **options)
        settings = make_settings(draft, loss, self._kept_window(draft, reset))
        check_size(settings, "partial_fit" if options.get("is_batch") else "")
        if not is_auto(self.kernel_size):
            _require_whole_patch(given, settings.layout)
        require_constant_extras(rows, settings.layout)
        described = (*INPUT_ATTRIBUTES, "classes_")
        shape = {k: v for k, v in vars(draft).items() if k in described}
        data = {"X": X, "y": y, "metadata": {"sample_weight": weight}}
        context = self._init_callback_context(max_subtasks=None)
        progress = Progress(self, context, data, shape)
        context.call_on_fit_task_begin(estimator=self, **data)

        # A trial step may overflow; the solvers reject it.
        with serial_blas(), np.errstate(all="ignore"):
            fit, memory = train(rows, settings, progress, make_seed(self.random_state))
            fitted = placed(fitted_attributes(self, fit, memory), place_of(X))
        fitted = placed(shape, place_of(y)) | fitted  # The classes follow y.
        progress.end(fitted["loss_curve_"][-1])
        if not (fit.converged or progress.has_stopped):
            warnings.warn(_advice(settings), ConvergenceWarning, stacklevel=5)
        context.call_on_fit_task_end(
            estimator=self, reconstruction_attributes=fitted, **data
        )
        # One assignment, so that even an interrupt cannot leave half a model.
        self.__dict__ = {k: v for k, v in vars(self).items() if k[-1] != "_"} | fitted
        return self

    def _kept_window(self, draft: Any, reset: bool) -> Window | None:
        """Under "auto", a stream or a warm start keeps the one first chosen."""
        if not (is_auto(self.kernel_size) and self.__sklearn_is_fitted__()):
            return None
        if reset and not (self.warm_start and draft._row_shape == self._row_shape):
            return None
        return self.kernel_size_, self.stride_

    def _fit_whole(
        self, rows: Training, settings: Settings, monitor: Monitor, seed: int
    ) -> tuple[Fit, batches.Memory]:
        is_warm = (
            self.warm_start and self.__sklearn_is_fitted__() and self._fits(settings)
        )
        earlier = storage.load_model(self._state) if is_warm else None
        return fit_rows(rows, settings, monitor, seed, earlier), batches.Memory()

    def _fit_batch(
        self, rows: Training, settings: Settings, monitor: Monitor, seed: int
    ) -> tuple[Fit, batches.Memory]:
        model = storage.load_model(self._state)
        if not (self._fits(settings) and settings.allows(model.network)):
            raise ValueError(
                "n_kernels, activation, loss, the number of targets, the terms of the "
                "model and the shape of a patch cannot change between calls to "
                "partial_fit. Call fit, or clone the estimator."
            )
        search = to_numpy(self.init_coef_), getattr(self, "search_results_", None)
        previous = Fit(model, (model.local.loss,), True, *search)
        memory = storage.load_memory(self._state)
        return batches.advance(previous, memory, rows, settings, monitor, seed)

    def _fits(self, settings: Settings) -> bool:
        """Whether the fitted network is of the kind that `settings` ask for."""
        formula, loss = user_formula(self), storage.load_loss(self._state)
        return (
            replace(formula.layout, padding=True)
            == replace(settings.layout, padding=True)
            and formula.activation.name == settings.activation.name
            and loss.identity == settings.loss.identity
            and settings.n_kernels in (None, self.n_kernels_)
        )


def _require_whole_patch(rows: Rows, layout: Layout) -> None:
    if not layout.padding and isinstance(rows, ArrayRows):
        layout.require_whole_patch(rows.data.X)


def _advice(settings: Settings) -> str:
    remedy = "Increase max_iter, or raise tol."
    if settings.fixed_step is not None:
        remedy = (
            'Increase max_iter, tune learning_rate, or use solver="preconditioned".'
        )
    return (
        f"The fit did not converge within max_iter={settings.max_iter} steps. {remedy}"
    )
