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
        """The features, transposed, times `cotangent`."""
        features = self.features(hidden, batch)
        return features.T @ cotangent.astype(features.dtype)

    def hidden_vjp(self, run: Pass, cotangent: Array) -> Array:
        """The transpose of `features`, in `hidden`. One line may serve all rows."""
        raise NotImplementedError


class Intercept(Term):
    prior, is_tuned = 1e-3, False

    def width(self, frame: Frame) -> int:
        return 1

    def features(self, hidden: Array, batch: Batch) -> Array:
        return np.ones((len(batch), 1), like=batch.X)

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
        return self.pool(hidden, groups)[:, :, None] * field[:, None]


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
        return groups.by_position(hidden) @ field.swapaxes(0, 1)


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
        result = np.zeros_like(run.hidden)
        np.put_along_axis(result, run.peak_places, cotangent.T, axis=1)
        return result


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
        shapes = self._shapes(batch.frame).astype(hidden.dtype)
        loadings = hidden.reshape(len(hidden), len(batch), -1) @ shapes
        return loadings.swapaxes(0, 1).reshape(len(batch), -1)

    def vjp(self, hidden: Array, batch: Batch, cotangent: Array) -> Array:
        by_patch = hidden.reshape(len(hidden), len(batch), -1).swapaxes(1, 2)
        sums = self._shapes(batch.frame).T @ (by_patch @ cotangent.astype(hidden.dtype))
        return sums.reshape(-1, cotangent.shape[1])

    def hidden_vjp(self, run: Pass, cotangent: Array) -> Array:
        hidden, batch = run.hidden, run.batch
        shapes = self._shapes(batch.frame).astype(hidden.dtype)
        by_kernel = cotangent.reshape(len(cotangent), len(hidden), -1).swapaxes(0, 1)
        by_patch = np.asarray(by_kernel @ shapes.T, like=hidden)
        by_row = np.broadcast_to(by_patch, (len(hidden), len(batch), len(shapes)))
        return by_row.reshape(hidden.shape)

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
        frame, totals = batch.frame, cotangent.sum(axis=0)
        patches = frame.layout.extract(cotangent.T @ batch.linear_features).values
        means = patches.reshape(len(totals), -1, patches.shape[1]).mean(axis=1)
        return (
            frame.mean_gain * ((means - totals[:, None] * frame.centre) @ frame.basis).T
        )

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
        sums = (cotangent.T @ batch.linear_features).take(index, axis=1)
        return ((sums - cotangent.sum(axis=0)[:, None] * centre) * factor).T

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
