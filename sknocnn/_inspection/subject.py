"""The fitted network inside a Pipeline or a search, and the way of X to it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_is_fitted

from .._data.convert import is_dask
from .._device import to_numpy
from .._estimators import storage
from .._estimators.attributes import user_formula
from .._estimators.base import BaseCNN
from .._estimators.summary import load_summary
from .._inference.contributions import Attribution
from .._inference.importances import Summary
from .._model.losses import Quantile
from .._typing import Array
from .names import Names


@dataclass(frozen=True)
class Subject:
    estimator: Any
    steps: tuple[Any, ...]  # The transformers before it.

    @cached_property
    def summary(self) -> Summary:
        return load_summary(self.estimator._state)

    @cached_property
    def attribution(self) -> Attribution:
        formula, state = user_formula(self.estimator), self.estimator._state
        return Attribution(
            formula, self.summary.means, state["padding"], storage.load_loss(state)
        )

    @property
    def loss_name(self) -> str:
        return storage.load_loss(self.estimator._state).name

    @property
    def has_output_axis(self) -> bool:
        return self.estimator.max_weights_.ndim > 1

    @property
    def outputs(self) -> list[Any]:
        """What names each: its class, its quantile's level, or its target's index."""
        loss = storage.load_loss(self.estimator._state)
        if isinstance(loss, Quantile) and loss.has_levels:
            return loss.quantile.tolist()
        targets = np.arange(loss.n_targets * loss.has_target_axis)
        return to_numpy(getattr(self.estimator, "classes_", targets)).tolist()

    def transform(self, X: Any) -> Any:
        for step in self.steps:
            X = step.transform(X)
        return to_numpy(X)

    def names(self, X: Any = None) -> Names:
        """X is as the user passes it. It may know labels that the steps dropped."""
        state = self.estimator._state
        layout = storage.with_padding(storage.load_layout(state), state["padding"])
        labels, origins = _labels(self.estimator), self.origins
        if origins is not None:
            outer = _labels(self.steps[0]) or _columns(X) or [None] * self._n_inputs
            inner = labels or self._names_out or [None] * len(origins)
            labels = [
                outer[origin] if origin >= 0 else own
                for origin, own in zip(origins, inner, strict=True)
            ]
        elif not self.steps:
            labels = labels or _columns(X)
        if labels is None or None in labels or labels == list(range(len(labels))):
            return Names(layout, None)
        return Names(layout, labels, getattr(getattr(X, "columns", None), "names", ()))

    @cached_property
    def origins(self) -> Array | None:
        """The user's column behind each that the network reads, or -1; if steps say."""
        if not self._names_out or len(self._names_out) != self.estimator.n_features_in_:
            return None
        places = {name: place for place, name in enumerate(self._names_in)}
        found = []
        for name in self._names_out:
            while name not in places and "__" in name:  # A ColumnTransformer's prefix.
                name = name.split("__", 1)[1]
            found.append(places.get(name, -1))
        return np.array(found)

    @property
    def _n_inputs(self) -> int:
        return getattr(self.steps[0], "n_features_in_", 0)

    @property
    def _names_in(self) -> list[str]:
        return _labels(self.steps[0]) or [f"x{i}" for i in range(self._n_inputs)]

    @cached_property
    def _names_out(self) -> list[str] | None:
        if not self.steps:
            return None
        names: Any = self._names_in
        for step in self.steps:
            try:
                names = list(map(str, step.get_feature_names_out(names or None)))
            except AttributeError:  # The step, or one inside it, names no output.
                return _labels(self.estimator)
        return names


def subject_of(model: Any) -> Subject:
    steps: list[Any] = []
    while not isinstance(model, BaseCNN):
        if isinstance(model, Pipeline):
            steps += [s for _, s in model.steps[:-1] if s not in (None, "passthrough")]
            model = model.steps[-1][1]
        elif isinstance(model, FrozenEstimator):
            model = model.estimator
        elif hasattr(model, "best_estimator_"):
            model = model.best_estimator_
        else:
            if hasattr(model, "refit"):
                check_is_fitted(model)
            raise TypeError(
                "Expected a sknocnn estimator, a Pipeline that ends in one, or a "
                f"refitted search over either, got {type(model).__name__}."
            )
    check_is_fitted(model)
    return Subject(model._on_host(), tuple(steps))


def count_rows(X: Any) -> int:
    if is_dask(X) and not hasattr(X, "columns"):
        X = X.copy().compute_chunk_sizes()
    return len(X)


def take_rows(X: Any, index: Array) -> Any:
    """In memory, and of the kind that X is. `index` rises."""
    if not is_dask(X):
        return _safe_indexing(X, index)
    if not hasattr(X, "columns"):
        return X.copy().compute_chunk_sizes()[index].compute()
    rows = take_rows(X.to_dask_array(), index)
    return type(X._meta)(rows, columns=X.columns)


def read_columns(X: Any, columns: Array) -> Array:
    table = X if hasattr(X, "shape") else np.array(X, dtype=object)
    return np.asarray(_safe_indexing(table, columns, axis=1), dtype=float)


def with_columns(X: Any, columns: Array, value: float) -> Any:
    """A copy of a table, with `value` throughout these columns."""
    filling = np.full(len(X), value)
    if hasattr(X, "with_columns"):  # Polars
        return X.with_columns(**{X.columns[column]: filling for column in columns})
    if hasattr(X, "set_column"):  # Arrow
        for column in map(int, columns):
            X = X.set_column(column, X.column_names[column], [filling])
    elif hasattr(X, "isetitem"):  # pandas
        X = X.copy()
        for column in columns:
            X.isetitem(column, filling)
    else:
        X = np.array(X, dtype=float if np.asarray(X).dtype.kind in "biuf" else object)
        X[:, columns] = value
    return X


def _labels(estimator: Any) -> list[Any] | None:
    names = getattr(estimator, "feature_names_in_", None)
    labels = getattr(estimator, "_column_labels", None) if names is None else names
    return None if labels is None else list(labels)


def _columns(X: Any) -> list[Any] | None:
    columns = getattr(X, "column_names", getattr(X, "columns", None))
    return None if columns is None else list(columns)
