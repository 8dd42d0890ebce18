"""The Gauss-Newton matrix of many outputs, at a cost in proportion to their number.

The weights of two outputs meet only in the kernels, so the matrix is an arrow:

    [ K    C₁ᵀ  C₂ᵀ ]
    [ C₁   B₁   0   ]     Its inverse follows from those of the blocks B,
    [ C₂   0    B₂  ]     and of K − Σ Cᵀ B⁻¹ C.

A softmax couples the classes too. Its arrow has a block for each class, and leaves that
coupling out.
"""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add
from typing import NamedTuple

import numpy as np

from .._device import beside, contiguous, inner, like, namespace, to_host, to_numpy
from .._linalg import invert_factor, jittered_cholesky
from .._model.batch import Pass
from .._model.jacobian import Jacobian, factored_jacobian
from .._model.losses import Fisher, Loss
from .._model.network import Network
from .._typing import Array
from .curvature import Curvature, Inverse, grams
from .products import QUICK_SIDE, Summarised

_FEW_OUTPUTS = 3  # The arrow of a softmax errs by about one part in its classes.
_CHEAP = 3e9  # Operations.


def is_by_outputs(network: Network, loss: Loss, n_rows: int, is_once: bool) -> bool:
    """Unless the rows are so few, or the kernels so long, that another form is smaller.

    A softmax keeps its exact matrix if it has few classes, or is cheap to form once.
    """
    size, n_outputs = len(network.parameters), network.n_outputs
    n_entries = network.slices["kernels"].stop
    if n_outputs == 1 or n_entries > QUICK_SIDE or n_rows * n_outputs**2 < size:
        return False
    if not loss.has_labels or size > QUICK_SIDE:
        return True
    is_cheap = is_once and n_rows * n_outputs * size**2 < _CHEAP
    return n_outputs > _FEW_OUTPUTS and not is_cheap


@dataclass(frozen=True)
class ByOutputs(Curvature):
    kernels: Array  # (n_kernel_entries, n_kernel_entries)
    crosses: Array  # (n_blocks, n_features, n_kernel_entries)
    blocks: Array  # (n_blocks, n_features, n_features)
    contrasts: Array  # (n_outputs, n_blocks)
    slack: float = 0.0  # That of the Jacobian behind it.

    def split(self, vectors: Array) -> tuple[Array, Array]:
        """Columns of parameters, as kernels and as (n_blocks, n_features, m)."""
        kernels, weights = np.split(vectors, [len(self.kernels)])
        weights = weights.reshape(-1, len(self.contrasts), vectors.shape[1])
        return kernels, np.tensordot(self.contrasts, weights, (0, 1))

    def joined(self, kernels: Array, weights: Array) -> Array:
        """The transpose of `split`."""
        weights = np.tensordot(self.contrasts, weights, 1).swapaxes(0, 1)
        return np.vstack([kernels, weights.reshape(-1, weights.shape[2])])

    def joined_diagonal(self, kernels: Array, blocks: Array) -> Array:
        return np.concatenate([kernels, (self.contrasts**2 @ blocks).T.ravel()])

    def diagonal(self) -> Array:
        return self._diagonal

    @cached_property
    def _diagonal(self) -> Array:
        blocks = self.blocks.diagonal(axis1=1, axis2=2)
        return self.joined_diagonal(self.kernels.diagonal(), blocks)

    def matvec(self, vector: Array) -> Array:
        kernels, weights = self.split(np.atleast_2d(vector).T)
        crossed = np.tensordot(self.crosses, weights, ((0, 1), (0, 1)))
        top = self.kernels @ kernels + crossed
        rest = self.crosses @ kernels + self.blocks @ weights
        return self.joined(top, rest).T.reshape(vector.shape)

    def dense(self, part: slice = slice(None)) -> Array:
        is_kernels = part.stop == len(self.kernels)
        return self.kernels[part, part] if is_kernels else super().dense(part)

    def inverse(self, shift: Array) -> "ArrowInverse":
        return ArrowInverse(self, shift + self.floor)

    def __mul__(self, factor: float) -> Curvature:
        kernels, crosses, blocks = (part * float(factor) for part in self._parts)
        return replace(self, kernels=kernels, crosses=crosses, blocks=blocks)

    def __add__(self, other: Curvature) -> Curvature:
        if not isinstance(other, ByOutputs):
            return super().__add__(other)
        kernels, crosses, blocks = map(np.add, self._parts, other._parts)
        return replace(self, kernels=kernels, crosses=crosses, blocks=blocks)

    @property
    def _parts(self) -> tuple[Array, Array, Array]:
        return self.kernels, self.crosses, self.blocks

    @property
    def resolution(self) -> float:
        dtype = self.kernels.dtype if self.kernels.size else self.blocks.dtype
        return 20 * float(np.finfo(dtype).eps)


