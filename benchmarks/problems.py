"""Planted problems outside the paper's theorem. Each gives (X, y, true kernels)."""

from functools import cache

import numpy as np
from sklearn.datasets import load_sample_images

from sknocnn.activations import get_activation
from sknocnn.datasets import make_planted_cnn

PATCHES = {
    "uniform": lambda rng, shape: rng.uniform(-(3**0.5), 3**0.5, shape),
    "Laplace": lambda rng, shape: rng.laplace(0, 0.5**0.5, shape),
    "Student-t": lambda rng, shape: rng.standard_t(3, shape),
    "skewed": lambda rng, shape: rng.exponential(1, shape) - 1,
    "correlated": lambda rng, shape: (
        0.1**0.5 * rng.standard_normal(shape)
        + 0.9**0.5 * rng.standard_normal((*shape[:2], 1))
    ),
    "photograph": lambda rng, shape: _photograph(rng, shape),
}


def label(patches, coef, activation, weights=1.0, bias=0.0):
    hidden = get_activation(activation).function(patches @ coef.T + bias)
    return (weights * hidden).sum(axis=(1, 2))


def gaussian(seed, activation, n, k, r, t, **options):
    return make_planted_cnn(
        n,
        n_kernels=t,
        kernel_size=k,
        n_patches=r,
        activation=activation,
        random_state=seed,
        **options,
    )


def _again(seed, activation, n, k, r, t, coef, **options):
    """Other kernels or weights, on the rows that `gaussian` draws."""
    rng = np.random.default_rng(seed)
    rng.standard_normal((t + k) * min(t, k))  # Those that made its kernels.
    return gaussian(rng, activation, n, k, r, t, coef=coef, **options)


def safran_shamir(seed, activation, n, k):
    return gaussian(seed, activation, n, k, 1, k, condition_number=1)


def other_patches(seed, activation, n, k, r, t, kind):
    coef = gaussian(seed, activation, 1, k, r, t)[2]
    patches = PATCHES[kind](np.random.default_rng([seed, 1]), (n, r, k))
    return patches.reshape(n, -1), label(patches, coef, activation), coef


def signed_teacher(seed, activation, n, k, r, t):
    """Output weights of both signs, kernel biases and an intercept."""
    coef = gaussian(seed, activation, 1, k, r, t)[2]
    rng = np.random.default_rng([seed, 1])
    signs, bias = (-1.0) ** np.arange(t), rng.normal(0, 0.5, t)
    X, y, _ = _again(
        seed, activation, n, k, r, t, coef, output_weights=signs, kernel_bias=bias
    )
    # An odd activation's kernels are reported with a positive output weight.
    return (
        X,
        3 + y,
        coef * signs[:, None] if get_activation(activation).is_odd else coef,
    )


def nearly_parallel(seed, activation, n, k, r, t, angle):
    """Unit kernels, of which the first two are `angle` radians apart."""
    coef = gaussian(seed, activation, 1, k, r, t, condition_number=1)[2]
    coef[1] = np.cos(angle) * coef[0] + np.sin(angle) * coef[1]
    return _again(seed, activation, n, k, r, t, coef)


def one_short_kernel(seed, activation, n, k, r, t, norm):
    coef = gaussian(seed, activation, 1, k, r, t)[2]
    coef[0] *= norm / np.linalg.norm(coef[0])
    return _again(seed, activation, n, k, r, t, coef)


def overlapping(seed, activation, n, t, shape, kernel_size, stride):
    """Rows of a `shape`: (steps,), (steps, channels) or (height, width, channels)."""
    rng = np.random.default_rng([seed, 1])
    tile, steps = np.atleast_1d(kernel_size), np.atleast_1d(stride)
    if len(tile) == 1:  # Flattened, a sequence is a signal.
        channels, r = int(np.prod(shape[1:])), (shape[0] - kernel_size) // stride + 1
        coef = gaussian(seed, activation, 1, channels * kernel_size, 1, t)[2]
        options = {"coef": coef, "stride": channels * stride}
        X, y, _ = gaussian(rng, activation, n, coef.shape[1], r, t, **options)
        return X.reshape(n, *shape), y, coef
    X = rng.standard_normal((n, *shape))
    axes = tuple(range(1, 1 + len(tile)))
    cells = X.reshape(n, *shape[: len(tile)], -1)
    windows = np.lib.stride_tricks.sliding_window_view(cells, tuple(tile), axes)
    windows = windows[:, *(slice(None, None, step) for step in steps)]
    k = tile.prod() * cells.shape[-1]
    patches = np.moveaxis(windows, len(tile) + 1, -1).reshape(n, -1, k)
    coef = gaussian(seed, activation, 1, k, 1, t)[2]
    return X, label(patches, coef, activation), coef


@cache
def _grey_images():
    images = np.array(load_sample_images().images).mean(axis=-1)
    return (images - images.mean()) / images.std()


def _photograph(rng, shape):
    """Square patches from anywhere in two grey photographs."""
    images, side = _grey_images(), round(shape[2] ** 0.5)
    windows = np.lib.stride_tricks.sliding_window_view(images, (side, side), (1, 2))
    index = tuple(rng.integers(size, size=shape[:2]) for size in windows.shape[:3])
    return windows[index].reshape(shape)
