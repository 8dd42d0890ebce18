"""What a fitted model has learned, in your own names and units.

Results are on the raw scale: that of y, of its logarithm for the Poisson and gamma
losses, or of the classifier's `decision_function`. With several targets or quantiles,
or more than two classes, each gains a last axis for them.
"""

from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Bunch, check_scalar

from ._data.checks import refuse_infinity
from ._data.rows import Block, Rows, unlabelled
from ._data.threads import serial_blas
from ._estimators import storage
from ._inference.contributions import Attribution, sources
from ._inference.prediction import Predictor, Uncertainty
from ._inference.response import mean_response
from ._inference.slopes import slope_errors, total_slopes
from ._inspection.names import Variable
from ._inspection.subject import (
    Subject,
    count_rows,
    read_columns,
    subject_of,
    take_rows,
    with_columns,
)
from ._typing import Array

__all__ = ["mean_slopes", "patch_contributions", "response_curve"]

_N_VALUES = 40
_ROWS_FOR_ERRORS = 300
_TAIL = 0.005


class _Curve(Bunch):
    @property
    def values(self) -> Array:
        """In a plain Bunch, the method of a dict would hide this key."""
        return self["values"]


def patch_contributions(model: Any, X: Any) -> Bunch:
    """Split each raw prediction exactly among the row's patches and controls.

    Each part is measured from its training mean. A kernel's peak counts toward the
    patch where it occurs. A column's linear effect is shared evenly among the patches
    that read it.

    Parameters
    ----------
    model : estimator
        A fitted regressor or classifier, a Pipeline that ends in one, or a search.
    X : array-like or list of array-likes
        Rows, as `model.predict` takes them. A Dask collection gives lazy results.

    Returns
    -------
    Bunch
        patches : ndarray of shape (n_samples, n_patches)
            For a list of bags, a list with one array for each.
        controls : ndarray of shape (n_samples, n_controls)
            What each control adds.
        baseline : float
            The mean raw prediction in training. With a row's parts, it adds up to that
            row's raw prediction.

    Examples
    --------
    >>> import numpy as np
    >>> from sknocnn import NonOverlappingCNNRegressor
    >>> from sknocnn.datasets import make_planted_cnn
    >>> from sknocnn.inspection import patch_contributions
    >>> X, y, _ = make_planted_cnn(activation="relu", random_state=0)
    >>> model = NonOverlappingCNNRegressor(2, 5, "relu", random_state=0).fit(X, y)
    >>> parts = patch_contributions(model, X)
    >>> np.allclose(parts.baseline + parts.patches.sum(axis=1), model.predict(X))
    True
    """
    subject = subject_of(model)
    rows, predictor = subject.estimator._query(subject.transform(X))
    attribution = subject.attribution
    layout, baseline = attribution.layout, attribution.baseline
    output: Any = slice(None) if subject.has_output_axis else 0
    patches: Any
    if layout.is_ragged:
        by_bag = partial(_bag_parts, attribution, predictor)
        bags, blocks = rows.reduce(by_bag, width=predictor.width)
        patches, controls = [bag[:, output] for bag in bags], np.concatenate(blocks)
    else:
        shape = layout.n_patches + layout.n_controls, len(baseline)
        by_row = partial(_row_parts, attribution, predictor)
        both = rows.concatenate(by_row, shape, predictor.width)
        patches = both[:, : layout.n_patches, output]
        controls = both[:, layout.n_patches :]
    return Bunch(
        patches=patches, controls=controls[:, :, output], baseline=baseline[output]
    )


