"""Positive definite systems, straight through LAPACK: its wrappers cost more than a
small solve."""

import numpy as np
from scipy.linalg import lapack

from ._typing import Array


def cholesky(matrix: Array, shift: Array | float) -> Array | None:
    """The lower factor of matrix + diag(shift); None if that is not definite."""
    shifted = matrix.copy()
    shifted.flat[:: len(matrix) + 1] += shift
    factorise = lapack.spotrf if matrix.dtype == np.float32 else lapack.dpotrf
    factor, failed = factorise(shifted.T, lower=True, overwrite_a=True)
    return None if failed or not np.isfinite(factor[-1, -1]) else factor


def jittered_cholesky(matrix: Array, shift: Array | float = 0.0) -> Array:
    """Factor a semi-definite matrix, with about the least jitter that allows it."""
    diagonal = np.abs(matrix.diagonal())  # A difference may have lost even its sign.
    jitter = 30 * np.finfo(matrix.dtype).eps * (diagonal + diagonal.mean()) + 1e-30
    for power in range(17):
        extra = 10.0 ** (power - 1) * jitter if power else 0
        if (factor := cholesky(matrix, shift + extra)) is not None:
            return factor
    raise np.linalg.LinAlgError("A Gauss-Newton matrix is not finite.")


def solve(factor: Array, right: Array) -> Array:
    """Solve (factor @ factor.T) x = right."""
    substitute = lapack.spotrs if factor.dtype == np.float32 else lapack.dpotrs
    return substitute(factor, right, lower=True)[0].astype(float, copy=False)


def invert_factor(factor: Array) -> Array:
    """The R for which R.T @ R is the inverse of factor @ factor.T."""
    invert = lapack.strtri if factor.dtype == np.float32 else lapack.dtrtri
    return invert(factor, lower=True)[0]


def least_squares(features: Array, y: Array, ridge: float = 1e-9) -> Array:
    """Regression coefficients, with a ridge relative to the features' mean square."""
    features = features.astype(float, copy=False)
    gram = features.T @ features
    factor = jittered_cholesky(gram, ridge * gram.diagonal().mean() + 1e-100)
    return solve(factor, features.T @ y)
