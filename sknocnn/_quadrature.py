"""Gaussian expectations of functions with kinks."""

import numpy as np
from numpy.typing import ArrayLike

from ._typing import Array

_REACH = 10.0  # The normal density is below 1e-22 beyond it.
# Panels narrow toward zero, where an activation of a long kernel bends sharply.
_HALF_EDGES = np.array([0.03, 0.1, 0.25, 0.5, 1, 1.5, 2.5, 4, 6, _REACH])
_EDGES = np.concatenate([-_HALF_EDGES, [0.0], _HALF_EDGES])
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(12)


def gaussian_rule(splits: ArrayLike = ()) -> tuple[Array, Array]:
    """Nodes z and weights with Σ weight·f(z) ≈ E[f(Z)], Z ~ N(0, 1).

    No panel straddles any of `splits`. Splits shaped (..., n_splits) give one rule
    for each leading index.
    """
    splits = np.clip(np.asarray(splits, dtype=float), -_REACH, _REACH)
    batch = splits.shape[:-1]
    fixed = np.broadcast_to(_EDGES, (*batch, len(_EDGES)))
    edges = np.sort(np.concatenate([fixed, splits], axis=-1))[..., None]
    half_width = np.diff(edges, axis=-2) / 2
    z = edges[..., :-1, :] + half_width * (_NODES + 1)
    weight = half_width * _WEIGHTS * np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
    return z.reshape(*batch, -1), weight.reshape(*batch, -1)
