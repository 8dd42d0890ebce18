"""The summands of the raw prediction. Each is linear in weights of its own.

`hidden` is φ(kernel · patch), shaped (n_kernels, n_patches in the block). Weights are
(n_features, n_outputs), and those of a term that reads kernels run kernel by kernel.
To add a term, write its class and list it in `TERMS`. A `Pooling` also gives its share
of the public formula, so fitting and prediction read the same code.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from .._data.groups import Groups
from .._data.layout import Layout
from .._device import like, placement, to_numpy
from .._typing import Array
from .batch import Batch, Pass
from .frame import Frame


class Term(ABC):
    reads_kernels = False
    prior = 1.0  # The ridge's first strength on it, beside that on a kernel.
    is_tuned = True  # Whether the data then set that strength.

    @abstractmethod
    def width(self, frame: Frame) -> int:
        """The number of features; for each kernel, if it reads them."""

    @abstractmethod
    def features(self, hidden: Array, batch: Batch) -> Array:
        """Shaped (n_rows, n_features): the derivative by the weights."""

    @abstractmethod
    def to_formula(self, weights: Array, frame: Frame) -> dict[str, Array]:
        """What it adds to the fields of a `Formula`."""

    def vjp(self, hidden: Array, batch: Batch, cotangent: Array) -> Array:
        """The features, transposed, times `cotangent`: on the host."""
        features = self.features(hidden, batch)
        return to_numpy(features.T @ like(cotangent, features))

    def hidden_vjp(self, run: Pass, cotangent: Array) -> Array:
        """The transpose of `features`, in `hidden`. One line may serve all rows."""
        raise NotImplementedError


class Intercept(Term):
    prior, is_tuned = 1e-3, False

    def width(self, frame: Frame) -> int:
        return 1

    def features(self, hidden: Array, batch: Batch) -> Array:
        return batch.xp.ones((len(batch), 1), **placement(batch.X))

    def to_formula(self, weights: Array, frame: Frame) -> dict[str, Array]:
        return {"intercept": weights[0]}


class Pooling(Term):
    """Σⱼ weightⱼ · gain · pool(φ(zⱼ)), where `pool` reduces a row's patches."""

    reads_kernels = True
    field: str  # Of a formula's `Weights`, which hold weight · gain.

    @abstractmethod
    def pool(self, hidden: Array, groups: Groups) -> Array:
        """Shaped (n_kernels, n_rows)."""

    def gain(self, frame: Frame) -> float:
        return 1.0

    def width(self, frame: Frame) -> int:
        return 1

    def features(self, hidden: Array, batch: Batch) -> Array:
        return self.gain(batch.frame) * self.pool(hidden, batch.groups).T

    def to_formula(self, weights: Array, frame: Frame) -> dict[str, Array]:
        return {self.field: self.gain(frame) * weights}

    def field_shape(self, layout: Layout, n_kernels: int) -> tuple[int, ...]:
        """For one output."""
        return (n_kernels,)

    def shares(self, hidden: Array, groups: Groups, field: Array) -> Array:
        """Each kernel's, in the user's units: (n_kernels, n_rows, n_outputs)."""
        return self.pool(hidden, groups)[:, :, None] * like(field[:, None], hidden)


class Sum(Pooling):
    """Its field has a weight for each position, to which `Positions` add."""

    field, is_tuned = "output_weights", False

    def pool(self, hidden: Array, groups: Groups) -> Array:
        return groups.sum(hidden)

    def gain(self, frame: Frame) -> float:
        return frame.sum_gain

    def hidden_vjp(self, run: Pass, cotangent: Array) -> Array:
        return run.batch.groups.spread(run.batch.frame.sum_gain * cotangent.T)

    def field_shape(self, layout: Layout, n_kernels: int) -> tuple[int, ...]:
        return layout.n_patches, n_kernels

    def shares(self, hidden: Array, groups: Groups, field: Array) -> Array:
        return groups.by_position(hidden) @ like(field.swapaxes(0, 1), hidden)


class Mean(Pooling):
    field, is_tuned = "mean_weights", False

    def pool(self, hidden: Array, groups: Groups) -> Array:
        return groups.mean(hidden)

    def gain(self, frame: Frame) -> float:
        return frame.mean_gain

    def hidden_vjp(self, run: Pass, cotangent: Array) -> Array:
        batch = run.batch
        each = batch.frame.mean_gain / batch.groups.lengths * cotangent.T
        return batch.groups.spread(each.astype(cotangent.dtype))


class Peak(Pooling):
    field = "max_weights"

    def pool(self, hidden: Array, groups: Groups) -> Array:
        return groups.max(hidden)

    def hidden_vjp(self, run: Pass, cotangent: Array) -> Array:
        return run.at_peaks * run.batch.groups.spread(cotangent.T)


