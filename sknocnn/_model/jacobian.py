"""The Jacobian of the raw predictions, in factors whose size ignores the outputs.

Every output reads the same features, so its derivative by its own weights is just
those. Its derivative by kernel j is a blend of a few tangents: one for each feature
of that kernel, or one for each output if those are fewer.
"""

from typing import NamedTuple

import numpy as np

from .._device import cast, contiguous, like, namespace, placement
from .._typing import Array
from .batch import Pass
from .network import Network


class Jacobian(NamedTuple):
    """∂ raw[n, o] / ∂ kernel j = Σ_w loadings[j, w, o] · tangents[j, w, :, n]."""

    tangents: Array  # (n_kernels, n_tangents, size of a kernel, n_rows)
    loadings: Array  # (n_kernels, n_tangents, n_outputs)
    features: Array  # (n_rows, n_features), of the terms whose weights are free.

    @property
    def n_kernel_entries(self) -> int:
        return self.tangents.shape[0] * self.tangents.shape[2]

    def by_kernels(self, contrasts: Array | None = None) -> Array:
        """Shaped (n_kernel_entries, n_outputs, n_rows), or by class if contrasted."""
        loadings = self.loadings if contrasts is None else self.loadings @ contrasts
        xp = namespace(self.tangents)
        blends = like(loadings.swapaxes(1, 2)[:, None], self.tangents)
        # A product over an axis of one entry is far slower than a plain one.
        product = xp.matmul if blends.shape[3] > 1 else xp.multiply
        lines = product(blends, xp.permute_dims(self.tangents, (0, 2, 1, 3)))
        return xp.reshape(lines, (self.n_kernel_entries, *lines.shape[2:]))

    def dense(self) -> Array:
        """Shaped (n_rows, n_outputs, n_parameters)."""
        identity = np.eye(self.loadings.shape[2])
        own = self.features[:, None, :, None] * identity[:, None]
        own = own.reshape(len(own), len(identity), -1)
        return np.concatenate([self.by_kernels().T, own], axis=2)

    def times(self, steps: Array) -> Array:
        """From (m, n_parameters) to the changes in raw: (m, n_rows, n_outputs)."""
        (count, _, size, n_rows), n_steps = self.tangents.shape, len(steps)
        kernels, weights = np.split(steps, [self.n_kernel_entries], axis=1)
        weights = weights.reshape(n_steps, self.features.shape[1], self._blend.shape[1])
        changes = self.features @ weights.astype(self.features.dtype)
        kernels = kernels.reshape(n_steps, count, size).swapaxes(0, 1)[:, None]
        moves = kernels.astype(self.tangents.dtype) @ self.tangents
        moves = moves.reshape(len(self._blend), n_steps * n_rows)
        return changes + (moves.T @ self._blend).reshape(changes.shape)

    def pulled(self, cotangents: Array) -> Array:
        """The transpose of `times`."""
        n_steps, n_rows, n_outputs = cotangents.shape
        weights = self.features.T @ cotangents.astype(self.features.dtype)
        blend = self._blend
        pulls = blend @ cotangents.reshape(-1, n_outputs).T.astype(blend.dtype)
        pulls = pulls.reshape(*self.loadings.shape[:2], n_steps, n_rows)
        kernels = (pulls @ self.tangents.swapaxes(2, 3)).sum(axis=1).swapaxes(0, 1)
        kernels = kernels.reshape(n_steps, self.n_kernel_entries)
        parts = kernels, weights.reshape(n_steps, -1)
        return np.concatenate(parts, axis=1, dtype=float)

    @property
    def _blend(self) -> Array:
        loadings = self.loadings.astype(self.tangents.dtype)
        return loadings.reshape(-1, loadings.shape[2])


def factored_jacobian(network: Network, run: Pass, slack: float = 0.0) -> Jacobian:
    """It may leave out tangents that carry the share `slack` of the squared weights."""
    batch, xp, n_rows = run.batch, run.batch.xp, len(run.batch)
    parts = [run.raw[:, :0], *(run.features[name] for name in network.free_terms)]
    dtype, options = network.jacobian_dtype(batch), placement(batch.X, batch.dtype)
    features = xp.concat([cast(part, dtype) for part in parts], axis=1)
    if not network.slices["kernels"].stop:
        tangents = xp.empty((0, 1, 1, n_rows), **options)
        return Jacobian(tangents, np.empty((0, 1, network.n_outputs)), features)
    reduced, loadings = _with_fewest_outputs(network, slack)
    patches, count = network.kernel_features(batch), network.n_kernels
    tangents = xp.empty((n_rows, loadings.shape[1], count, patches.shape[1]), **options)
    for index, direction in enumerate(np.eye(loadings.shape[1])):
        slopes = run.slope * reduced.hidden_vjp(run, direction[None])
        batch.groups.row_products(slopes, patches, out=tangents[:, index, ...])
    tangents = contiguous(xp.permute_dims(tangents, (2, 1, 3, 0)))
    return Jacobian(tangents, loadings, features)


def _with_fewest_outputs(network: Network, slack: float) -> tuple[Network, Array]:
    """Each kernel's weights are those of this network, times its loadings."""
    if network.n_outputs == 1:
        return network, np.ones((network.n_kernels, 1, 1))
    parts = [network.by_kernel(name) for name in network.kernel_terms]
    axes, sizes, blends = np.linalg.svd(np.nan_to_num(np.hstack(parts)), False)
    tails = np.cumsum((sizes**2).sum(axis=0)[::-1])
    count = 1 + np.count_nonzero(tails[:-1] > slack * tails[-1])
    axes, loadings = axes[..., :count], (sizes[..., None] * blends)[:, :count]
    ends = np.cumsum([part.shape[1] for part in parts])
    pieces = (
        piece.reshape(-1, axes.shape[2]) for piece in np.split(axes, ends[:-1], 1)
    )
    weights = dict(zip(network.kernel_terms, pieces, strict=True))
    reduced = Network(network.frame, network.activation, network.kernels, weights)
    return reduced, loadings