def by_outputs(jacobian: Jacobian, fisher: Fisher, shares: Array) -> ByOutputs:
    """Σ share · jᵀ · fisher · j over the rows."""
    is_even = fisher.weights.shape[0] == 1 and fisher.contrasts is None
    if is_even and jacobian.tangents.shape[1] ** 2 <= 2 * jacobian.loadings.shape[2]:
        return _from_shared_sums(jacobian, fisher, shares)
    lines, features = jacobian.by_kernels(fisher.contrasts), jacobian.features
    xp, (size, n_blocks, n_rows) = namespace(lines), lines.shape
    roots = contiguous(like(xp.sqrt(fisher.weighted(shares).diagonal), lines).T)
    lines *= roots
    flat = xp.reshape(lines, (size, n_blocks * n_rows))
    kernels = to_numpy(flat @ flat.T)
    lines *= roots
    flat = xp.reshape(lines, (size * n_blocks, n_rows))
    crosses = to_numpy(flat @ like(features, flat))
    rooted = contiguous(features.T) * roots[:, None, :]
    return ByOutputs(
        kernels,
        crosses.reshape(size, n_blocks, features.shape[1]).transpose(1, 2, 0).copy(),
        to_numpy(rooted @ xp.matrix_transpose(rooted)),
        np.eye(n_blocks) if fisher.contrasts is None else fisher.contrasts,
    )


def _from_shared_sums(jacobian: Jacobian, fisher: Fisher, shares: Array) -> ByOutputs:
    """Where all rows have one Fisher matrix, the outputs share their sums over rows."""
    (tangents, loadings, features), xp = jacobian, namespace(shares)
    shape, roots = tangents.shape[:3], xp.sqrt(shares)
    lines = xp.reshape(tangents, (-1, shares.shape[0])) * like(roots, tangents)
    rooted = features * like(roots[:, None], features)
    sums = lines @ lines.T, lines @ like(rooted, lines), rooted.T @ rooted
    gram, crosses, block = to_host(sums)

    weights = np.broadcast_to(to_numpy(fisher.weights)[0], loadings.shape[2])
    overlaps = like(np.tensordot(loadings * weights, loadings, (2, 2)), gram)
    kernels = gram.reshape(*shape, *shape) * overlaps[:, :, None, :, :, None]
    crosses = Jacobian(crosses.reshape(*shape, len(block)), loadings * weights, block)
    return ByOutputs(
        kernels.sum(axis=(1, 4)).reshape((jacobian.n_kernel_entries,) * 2),
        crosses.by_kernels().transpose(1, 2, 0).copy(),
        like(weights[:, None, None], block) * block,
        np.eye(len(weights)),
    )


@dataclass(frozen=True)
class Coupled(Summarised):
    """A softmax's own matrix on held rows, which its arrow only approximates."""

    arrow: ByOutputs
    parts: list[tuple[Jacobian, Fisher]]

    @property
    def summary(self) -> ByOutputs:
        return self.arrow

    def matvec(self, vector: Array) -> Array:
        steps = np.atleast_2d(vector)
        images = (j.pulled(fisher.times(j.times(steps))) for j, fisher in self.parts)
        return reduce(add, images).reshape(vector.shape)

    def __mul__(self, factor: float) -> Curvature:
        return self.arrow * factor

    def without_rows(self, n_effective: float) -> Curvature:
        return self.arrow


