"""The paper's solver: gradient descent with a fixed step."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from .._typing import Array
from .gauss_newton import Observer
from .objective import Quadratic

_CHECK_EVERY = 25


class FirstOrderObjective(Protocol):
    def direction(self, parameters: Array, step: int) -> tuple[float, Array]:
        """The loss, and the gradient that step number `step` is to follow."""

    def check(self, parameters: Array) -> tuple[Quadratic, bool]:
        """The loss on all rows near this point, and whether it is a minimum."""


def descend(
    objective: FirstOrderObjective,
    start: Array,
    learning_rate: float,
    *,
    max_iter: int,
    diverged: Callable[[], Exception],
    observe: Observer | None = None,
) -> tuple[list[Array], list[float], Quadratic, bool]:
    """parameters ← parameters − learning_rate · gradient, until at a minimum.

    Returns the path from step 0, the loss after each step, its last state, and whether
    that is a minimum.
    """
    parameters, path, losses = start, [start], []
    local, converged = objective.check(start)
    first_loss, reach = local.loss + 1e-12, 1e3 * (np.linalg.norm(start) + 1)
    _, gradient = objective.direction(start, 0)
    for step in range(1, max_iter + 1):
        parameters = parameters - learning_rate * gradient
        # A bounded activation saturates, so the loss alone would not show this.
        if not np.linalg.norm(parameters) < reach:
            raise diverged()
        loss, gradient = objective.direction(parameters, step)
        path.append(parameters)
        losses.append(loss)
        stopped = observe is not None and observe(parameters, loss)
        if (
            stopped
            or step == max_iter
            or step % max(_CHECK_EVERY, step // 500 * 25) == 0
        ):
            local, converged = objective.check(parameters)
            # Near an exact fit, a short step is lost in the parameters' rounding.
            is_stuck = step > _CHECK_EVERY and loss >= losses[-1 - _CHECK_EVERY]
            converged |= bool(is_stuck and local.dispersion < np.finfo(float).eps)
            if converged or stopped:
                break
    if not local.loss < 2 * first_loss:
        raise diverged()
    return path, losses, local, converged
