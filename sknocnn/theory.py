"""The quantities of Zhong, Song and Dhillon (2017), for the plain architecture."""

from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array, check_scalar, check_X_y

from ._data.layout import Layout
from ._data.rows import ArrayRows, Block
from ._data.threads import serial_blas
from ._data.training import Training
from ._estimators.parameters import make_seed
from ._estimators.shapes import make_layout
from ._fit.limits import check_size
from ._fit.problem import draw, prepare
from ._fit.settings import Monitor, Settings
from ._fit.starts import Starts
from ._inference.hessian import full_pass
from ._landscape.population import (
    condition_numbers,
    population_gradient,
    population_hessian,
    population_risk,
    rho,
)
from ._model.formula import to_formula
from ._model.frame import identity_frame
from ._model.losses import SquaredError
from ._model.network import PlainNetwork
from ._optim.objective import PassingRows
from ._typing import Array
from .activations import Activation, get_activation

__all__ = [
    "condition_numbers",
    "empirical_hessian",
    "population_gradient",
    "population_hessian",
    "population_risk",
    "rho",
    "tensor_init",
]


def empirical_hessian(
    coef: ArrayLike,
    X: ArrayLike,
    y: ArrayLike,
    activation: str | Activation,
    *,
    stride: int | None = None,
) -> Array:
    """The exact Hessian of half the mean squared error, second-order term included.

    Parameters
    ----------
    coef : array-like of shape (n_kernels, kernel_size)
        The kernels at which to take it.
    X : array-like of shape (n_samples, n_features)
        The rows.
    y : array-like of shape (n_samples,)
        The target.
    activation : str or Activation
        The activation φ.
    stride : int, default=None
        The step between patches. By default they do not overlap.

    Returns
    -------
    ndarray of shape (coef.size, coef.size)
        Its rows and columns follow ``coef.ravel()``.
    """
    kernels = check_array(coef, dtype=float, input_name="coef")
    rows, layout, n_rows = _rows(X, y, kernels.shape[1], stride)
    settings, frame = _plain(layout, len(kernels), activation), identity_frame(layout)
    check_size(settings, "a Hessian")
    weights = {"sum": np.ones((len(kernels), 1)), "intercept": np.zeros((1, 1))}
    network = PlainNetwork(
        frame, settings.activation, frame.from_user(kernels), weights
    )
    source = PassingRows(rows, frame, settings.loss, n_rows, n_rows, n_rows, np.float64)
    return np.asarray(full_pass(network, source).hessian)


def tensor_init(
    X: ArrayLike,
    y: ArrayLike,
    n_kernels: int,
    kernel_size: int,
    activation: str | Activation,
    *,
    stride: int | None = None,
    random_state: Any = 0,
) -> Array:
    """Estimate the kernels by the tensor method alone, from moments of all rows.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The rows.
    y : array-like of shape (n_samples,)
        The target.
    n_kernels : int
        The number of kernels. Those past `kernel_size`, or past 32, are random.
    kernel_size : int
        The number of features in a patch.
    activation : str or Activation
        The activation φ.
    stride : int, default=None
        The step between patches. By default they do not overlap.
    random_state : int, Generator, RandomState or None, default=0
        Seeds the decomposition.

    Returns
    -------
    ndarray of shape (n_kernels, kernel_size)
        The kernels, with their signs and norms.

    Examples
    --------
    >>> from sknocnn.datasets import make_planted_cnn
    >>> from sknocnn.metrics import recovery_error
    >>> from sknocnn.theory import tensor_init
    >>> X, y, coef = make_planted_cnn(20_000, activation="relu", random_state=0)
    >>> recovery_error(coef, tensor_init(X, y, 2, 5, "relu")) < 0.1
    True
    """
    check_scalar(n_kernels, "n_kernels", Integral, min_val=1)
    rows, layout, n_rows = _rows(X, y, kernel_size, stride)
    settings = _plain(layout, n_kernels, activation)
    with serial_blas(), np.errstate(all="ignore"):
        drawn = draw(rows, settings, Monitor(), make_seed(random_state), n_rows)
        problem = prepare(
            drawn.without(drawn.wild, n_rows) if drawn.has_wild_cells else drawn
        )
        network = Starts(problem, n_kernels).plain(problem.compared)
    return to_formula(network, problem.loss).coef


def _rows(
    X: ArrayLike, y: ArrayLike, kernel_size: int, stride: int | None
) -> tuple[Training, Layout, int]:
    features, target = check_X_y(X, y, y_numeric=True)
    rows = Training(ArrayRows(Block(features, target.astype(float)[:, None])))
    return (
        rows,
        make_layout(features.shape[1:], kernel_size, stride=stride),
        len(target),
    )


def _plain(layout: Layout, n_kernels: int, activation: str | Activation) -> Settings:
    terms = frozenset({"sum"}), frozenset[str]()
    settings = Settings(
        layout, get_activation(activation), SquaredError(), n_kernels, *terms
    )
    check_size(settings)
    return settings
