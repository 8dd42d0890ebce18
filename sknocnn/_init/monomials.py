"""Products of pairs of coordinates, from which the moments are formed.

Cut the coordinates into m − 1 runs. Of any m of them, two lie in one run: a near pair.
So a symmetric tensor of order m is known from its entries that end in a near pair.
"""

from functools import cache, lru_cache

import numpy as np

from .._typing import Array


@cache
def pairs(size: int, n_runs: int = 1) -> tuple[Array, Array]:
    """The index pairs i <= j that lie in one run."""
    runs = np.arange(size) * n_runs // size
    left, right = np.nonzero(np.triu(runs[:, None] == runs))
    return left, right


def pair_metric(size: int) -> Array:
    """Each pair's weight in a norm: one off the diagonal stands for two entries."""
    return np.where(np.equal(*pairs(size)), 1, np.sqrt(2))


def pair_products(first: Array, second: Array, n_runs: int = 1) -> Array:
    """first[i] · second[j] for all `pairs`. Slices are far faster than indices."""
    left, _ = pairs(len(first), n_runs)
    products, start = np.empty((len(left), first.shape[1]), first.dtype), 0
    for i, count in enumerate(np.bincount(left).tolist()):
        np.multiply(first[i], second[i : i + count], products[start : start + count])
        start += count
    return products


@lru_cache(maxsize=8)
def from_near_pairs(size: int, order: int) -> Array:
    """For each entry of a tensor with a column for each pair, the flat index of its
    equal among the columns of near pairs. Rows are indices, or pairs if order is 4."""
    every, near = np.array(pairs(size)), np.array(pairs(size, order - 1))
    rows = every if order == 4 else np.arange(size)[None]

    def monomials(columns: Array) -> Array:
        modes = np.broadcast_arrays(*rows[:, :, None], *columns[:, None])
        return np.ravel_multi_index(tuple(np.sort(modes, axis=0)), (size,) * order)

    known = monomials(near).ravel()
    places = np.empty(size**order, int)
    places[known] = np.arange(len(known))
    return places[monomials(every)]


def unpaired(flat: Array, size: int) -> Array:
    """The symmetric matrix that each row of `flat` holds by pairs."""
    left, right = pairs(size)
    matrices = np.empty((len(flat), size, size))
    matrices[:, left, right] = matrices[:, right, left] = flat
    return matrices
