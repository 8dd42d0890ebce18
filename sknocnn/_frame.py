"""The coordinates that a fit works in: whitened patches and a standardised target.

Units and offsets drop out here, and nowhere else needs to care about them.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import DTypeLike

from ._data.layout import Layout
from ._data.rows import ArrayRows, Block, Rows
from ._data.threads import map_reduce
from ._network import Network
from ._typing import Array

_RANK_TOLERANCE = 1e-11  # Smaller eigenvalues of a correlation matrix are rounding.
_CHUNK_ELEMENTS = 100_000
_SPARSE = 0.02
_ROUNDING = 1e-14  # A spread this small beside the mean is rounding too.


@dataclass(frozen=True)
class Frame:
    """Features are (patch − centre) @ directions, then a 1 if there is a bias.

    Directions in which the data do not vary are not `live`. Their feature is zero.
    """

    layout: Layout
    centre: Array  # (patch_size,)
    directions: Array  # (patch_size, patch_size), invertible
    live: Array  # (patch_size,) of bool
    has_bias: bool
    y_centre: float
    y_scale: float

    @property
    def size(self) -> int:
        return len(self.centre) + self.has_bias

    @cached_property
    def _basis(self) -> Array:
        basis = np.zeros((len(self.centre), self.size))
        basis[:, : len(self.centre)] = self.directions * self.live
        return basis

    @cached_property
    def to_user(self) -> Array:
        """Right-multiplies kernels to give the user's, with the bias last if any."""
        if not self.has_bias:
            return self._basis.T
        bias = -self.centre @ self._basis
        bias[-1] = 1
        return np.column_stack([self._basis.T, bias])

    @cached_property
    def to_patch(self) -> Array:
        """Right-multiplies features to give the patch back."""
        loadings = np.linalg.inv(self.directions.T).T * self.live[:, None]
        return np.vstack([loadings, self.centre]) if self.has_bias else loadings

    @property
    def undetermined(self) -> Array:
        """Which entries of a user's kernel move along a direction without data."""
        size = np.abs(self.directions)
        size /= size.max(axis=1, keepdims=True)
        return size[:, ~self.live].max(axis=1, initial=0) > 1e-9

    def from_user(self, coef: Array, bias: Array | float = 0.0) -> Array:
        kernels = coef @ self.to_patch.T
        if self.has_bias:
            kernels[:, -1] += bias
        return kernels

    def features(self, X: Array, dtype: DTypeLike = np.float64) -> Array:
        """Shaped (n_rows, n_patches, size).

        They are rounded to `dtype` last, so that the rounding ignores the units of X.
        """
        features = self._centred(X).dot(self._basis).astype(dtype, copy=False)
        if self.has_bias:
            features[:, -1] = 1
        return features.reshape(len(X), self.layout.n_patches, self.size)

    def columns(self, X: Array) -> Array:
        """The live features in single precision, one patch a column, with no 1."""
        basis, n_patches = self.directions[:, self.live].T, self.layout.n_patches
        columns = np.empty((len(basis), len(X) * n_patches), np.float32)
        size = max(_CHUNK_ELEMENTS // X.shape[1], 64)

        def fill(start: int) -> None:
            part = slice(start * n_patches, (start + size) * n_patches)
            columns[:, part] = basis @ self._centred(X[start : start + size]).T

        map_reduce(fill, range(0, len(X), size), lambda *_: None)
        return columns

    @cached_property
    def suits_single(self) -> bool:
        """Whether rounding raw patches to single precision barely moves the features.

        It does not if an offset dwarfs the spread, or features nearly cancel.
        """
        size = np.abs(self.centre) + np.abs(self.to_patch[: len(self.live)]).max(axis=0)
        basis = np.abs(self._basis)
        return bool(max(size.max(), basis.max()) < 1e15 and (size @ basis).max() < 30)

    @cached_property
    def _row_centre(self) -> Array:
        return np.tile(self.centre, self.layout.n_patches)

    def _centred(self, X: Array) -> Array:
        patches = self.layout.patches(X)
        if self.has_bias:
            patches = patches.reshape(len(X), -1) - self._row_centre
        return patches.reshape(-1, len(self.centre))

    def target(self, y: Array) -> Array:
        return (y - self.y_centre) / self.y_scale

    def convert(self, block: Block, dtype: DTypeLike = np.float64) -> Block:
        """The block with features for X, and the standardised y."""
        return Block(self.features(block.X, dtype), self.target(block.y), block.weight)

    def raw_network(self, network: Network) -> Network:
        """The same function of raw patches."""
        return replace(network, kernels=network.kernels @ self.to_user)

    def completed(self, rows: Rows) -> "Frame":
        """Bring to life the dead directions in which `rows` do vary."""
        if self.live.all():
            return self
        dead = self.directions[:, ~self.live]
        total, _, second, _, active = rows.reduce(
            partial(_moments, self.layout, self.centre)
        )
        second = _widen_sparse(second / total, active / total)
        # Rounding in the moments grows with the terms that cancel in a direction.
        floor = _RANK_TOLERANCE * (np.sqrt(second.diagonal()) @ np.abs(dead)) ** 2
        floor += (_ROUNDING * np.abs(self.centre) @ np.abs(dead)) ** 2
        rotation, woken = _whiten(dead.T @ second @ dead, 10 * floor)
        if not woken.any():
            return self
        directions, live = self.directions.copy(), self.live.copy()
        directions[:, ~self.live], live[~self.live] = dead @ rotation, woken
        return replace(self, directions=directions, live=live)


@dataclass(frozen=True)
class Statistics:
    """The means and covariance, over rows and patches, that frames are made from."""

    layout: Layout
    mean: Array
    covariance: Array
    y_mean: float
    y_spread: float
    pooled_spread: float  # Of a whitened feature's sum over the patches.

    def frame(self, has_bias: bool) -> Frame:
        """Without a bias, patches are not centred: that would change the model."""
        centre, second = self.mean, self.covariance
        if not has_bias:
            centre, second = 0 * centre, second + np.outer(centre, centre)
        directions, live = _whiten(second, (_ROUNDING * centre) ** 2)
        y_scale = self.y_spread or abs(self.y_mean) or 1.0
        return Frame(
            self.layout, centre, directions, live, has_bias, self.y_mean, y_scale
        )


def measure(block: Block, layout: Layout) -> Statistics:
    """The statistics of a sample."""
    # Moments about a value that the data take are exactly zero for a constant.
    leading = layout.patches(block.X[:5])[:, 0]
    origin = np.sort(leading, axis=0)[len(leading) // 2]
    with np.errstate(over="ignore", invalid="ignore"):
        sums = ArrayRows(block).reduce(partial(_moments, layout, origin))
        first, second, pooled, active = (part / sums[0] for part in sums[1:])
        covariance = second - np.outer(first, first)
        weight = block.weights() / block.weights().sum()
        y_mean = block.y[0] + weight @ (block.y - block.y[0])
        y_spread = np.sqrt(weight @ (block.y - y_mean) ** 2)
    if not (np.isfinite(covariance).all() and np.isfinite(y_spread)):
        raise ValueError(
            "X or y holds values too large to square in double precision (beyond about "
            "1e150). Rescale them."
        )
    if 0 < np.ptp(block.y) < 1e-150:
        raise ValueError(
            "The values of y are too small to square in double precision (below about "
            "1e-150). Rescale them."
        )
    varies = covariance.diagonal() > 0
    ratios = (pooled - first**2)[varies] / covariance.diagonal()[varies]
    ratio = max(ratios.mean() if varies.any() else 0, 1 / layout.n_patches)
    return Statistics(
        layout,
        origin + first,
        _widen_sparse(covariance, active),
        float(y_mean),
        float(y_spread) if y_spread > _ROUNDING * abs(y_mean) / 10 else 0.0,
        layout.n_patches * float(np.sqrt(ratio)),
    )


def _moments(
    layout: Layout, origin: Array, block: Block
) -> tuple[float, Array, Array, Array, Array]:
    """The weight, and sums about `origin`, each divided by the patches in a row.

    They are of patches, their outer products, squared row means, and non-zeros.
    """
    n_patches, weight = layout.n_patches, block.weights()
    patches = layout.patches(block.X)
    patches = patches.reshape(len(patches), -1) - np.tile(origin, n_patches)
    means = np.einsum("nik->nk", patches.reshape(len(patches), n_patches, -1))
    means /= n_patches
    active = weight.dot(patches != 0).reshape(n_patches, -1).mean(axis=0)
    if block.weight is not None:
        patches *= np.sqrt(weight)[:, None]
    flat = patches.reshape(-1, len(origin))
    second = flat.T @ flat / n_patches
    return weight.sum(), weight @ means, second, weight @ means**2, active


def _widen_sparse(second: Array, active: Array) -> Array:
    """Give a feature that rarely moves the variance that it has when it does.

    At unit variance its few values would be huge, and would saturate any kernel.
    """
    share = np.where((active > 0) & (active < _SPARSE), active, 1)
    return second + np.diag(second.diagonal() * (1 / share - 1))


def _whiten(second: Array, floor: Array) -> tuple[Array, Array]:
    """Principal directions of the correlation matrix, scaled to unit variance.

    Coordinates whose variance is at most `floor` are constant. Returns the
    directions as columns, and which of them are live.
    """
    varies = np.flatnonzero(second.diagonal() > floor)
    directions, live = np.eye(len(second)), np.zeros(len(second), dtype=bool)
    if len(varies):
        block = np.ix_(varies, varies)
        spread = np.sqrt(second.diagonal()[varies])
        values, vectors = np.linalg.eigh(second[block] / np.outer(spread, spread))
        # LAPACK's signs are arbitrary, and must not depend on rounding.
        vectors *= np.copysign(1, np.sqrt(np.arange(2, len(varies) + 2)) @ vectors)
        live[varies] = values > _RANK_TOLERANCE * values[-1]
        scale = np.sqrt(np.where(live[varies], values, 1))
        directions[block] = vectors / np.outer(spread, scale)
    return directions, live