def response_curve(
    model: Any,
    X: Any,
    variable: Any,
    *,
    values: ArrayLike | None = None,
    max_rows: int = 1000,
) -> Bunch:
    """The mean change in the raw prediction when a variable takes each value.

    The variable takes the value in every patch at once, and all else stays as it is in
    X. Gaps in X are filled with their expected values.

    Parameters
    ----------
    model : estimator
        A fitted regressor or classifier, a Pipeline that ends in one, or a search.
    X : array-like or list of array-likes
        The rows to average over, as `model.predict` takes them.
    variable : str or int
        A position within the patch, where controls follow the last, or a name. "temp"
        names the columns "temp_0", "temp_lag1" or ("temp", 2), and a bag's channel. The
        whole label of a column names that column alone.
    values : array-like of shape (n_values,), default=None
        By default, 40 values that span the middle 99% of those in X, or all that occur
        if those are fewer. They are in the units of X, unless a step of a Pipeline
        replaced the column with one of another name, or does not name its output.
    max_rows : int, default=1000
        Of a longer X, a fixed random sample is read. `std` allows for that.

    Returns
    -------
    Bunch
        values : ndarray of shape (n_values,)
            The values.
        effect : ndarray of shape (n_values,)
            The mean raw prediction at each value, less that of X as it is.
        std : ndarray of shape (n_values,)
            The standard error of `effect`. A 95% band is 1.96 times as wide each way.
        by_patch : ndarray of shape (n_values, n_patches)
            Each patch's part of `effect`. Bags have one column; a control's are zero.
        name : str
            The variable's name.
        observed : ndarray
            Its values in the rows that were read.

    Examples
    --------
    >>> import numpy as np
    >>> from sknocnn import NonOverlappingCNNRegressor
    >>> from sknocnn.inspection import response_curve
    >>> X = np.random.default_rng(0).uniform(-2, 2, (500, 3))
    >>> model = NonOverlappingCNNRegressor(1, 1, "relu", random_state=0)
    >>> model = model.fit(X, X.clip(0).sum(axis=1))
    >>> curve = response_curve(model, X, 0, values=[-1, 0, 1])
    >>> np.diff(curve.effect).round(3) + 0
    array([0., 3.])
    """
    check_scalar(max_rows, "max_rows", Integral, min_val=1)
    subject, n_rows = subject_of(model), count_rows(X)
    found = subject.names(X).variable(variable)
    given = take_rows(X, index := _some_rows(n_rows, max_rows))
    rows, observed, alter = _alteration(subject, given, found)
    observed = observed[~np.isnan(observed)]
    grid = _grid(observed, found.name) if values is None else _checked(values)

    estimator = subject.estimator
    fitted = storage.load_model(estimator._state)
    uncertainty = Uncertainty(fitted, estimator._predictor())
    with serial_blas():
        response = mean_response(
            subject.attribution,
            uncertainty,
            rows,
            map(alter, grid),
            1 - len(index) / n_rows,
        )
    output: Any = slice(None) if subject.has_output_axis else 0
    arrays = {name: part[..., output] for name, part in response._asdict().items()}
    return _Curve(values=grid, **arrays, name=found.name, observed=observed)


def mean_slopes(model: Any, X: Any) -> Bunch:
    """The mean derivative of the raw prediction by each cell of a row.

    It says which wavelengths, steps or pixels matter, and which way. An effect that
    rises as often as it falls has a mean slope near zero.

    Parameters
    ----------
    model : estimator
        A fitted regressor or classifier, a Pipeline that ends in one, or a search. In a
        Pipeline, the cells are those that reach the last step.
    X : array-like or list of array-likes
        The rows to average over, as `model.predict` takes them. Gaps are filled first.

    Returns
    -------
    Bunch
        slopes : ndarray shaped as one row of X
            For a list of bags there is one for each channel, averaged over all steps.
        std : ndarray of the same shape
            The standard errors of `slopes`; NaN past 8,000 parameters.

    Examples
    --------
    >>> import numpy as np
    >>> from sknocnn import NonOverlappingCNNRegressor
    >>> from sknocnn.inspection import mean_slopes
    >>> X = np.random.default_rng(0).uniform(-1, 1, (2000, 4))
    >>> y = (X.reshape(-1, 2, 2) @ [2, -1]).clip(0).sum(axis=1)
    >>> model = NonOverlappingCNNRegressor(1, 2, "relu", random_state=0).fit(X, y)
    >>> mean_slopes(model, X).slopes.round(1)
    array([ 1. , -0.5,  1. , -0.5])
    """
    subject, n_rows = subject_of(model), count_rows(X)
    estimator = subject.estimator
    rows, predictor = estimator._query(subject.transform(X))
    totals, count = rows.reduce(partial(_slopes, predictor), width=predictor.width)
    some = take_rows(X, _some_rows(n_rows, _ROWS_FOR_ERRORS))
    filled = predictor.gaps(unlabelled(_read(subject, some))).X
    uncertainty = Uncertainty(storage.load_model(estimator._state), predictor)
    with serial_blas():
        errors = slope_errors(uncertainty, filled)
    shape = *filter(None, estimator._row_shape), *[-1] * subject.has_output_axis
    return Bunch(slopes=(totals / count).reshape(shape), std=errors.reshape(shape))


