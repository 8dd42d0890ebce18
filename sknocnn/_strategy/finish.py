"""From a minimum on the subsample to the minimum on all rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._data.rows import ArrayRows, Rows
from .._data.sampling import effective_rows
from .._frame import Frame
from .._objective import ExactObjective, mean_gradient
from .._solvers.base import Local, Objective
from .._solvers.preconditioned import minimise
from .._typing import Array
from .settings import Settings
from .workspace import Candidate, Workspace


@dataclass
class SubsampledCurvature:
    """Loss and gradient from all rows, with the Gauss-Newton matrix of a subsample.

    The matrix is renewed only after a long move. If steps keep falling short of its
    promise, the subsample has missed something, and all rows are used instead.
    """

    exact: ExactObjective
    sampled: ExactObjective
    frame: Frame
    dtype: Any
    anchor: Array
    curvature: Array

    def __post_init__(self) -> None:
        self.n_rows, self.floor = self.exact.n_rows, self.exact.floor
        self._misses = 0

    def evaluate(self, parameters: Array) -> Local:
        if self._misses >= 2:
            return self.exact.evaluate(parameters)
        network = self.exact.network.with_parameters(parameters)
        loss, gradient = mean_gradient(network, self.frame, self.exact.rows, self.dtype)
        if np.linalg.norm(parameters - self.anchor) > 0.03 * np.linalg.norm(parameters):
            self.anchor = parameters
            self.curvature = self.sampled.evaluate(parameters).curvature
        return Local(loss, gradient, self.curvature)

    def sharpen(self) -> bool:
        self._misses += 1
        return self._misses == 2


def finish(candidate: Candidate, space: Workspace, rows: Rows) -> Candidate:
    """Descend on the whole sample, and then on all rows if there are more."""
    sample, settings, dtype = space.sample, space.settings, _precision(candidate)
    sampled = ExactObjective(
        candidate.network,
        ArrayRows(sample.block),
        effective_rows(sample.block),
        candidate.frame,
        dtype,
    )
    size = len(candidate.descent.parameters)
    tol = settings.tolerance(size, sample.n_total)
    if sample.is_whole:
        settings.monitor.begin("all rows")
        return _continue(candidate, replace(sampled, dtype=np.float64), settings, tol)

    settings.monitor.begin("subsample")
    # Few rows make a rough loss, which called for damping that more rows will not.
    damping = min(candidate.descent.damping, 1e-3)
    candidate = replace(candidate, descent=replace(candidate.descent, damping=damping))
    if candidate.is_exact:
        # More rows would teach nothing: polish on a few, and confirm on all.
        sampled = replace(sampled, rows=ArrayRows(space.raw), n_rows=space.n_rows)
    candidate = _continue(
        candidate, sampled, settings, 0.1 * size / sampled.n_rows, True
    )

    settings.monitor.begin("all rows")
    objective = SubsampledCurvature(
        replace(sampled, rows=rows, n_rows=sample.n_total, dtype=np.float64),
        sampled,
        candidate.frame,
        pass_precision(candidate),
        candidate.descent.parameters,
        candidate.descent.local.curvature,
    )
    if candidate.is_exact:
        objective.floor = 1e3 * objective.floor
    return _continue(candidate, objective, settings, tol, True)


def _continue(
    candidate: Candidate,
    objective: Objective,
    settings: Settings,
    tol: float,
    extrapolate: bool = False,
) -> Candidate:
    network, ridge = candidate.network, replace(candidate.ridge)
    earlier = candidate.descent.losses
    descent = minimise(
        objective,
        network.parameters(),
        ridge,
        max_iter=settings.steps(settings.max_iter - len(earlier)),
        tol=tol,
        damping=candidate.descent.damping,
        extrapolate=extrapolate,
        observe=settings.observer(network, candidate.frame),
    )
    # The loss after the last earlier step is restated on these rows.
    losses = (
        earlier + descent.losses
        if descent.losses
        else [*earlier[:-1], descent.local.loss]
    )
    return replace(
        candidate,
        network=network.with_parameters(descent.parameters),
        ridge=ridge,
        descent=replace(descent, losses=losses),
        n_rows=objective.n_rows,
    )


def pass_precision(candidate: Candidate) -> Any:
    """The precision for a gradient over raw rows."""
    return _precision(candidate) if candidate.frame.suits_single else np.float64


def _precision(candidate: Candidate) -> Any:
    """Single precision will do where the noise is far above its rounding."""
    return np.float32 if 1e-5 < candidate.noise < 1e5 else np.float64
