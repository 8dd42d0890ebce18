"""A summary of many lines of numbers: their mean, and a low-rank covariance."""

from typing import NamedTuple

import numpy as np

from .._typing import Array
from .survey import varies

_MOST_FACTORS = 48
# With fewer, the factors would be noise, and would give lines away.
_LINES_A_FACTOR = 6
_SPARE_PROBES = 8
_LEAST_OWN_SHARE = 1e-10


class Gaussian(NamedTuple):
    """The covariance is factors.T @ factors + diag(own_variance)."""

    mean: Array
    factors: Array  # (rank, n_columns)
    own_variance: Array

    @property
    def variance(self) -> Array:
        return np.einsum("qd,qd->d", self.factors, self.factors) + self.own_variance

    def draw(self, n_lines: int, rng: np.random.Generator) -> Array:
        """Lines whose own mean and covariance are these, as far as they can be."""
        rank, size = self.factors.shape
        noise = rng.standard_normal((n_lines, rank + size))
        noise -= noise.mean(axis=0)
        exact = slice(min(n_lines - 1, rank + min(size, _MOST_FACTORS)))
        noise[:, exact] = np.linalg.qr(noise[:, exact])[0] * np.sqrt(n_lines)
        own = noise[:, rank:] * np.sqrt(self.own_variance)
        return self.mean + noise[:, :rank] @ self.factors + own


def summarise(lines: Array, shares: Array) -> Gaussian:
    """`shares` are weights that sum to 1."""
    # About a value that the data take, a constant has exactly no variance.
    deviations = np.subtract(lines, lines[0], dtype=float)
    # Nor has rounding, or any later value would seem to tell of the other columns.
    deviations *= varies(lines.min(axis=0), lines.max(axis=0))
    shift = shares @ deviations
    deviations -= shift
    deviations *= np.sqrt(shares)[:, None]
    spread = np.sqrt(np.einsum("nd,nd->d", deviations, deviations))
    deviations /= np.where(spread > 0, spread, 1)

    n_lines, n_varying = len(lines), int(np.count_nonzero(spread))
    rank = min(_MOST_FACTORS, n_lines // _LINES_A_FACTOR)
    values, axes = _leading_axes(deviations, rank)
    # What the axes leave out is present along them too (Tipping and Bishop, 1999).
    # Otherwise the few directions that are dropped would pass for exact constraints.
    n_left = np.maximum(n_varying - np.arange(len(values) + 1), 1)
    rests = np.maximum(n_varying - np.cumsum(np.r_[0, values]), 0) / n_left
    # The last factor must stand clear of what noise gives (Marchenko and Pastur, 1967).
    is_clear = values > rests[1:] * (1 + np.sqrt(n_left[1:] / n_lines)) ** 2
    rank = np.flatnonzero(np.r_[True, is_clear])[-1]
    values, axes, left_out = values[:rank], axes[:, :rank], rests[rank]
    factors = (axes * np.sqrt(np.maximum(values - left_out, 0))).T
    own = np.maximum(1 - np.einsum("qd,qd->d", factors, factors), _LEAST_OWN_SHARE)
    return Gaussian(lines[0] + shift, factors * spread, own * spread**2)


def _leading_axes(deviations: Array, rank: int) -> tuple[Array, Array]:
    """Of deviations.T @ deviations; if it is wide, by a step of subspace iteration."""
    size, width = deviations.shape[1], rank + _SPARE_PROBES
    if size > 2 * width:
        probes = np.random.default_rng(0).standard_normal((size, width))
        span = np.linalg.qr(deviations.T @ (deviations @ probes))[0]
        # Nyström's form, which never claims more variance than a column has.
        left = np.linalg.qr(deviations @ span)[0]
        loadings = left.T @ deviations
        values, vectors = np.linalg.eigh(loadings @ loadings.T)
        axes = loadings.T @ vectors / np.sqrt(np.maximum(values, 1e-14))
    else:
        values, axes = np.linalg.eigh(deviations.T @ deviations)
    return values[::-1][:rank], axes[:, ::-1][:, :rank]