def _slopes(predictor: Predictor, block: Block) -> tuple[Array, int]:
    refuse_infinity(predictor.formula.layout.cells(block.X).values)
    return total_slopes(predictor.formula, predictor.gaps(block).X)


def _some_rows(n_rows: int, most: int) -> Array:
    return np.sort(np.random.default_rng(0).choice(n_rows, min(n_rows, most), False))


def _read(subject: Subject, given: Any) -> Array:
    rows: Rows = subject.estimator._query(subject.transform(given))[0]
    return np.concatenate(rows.reduce(lambda block: ([block.X],))[0])


def _row_parts(attribution: Attribution, predictor: Predictor, X: Array) -> Array:
    patches, controls = attribution.over_gaps(predictor, X)
    return np.hstack([patches.reshape(len(X), -1, patches.shape[1]), controls])


def _bag_parts(
    attribution: Attribution, predictor: Predictor, block: Block
) -> tuple[list[Array], list[Array]]:
    patches, controls = attribution.over_gaps(predictor, block.X)
    ends = np.cumsum(attribution.layout.groups(block.X).lengths)
    return np.split(patches, ends[:-1]), [controls]


def _alteration(
    subject: Subject, given: Any, variable: Variable
) -> tuple[Array, Array, Callable[[float], Array]]:
    """The complete rows, the variable's values, and the rows at another value of it."""
    layout, estimator = subject.attribution.layout, subject.estimator
    rows = _read(subject, given)
    seen = layout.cells(rows).values.astype(float)
    refuse_infinity(seen)
    rows = storage.load_gaps(estimator._state)(unlabelled(rows)).X
    cells, is_meant = layout.cells(rows), np.zeros(seen.shape, bool)
    if variable.entry is None:
        is_meant[:, variable.columns] = True
    else:
        is_meant.flat[np.setdiff1d(sources(layout, rows)[:, variable.entry], -1)] = True

    def in_cells(value: float) -> Array:
        altered = np.where(is_meant, np.float64(value), cells.values)
        return layout.from_cells(cells._replace(values=altered))

    if subject.origins is None or (subject.origins[variable.columns] < 0).any():
        return rows, seen[is_meant], in_cells
    columns = np.unique(subject.origins[variable.columns])

    def before_the_steps(value: float) -> Array:
        changed = with_columns(given, columns, value)
        altered = _read(subject, changed).reshape(seen.shape)
        return np.where(np.isnan(altered), cells.values, altered)

    return rows, read_columns(given, columns).ravel(), before_the_steps


def _grid(observed: Array, name: str) -> Array:
    if not len(observed):
        raise ValueError(f"{name} is missing throughout X. Pass values.")
    distinct = np.unique(observed)
    if len(distinct) <= _N_VALUES:
        return distinct
    low, high = np.quantile(observed, [_TAIL, 1 - _TAIL])
    if low == high:
        low, high = distinct[0], distinct[-1]
    return np.linspace(low, high, _N_VALUES)


def _checked(values: ArrayLike) -> Array:
    grid = np.array(values, dtype=float)
    if grid.ndim != 1 or not len(grid) or not np.isfinite(grid).all():
        raise ValueError(f"values must be a list of finite numbers, got {values!r}.")
    return grid
