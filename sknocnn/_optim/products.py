"""The Gauss-Newton matrix of held rows, through products with their Jacobian alone.

Conjugate gradients solve its systems, preconditioned by its `Structured` summary.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from operator import add

import numpy as np

from .._data.threads import map_reduce
from .._device import cast, inner, like, to_numpy
from .._model.batch import Batch, Pass
from .._model.losses import Fisher
from .._model.network import Network
from .._typing import Array
from .curvature import ByParameters, Curvature, Inverse
from .structured import Structured

QUICK_SIDE = 1500  # A dense solve up to this side is quick, and has exact leverages.
DENSE_SIDE = 2500  # Past this, not even one dense matrix is worth its cost.
_CORE = 800  # The most coordinates that the kernels have in the summary's core.
_PROBES = 8
_MOST_STEPS = 60
_LEFT = 1e-3  # The share of a quadratic's gain that a solve may leave.
_VALUES_AT_ONCE = 4_000_000


def is_matrix_free(network: Network, n_rows: int) -> bool:
    """Whether that is quicker than a dense solve, by parameters or by rows."""
    size, n_kernel_entries = len(network.parameters), network.slices["kernels"].stop
    n_equations = n_rows * network.n_outputs
    side = min(size, n_equations)
    core = network.n_kernels * _rank(network) + size - n_kernel_entries
    # A product reads every patch, while a dense matrix costs the same for any number.
    quick = min(max(100 * network.frame.layout.n_patches, QUICK_SIDE), DENSE_SIDE)
    is_cheaper = 2 * core**2 * (n_equations + core) < side**2 * (n_equations + size)
    return bool(side > quick and is_cheaper and n_kernel_entries > network.n_kernels)


def _rank(network: Network) -> int:
    count = max(network.n_kernels, 1)
    size = network.slices["kernels"].stop // count
    return max(min(count + 1, _CORE // count, size - 1), 1)


@dataclass(frozen=True)
class Linearised:
    """The Jacobian of a batch, in factors. It is applied to m vectors at once."""

    batch: Batch
    slopes: Array  # Of raw by kernel · patch: (n_outputs, n_kernels, n_patches).
    features: list[Array]  # Of each free term.
    fisher: Fisher  # Times the rows' shares.

    def product(
        self, kernels: Array, weights: Array, own: Array | None = None
    ) -> tuple[Array, Array]:
        """For `kernels` (m, n_kernels, frame.size) and `weights` (m, any, n_outputs).

        `own` is a further curvature in each kernel · patch, as the exact Hessian has.
        """
        batch, xp, groups = self.batch, self.batch.xp, self.batch.groups
        z = batch.project(kernels.reshape(-1, kernels.shape[2]))
        z = xp.reshape(z, (*kernels.shape[:2], -1))
        slopes = xp.matrix_transpose(self.slopes)
        raw = cast(groups.sum(inner(xp.matrix_transpose(z)[:, None, ...], slopes)))
        start = 0
        for features in self.features:
            part = weights[:, start : (start := start + features.shape[1])]
            raw += xp.tensordot(like(part, features), features, axes=((1,), (1,)))
        cotangent = xp.matrix_transpose(self.fisher.times(xp.matrix_transpose(raw)))
        each = xp.matrix_transpose(groups.spread(like(cotangent, z)))
        moved = inner(each[:, None, ...], xp.permute_dims(self.slopes, (1, 2, 0)))
        z = moved if own is None else moved + own * z
        back = batch.back_project(xp.reshape(z, (-1, z.shape[2])))
        parts = [xp.tensordot(like(cotangent, f), f, axes=1) for f in self.features]
        rest = to_numpy(xp.concat([cotangent[..., :0], *parts], axis=2))
        return back.reshape(kernels.shape), rest.swapaxes(1, 2)

    def lines(self, directions: Array, with_weights: bool = True) -> Array:
        """Weighted lines of the Jacobian, for kernels that move along `directions`."""
        n_outputs, count, _ = self.slopes.shape
        z, n_rows = self.batch.project(directions).T, len(self.batch)
        kernels = np.empty((n_outputs, n_rows, count, len(directions)), z.dtype)
        for slopes, out in zip(self.slopes, kernels, strict=True):
            self.batch.groups.row_products(slopes, z, out)
        parts = [kernels.swapaxes(0, 1).reshape(n_rows, n_outputs, -1)]
        for features in self.features if with_weights else ():
            each = np.zeros((n_rows, n_outputs, features.shape[1], n_outputs), z.dtype)
            for output in range(n_outputs):
                each[:, output, :, output] = features
            parts.append(each.reshape(n_rows, n_outputs, -1))
        return self.fisher.rooted(np.concatenate(parts, axis=2))


def linearised(network: Network, run: Pass, fisher: Fisher) -> Linearised:
    outputs = np.eye(network.n_outputs)[:, None]
    by_output = [run.slope * network.hidden_vjp(run, each) for each in outputs]
    features = [run.features[name] for name in network.free_terms]
    return Linearised(run.batch, run.batch.xp.stack(by_output), features, fisher)


class Summarised(Curvature):
    """It has exact products. A summary that holds no rows stands in for the rest."""

    @property
    @abstractmethod
    def summary(self) -> Curvature: ...

    def diagonal(self) -> Array:
        return self.summary.diagonal()

    def inverse(self, shift: Array) -> Inverse:
        return _ConjugateGradients(self, self.summary.inverse(shift))

    @property
    def resolution(self) -> float:
        return self.summary.resolution


@dataclass(frozen=True)
class ByProducts(Summarised):
    network: Network
    parts: list[Linearised]
    n_effective: float

    @cached_property
    def summary(self) -> Structured:
        network, count = self.network, self.network.n_kernels
        kernels = np.nan_to_num(network.kernels)
        kernels /= np.linalg.norm(kernels, axis=1, keepdims=True) + 1e-300
        # The bias comes first: a feature that is always 1 is the least like the others.
        own = np.vstack(
            [count * np.eye(1, kernels.shape[1], kernels.shape[1] - 1), kernels]
        )
        axes = np.linalg.svd(network.from_frame(own), full_matrices=False)[2]
        span = axes[: _rank(network)].T
        probes = np.random.default_rng(0).standard_normal((_PROBES, len(span)))
        probes -= probes @ span @ span.T
        probes /= np.linalg.norm(probes) + 1e-300
        inside, outside = network.to_frame(span.T), network.to_frame(probes)

        def sums(part: Linearised) -> tuple[Array, Array]:
            core, lines = part.lines(inside), part.lines(outside, with_weights=False)
            lines = lines.reshape(len(lines), count, -1).astype(float)
            return core.T @ core, np.tensordot(lines, lines, ((0, 2), (0, 2)))

        core, across = map_reduce(sums, self.parts, _added)
        core = core.astype(self.parts[0].batch.dtype)  # Its floor follows the rounding.
        return Structured(span, core, across, self.n_effective * network.n_outputs)

    def matvec(self, vector: Array) -> Array:
        """For a vector, or for the lines of a matrix."""
        network, vectors = self.network, np.atleast_2d(vector)
        most = max(_VALUES_AT_ONCE // self.parts[0].slopes.size, 1)
        if len(vectors) > most:
            pieces = np.split(vectors, range(most, len(vectors), most))
            return np.vstack([self.matvec(piece) for piece in pieces])
        count = len(vectors)
        kernels, weights = np.split(vectors, [network.slices["kernels"].stop], axis=1)
        kernels = network.to_frame(kernels.reshape(count, network.n_kernels, -1))
        kernels = kernels.astype(self.parts[0].batch.dtype)
        weights = weights.reshape(count, -1, network.n_outputs)
        kernels, weights = map_reduce(
            lambda part: part.product(kernels, weights), self.parts, _added
        )
        parts = network.from_frame(kernels), weights
        return np.hstack([p.reshape(count, -1) for p in parts]).reshape(vector.shape)

    def dense(self, part: slice = slice(None)) -> Array:
        network = self.network
        size = network.slices["kernels"].stop // network.n_kernels
        directions = network.to_frame(np.eye(size))

        def gram(own: Linearised) -> Array:
            lines = own.lines(directions)[:, part]
            return lines.T @ lines

        return map_reduce(gram, self.parts, add).astype(self.parts[0].batch.dtype)

    def __mul__(self, factor: float) -> Curvature:
        factors = np.array([factor])
        parts = [replace(p, fisher=p.fisher.weighted(factors)) for p in self.parts]
        return replace(self, parts=parts)

    def without_rows(self, n_effective: float) -> Curvature:
        if len(self.network.parameters) <= DENSE_SIDE:
            return ByParameters(self.dense())
        return replace(self.summary, n_equations=n_effective * self.network.n_outputs)


def _added(
    left: tuple[Array, Array], right: tuple[Array, Array]
) -> tuple[Array, Array]:
    return np.add(left[0], right[0], dtype=float), left[1] + right[1]


class _ConjugateGradients(Inverse):
    def __init__(self, matrix: Curvature, rough: Inverse) -> None:
        self.matrix, self.rough, self.shift = matrix, rough, rough.shift

    def solve(self, right: Array) -> Array:
        """Each iterate is the minimum over a subspace, so any is a sound step."""
        residual = np.array(np.atleast_2d(right.T), float)
        # At unit length, single-precision products neither underflow nor overflow.
        norms = np.abs(residual).max(axis=1, keepdims=True) + 1e-300
        residual /= norms
        solution, direction = np.zeros((2, *residual.shape))
        last, gain = np.ones((len(residual), 1)), np.zeros((len(residual), 1))
        for _ in range(_MOST_STEPS):
            guess = self.rough.solve(residual.T).T
            size = (guess * residual).sum(axis=1, keepdims=True)
            if not (size > _LEFT * gain).any():
                break
            direction = guess + size / (last + 1e-300) * direction
            image = self.matrix.matvec(direction) + self.shift * direction
            bend = (direction * image).sum(axis=1, keepdims=True)
            length = np.divide(size, bend, np.zeros(size.shape), where=bend > 0)
            solution += length * direction
            residual -= length * image
            last, gain = size, gain + length * size
        return (solution * norms).T.reshape(right.shape)

    def determined(self) -> Array:
        return self.rough.determined()

    def covariances(self, jacobian: Array) -> Array:
        return self.rough.covariances(jacobian)

    def own_covariances(self, jacobian: Array, weights: Array) -> Array:
        return self.rough.own_covariances(jacobian, weights)

    def row_covariances(self, network: Network, run: Pass) -> Array:
        return self.rough.row_covariances(network, run)

    @property
    def summary(self) -> Inverse:
        return self.rough
