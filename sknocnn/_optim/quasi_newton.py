"""L-BFGS, for a loss whose curvature the Gauss-Newton matrix misses."""

from dataclasses import replace

import numpy as np
from scipy import optimize

from .._typing import Array
from .gauss_newton import Descent, Observer
from .objective import MeanLoss

_OUT_OF_STEPS = 1  # SciPy's status.
# Progress past a saddle is slow at first, so one step's gain must be far below `tol`.
_SLOWEST = 1e-7
_PATIENCE = 5  # Steps for each parameter, which together must gain `tol`.


def polished(
    objective: MeanLoss,
    state: Descent,
    max_iter: int,
    tol: float,
    observe: Observer | None,
) -> Descent:
    """After up to `max_iter` further steps, under the penalty as it stands."""
    ridge, losses = state.penalty.strengths / objective.n_effective, list(state.losses)
    first_order = replace(objective, curvature=lambda _: state.local.curvature)
    unit = state.local.loss  # SciPy's tolerance is relative only for values above 1.

    values: list[float] = []

    def penalised(parameters: Array) -> tuple[float, Array]:
        local = first_order.evaluate(parameters)
        value = local.loss + ridge @ parameters**2 / 2
        return value / unit, (local.gradient + ridge * parameters) / unit

    def record(intermediate_result: optimize.OptimizeResult) -> None:
        parameters, value = intermediate_result.x, intermediate_result.fun
        losses.append(value * unit - ridge @ parameters**2 / 2)
        values.append(value)
        recent = values[-_PATIENCE * len(parameters) :]
        has_settled = len(recent) < len(values) and recent[0] - value < tol * value
        if (observe and observe(parameters, losses[-1])) or has_settled:
            raise StopIteration

    options = {"maxiter": max_iter, "maxfun": np.inf, "ftol": _SLOWEST * tol, "gtol": 0}
    found = optimize.minimize(
        penalised,
        state.parameters,
        jac=True,
        method="L-BFGS-B",
        callback=record,
        options=options,
    )
    return replace(
        state,
        parameters=found.x,
        local=objective.evaluate(found.x),
        losses=tuple(losses),
        converged=found.status != _OUT_OF_STEPS,
    )
