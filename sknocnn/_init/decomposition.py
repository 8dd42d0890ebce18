"""The directions of a symmetric, non-orthogonal CP tensor of order 3 or 4.

For t independent directions w_j, the slices of M_3, and the leading eigenvectors of
M_4's square flattening, all lie in the span of the matrices w_j w_jᵀ. Stacked, they
are a t × t × t tensor of rank t whose last two factors are the directions. M_2 lies in
that span too, and is known far better, so it helps to find it.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tensorly as tl
from tensorly.cp_tensor import CPTensor
from tensorly.decomposition import parafac

from .._typing import Array
from .monomials import pair_metric, pairs, unpaired

_PENCILS = 4


def decompose(flat: Array, second: Array, rng: np.random.Generator) -> Array:
    """Unit directions, as rows, from M_2 and a moment that `Moments.paired` gave."""
    size, metric = len(second), pair_metric(len(second))
    if len(flat) > size:  # The rows of M_4 are pairs too.
        flat = flat * metric[:, None]
    stacked = np.vstack([flat, second[pairs(size)]]) * metric
    leading = np.linalg.eigh(stacked @ stacked.T).eigenvectors[:, -size:]
    slices = unpaired(leading.T @ stacked / metric, size)
    norm = np.linalg.norm(slices)
    if not norm > 0:
        return np.eye(size)
    slices /= norm

    directions, mixture = _diagonalise(slices, rng)
    if size > 2:  # Two slices are a pencil, which is diagonalised exactly.
        # TensorLy's backend is per thread: one of our own leaves the caller's alone.
        with ThreadPoolExecutor(1) as thread:
            directions = thread.submit(_refine, slices, directions, mixture).result()
    return directions.T


def _diagonalise(slices: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Jennrich's algorithm on several random pencils; the best fit is kept.

    The slices are orthogonal. Their blend nearest the identity is safe to divide by.
    """
    size, squares = len(slices), (slices**2).sum(axis=(1, 2)) + 1e-30
    blends = rng.standard_normal((_PENCILS, size)) / np.sqrt(squares)
    nearest = np.tensordot(np.einsum("saa->s", slices) / squares, slices, 1)
    jitter = 1e-9 * np.eye(size)
    pencils = np.tensordot(blends, slices, 1) @ np.linalg.inv(nearest + jitter)
    vectors = np.linalg.eig(pencils).eigenvectors
    # Noise can make two eigenvectors conjugate; this is a real basis of their plane.
    vectors = _unit_columns(vectors.real + vectors.imag)
    loadings = np.einsum("spaj,paj->pjs", slices[:, None] @ vectors, vectors)
    overlap = (vectors.swapaxes(1, 2) @ vectors) ** 2
    mixtures = np.linalg.solve(overlap + 1e6 * jitter, loadings)
    explained = (mixtures * loadings).sum(axis=(1, 2))
    best = explained.argmax()
    return vectors[best], mixtures[best].T


def _refine(slices: Array, directions: Array, mixture: Array) -> Array:
    """Alternating least squares, then the nearest symmetric factors."""
    # Static dispatch has bound TensorLy's functions to one backend, for all threads.
    tl.set_backend(getattr(tl.backend.eps, "__self__", "numpy"), local_threadsafe=True)
    tensor, *factors = (
        tl.tensor(part, dtype=tl.backend.float64)
        for part in (slices, mixture, directions, directions)
    )
    start = CPTensor((None, factors))
    _, (_, *ends) = parafac(
        tensor, len(slices), n_iter_max=15, init=start, tol=1e-3, l2_reg=1e-4
    )
    left, right = (_unit_columns(tl.to_numpy(end)) for end in ends)
    return _unit_columns(left + right * np.copysign(1, (left * right).sum(axis=0)))


def _unit_columns(matrix: Array) -> Array:
    return matrix / (np.linalg.norm(matrix, axis=-2, keepdims=True) + 1e-300)
