"""Fitting with `solver="gd"`: fixed steps from the start, and no restarts."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._data.dependence import find_suspects
from .._data.rows import Block
from .._device import namespace
from .._inference.fitted import Model
from .._inference.score_test import Additions
from .._model.formula import kernel_scales, to_formula
from .._model.network import Network
from .._optim.curvature import ByParameters, Curvature
from .._optim.fixed_step import descend
from .._optim.gauss_newton import Descent
from .._optim.objective import MeanLoss, PassingRows, Quadratic
from .._optim.penalty import Penalty
from .._typing import Array
from .conclusion import Fit, concluded
from .effective_rows import counted_by_pilot
from .last_pass import Finished, last_pass
from .problem import Problem
from .schedule import ROWS_A_PARAMETER, tolerance
from .search import Search
from .settings import Settings
from .starts import Starts, given_plain, given_starts
from .trial import Trial


@dataclass(frozen=True)
class _Risk:
    """The paper's risk. A plain network steps along the gradient in the user's units.

    The others step in the frame, since their parameters share no unit.
    """

    problem: Problem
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
        return MeanLoss(self.network, self.problem.searched.rows_in(np.float64))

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
            if weight := block.reduce(_total_weight):
                rows = replace(rows, rows=block, total_weight=weight[0])
        unused = ByParameters(np.empty((0, 0)))
        local = MeanLoss(self.network, rows, lambda _: unused).evaluate(parameters)
        return local.loss, self._preconditioned(
            local.gradient + self.ridge * parameters
        )

    def check(self, parameters: Array) -> tuple[Quadratic, bool]:
        objective = MeanLoss(self.network, self.rows, self._curvature)
        local = objective.evaluate(parameters)
        if not (local.is_finite and len(parameters)):  # Rows of zeros leave none.
            return local, local.is_finite
        # Short steps may only mean a small learning rate; Newton's step cannot.
        gradient = local.gradient + self.ridge * parameters
        least = 1e-9 * local.curvature.diagonal().mean()
        left = gradient @ local.curvature.inverse(self.ridge + least).solve(gradient)
        tol = tolerance(self.problem.settings, len(parameters), self.rows.n_effective)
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


def _total_weight(block: Block) -> tuple[float]:
    return (float(namespace(block.X).sum(block.weights())),)


def leaves_choices(settings: Settings) -> bool:
    """Whether the terms, the ridge, the kernel count or a loss's width are open."""
    has_open_terms = settings.may_be_free and (
        settings.may_be_plain or settings.optional
    )
    has_open_numbers = settings.alpha is None or settings.n_kernels is None
    return bool(has_open_terms or has_open_numbers or settings.loss.has_width)


def by_fixed_steps(
    problem: Problem, earlier: Model | None, pilot: tuple[Search, Finished] | None
) -> Fit:
    """A `pilot` has made the choices, if any were left."""
    settings = problem.settings
    if pilot is None:
        suspects = find_suspects(problem.sample, settings.layout)
        problem = counted_by_pilot(problem, suspects, [])
        starts = Starts(problem, settings.n_kernels or 0)
        terms = settings.first_terms if settings.may_be_free else None
        start = _start(starts, terms, earlier)
        found, path = _descend(problem, start, problem.penalty(start))
        search = Search(problem, starts, (found,))
    else:
        search, like = pilot[0], pilot[1].trial
        terms = None if like.network.is_plain else frozenset(like.network.weights)
        start = _start(replace(search.starts, problem=search.problem), terms, earlier)
        found, path = _descend(search.problem, start, like.penalty.on(start))
    fit = concluded(search, last_pass(search.problem, found, Additions(())))
    networks = (start.with_parameters(step).take(fit.model.order) for step in path)
    coef_path = np.array([to_formula(n, fit.model.loss).coef for n in networks])
    return replace(fit, init_coef=coef_path[0], coef_path=coef_path)


def _start(
    starts: Starts, terms: frozenset[str] | None, earlier: Model | None
) -> Network:
    """With no `terms`, it is plain."""
    problem, settings = starts.problem, starts.problem.settings
    given = [n for n in given_starts(problem, earlier) if n.is_plain == (terms is None)]
    if terms is not None and given:
        return given[0].with_terms(terms)
    if terms is not None:
        return starts.free(terms, problem.searched.target)
    if not given and np.array_equal(settings.init, "random"):  # The paper's N(0, 1).
        shape = starts.n_kernels, settings.layout.patch_size
        return given_plain(problem, problem.generator("paper").standard_normal(shape))
    return given[0] if given else starts.plain(problem.searched)


def _descend(
    problem: Problem, start: Network, penalty: Penalty
) -> tuple[Trial, list[Array]]:
    """The end of the descent, and the parameters at each step, from step 0."""
    settings, data = problem.settings, problem.searched
    assert settings.fixed_step is not None
    learning_rate, resample = settings.fixed_step
    problem.monitor.begin("all rows")
    rows, parameters = problem.all_rows(np.float64), start.parameters
    most_blocks = rows.n_rows // (ROWS_A_PARAMETER * max(len(parameters), 1))
    n_blocks = max(2, min(settings.max_iter, most_blocks)) if resample else 1
    penalty = replace(penalty, is_adaptive=False)
    ridge = penalty.strengths / rows.n_effective
    risk = _Risk(problem, start, rows, ridge, min(n_blocks, rows.n_rows))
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
        max_iter=problem.most_steps(settings.max_iter),
        diverged=diverged,
        observe=problem.monitor.observer(start, problem.loss),
    )
    descent = Descent(
        path[-1], local, penalty, losses=tuple(losses), converged=converged
    )
    network, is_more = start.with_parameters(path[-1]), not data.sample.is_whole
    return Trial(data, network, descent, start, rows.n_effective, is_more), path
