"""Record the shape of a row and the labels of its columns, and hold later X to them."""

from math import prod
from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from .._data.rows import Shape

_MOST_LISTED = 5


def check_shape(estimator: Any, shape: Shape, reset: bool) -> None:
    """Record or check `_row_shape` and `n_features_in_`."""
    name, fitted = type(estimator).__name__, getattr(estimator, "_row_shape", shape)
    n_features = prod(size for size in shape if size is not None)
    if reset:
        estimator._row_shape, estimator.n_features_in_ = shape, n_features
    elif shape != fitted and not len(shape) == len(fitted) == 1:
        raise ValueError(
            f"X is {_describe(shape)}, but {name} was fitted on {_describe(fitted)}."
        )
    elif n_features != estimator.n_features_in_:
        raise ValueError(
            f"X has {n_features} features, but {name} is expecting "
            f"{estimator.n_features_in_} features as input."
        )


def check_labels(estimator: Any, X: Any, reset: bool) -> None:
    """Record or check `feature_names_in_`, or `_column_labels` if not all are strings.

    scikit-learn ignores those, and would let reordered columns through.
    """
    labels = _labels(X)
    is_named = labels is not None and all(type(label) is str for label in _columns(X))
    names = getattr(estimator, "feature_names_in_", None)
    fitted = getattr(estimator, "_column_labels", None)
    if reset:
        estimator._column_labels = None if is_named else labels
    elif labels is not None and fitted is not None:
        return _require_same(labels, fitted)
    elif names is not None and labels and labels != tuple(range(len(labels))):
        _require_same(labels, tuple(names))  # pandas' default labels only warn.
    if is_named or names is not None:
        header = X if is_named else np.empty((1, 1))
        validate_data(
            estimator, header, reset=reset, skip_check_array=True, ensure_2d=False
        )


def first_frame(bags: Any) -> Any:
    """The first bag that has column labels, which all such bags must share."""
    first, expected = None, None
    for i, bag in enumerate(bags):
        labels = _labels(bag)
        if expected is None and labels is not None:
            first, expected = bag, labels
        elif labels not in (None, expected):
            raise ValueError(
                f"The bag at index {i} of X has the columns {labels}, but earlier ones "
                f"have {expected}. All must have the same, in the same order."
            )
    return first


def _describe(shape: Shape) -> str:
    if shape[0] is None:
        return f"a list of bags with {shape[1]} channels"
    sizes = ", ".join(map(str, shape))
    return f"a {len(shape) + 1}-D array of shape (n_samples, {sizes})"


def _columns(X: Any) -> Any:
    if hasattr(type(X), "column_names"):  # An Arrow table's `columns` are its data.
        return X.column_names
    return X.columns if hasattr(type(X), "columns") else None


def _labels(X: Any) -> tuple[Any, ...] | None:
    return None if _columns(X) is None else tuple(map(_plain, _columns(X)))


def _plain(label: Any) -> Any:
    """A value that equals itself, and that unpickles without pandas."""
    if isinstance(label, tuple):
        return tuple(map(_plain, label))
    if isinstance(label, np.generic) and label.dtype.kind in "biuf":
        label = label.item()
    return label if type(label) in (bool, int, float) and label == label else str(label)


def _require_same(labels: tuple[Any, ...], fitted: tuple[Any, ...]) -> None:
    """In the words of scikit-learn's error."""
    if labels == fitted:
        return
    details = ""
    for title, differing in (
        ("unseen at fit time", set(labels) - set(fitted)),
        ("seen at fit time, yet now missing", set(fitted) - set(labels)),
    ):
        if differing:
            listed = sorted(map(str, differing))
            if len(listed) > _MOST_LISTED:
                listed[_MOST_LISTED:] = ["..."]
            details += f"Feature names {title}:\n" + "".join(f"- {x}\n" for x in listed)
    raise ValueError(
        "The feature names should match those that were passed during fit.\n"
        + (details or "Feature names must be in the same order as they were in fit.\n")
    )
