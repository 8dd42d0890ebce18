"""Fitting with `solver="gd"`: fixed steps from the start, no restarts, no repair."""

from dataclasses import dataclass

import numpy as np

from .._data.rows import ArrayRows, Rows
from .._linalg import jittered_cholesky, solve
from .._model import kernel_scales
from .._network import Network
from .._objective import ExactObjective, mean_gradient
from .._ridge import make_ridge
from .._solvers.base import Local
from .._solvers.gd import descend
from .._typing import Array
from .settings import ROWS_A_PARAMETER
from .workspace import Candidate, Workspace


@dataclass
class _Risk:
    """The paper's risk. A plain network steps along the gradient in the user's units.

    The others step in the frame, since their parameters share no unit.
    """

    network: Network
    space: Workspace
    rows: Rows
    ridge: Array
    n_blocks: int

    def __post_init__(self) -> None:
        network, space = self.network, self.space
        self.frame = space.frame(network)
        block = self.frame.convert(space.raw)
        self.sampled = ExactObjective(network, ArrayRows(block), space.n_rows)
        self.metric = np.eye(self.frame.size)
        if network.architecture == "plain":
            stretch = self.frame.y_scale / kernel_scales(network, self.frame)[0]
            self.metric = stretch**2 * self.frame.to_patch @ self.frame.to_patch.T

    def direction(self, parameters: Array, step: int) -> tuple[float, Array]:
        rows = self.rows
        if self.n_blocks > 1:
            rows = rows.strided(step % self.n_blocks, self.n_blocks)
        network = self.network.with_parameters(parameters)
        loss, gradient = mean_gradient(network, self.frame, rows)
        return loss, self.precondition(gradient + self.ridge * parameters)

    def precondition(self, gradient: Array) -> Array:
        shape, size = self.network.kernels.shape, self.network.kernels.size
        kernels = gradient[:size].reshape(shape) @ self.metric
        return np.concatenate([kernels.ravel(), gradient[size:]])

    def check(self, parameters: Array) -> tuple[Local, bool]:
        network = self.network.with_parameters(parameters)
        loss, gradient = mean_gradient(network, self.frame, self.rows)
        local = Local(loss, gradient, self.sampled.evaluate(parameters).curvature)
        if not local.is_finite:
            return local, False
        # Short steps may only mean a small learning rate; Newton's step cannot.
        gradient = gradient + self.ridge * parameters
        least = 1e-9 * local.curvature.diagonal().mean()
        factor = jittered_cholesky(local.curvature, self.ridge + least)
        left = gradient @ solve(factor, gradient) / 2
        tol = self.space.settings.tolerance(len(parameters), self.space.sample.n_total)
        return local, bool(left <= tol * loss + self.sampled.floor)

    def stable_rate(self, parameters: Array) -> float:
        """Half the inverse of the largest curvature, which may yet grow."""
        curvature = self.sampled.evaluate(parameters).curvature + np.diag(self.ridge)
        vector = np.ones(len(parameters))
        for _ in range(30):
            vector = self.precondition(curvature @ vector)
            largest = float(np.linalg.norm(vector)) + 1e-300
            vector /= largest
        return 0.5 / largest


def fixed_step_descent(
    start: Network, alpha: float, space: Workspace, rows: Rows
) -> Candidate:
    settings, sample = space.settings, space.sample
    assert settings.fixed_step is not None
    learning_rate, resample = settings.fixed_step
    ridge = make_ridge(start, alpha, adaptive=False)
    settings.monitor.begin("all rows")
    parameters = start.parameters()
    rows = sample.all_of(rows)
    most_blocks = len(rows) // (ROWS_A_PARAMETER * len(parameters))
    n_blocks = max(2, min(settings.max_iter, most_blocks)) if resample else 1
    strengths = ridge.strengths / sample.n_total
    risk = _Risk(start, space, rows, strengths, min(n_blocks, len(rows)))
    rate = learning_rate or risk.stable_rate(parameters)

    def diverged() -> Exception:
        return ValueError(
            f"Gradient descent diverged with learning_rate={rate:.3g}. Lower the "
            f"learning rate ({risk.stable_rate(parameters):.2g} is stable at the "
            'start), or use solver="preconditioned", which needs none.'
        )

    descent = descend(
        risk,
        parameters,
        rate,
        max_iter=settings.steps(settings.max_iter),
        diverged=diverged,
        observe=settings.observer(start, risk.frame),
    )
    ridge.count(descent.local.curvature, sample.n_total)
    network = start.with_parameters(descent.parameters)
    return Candidate(network, risk.frame, ridge, descent, sample.n_total, start)
