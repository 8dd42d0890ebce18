"""A sample, whitened and held ready for many quick descents."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._data.rows import ArrayRows, Block
from .._data.sample import Sample
from .._init.outputs import Target, working_target
from .._model.batch import Batch
from .._model.frame import Frame
from .._model.losses import Loss
from .._model.network import Network
from .._optim.objective import Chunk, HeldRows

_SINGLE_FROM = 64_000  # Hidden values. Below it, single precision saves too little.
_SINGLE_WEIGHT_RANGE = 100


@dataclass(frozen=True)
class Held:
    sample: Sample
    frame: Frame
    loss: Loss
    n_kernels: int  # About. It sets the size of a chunk, and the precision.

    @cached_property
    def dtype(self) -> Any:
        sample = self.sample
        n_patches = self.frame.layout.n_patches_in(sample.block.X)
        n_values = n_patches * max(self.n_kernels, self.frame.size / 2)
        is_even = sample.shares.max() * len(sample) < _SINGLE_WEIGHT_RANGE
        return np.float32 if n_values > _SINGLE_FROM and is_even else np.float64

    @cached_property
    def rows(self) -> HeldRows:
        return self.whitened(self.dtype)

    def rows_in(self, dtype: Any) -> HeldRows:
        return self.rows if dtype == self.dtype else self.whitened(dtype)

    def whitened(self, dtype: Any) -> HeldRows:
        sample, frame, loss = self.sample, self.frame, self.loss
        width = frame.layout.n_patches * max(self.n_kernels, frame.size)
        n_entries = self.n_kernels * frame.size
        n_entries *= 1 if loss.is_quadratic else len(loss.contrasts)
        width += 0 if frame.layout.is_ragged else n_entries

        def chunk(block: Block) -> tuple[list[Chunk]]:
            batch = Batch(frame, block.X, dtype, block.missing)
            return ([Chunk(batch, loss.standardise(block.y), block.weights())],)

        rows = ArrayRows(sample.block._replace(weight=sample.shares), threaded=False)
        (chunks,) = rows.reduce(chunk, width=width)
        return HeldRows(chunks, loss, len(sample), sample.worth.n_effective, dtype)

    @cached_property
    def target(self) -> Target:
        """What kernels should fit, if nothing else has been."""
        return working_target(self.rows)

    @cached_property
    def null_loss(self) -> float:
        """That of the best constant."""
        losses = self.loss.deviance(0 * self.target.values, self.rows.y)
        return float(self.sample.shares @ losses)

    def mean_loss(self, network: Network) -> float:
        losses = self.loss.deviance(self.rows.stack(network.predict), self.rows.y)
        return float(self.sample.shares @ losses)

    def rows_a_parameter(self, network: Network) -> float:
        n_equations = self.sample.counts.sum() * network.n_outputs
        return float(n_equations / max(len(network.parameters), 1))
