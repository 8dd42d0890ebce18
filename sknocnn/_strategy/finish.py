"""From a minimum on the subsample to the minimum on all rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._data.rows import ArrayRows, Rows
from .._data.sampling import effective_rows
from .._frame import Frame
from .._objective import ExactObjective, mean_gradient, mean_square_gap
from .._solvers.base import Local, Objective
from .._solvers.preconditioned import minimise
from .._typing import Array
from .settings import Settings
from .workspace import SEARCH_TOL, Candidate, Workspace

_CHEAP_ELEMENTS = 4_000_000
_UNDETERMINED = 3  # Degrees of freedom; a spare kernel alone leaves more.


@dataclass
class SubsampledCurvature:
    """Loss and gradient from all rows, with the Gauss-Newton matrix of a subsample.

    The matrix is renewed only after a long move. If a failed step moves the
    predictions on all rows much more than on the subsample, that has missed something,
    such as a rare feature, and all rows are used instead.
    """

    exact: ExactObjective
    sampled: ExactObjective
    frame: Frame
    dtype: Any
    anchor: Array
    curvature: Array

    def __post_init__(self) -> None:
        self.n_rows, self.floor = self.exact.n_rows, self.exact.floor
        self._misses, self._is_exact = 0, False

    def evaluate(self, parameters: Array) -> Local:
        if self._is_exact:
            return self.exact.evaluate(parameters)
        network = self.exact.network.with_parameters(parameters)
        loss, gradient = mean_gradient(network, self.frame, self.exact.rows, self.dtype)
        if np.linalg.norm(parameters - self.anchor) > 0.03 * np.linalg.norm(parameters):
            self.anchor = parameters
            self.curvature = self.sampled.evaluate(parameters).curvature
        return Local(loss, gradient, self.curvature)

    def sharpen(self, parameters: Array, step: Array) -> bool:
        self._misses += 1
        if self._is_exact or self._misses not in (1, 3):
            return False
        ends = [self.exact.network.with_parameters(parameters + s) for s in (0, step)]
        on_all, on_sample = (
            mean_square_gap(ends[0], ends[1], self.frame, objective.rows)
            for objective in (self.exact, self.sampled)
        )
        self._is_exact = on_all > 1.5 * on_sample
        return self._is_exact


def finish(candidate: Candidate, space: Workspace, rows: Rows) -> Candidate:
    """Descend on the whole sample, and then on all rows if there are more."""
    sample, settings = space.sample, space.settings
    dtype = _precision(candidate, settings)
    sampled = ExactObjective(
        candidate.network,
        ArrayRows(sample.block),
        effective_rows(sample.block),
        candidate.frame,
        dtype,
    )
    size = len(candidate.descent.parameters)
    tol = settings.tolerance(size, sample.n_total)
    if _is_identified(candidate):
        # The kernels are the result here: aim at least squares itself, and more
        # closely where passes are cheap.
        candidate = replace(candidate, ridge=replace(candidate.ridge, caution=0.05))
        if len(rows) * sample.block.X.shape[1] < _CHEAP_ELEMENTS:
            tol /= 20
    if sample.is_whole:
        settings.monitor.begin("all rows")
        if _is_identified(candidate):
            sampled = replace(sampled, dtype=np.float64)
        is_done = space.is_whole and candidate.descent.converged and tol >= SEARCH_TOL
        if is_done and sampled.dtype == np.float32:
            return candidate
        return _continue(candidate, sampled, settings, tol)

    settings.monitor.begin("subsample")
    # Few rows make a rough loss, which called for damping that more rows will not.
    damping = min(
        candidate.descent.damping, 1e-5 if _is_identified(candidate) else 1e-3
    )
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
        pass_precision(candidate, settings),
        candidate.descent.parameters,
        candidate.descent.local.curvature,
    )
    if candidate.is_exact:
        objective.floor *= 1e3
        loss = mean_square_gap(candidate.network, None, candidate.frame, rows) / 2
        if loss <= objective.floor:
            local = candidate.descent.local._replace(loss=loss)
            descent = replace(candidate.descent, local=local, converged=True)
            return replace(candidate, descent=descent, n_rows=sample.n_total)
    return _continue(candidate, objective, settings, tol, True)


def _continue(
    candidate: Candidate,
    objective: Objective,
    settings: Settings,
    tol: float,
    extrapolate: bool = False,
) -> Candidate:
    network, ridge = candidate.network, replace(candidate.ridge, next_count=0)
    earlier = candidate.descent.losses
    valley_tol = settings.tolerance(len(ridge.profile), objective.n_rows, True)
    descent = minimise(
        objective,
        network.parameters(),
        ridge,
        max_iter=settings.steps(settings.max_iter - len(earlier)),
        tol=tol,
        valley_tol=0 if _is_identified(candidate) else valley_tol,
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


def _is_identified(candidate: Candidate) -> bool:
    """Whether the data leave the ridge little to do, as they do with a teacher."""
    network, ridge = candidate.network, candidate.ridge
    if network.architecture == "plain":
        return bool(ridge.determined.mean() > 0.8)
    n_symmetries = network.n_kernels if network.activation.degree else 0
    left = len(ridge.determined) - n_symmetries - ridge.degrees_of_freedom
    return network.architecture == "weighted" and left < _UNDETERMINED


def pass_precision(candidate: Candidate, settings: Settings) -> Any:
    """The precision for a gradient over raw rows."""
    suits_single = candidate.frame.suits_single
    return _precision(candidate, settings) if suits_single else np.float64


def _precision(candidate: Candidate, settings: Settings) -> Any:
    """Single precision will do where the noise, and `tol`, are far above rounding."""
    is_rough = 1e-5 < candidate.noise < 1e5 and settings.tol >= 1e-4
    return np.float32 if is_rough else np.float64
