"""Gaussian expectations of functions with kinks."""

import numpy as np
from numpy.typing import ArrayLike

from ._typing import Array

_REACH = 10.0  # The normal density is below 1e-22 beyond it.
# Panels narrow toward zero, where an activation of a long kernel bends sharply.
_HALF_EDGES = np.array([0.03, 0.1, 0.25, 0.5, 1, 1.5, 2.5, 4, 6, _REACH])
_EDGES = np.concatenate([-_HALF_EDGES, [0.0], _HALF_EDGES])
_LEGENDRE = np.polynomial.legendre.leggauss(12)

# Enough for the density alone. The caller adds the edges that its function needs.
COARSE_REACH = 9.5
COARSE_EDGES = np.array([-COARSE_REACH, -3.5, 0, 3.5, COARSE_REACH])
_COARSE_LEGENDRE = np.polynomial.legendre.leggauss(16)


def gaussian_rule(splits: ArrayLike = ()) -> tuple[Array, Array]:
    """Nodes z and weights with Σ weight·f(z) ≈ E[f(Z)], Z ~ N(0, 1).

    No panel straddles any of `splits`. Splits shaped (..., n_splits) give one rule
    for each leading index.
    """
    splits = np.clip(np.asarray(splits, dtype=float), -_REACH, _REACH)
    batch = splits.shape[:-1]
    fixed = np.broadcast_to(_EDGES, (*batch, len(_EDGES)))
    return _panel_rule(np.sort(np.concatenate([fixed, splits], axis=-1)), *_LEGENDRE)


def coarse_rule(edges: Array) -> tuple[Array, Array]:
    """Like `gaussian_rule`, on just the panels between the sorted `edges`."""
    return _panel_rule(edges, *_COARSE_LEGENDRE)


def normal_density(z: Array) -> Array:
    return np.exp(-0.5 * z * z) * (2 * np.pi) ** -0.5


def _panel_rule(edges: Array, nodes: Array, weights: Array) -> tuple[Array, Array]:
    half_width = (edges[..., 1:, None] - edges[..., :-1, None]) / 2
    z = edges[..., :-1, None] + half_width * (nodes + 1)
    weight = half_width * weights * normal_density(z)
    shape = (*edges.shape[:-1], (edges.shape[-1] - 1) * len(nodes))
    return z.reshape(shape), weight.reshape(shape)
