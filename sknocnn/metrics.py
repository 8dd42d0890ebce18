"""How close estimated kernels are to the true ones."""

from bisect import bisect_left

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import orthogonal_procrustes
from scipy.optimize import linear_sum_assignment
from sklearn.utils import check_array

from ._typing import Array
from .activations import Activation, get_activation

__all__ = ["match_kernels", "recovery_error"]


def recovery_error(
    true_coef: ArrayLike, coef: ArrayLike, *, activation: str | Activation | None = None
) -> float:
    """The worst kernel's relative error, under the matching that makes it smallest.

    By default only the order of the kernels is forgiven, not their sign or scale.

    Parameters
    ----------
    true_coef : array-like of shape (n_true, patch_size)
        The true kernels, none of them zero.
    coef : array-like of shape (n_kernels, patch_size)
        The estimates. Spare ones are ignored. A missing one counts as a zero kernel,
        whose error is 1.
    activation : str or Activation, optional
        Also forgive this activation's symmetries, as :func:`match_kernels` does.
        A quadratic network depends only on ``coef.T @ coef``, so there the error is
        the lesser of that and the error after the best orthogonal mixing of the
        estimates.

    Returns
    -------
    float
        The largest ‖estimate − truth‖ / ‖truth‖ over the matched pairs.

    Examples
    --------
    >>> from sknocnn.metrics import recovery_error
    >>> recovery_error([[1, 0], [0, 2]], [[0, 3], [1, 0]])
    0.5
    >>> recovery_error([[1, 0], [0, 2]], [[0, 3], [1, 0]], activation="relu")
    0.0
    """
    truth, estimate = _check_kernels(true_coef, coef)
    phi = None if activation is None else get_activation(activation)
    error = _match(_pair_errors(truth, estimate, phi))[1].max()
    if phi is not None and phi.is_even and phi.degree == 2:
        error = min(error, _errors_after_mixing(truth, estimate).max())
    return float(error)


def match_kernels(
    true_coef: ArrayLike, coef: ArrayLike, *, activation: str | Activation | None = None
) -> tuple[Array, Array]:
    """Pair each true kernel with an estimate of its own.

    The matching has the least worst error, and among such the least total error.

    Parameters
    ----------
    true_coef : array-like of shape (n_true, patch_size)
        The true kernels, none of them zero.
    coef : array-like of shape (n_kernels, patch_size)
        The estimates.
    activation : str or Activation, optional
        Forgive the changes to one kernel that its output weight and the intercept can
        undo. Its sign is free if φ is even, or odd up to a constant: tanh, sigmoid,
        erf and quadratic. Its length is free if φ is homogeneous: relu, leaky_relu,
        squared_relu and quadratic. The error is then the sine of the angle, or 1 if
        the estimate points away.

    Returns
    -------
    index : ndarray of shape (n_true,)
        The row of `coef` for each true kernel. With too few estimates, an index of
        `n_kernels` or more means that none was left for it.
    errors : ndarray of shape (n_true,)
        ‖estimate − truth‖ / ‖truth‖ for each pair, and 1 where there is no estimate.

    Examples
    --------
    >>> from sknocnn.metrics import match_kernels
    >>> match_kernels([[1, 0], [0, 2]], [[0, -3], [1, 0]], activation="tanh")
    (array([1, 0]), array([0. , 0.5]))
    """
    truth, estimate = _check_kernels(true_coef, coef)
    phi = None if activation is None else get_activation(activation)
    return _match(_pair_errors(truth, estimate, phi))


def _check_kernels(true_coef: ArrayLike, coef: ArrayLike) -> tuple[Array, Array]:
    """Both as arrays, with a zero kernel for each missing estimate."""
    truth = check_array(true_coef, dtype=float, input_name="true_coef")
    estimate = check_array(coef, dtype=float, input_name="coef")
    if truth.shape[1] != estimate.shape[1]:
        raise ValueError(
            f"The true kernels have {truth.shape[1]} entries but the estimates have "
            f"{estimate.shape[1]}. Compare kernels of the same kernel_size."
        )
    if not np.linalg.norm(truth, axis=1).all():
        raise ValueError("A true kernel is zero, so its relative error is undefined.")
    return truth, _padded(estimate, len(truth))


def _padded(kernels: Array, count: int) -> Array:
    return np.pad(kernels, ((0, max(count - len(kernels), 0)), (0, 0)))


def _pair_errors(truth: Array, estimate: Array, activation: Activation | None) -> Array:
    """The relative error of every estimate (columns) for every true kernel (rows)."""
    factors = np.ones((len(truth), len(estimate)))
    if activation is not None:
        overlap = truth @ estimate.T
        if activation.is_odd or activation.is_even:
            factors[overlap < 0] = -1
        if activation.degree is not None:
            squares = np.sum(estimate**2, axis=1)
            factors *= (factors * overlap).clip(0) / np.where(squares, squares, 1)
    gaps = np.linalg.norm(truth[:, None] - factors[..., None] * estimate, axis=2)
    return gaps / np.linalg.norm(truth, axis=1, keepdims=True)


def _errors_after_mixing(truth: Array, estimate: Array) -> Array:
    mixing, _ = orthogonal_procrustes(estimate.T, _padded(truth, len(estimate)).T)
    mixed = (mixing.T @ estimate)[: len(truth)]
    return np.linalg.norm(mixed - truth, axis=1) / np.linalg.norm(truth, axis=1)


def _match(errors: Array) -> tuple[Array, Array]:
    def is_enough(limit: float) -> bool:
        too_far = errors > limit
        return not too_far[linear_sum_assignment(too_far)].any()

    # The matching with the least sum need not have the least maximum.
    limits = np.unique(errors).tolist()
    limit = limits[bisect_left(limits, True, key=is_enough)]
    rows, index = linear_sum_assignment(np.where(errors > limit, np.inf, errors))
    return index, errors[rows, index]
