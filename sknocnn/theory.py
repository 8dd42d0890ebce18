"""The quantities of Zhong, Song and Dhillon (2017), for the plain architecture."""

from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array, check_scalar, check_X_y

from ._curvature import exact_curvature, kernel_hessian
from ._data.layout import make_layout
from ._data.rows import ArrayRows, Block
from ._data.threads import serial_blas
from ._model import coefficients
from ._network import make_network
from ._parameters import make_seed
from ._population import (
    condition_numbers,
    population_gradient,
    population_hessian,
    population_risk,
    rho,
)
from ._strategy.settings import Settings
from ._strategy.subsample import prepare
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
    coef: ArrayLike, X: ArrayLike, y: ArrayLike, activation: str | Activation
) -> Array:
    """The exact Hessian of half the mean squared error, second-order term included.

    Parameters
    ----------
    coef : array-like of shape (n_kernels, kernel_size)
        The kernels at which to take it.
    X : array-like of shape (n_samples, n_patches * kernel_size)
        The rows.
    y : array-like of shape (n_samples,)
        The target.
    activation : str or Activation
        The activation φ.

    Returns
    -------
    ndarray of shape (coef.size, coef.size)
        Its rows and columns follow ``coef.ravel()``.
    """
    kernels = check_array(coef, dtype=float, input_name="coef")
    data = _block(X, y)
    settings = _plain(data, len(kernels), kernels.shape[1], activation)
    ones = np.ones((settings.layout.n_patches, len(kernels)))
    network = make_network(settings.activation, kernels, ones)
    parts = exact_curvature(network, settings.layout, ArrayRows(data))
    return kernel_hessian(*parts).reshape(kernels.size, kernels.size)


def tensor_init(
    X: ArrayLike,
    y: ArrayLike,
    n_kernels: int,
    kernel_size: int,
    activation: str | Activation,
    *,
    random_state: Any = 0,
) -> Array:
    """Estimate the kernels by the tensor method alone, from moments of all rows.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_patches * kernel_size)
        The rows.
    y : array-like of shape (n_samples,)
        The target.
    n_kernels : int
        The number of kernels. Those past `kernel_size`, or past 32, are random.
    kernel_size : int
        The number of features in a patch.
    activation : str or Activation
        The activation φ.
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
    data = _block(X, y)
    settings = _plain(data, n_kernels, kernel_size, activation)
    with serial_blas(), np.errstate(all="ignore"):
        starts = prepare(
            ArrayRows(data), settings, make_seed(random_state), n_moments=len(data.y)
        )
        network = starts("plain")
    return coefficients(network, starts.space.frame(network), np.arange(n_kernels)).coef


def _block(X: ArrayLike, y: ArrayLike) -> Block:
    features, target = check_X_y(X, y, y_numeric=True)
    return Block(features, target.astype(float))


def _plain(
    data: Block, n_kernels: int, kernel_size: int, activation: str | Activation
) -> Settings:
    layout = make_layout(data.X.shape[1], kernel_size)
    settings = Settings(
        layout, get_activation(activation), n_kernels, architecture="plain"
    )
    settings.check_size()
    return settings
