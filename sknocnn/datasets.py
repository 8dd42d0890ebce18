"""Synthetic data with planted kernels."""

from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array, check_scalar

from ._data.layout import GridLayout
from ._data.rows import ArrayRows, unlabelled
from ._typing import Array
from .activations import Activation, get_activation

__all__ = ["make_planted_cnn"]


def make_planted_cnn(
    n_samples: int = 1000,
    *,
    n_kernels: int = 2,
    kernel_size: int = 5,
    n_patches: int = 2,
    activation: str | Activation = "tanh",
    condition_number: float = 2.0,
    noise: float = 0.0,
    coef: ArrayLike | None = None,
    output_weights: ArrayLike = 1.0,
    kernel_bias: ArrayLike = 0.0,
    stride: int | None = None,
    random_state: Any = None,
) -> tuple[Array, Array, Array]:
    """Draw Gaussian rows, and label them with a teacher: by default the paper's.

    Unless given, the kernels have random singular vectors, and singular values
    evenly spaced from 1 to `condition_number`. The defaults are the size of the paper's
    experiments.

    Parameters
    ----------
    n_samples : int, default=1000
        The number of rows.
    n_kernels : int, default=2
        The number of kernels, the paper's t.
    kernel_size : int, default=5
        The number of features in a patch, k.
    n_patches : int, default=2
        The number of patches in a row, r.
    activation : str or Activation, default="tanh"
        The activation φ. The default is the estimator's.
    condition_number : float, default=2.0
        The ratio κ of the kernels' largest singular value to their smallest.
    noise : float, default=0.0
        The standard deviation of Gaussian noise added to y, as a fraction of the
        noiseless y's own: 0.1 is 10% noise.
    coef : array-like of shape (n_kernels, kernel_size), default=None
        The kernels to plant. They replace `n_kernels`, `kernel_size` and
        `condition_number`.
    output_weights : float or array-like, default=1.0
        A weight for each kernel, or shaped (n_patches, n_kernels) for each patch too.
    kernel_bias : float or array-like of shape (n_kernels,), default=0.0
        What is added to each kernel's product with a patch.
    stride : int, default=None
        The step between patches. None is `kernel_size`, so that they do not overlap.
    random_state : int, Generator, RandomState or None, default=None
        The seed. It gives the same kernels whatever `n_samples` is.

    Returns
    -------
    X : ndarray of shape (n_samples, (n_patches - 1) * stride + kernel_size)
        Independent standard normal features.
    y : ndarray of shape (n_samples,)
        The sum of weight · φ(kernel · patch + bias) over kernels and patches, plus the
        noise.
    coef : ndarray of shape (n_kernels, kernel_size)
        The planted kernels.

    Examples
    --------
    >>> from sknocnn.datasets import make_planted_cnn
    >>> X, y, coef = make_planted_cnn(100, n_kernels=3, random_state=0)
    >>> X.shape, y.shape, coef.shape
    ((100, 10), (100,), (3, 5))
    """
    check_scalar(n_samples, "n_samples", Integral, min_val=1)
    check_scalar(n_kernels, "n_kernels", Integral, min_val=1)
    check_scalar(kernel_size, "kernel_size", Integral, min_val=1)
    check_scalar(n_patches, "n_patches", Integral, min_val=1)
    check_scalar(condition_number, "condition_number", Real, min_val=1)
    check_scalar(noise, "noise", Real, min_val=0)
    rng = np.random.default_rng(random_state)

    if coef is None:
        rank = min(n_kernels, kernel_size)
        left = np.linalg.qr(rng.standard_normal((n_kernels, rank)))[0]
        right = np.linalg.qr(rng.standard_normal((kernel_size, rank)))[0]
        coef = (left * np.linspace(1, condition_number, rank)) @ right.T
    kernels = check_array(coef, dtype=float, copy=True, input_name="coef")
    count, size = kernels.shape
    step = (
        size if stride is None else check_scalar(stride, "stride", Integral, min_val=1)
    )
    weights = _broadcast(output_weights, "output_weights", (n_patches, count))
    bias = _broadcast(kernel_bias, "kernel_bias", (count,))
    X = rng.standard_normal((n_samples, (n_patches - 1) * step + size))
    layout = GridLayout((1, X.shape[1], 1), (1, size), (1, step))
    function = get_activation(activation).function

    def label(X: Array) -> Array:
        hidden = function(layout.extract(X).values @ kernels.T + bias)
        return hidden.reshape(len(X), -1) @ weights.reshape(-1, 1)

    y = ArrayRows(unlabelled(X)).concatenate(label, (1,), n_patches * size)[:, 0]
    if noise:
        y += noise * y.std() * rng.standard_normal(n_samples)
    return X, y, kernels


def _broadcast(values: ArrayLike, name: str, shape: tuple[int, ...]) -> Array:
    array = np.asarray(values, float)
    if array.shape not in ((), shape[-1:], shape) or not np.isfinite(array).all():
        raise ValueError(
            f"{name} must be finite, and one number or broadcast to {shape}, but has "
            f"shape {array.shape}."
        )
    return np.broadcast_to(array, shape)
