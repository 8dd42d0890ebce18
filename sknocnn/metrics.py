"""How close estimated kernels are to the true ones."""

from bisect import bisect_left

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment
from sklearn.utils import check_array

from ._typing import Array

__all__ = ["recovery_error"]


def recovery_error(true_coef: ArrayLike, coef: ArrayLike) -> float:
    """The worst kernel's relative error, under the matching that makes it smallest.

    Only the order of the kernels is forgiven, not their sign or scale.

    Parameters
    ----------
    true_coef : array-like of shape (n_true, patch_size)
        The true kernels, none of them zero.
    coef : array-like of shape (n_kernels, patch_size)
        The estimates. Spare ones are ignored. A missing one counts as a zero kernel,
        whose error is 1.

    Returns
    -------
    float
        The largest ‖estimate − truth‖ / ‖truth‖ over the matched pairs.

    Examples
    --------
    >>> from sknocnn.metrics import recovery_error
    >>> recovery_error([[1, 0], [0, 2]], [[0, 3], [1, 0]])
    0.5
    """
    truth = check_array(true_coef, dtype=float, input_name="true_coef")
    estimate = check_array(coef, dtype=float, input_name="coef")
    return float(match_kernels(truth, estimate)[1].max())


def match_kernels(truth: Array, estimate: Array) -> tuple[Array, Array]:
    """For each true kernel, the index of its estimate and their relative error.

    An index past the end of `estimate` means that none was left for it.
    """
    if truth.shape[1] != estimate.shape[1]:
        raise ValueError(
            f"The true kernels have {truth.shape[1]} entries but the estimates have "
            f"{estimate.shape[1]}. Compare kernels of the same kernel_size."
        )
    norms = np.linalg.norm(truth, axis=1, keepdims=True)
    if not norms.all():
        raise ValueError("A true kernel is zero, so its relative error is undefined.")
    missing = np.zeros((max(len(truth) - len(estimate), 0), truth.shape[1]))
    errors = np.linalg.norm(truth[:, None] - np.vstack([estimate, missing]), axis=2)
    errors /= norms

    def is_enough(limit: float) -> bool:
        too_far = errors > limit
        return not too_far[linear_sum_assignment(too_far)].any()

    # The matching with the least sum need not have the least maximum.
    limits = np.unique(errors).tolist()
    limit = limits[bisect_left(limits, True, key=is_enough)]
    rows, index = linear_sum_assignment(np.where(errors > limit, np.inf, errors))
    return index, errors[rows, index]