class Whitened(NamedTuple):
    """Lines a and z for each block and row. Between two of them, j · inverse · jᵀ is
    z · z', plus a · a' if they are of one block."""

    own: Array  # (n_blocks or 1, n_rows, n_features)
    shared: Array  # (n_blocks, n_rows, n_kernel_entries)


class ArrowInverse(Inverse):
    """Held as R for each block, with RᵀR its inverse, and the same for the kernels."""

    def __init__(self, matrix: ByOutputs, shift: Array) -> None:
        self.matrix, self.shift = matrix, shift
        squares, n_entries = matrix.contrasts**2, len(matrix.kernels)
        by_block = shift[n_entries:].reshape(-1, len(squares)) @ squares
        self._shifts = (by_block / squares.sum(axis=0)).T
        # Targets of one weight and one ridge have one block.
        keys = [d.tobytes() for d in self._shifts + matrix.blocks.diagonal(0, 1, 2)]
        firsts, which = np.unique(list(map(keys.index, keys)), return_inverse=True)
        roots = [_inverse_root(matrix.blocks[b], self._shifts[b]) for b in firsts]
        # A single root serves all blocks by broadcasting.
        self._roots = np.array(roots)[which if len(firsts) > 1 else firsts]
        self._crosses = self._roots @ matrix.crosses.astype(
            self._roots.dtype, copy=False
        )
        self._lines = lines = np.concatenate(self._crosses)
        left = (matrix.kernels - lines.T @ lines).astype(matrix.kernels.dtype)
        self._root = _inverse_root(left, shift[:n_entries]) if n_entries else left

    def solve(self, right: Array) -> Array:
        kernels, weights = self.matrix.split(np.atleast_2d(right.T).T)
        weights = self._roots @ weights.astype(self._roots.dtype)
        kernels = kernels - self._lines.T @ weights.reshape(len(self._lines), -1)
        kernels = self._root.T @ (self._root @ kernels)
        weights -= self._crosses @ kernels.astype(weights.dtype)
        weights = self._roots.swapaxes(1, 2) @ weights
        return self.matrix.joined(kernels, weights).reshape(right.shape)

    def determined(self) -> Array:
        through_kernels = self._roots.swapaxes(1, 2) @ (self._crosses @ self._root.T)
        variances = np.einsum("bij,bij->bj", self._roots, self._roots, dtype=float)
        variances = variances + np.einsum(
            "bjp,bjp->bj", through_kernels, through_kernels
        )
        kernels = np.einsum("ij,ij->j", self._root, self._root, dtype=float)
        kernels *= self.shift[: len(kernels)]
        left = self.matrix.joined_diagonal(kernels, variances * self._shifts)
        return np.clip(1 - left, 0, 1)

    def covariances(self, jacobian: Array) -> Array:
        lines = jacobian.reshape(-1, jacobian.shape[2])
        return jacobian @ self.solve(lines.T).T.reshape(jacobian.shape).swapaxes(1, 2)

    def whitened(self, jacobian: Jacobian) -> Whitened:
        xp, features = namespace(jacobian.features), jacobian.features
        own = xp.matmul(features, beside(self._roots.swapaxes(1, 2), features))
        lines = xp.permute_dims(jacobian.by_kernels(self.matrix.contrasts), (1, 2, 0))
        lines = lines - like(own, lines) @ like(self._crosses, lines)
        return Whitened(own, lines @ like(self._root.T, lines))

    def row_covariances(self, network: Network, run: Pass) -> Array:
        own, shared = self.whitened(factored_jacobian(network, run, self.matrix.slack))
        apart = inner(own, own).T[:, :, None] * beside(np.eye(shared.shape[0]), own)
        together = grams(run.batch.xp.permute_dims(shared, (1, 0, 2)))
        contrasts = beside(self.matrix.contrasts, own)
        return contrasts @ (apart + together) @ contrasts.T


def _inverse_root(matrix: Array, shift: Array) -> Array:
    return invert_factor(jittered_cholesky(matrix, shift))
