"""From what users pass to checked rows. Values are checked later, block by block."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array
from sklearn.utils.validation import column_or_1d, validate_data

from ._data.rows import ArrayRows, Block, Rows
from ._typing import Array


def training_rows(estimator: Any, X: Any, y: Any, weight: Any, reset: bool) -> Rows:
    """Also records, or checks, the width and column names of X on `estimator`."""
    if y is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is "
            "None."
        )
    if np.isscalar(weight):
        weight = None if weight > 0 else np.full(len(y), weight)  # type: ignore[operator]
    if any(map(_is_dask, (X, y, weight))):
        from ._data import dask_rows

        X = _dask_features(estimator, X, reset)
        if weight is not None:
            weight = _dask_array(weight, "sample_weight")
        return dask_rows.align(X, _dask_array(y, "y"), weight)

    X = _features(estimator, X, reset)
    if weight is not None:
        weight = _vector(weight, "sample_weight", len(X))
    return ArrayRows(Block(X, _vector(y, "y", len(X)), weight))


def query_rows(estimator: Any, X: Any) -> Rows:
    """Rows to predict for."""
    if _is_dask(X):
        from ._data import dask_rows

        X = _dask_features(estimator, X, reset=False)
        return dask_rows.DaskRows(dask_rows.whole_rows(X))
    X = _features(estimator, X, reset=False)
    return ArrayRows(Block(X, X[:, :0]))


def _is_dask(data: Any) -> bool:
    return hasattr(type(data), "__dask_graph__")


def _features(estimator: Any, X: Any, reset: bool) -> Array:
    """X in its own dtype and memory order: blocks are converted as they are read."""
    if sparse.issparse(X):
        raise TypeError(
            "Sparse X is not supported, since patches are dense. Use X.toarray()."
        )
    array = X
    if not reset and _is_clean(X, 2) and _is_expected(estimator, X):
        return np.asarray(X)
    if not _is_clean(X, 2):
        if hasattr(X, "columns"):  # Names first: a wrong column explains the rest.
            validate_data(estimator, X, reset=reset, skip_check_array=True)
        array = _numeric(X, "X", allow_nd=True, estimator=estimator)
        _require_matrix(array.shape)
    if array is X or not hasattr(X, "columns"):
        validate_data(estimator, array, reset=reset, skip_check_array=True)
    return np.asarray(array)


def _dask_array(data: Any, name: str) -> Any:
    from ._data.dask_rows import to_array

    if not _is_dask(data):
        data = _numeric(data, name, ensure_2d=False, allow_nd=True)
    return to_array(data, name)


def _dask_features(estimator: Any, X: Any, reset: bool) -> Any:
    array = _dask_array(X, "X")
    _require_matrix(array.shape)
    header = np.empty((1, array.shape[1]))
    if hasattr(X, "columns"):
        header = X._meta_nonempty if _is_dask(X) else X
    validate_data(estimator, header, reset=reset, skip_check_array=True)
    return array


def _vector(values: Any, name: str, n_rows: int) -> Array:
    if not _is_clean(values, 1):
        values = _numeric(values, name, ensure_2d=False)
        values = column_or_1d(values, warn=name == "y", input_name=name)
    if len(values) != n_rows:
        raise ValueError(
            f"Found inconsistent numbers of samples: X has {n_rows} rows, but {name} "
            f"has {len(values)}."
        )
    return np.asarray(values, dtype=float)


def _is_clean(data: Any, ndim: int) -> bool:
    """Whether `check_array`, which costs more than a small prediction, has no work."""
    return (
        type(data) in (np.ndarray, np.memmap)
        and data.ndim == ndim
        and data.dtype.kind in "biuf"
        and data.size > 0
    )


def _is_expected(estimator: Any, X: Array) -> bool:
    is_named = hasattr(estimator, "feature_names_in_")
    return X.shape[1] == estimator.n_features_in_ and not is_named


def _numeric(data: Any, name: str, **options: Any) -> Array:
    if np.ma.isMaskedArray(data):
        data = np.ma.filled(data.astype(float), np.nan)
    try:
        array = check_array(data, ensure_all_finite=False, input_name=name, **options)
        if array.dtype.kind in "mM":
            raise np.exceptions.DTypePromotionError
        return array if array.dtype.kind in "biuf" else array.astype(float)
    except np.exceptions.DTypePromotionError as error:
        raise ValueError(
            f"{name} holds dates or durations, which have no unit as numbers. Drop "
            "them, or convert them first, to days for example."
        ) from error
    except ValueError as error:
        if "string" not in str(error):
            raise
        raise ValueError(
            f"{name} holds strings, but must be numeric ({error}). Encode or drop them "
            "first, for example with sklearn.preprocessing.OneHotEncoder."
        ) from error


def _require_matrix(shape: tuple[int, ...]) -> None:
    if len(shape) == 2:
        return
    advice = "Reshape your data to one row for each sample."
    if len(shape) == 3:
        advice = (
            "Pass X.reshape(len(X), -1), with "
            f"kernel_size={shape[2]} if the axes are (sample, window, feature); with "
            f"input_shape={shape[1:]}, kernel_size=({shape[1]}, 1) if they are "
            f"(sample, variable, step); or with input_shape={shape[1:]} and "
            "kernel_size=(height, width) of a tile if they are images."
        )
    elif len(shape) == 4:
        advice = (
            f"For images with channels last, pass X.reshape(len(X), -1) with "
            f"input_shape={shape[1:]} and kernel_size=(height, width) of a tile."
        )
    raise ValueError(
        f"X must be 2-D, but is {len(shape)}-D with shape {shape}. {advice}"
    )
