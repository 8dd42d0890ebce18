"""The quantities of Zhong, Song and Dhillon (2017), for the plain architecture."""

from numbers import Integral, Real
from typing import Any, NamedTuple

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
from ._quadrature import gaussian_rule
from ._strategy.settings import Settings
from ._strategy.subsample import prepare
from ._typing import Array
from .activations import Activation, get_activation

__all__ = [
    "condition_numbers",
    "empirical_hessian",
    "population_hessian",
    "rho",
    "tensor_init",
]


class ConditionNumbers(NamedTuple):
    kappa: float
    lambda_: float


def rho(activation: str | Activation, sigma: float = 1.0) -> float:
    """The activation's constant ρ(σ), which sets the scale of the least curvature.

    With z ~ N(0, 1), α_q = E[φ'(σz) z^q] and β_q = E[φ'(σz)² z^q], it is the least of
    β0 − α0² − α1², β2 − α1² − α2², α0 α2 − α1² and α0², clipped at zero.

    Parameters
    ----------
    activation : str or Activation
        The activation φ.
    sigma : float, default=1.0
        The norm of a kernel.

    Returns
    -------
    float
        ρ(σ). The paper's guarantees need it to be positive.

    Examples
    --------
    >>> from sknocnn.theory import rho
    >>> round(rho("relu"), 6), rho("quadratic")
    (0.090845, 0.0)
    """
    activation = get_activation(activation)
    check_scalar(sigma, "sigma", Real, min_val=0, include_boundaries="neither")
    z, weight = gaussian_rule(np.divide(activation.kinks, sigma))
    slope = 1.0 * activation.derivative(sigma * z)
    powers = np.vander(z, 3, increasing=True)
    a0, a1, a2 = (weight * slope) @ powers
    b0, _, b2 = (weight * slope**2) @ powers
    least = min(b0 - a0**2 - a1**2, b2 - a1**2 - a2**2, a0 * a2 - a1**2, a0**2)
    return float(least) if least > 1e-13 * b0 else 0.0


def condition_numbers(coef: ArrayLike) -> ConditionNumbers:
    """The paper's two measures of how far kernels are from orthonormal.

    Parameters
    ----------
    coef : array-like of shape (n_kernels, kernel_size)
        The kernels, with singular values σ_1 ≥ … ≥ σ_t.

    Returns
    -------
    kappa : float
        σ_1 / σ_t.
    lambda_ : float
        The product of all σ_i / σ_t. Both are infinite for dependent kernels.

    Examples
    --------
    >>> from sknocnn.theory import condition_numbers
    >>> condition_numbers([[3, 0, 0], [0, 2, 0], [0, 0, 1]])
    ConditionNumbers(kappa=3.0, lambda_=6.0)
    """
    kernels = check_array(coef, dtype=float, input_name="coef")
    if np.linalg.matrix_rank(kernels) < len(kernels):
        return ConditionNumbers(np.inf, np.inf)
    values = np.linalg.svd(kernels, compute_uv=False)
    return ConditionNumbers(
        float(values[0] / values[-1]), float(np.prod(values / values[-1]))
    )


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


def population_hessian(
    coef: ArrayLike, n_patches: int, activation: str | Activation
) -> Array:
    """The Hessian of the expected risk at the true kernels, for Gaussian rows.

    With r patches, z ~ N(0, I) and μ_j = E[φ'(w_j·z) z], block (j, l) is
    r E[φ'(w_j·z) φ'(w_l·z) z zᵀ] + r(r − 1) μ_j μ_lᵀ. It is computed by quadrature.

    Parameters
    ----------
    coef : array-like of shape (n_kernels, kernel_size)
        The true kernels.
    n_patches : int
        The number of patches in a row.
    activation : str or Activation
        The activation φ.

    Returns
    -------
    ndarray of shape (coef.size, coef.size)
        Its rows and columns follow ``coef.ravel()``.

    Examples
    --------
    >>> from sknocnn.theory import population_hessian
    >>> population_hessian([[1.0, 0.0]], 1, "relu").round(6) + 0
    array([[0.5, 0. ],
           [0. , 0.5]])
    """
    kernels = check_array(coef, dtype=float, input_name="coef")
    check_scalar(n_patches, "n_patches", Integral, min_val=1)
    activation = get_activation(activation)
    count, size = kernels.shape
    hessian, means = np.empty((count, size, count, size)), np.empty((count, size))
    for j, kernel in enumerate(kernels):
        norm = np.linalg.norm(kernel) + 1e-300
        z, weight = gaussian_rule(np.divide(activation.kinks, norm))
        means[j] = (weight * activation.derivative(norm * z)) @ z * kernel / norm
        for other in range(j, count):
            block = _slope_moment(kernel, kernels[other], activation)
            hessian[j, :, other] = hessian[other, :, j] = block
    shared = n_patches * (n_patches - 1) * np.outer(means, means)
    return n_patches * hessian.reshape(shared.shape) + shared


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


def _slope_moment(first: Array, second: Array, activation: Activation) -> Array:
    """E[φ'(first·z) φ'(second·z) z zᵀ], by integration in the kernels' plane."""
    # In this basis first·z = a·u and second·z = b·u + c·v. The padding leaves room
    # for a plane when a kernel has one entry.
    plane, ((a, b), (_, c)) = np.linalg.qr(np.pad([first, second], ((0, 0), (0, 1))).T)
    kinks = np.asarray(activation.kinks, dtype=float)
    a, b, c = (value or 1e-300 for value in (a, b, c))
    u, u_weight = gaussian_rule(np.concatenate([kinks / a, kinks / b]))
    v, v_weight = gaussian_rule((kinks - b * u[:, None]) / c)
    inner = v_weight * activation.derivative(b * u[:, None] + c * v)
    outer = u_weight * activation.derivative(a * u)
    flat, linear, square = inner.sum(1), (inner * v).sum(1), (inner * v * v).sum(1)
    mixed, mass = outer @ (u * linear), outer @ flat
    within = np.array([[outer @ (u * u * flat), mixed], [mixed, outer @ square]])
    plane = plane[:-1]
    return mass * np.eye(len(first)) + plane @ (within - mass * np.eye(2)) @ plane.T
