"""Fitting with `solver="gd"`: fixed steps from the start, no restarts, no repair."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._model.formula import kernel_scales
from .._model.network import Network
from .._optim.curvature import ByParameters, Curvature
from .._optim.fixed_step import descend
from .._optim.gauss_newton import Descent
from .._optim.objective import Local, MeanLoss, PassingRows
from .._optim.penalty import Penalty
from .._typing import Array
from .arena import Arena, Candidate
from .settings import ROWS_A_PARAMETER


@dataclass(frozen=True)
class _Risk:
    """The paper's risk. A plain network steps along the gradient in the user's units.

    The others step in the frame, since their parameters share no unit.
    """

    arena: Arena
    network: Network
    rows: PassingRows
    ridge: Array
    n_blocks: int

    @cached_property
    def _metric(self) -> Array:
        network, frame, loss = self.network, self.network.frame, self.rows.loss
        entries = frame.bias_free @ frame.to_patch
        return loss.unit / kernel_scales(network, loss)[0] ** 2 * entries @ entries.T

    @cached_property
    def _sampled(self) -> MeanLoss:
        return MeanLoss(self.network, self.arena.rows_in(np.float64))

    def _curvature(self, parameters: Array) -> Curvature:
        return self._sampled.evaluate(parameters).curvature

    def _preconditioned(self, gradient: Array) -> Array:
        if not self.network.is_plain:
            return gradient
        return (gradient.reshape(self.network.n_kernels, -1) @ self._metric).ravel()

    def direction(self, parameters: Array, step: int) -> tuple[float, Array]:
        rows = self.rows
        if self.n_blocks > 1:
            block = rows.rows.strided(step % self.n_blocks, self.n_blocks)
            # A block with no weight has no mean gradient, so all rows stand in for it.
            if weight := block.reduce(lambda part: (part.weights().sum(),)):
                rows = replace(rows, rows=block, total_weight=weight[0])
        unused = ByParameters(np.empty((0, 0)))
        local = MeanLoss(self.network, rows, lambda _: unused).evaluate(parameters)
        return local.loss, self._preconditioned(
            local.gradient + self.ridge * parameters
        )

    def check(self, parameters: Array) -> tuple[Local, bool]:
        objective = MeanLoss(self.network, self.rows, self._curvature)
        local = objective.evaluate(parameters)
        if not local.is_finite:
            return local, False
        # Short steps may only mean a small learning rate; Newton's step cannot.
        gradient = local.gradient + self.ridge * parameters
        least = 1e-9 * local.curvature.diagonal().mean()
        left = gradient @ local.curvature.inverse(self.ridge + least).solve(gradient)
        tol = self.arena.problem.settings.tolerance(
            len(parameters), self.rows.n_effective
        )
        return local, bool(left <= tol * local.dispersion + objective.floor)

    def stable_rate(self, parameters: Array) -> float:
        """Half the inverse of the largest curvature, which may yet grow."""
        curvature = self._curvature(parameters)
        vector = np.ones(len(parameters))
        for _ in range(30):
            vector = self._preconditioned(
                curvature.matvec(vector) + self.ridge * vector
            )
            largest = float(np.linalg.norm(vector)) + 1e-300
            vector /= largest
        return 0.5 / largest


def fixed_step_descent(
    arena: Arena, start: Network, penalty: Penalty
) -> tuple[Candidate, list[Array]]:
    """The end of the descent, and the parameters at each step, from step 0."""
    problem, settings = arena.problem, arena.problem.settings
    assert settings.fixed_step is not None
    learning_rate, resample = settings.fixed_step
    problem.monitor.begin("all rows")
    rows, parameters = problem.all_rows(np.float64), start.parameters
    most_blocks = rows.n_rows // (ROWS_A_PARAMETER * len(parameters))
    n_blocks = max(2, min(settings.max_iter, most_blocks)) if resample else 1
    ridge = penalty.strengths / rows.n_effective
    risk = _Risk(arena, start, rows, ridge, min(n_blocks, rows.n_rows))
    rate = learning_rate or risk.stable_rate(parameters)

    def diverged() -> Exception:
        return ValueError(
            f"Gradient descent diverged with learning_rate={rate:.3g}. Lower the "
            f"learning rate ({risk.stable_rate(parameters):.2g} is stable at the "
            'start), or use solver="preconditioned", which needs none.'
        )

    path, losses, local, converged = descend(
        risk,
        parameters,
        rate,
        max_iter=arena.steps(settings.max_iter),
        diverged=diverged,
        observe=arena.observer(start),
    )
    descent = Descent(
        path[-1], local, penalty, losses=tuple(losses), converged=converged
    )
    network = start.with_parameters(path[-1])
    found = Candidate(arena, network, descent, start, rows.n_effective)
    return replace(found, is_on_all_rows=not arena.sample.is_whole), path
