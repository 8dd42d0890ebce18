"""The descents of a search: rough ones, on held rows."""

from dataclasses import replace

from .._model.network import Network
from .._optim.gauss_newton import Descent, Stopping, resume
from .._optim.objective import MeanLoss
from .._optim.penalty import Penalty
from .held import Held
from .problem import Problem
from .settings import DEFAULT_TOL
from .trial import NEGLIGIBLE, Trial

SEARCH_STEPS, BRIEF_STEPS = 60, 12
_AMPLE = 3  # Rows a parameter, past which a descent must come closer.
_ON_A_PART = 3  # Times the tolerance: precision would be lost on the way to all rows.
_VALLEY = 4  # Times the tolerance, where only predictions matter.


def descend(
    problem: Problem,
    data: Held,
    network: Network,
    penalty: Penalty | None = None,
    n_steps: int = SEARCH_STEPS,
    start: Network | None = None,
    is_rough: bool = False,
    damping: float = 1e-2,
) -> Trial:
    """`start` is what the initialisation gave, if that was not `network`.

    A rough descent leaves a curved valley once predictions have settled.
    """
    penalty = problem.penalty(network) if penalty is None else penalty.on(network)
    local = MeanLoss(network, data.rows).evaluate(network.parameters)
    damping = damping if network.n_kernels else 1e-12
    descent = Descent(network.parameters, local, penalty, damping)
    trial = Trial(data, network, descent, start or network, data.rows.n_effective)
    return continued(problem, trial, n_steps, is_rough)


def continued(
    problem: Problem, trial: Trial, n_steps: int = SEARCH_STEPS, is_rough: bool = False
) -> Trial:
    """After up to `n_steps` more."""
    data, network, settings = trial.data, trial.network, problem.settings
    tol = max(settings.tol, DEFAULT_TOL * (1 if data.sample.is_whole else _ON_A_PART))
    valley_tol = valley_tolerance(trial, tol) * is_rough
    last = problem.most_steps(len(trial.descent.losses) + n_steps)
    stopping = Stopping(last, valley_tol / _VALLEY or tol, valley_tol, NEGLIGIBLE)
    objective = MeanLoss(network, data.rows)
    observe = problem.monitor.observer(network, problem.loss)
    return trial.after(resume(objective, trial.descent, stopping, observe))


def valley_tolerance(trial: Trial, tol: float) -> float:
    """Where only predictions matter: a gain that is small beside the sampling error."""
    return _VALLEY * tol * min(1, _AMPLE / trial.data.rows_a_parameter(trial.network))


def refitted(
    problem: Problem,
    trial: Trial,
    data: Held,
    n_steps: int = SEARCH_STEPS,
    is_rough: bool = False,
) -> Trial:
    """The same model on other rows. A fixed `alpha` is scaled to them anew."""
    penalty = trial.penalty if problem.settings.alpha is None else None
    damping = trial.descent.damping
    new = descend(
        problem, data, trial.network, penalty, n_steps, trial.start, is_rough, damping
    )
    losses = (trial.descent.losses + new.descent.losses)[-problem.settings.max_iter :]
    return replace(new, descent=replace(new.descent, losses=losses))