@dataclass(frozen=True)
class Positions(Term):
    """Output weights that vary over the patches, along some of the frame's shapes."""

    shapes: str
    reads_kernels, prior = True, 2.0

    def width(self, frame: Frame) -> int:
        return frame.position_shapes[self.shapes].shape[1]

    def _shapes(self, frame: Frame) -> Array:
        return frame.sum_gain * frame.position_shapes[self.shapes]

    def features(self, hidden: Array, batch: Batch) -> Array:
        xp, shapes = batch.xp, like(self._shapes(batch.frame), hidden)
        loadings = batch.groups.by_position(hidden) @ shapes
        return xp.reshape(xp.permute_dims(loadings, (1, 0, 2)), (len(batch), -1))

    def vjp(self, hidden: Array, batch: Batch, cotangent: Array) -> Array:
        by_patch = batch.xp.matrix_transpose(batch.groups.by_position(hidden))
        sums = to_numpy(by_patch @ like(cotangent, hidden))
        return (self._shapes(batch.frame).T @ sums).reshape(-1, cotangent.shape[1])

    def hidden_vjp(self, run: Pass, cotangent: Array) -> Array:
        batch, xp, count = run.batch, run.batch.xp, run.hidden.shape[0]
        shapes = like(self._shapes(batch.frame), cotangent)
        by_row = xp.reshape(cotangent, (cotangent.shape[0], count, -1))
        by_patch = xp.permute_dims(by_row, (1, 0, 2)) @ shapes.T
        by_patch = xp.broadcast_to(by_patch, (count, len(batch), shapes.shape[0]))
        return xp.reshape(by_patch, run.hidden.shape)

    def to_formula(self, weights: Array, frame: Frame) -> dict[str, Array]:
        by_kernel = weights.reshape(-1, self.width(frame), weights.shape[1])
        return {"output_weights": (self._shapes(frame) @ by_kernel).swapaxes(0, 1)}


class SharedSlopes(Term):
    """The part of the linear term that is the same in every patch."""

    def width(self, frame: Frame) -> int:
        return frame.size - 1

    def features(self, hidden: Array, batch: Batch) -> Array:
        return batch.frame.mean_gain * batch.pooled

    def vjp(self, hidden: Array, batch: Batch, cotangent: Array) -> Array:
        # The mean patch is linear in X, so the rows can be summed first.
        frame, (sums, totals) = batch.frame, _linear_sums(batch, cotangent)
        patches = frame.layout.extract(sums).values
        means = patches.reshape(len(sums), -1, patches.shape[1]).mean(axis=1)
        return frame.mean_gain * ((means - totals * frame.centre) @ frame.basis).T

    def to_formula(self, weights: Array, frame: Frame) -> dict[str, Array]:
        slopes, entries = frame.mean_gain * frame.basis @ weights, frame.layout.entries
        linear = np.zeros((len(frame.step_centre) + 1, weights.shape[1]))
        np.add.at(linear, entries, slopes / len(entries))
        return {"linear": linear[:-1], "intercept": -frame.centre @ slopes}


@dataclass(frozen=True)
class Slopes(Term):
    """A slope for each of the frame's "columns", or for each of its "controls"."""

    source: str
    prior: float = 1.0
    is_tuned: bool = True

    def width(self, frame: Frame) -> int:
        return len(getattr(frame, self.source).index)

    def features(self, hidden: Array, batch: Batch) -> Array:
        return getattr(batch, self.source)

    def vjp(self, hidden: Array, batch: Batch, cotangent: Array) -> Array:
        # Standardising the sums spares a copy of the block.
        index, centre, factor = getattr(batch.frame, self.source)
        sums, totals = _linear_sums(batch, cotangent)
        return ((sums[:, index] - totals * centre) * factor).T

    def to_formula(self, weights: Array, frame: Frame) -> dict[str, Array]:
        index, centre, factor = getattr(frame, self.source)
        linear = np.zeros((len(frame.step_centre), weights.shape[1]))
        linear[index] = weights * factor[:, None]
        intercept = -centre @ linear[index]
        linear[-1] -= frame.step_centre @ linear
        return {"linear": linear, "intercept": intercept}


class Gaps(Term):
    """Σ weight · missing: what it tells of y that a value is missing."""

    def width(self, frame: Frame) -> int:
        return frame.gaps.shape[1]

    def features(self, hidden: Array, batch: Batch) -> Array:
        return batch.gaps

    def to_formula(self, weights: Array, frame: Frame) -> dict[str, Array]:
        return {"gaps": frame.gaps @ weights}


def _linear_sums(batch: Batch, cotangent: Array) -> tuple[Array, Array]:
    """Σ cotangent · linear_features and Σ cotangent, with a line for each output."""
    sums = batch.xp.matmul(cotangent.T, batch.linear_features)
    return to_numpy(sums), to_numpy(batch.xp.sum(cotangent, axis=0))[:, None]


TERMS: dict[str, Term] = {
    "sum": Sum(),
    "mean": Mean(),
    "max": Peak(),
    "trend": Positions("trend"),
    "detail": Positions("detail"),
    "intercept": Intercept(),
    "controls": Slopes("controls", prior=0.1, is_tuned=False),
    "shared": SharedSlopes(),
    "columns": Slopes("columns"),
    "gaps": Gaps(),
}
POOLING_TERMS = {n: term for n, term in TERMS.items() if isinstance(term, Pooling)}
POOLINGS = tuple(POOLING_TERMS)
POSITIONS = ("trend", "detail")
LINEAR = ("shared", "columns")
