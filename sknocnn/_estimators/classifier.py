"""The classifier."""

from functools import partial
from typing import Any, Self

from sklearn.base import ClassifierMixin
from sklearn.callback import with_callbacks
from sklearn.utils.metaestimators import available_if

from .._data.convert import is_dask
from .._data.rows import Rows
from .._data.training import Training
from .._device import beside, namespace, take, to_numpy
from .._inference.prediction import Predictor
from .._model.losses import LogLoss, Loss
from .._typing import Array
from ..activations import Activation
from . import score
from .base import BaseCNN, can_stream
from .docstrings import ATTRIBUTES, PARAMETERS
from .labels import class_encoder


class NonOverlappingCNNClassifier(ClassifierMixin, BaseCNN):
    __doc__ = f"""A one-hidden-layer CNN for a class that depends on many like windows.

    The raw prediction is that of :class:`NonOverlappingCNNRegressor`. With two classes
    it is the log odds of the second. With more, it is each class's logit: all share the
    kernels, while the other weights gain a last axis for the class, and sum to zero
    over it.

    Parameters
    ----------
{PARAMETERS}\
    class_weight : dict, "balanced" or None, default=None
        A factor on the loss of each class's rows. It never changes the count of rows.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
{ATTRIBUTES}
    Examples
    --------
    >>> from sknocnn import NonOverlappingCNNClassifier
    >>> from sknocnn.datasets import make_planted_cnn
    >>> X, y, _ = make_planted_cnn(random_state=0)
    >>> labels = ["high" if value > 0 else "low" for value in y]
    >>> model = NonOverlappingCNNClassifier(kernel_size=5, random_state=0)
    >>> model.fit(X[:800], labels[:800]).score(X[800:], labels[800:]) > 0.95
    True
    """

    _has_labels = True
    classes_: Array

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
        class_weight: dict[Any, float] | str | None = None,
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
        y : array-like of shape (n_samples,)
            The labels, of any type.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative factors on each row's loss. Whole numbers give the same fit as
            repeated rows.
        groups : array-like of shape (n_samples,), default=None
            Labels of any type. Rows with one label, such as a subject's, are held out
            together, and the model is chosen for rows of a new group. Without them,
            the fit looks for near copies and for neighbours that share their noise.

        Returns
        -------
        self : NonOverlappingCNNClassifier
            The fitted estimator.
        """
        return self._fit(X, y, sample_weight, groups)

    @available_if(can_stream)
    @with_callbacks
    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None
    ) -> Self:
        """Learn from one more batch, as the regressor does.

        Parameters
        ----------
        X : array-like or list of array-likes
            The batch, of any length.
        y : array-like of shape (n_samples,)
            Its labels.
        classes : array-like of shape (n_classes,), default=None
            Every label that will ever come. The first call needs it.
        sample_weight : array-like of shape (n_samples,), default=None
            As in `fit`, and on the same scale in every batch.

        Returns
        -------
        self : NonOverlappingCNNClassifier
            The updated estimator.
        """
        return self._partial_fit(X, y, sample_weight, classes=classes)

    def decision_function(self, X: Any) -> Any:
        """Give the raw prediction.

        Parameters
        ----------
        X : array-like or list of array-likes
            Rows of the kind that was fitted. A Dask collection gives a lazy result.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            With two classes, the log odds of the second; with more, the logits.
        """
        rows, predictor = self._query(X, "decision_function")
        n_outputs = len(predictor.formula.weights.intercept)
        raw = rows.concatenate(predictor.raw, (n_outputs,), predictor.width)
        return raw[:, 0] if n_outputs == 1 else raw

    def predict_proba(self, X: Any) -> Any:
        """Give the chance of each class.

        Parameters
        ----------
        X : array-like or list of array-likes
            The rows, as for `decision_function`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        rows, predictor = self._query(X, "predict_proba")
        return rows.concatenate(
            predictor.mean, tuple(self.classes_.shape), predictor.width
        )

    def predict_log_proba(self, X: Any) -> Any:
        """Give the logarithm of each class's chance, which stays finite.

        Parameters
        ----------
        X : array-like or list of array-likes
            The rows, as for `decision_function`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        rows, predictor = self._query(X, "predict_log_proba")
        logarithms = partial(_log_chances, predictor)
        return rows.concatenate(logarithms, tuple(self.classes_.shape), predictor.width)

    def predict(self, X: Any) -> Any:
        """Give the likeliest class.

        Parameters
        ----------
        X : array-like or list of array-likes
            The rows, as for `decision_function`.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from `classes_`.
        """
        rows, predictor = self._query(X)
        classes = to_numpy(self.classes_)
        chances = rows.concatenate(predictor.mean, classes.shape, predictor.width)
        if is_dask(chances):
            return chances.argmax(axis=1).map_blocks(classes.take, meta=classes[:0])
        index = namespace(chances).argmax(chances, axis=1)
        if classes.dtype.kind not in "biuf":  # No device holds text.
            return classes[to_numpy(index)]
        return take(beside(classes, index), index, axis=0)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy.

        Parameters
        ----------
        X : array-like or list of array-likes
            The rows. A Dask collection is scored on its workers.
        y : array-like of shape (n_samples,)
            The true labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights.

        Returns
        -------
        float
            The weighted share of rows whose class is predicted.
        """
        if (rows := self._scored_rows(X, y, sample_weight)) is None:
            return super().score(X, y, sample_weight)
        predictor, classes = self._predictor(), to_numpy(self.classes_)
        return score.accuracy(rows, predictor.mean, classes, predictor.width)

    def _targets(
        self, rows: Rows, reset: bool, **options: Any
    ) -> tuple[Training, Loss]:
        known = None if reset else self.classes_
        encoder = class_encoder(rows, known, self.class_weight, **options)
        self.classes_ = encoder.classes
        return Training(rows).then(encoder), LogLoss(n_classes=len(encoder.classes))


def _log_chances(predictor: Predictor, X: Array) -> Array:
    assert isinstance(predictor.loss, LogLoss)
    return predictor.loss.log_chances(predictor.raw(X))
