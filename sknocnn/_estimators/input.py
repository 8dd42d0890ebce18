"""From what users pass to checked rows. Values are checked later, block by block."""

import re
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.utils.validation import column_or_1d

from .._data.bags import as_bags, is_bags
from .._data.checks import require_columns
from .._data.convert import as_groups, as_numbers, as_values, is_dask, refuse_lazy
from .._data.device_rows import DeviceRows, on_device
from .._data.rows import ArrayRows, Block, Rows, unlabelled
from .._device import Place, beside, cast, is_foreign, place_of, to_numpy
from .._typing import Array
from .columns import check_labels, check_shape, first_frame

# What `training_rows` records on the estimator.
INPUT_ATTRIBUTES = (
    "n_features_in_",
    "feature_names_in_",
    "_column_labels",
    "_row_shape",
)


def training_rows(
    estimator: Any,
    X: Any,
    y: Any,
    weight: Any,
    reset: bool,
    labels: bool = False,
    groups: Any = None,
) -> Rows:
    """Also records, or checks, the shape and column labels of X on `estimator`.

    y becomes floats, unless it holds class `labels`.
    """
    if y is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is "
            "None."
        )
    if np.isscalar(weight) or getattr(weight, "ndim", None) == 0:
        weight = as_values([to_numpy(weight)], "sample_weight").item()
    groups = as_groups(groups)
    features = _features(estimator, X, reset)
    if is_dask(X):
        from .._data.dask_input import paired

        return paired(X, features, y, weight, groups, labels)

    place = place_of(X)
    if place and not place.has_double:  # Sampling keys and exact fits need it.
        place, features = None, to_numpy(features)
    n_rows = features.shape[0]
    y = _vector(y, "y", n_rows, place, labels)
    if isinstance(weight, float):
        weight = beside(np.full(n_rows, weight), features)
    elif weight is not None:
        weight = _vector(weight, "sample_weight", n_rows, place)
    if groups is not None:
        groups = _vector(groups, "groups", n_rows, None, labels=True)
    return (DeviceRows if place else ArrayRows)(Block(features, y, weight, groups))


def query_rows(estimator: Any, X: Any) -> Rows:
    """Rows to predict for."""
    features = _features(estimator, X, reset=False)
    if is_dask(X):
        from .._data.dask_input import query

        return query(features)
    return (DeviceRows if is_foreign(features) else ArrayRows)(unlabelled(features))


def exposed_rows(estimator: Any, X: Any, exposure: Any) -> Rows:
    """Rows to predict for, with their exposures in place of y."""
    try:
        require_columns(np.shape(exposure), "exposure", are_labels=False)
        return training_rows(estimator, X, exposure, None, reset=False)
    except ValueError as error:
        cause = re.sub(r"\by\b", "exposure", str(error))
        raise ValueError(cause) from error


def require_default_output(estimator: Any, X: Any) -> None:
    """For `transform`, whose lazy result scikit-learn would compute to wrap it."""
    if not is_dask(X):
        return
    own = getattr(estimator, "_sklearn_output_config", {})
    output = own.get("transform", get_config()["transform_output"])
    if output != "default":
        raise ValueError(
            f'set_output(transform="{output}") cannot hold the lazy result that '
            f"{type(estimator).__name__} gives for Dask input. Use "
            'set_output(transform="default"), or compute X first.'
        )


def _features(estimator: Any, X: Any, reset: bool) -> Any:
    """X in its own dtype and memory order: blocks are converted as they are read."""
    if sparse.issparse(X):
        raise TypeError(
            "Sparse X is not supported, since patches are dense. Use X.toarray()."
        )
    refuse_lazy(X, "X")
    # Labels are checked before the shape: a wrong column explains the rest.
    if is_dask(X):
        from .._data import dask_input

        check_labels(estimator, getattr(X, "_meta", None), reset)
        array = dask_input.features(X)
    elif place := place_of(X):
        check_labels(estimator, X, reset)
        array = on_device(X, place, "X")
    elif is_bags(X, not reset and None in getattr(estimator, "_row_shape", ())):
        kinds = dict(zip(map(type, X), X, strict=True)).values()  # A bag of each type.
        if any(map(place_of, kinds)):
            raise TypeError(
                "Bags on a device are not supported. Pass a list of NumPy arrays, or "
                "stack bags of one length into a 3-D array."
            )
        bags = as_bags(X)
        check_labels(
            estimator,
            first_frame(X) if any(hasattr(k, "columns") for k in kinds) else None,
            reset,
        )
        check_shape(estimator, (None, bags[0].shape[1]), reset)
        return bags
    else:
        check_labels(estimator, X, reset)
        array = as_numbers(X, "X", ensure_2d=True, estimator=estimator)
    shape = array.shape[1:]
    if not 1 <= len(shape) <= 3 or not all(size > 0 for size in shape):
        raise ValueError(
            f"X has shape {tuple(array.shape)}, but {type(estimator).__name__} reads "
            "(rows, features), (rows, steps, channels) or (rows, height, width, "
            "channels), of known and positive sizes. Reshape your data to one of them."
        )
    check_shape(estimator, tuple(map(int, shape)), reset)
    return array


def _vector(
    values: Any, name: str, n_rows: int, place: Place | None, labels: bool = False
) -> Array:
    """Everything follows X, to its `place` or to the host."""
    if is_dask(values):
        from .._data.dask_input import computed

        values = computed(values)
    if not (place and place_of(values) and values.shape[1:] != (1,)):
        values = as_values(to_numpy(values), name, labels)
    require_columns(tuple(values.shape), name, labels)
    if values.shape[1:] == (1,):
        values = column_or_1d(values, warn=name == "y", input_name=name)
    if place:
        values = on_device(values, place, name)
        values = values if labels else cast(values)
    if values.shape[0] != n_rows:
        raise ValueError(
            f"Found inconsistent numbers of samples: X has {n_rows} rows, but {name} "
            f"has {values.shape[0]}."
        )
    return values
