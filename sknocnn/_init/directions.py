"""The kernels' directions by the tensor method: their span, then a decomposition."""

import numpy as np

from .._typing import Array
from ..activations import Activation, hermite_orders
from .decomposition import decompose
from .moments import Moments, pairs

# The fourth moment's flattening has about rank⁴/4 entries.
_MOST_DIRECTIONS = 32
_QUADRATIC_STEPS = 4


def tensor_directions(
    moments: Moments, n_kernels: int, activation: Activation, rng: np.random.Generator
) -> Array:
    """Unit rows, up to sign. No more come back than the patch has dimensions."""
    size, orders = len(moments.columns), hermite_orders(activation)
    rank = min(n_kernels, size, _MOST_DIRECTIONS)
    if rank == size and orders & {3, 4}:
        span = np.eye(size)
    elif moments.needs_regression(lowest := 2 if 2 in orders else 3):
        span = _leading(moments.regressed(lowest).reshape(size, -1), rank)
    elif 2 in orders:
        span = _even_span(moments, rank)
    else:
        span = _odd_span(moments, rank, rng)
    if rank == 1 or not orders & {3, 4}:
        return span.T

    order = 3 if 3 in orders else 4
    moments = moments.within(span)
    if moments.needs_regression(order):
        flat = moments.regressed(order)[..., *pairs(rank)]
        flat = flat[pairs(rank)] if order == 4 else flat
    else:
        flat = moments.paired(moments.residual(2 if 2 in orders else 1), order)
    return decompose(flat, rank, order, rng) @ span.T


def _even_span(moments: Moments, rank: int) -> Array:
    values, vectors = np.linalg.eigh(moments.second(_QUADRATIC_STEPS))
    return vectors[:, np.argsort(-np.abs(values))[:rank]]


def _odd_span(moments: Moments, rank: int, rng: np.random.Generator) -> Array:
    """Subspace iteration on an unfolding of M_3, which is never formed whole."""
    size, error = len(moments.columns), moments.residual(1)
    # M_1 lies in the span, so it is the best single vector to contract with.
    first = moments.first()
    first = first / (np.linalg.norm(first) + 1e-30)
    n_probes = min(size, 2 + rank // 2)
    probes = np.column_stack([first, rng.standard_normal((size, n_probes - 1))])
    unfolding = moments.sliced(error, np.linalg.qr(probes)[0])
    for width in (min(rank + 2, size), rank):
        left, right = pairs(width)
        unfolding = moments.contracted(error, _leading(unfolding, width))
        unfolding *= np.where(left == right, 1, np.sqrt(2))
    return _leading(unfolding, rank)


def _leading(matrix: Array, count: int) -> Array:
    return np.linalg.eigh(matrix @ matrix.T)[1][:, ::-1][:, :count]
