"""The kernels' directions by the tensor method: their span, then a decomposition.

The span comes from the activation's lowest Hermite order above 1, and the directions
from its lowest above 2.
"""

import numpy as np

from .._typing import Array
from ..activations import Activation, hermite_orders
from .decomposition import decompose
from .moments import Moments
from .monomials import pair_metric, pairs, unpaired

# The fourth moment's flattening has about rank⁴/4 entries.
_MOST_DIRECTIONS = 32
_SPARE = 2  # Directions that a first guess at the span may waste on noise.


def tensor_directions(
    moments: Moments, n_kernels: int, activation: Activation, rng: np.random.Generator
) -> Array:
    """Unit rows, up to sign. No more come back than the patch has dimensions."""
    size, orders = len(moments.columns), hermite_orders(activation)
    rank = min(n_kernels, size, _MOST_DIRECTIONS)
    lowest, order = min(orders - {1}, default=3), min(orders - {1, 2}, default=None)
    if lowest == 3:
        second, error = np.zeros((size, size)), moments.nonlinear(moments.y)
    else:
        second, error = moments.quadratic_fit()

    if rank == size and order:
        span = np.eye(size)
    elif moments.needs_regression(lowest):
        span = _leading(moments.regressed(lowest).reshape(size, -1), rank)
    elif lowest == 2:
        span = _leading(second, rank)
    elif lowest == 4:
        guess = _leading(moments.traced(error, np.eye(size)), rank + _SPARE)
        span = _leading(moments.traced(error, guess), rank)
    # In so few dimensions, all of M_3 costs less than the sweeps that avoid it.
    elif size <= 3 * (rank + 3) and not moments.overlaps:
        return _from_whole_third(unpaired(moments.paired(error, 3), size), rank, rng)
    else:
        span = _odd_span(moments, error, rank, rng)
    if rank == 1 or not order:
        return span.T

    moments = moments.within(span)
    second = span.T @ second @ span
    if moments.needs_regression(order):
        second = moments.regressed(2) if lowest == 2 else second
        flat = moments.regressed(order)[..., *pairs(rank)]
        flat = flat[pairs(rank)] if order == 4 else flat
    else:
        flat = moments.paired(error, order)
    return decompose(flat, second, rng) @ span.T


def _from_whole_third(third: Array, rank: int, rng: np.random.Generator) -> Array:
    """Subspace iteration on an unfolding of M_3, and then its decomposition."""
    inner = third
    for width in (rank + _SPARE, rank, rank):
        span = _leading(inner.reshape(len(third), -1), width)
        inner = span.T @ third @ span
    flat = span.T @ inner[:, *pairs(rank)]
    return decompose(flat, np.zeros((rank, rank)), rng) @ span.T


def _odd_span(
    moments: Moments, error: Array, rank: int, rng: np.random.Generator
) -> Array:
    """The same iteration on an M_3 that is never formed whole."""
    probes = rng.standard_normal((len(moments.columns), (rank + 3) // 2))
    # M_1 lies in the span, so it is the best single vector to contract with.
    probes[:, 0] = moments.first()
    unfolding = moments.sliced(error, np.linalg.qr(probes)[0])
    for width in (rank + _SPARE, rank):
        span = _leading(unfolding, width)
        unfolding = moments.contracted(error, span) * pair_metric(span.shape[1])
    return _leading(unfolding, rank)


def _leading(matrix: Array, count: int) -> Array:
    return np.linalg.eigh(matrix @ matrix.T)[1][:, ::-1][:, :count]
