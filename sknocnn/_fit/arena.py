"""A subsample made ready for many quick descents, and what a descent there gives."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._data.rows import ArrayRows, Block
from .._data.sample import Sample
from .._inference.held_out import HeldOut, estimate_held_out, measure_worth
from .._init.outputs import Target, working_target
from .._init.resizing import distinctness
from .._model.batch import Batch
from .._model.frame import Frame
from .._model.losses import Loss
from .._model.network import Network, PlainNetwork, blank_network
from .._optim.curvature import Inverse
from .._optim.gauss_newton import Descent, Observer, Stopping, minimise
from .._optim.objective import Chunk, HeldRows, MeanLoss
from .._optim.penalty import Penalty, identification, make_penalty
from .._optim.products import is_matrix_free
from .._typing import Array
from .problem import Problem
from .settings import ROWS_A_PARAMETER, Monitor

EXACT = 1e-11  # A dispersion that is rounding, in single precision.
NEGLIGIBLE = 1e-4  # One that no longer matters to predictions.
SEARCH_STEPS, BRIEF_STEPS = 60, 12
_AMPLE = 3  # Rows a parameter, past which a rough descent is held to less.
_SEARCH_TOL = 1e-3
_VALLEY = 4
_FORCED = 0.75
_OPTIMISM = 0.4  # The further influence of a row on a flexible fit, through its tuning.
_WORK_A_DESCENT = 2.0
_PRODUCT_FLOPS = 150  # Of a matrix-free step, for each parameter and patch.
_SINGLE_FROM = 64_000  # Hidden values. Below it, single precision saves too little.
_SINGLE_WEIGHT_RANGE = 100


def observer(monitor: Monitor, network: Network, loss: Loss) -> Observer | None:
    """Pass a solver's steps on to the monitor."""

    def observe(parameters: Array, value: float) -> bool:
        monitor.step(value, network.with_parameters(parameters), loss)
        return monitor.has_stopped

    return observe if monitor.is_watching else None


def held_rows(
    sample: Sample, frame: Frame, loss: Loss, n_kernels: int, dtype: Any
) -> HeldRows:
    width = frame.layout.n_patches * max(n_kernels, frame.size)
    width += 0 if frame.layout.is_ragged else n_kernels * frame.size

    def chunk(block: Block) -> tuple[list[Chunk]]:
        batch = Batch(frame, block.X, dtype)
        return ([Chunk(batch, loss.standardise(block.y), block.weights())],)

    weighted = ArrayRows(sample.block._replace(weight=sample.shares), threaded=False)
    (chunks,) = weighted.reduce(chunk, width=width)
    return HeldRows(chunks, loss, len(sample), sample.worth.n_effective, dtype)


@dataclass(frozen=True)
class Arena:
    problem: Problem
    sample: Sample

    @cached_property
    def rows(self) -> HeldRows:
        sample, count = self.sample, self.problem.settings.n_kernels or 1
        n_patches = np.sum(self.problem.frame.layout.groups(sample.block.X).lengths)
        n_patches *= 1 if self.problem.frame.layout.is_ragged else len(sample)
        is_even = sample.shares.max() * len(sample) < _SINGLE_WEIGHT_RANGE
        is_single = n_patches * count > _SINGLE_FROM and is_even
        return self._held(np.float32 if is_single else np.float64)

    def rows_in(self, dtype: Any) -> HeldRows:
        return self.rows if dtype == self.rows.dtype else self._held(dtype)

    def _held(self, dtype: Any) -> HeldRows:
        problem, count = self.problem, self.problem.settings.n_kernels or 1
        return held_rows(self.sample, problem.frame, problem.loss, count, dtype)

    @cached_property
    def target(self) -> Target:
        """What kernels should fit, if nothing else has been."""
        return working_target(self.rows)

    @cached_property
    def null_noise(self) -> float:
        """Twice the loss of the best constant."""
        rows = self.rows
        return 2 * float(
            rows.shares @ rows.loss.deviance(0 * self.target.values, rows.y)
        )

    def network(self, kernels: Array, terms: Iterable[str]) -> Network:
        problem = self.problem
        activation, n_outputs = problem.settings.activation, len(problem.loss.contrasts)
        return blank_network(problem.frame, activation, kernels, terms, n_outputs)

    def plain(self, kernels: Array) -> Network:
        """The paper's network. If homogeneous, its kernels take y's units later."""
        frame, loss = self.problem.frame, self.problem.loss
        network = self.network(kernels @ frame.bias_free.T @ frame.bias_free, ["sum"])
        weight = 1 if network.activation.degree else 1 / (frame.sum_gain * loss.scale)
        weights = {
            "sum": np.full((len(kernels), 1), float(weight)),
            "intercept": -np.reshape(loss.offset, (1, 1)) / loss.scale,
        }
        return PlainNetwork(frame, network.activation, network.kernels, weights)

    def mean_loss(self, network: Network) -> float:
        rows = self.rows
        return float(
            rows.shares @ rows.loss.deviance(rows.stack(network.predict), rows.y)
        )

    def rows_a_parameter(self, network: Network) -> float:
        n_lines = self.sample.counts.sum() * network.n_outputs
        return float(n_lines / max(len(network.parameters), 1))

    def is_scarce(self, network: Network) -> bool:
        """Whether there are too few rows for tests on the residual to have power."""
        return self.rows_a_parameter(network) < 0.7 * ROWS_A_PARAMETER

    def step_work(self, network: Network) -> float:
        """Roughly in seconds, but counted, so that fits are repeatable."""
        n_lines, size = self.rows.n_rows * network.n_outputs, len(network.parameters)
        side = min(n_lines, size)
        flops = n_lines * (size * side + 40 * network.width) + side**3
        if is_matrix_free(network, self.rows.n_rows):
            flops = n_lines * _PRODUCT_FLOPS * size * network.frame.layout.n_patches
        return 5e-4 + flops / 5e10

    def is_dear(self, network: Network) -> bool:
        """Whether even a brief descent is more than a descent's share of work."""
        return BRIEF_STEPS * self.step_work(network) > _WORK_A_DESCENT

    def penalty(self, network: Network, noise: float | None = None) -> Penalty:
        """A first one. A fixed `alpha` stands beside the weighted sum of errors."""
        problem, alpha = self.problem, self.problem.settings.alpha
        if alpha is not None:
            alpha *= problem.n_effective / problem.survey.weight
        noise = problem.loss.known_dispersion if noise is None else noise
        penalty = make_penalty(network, alpha, noise)
        # Without free weights, a kernel's size is not the ridge's to guess.
        return (
            replace(penalty, level=1e-2)
            if network.is_plain and alpha is None
            else penalty
        )

    def observer(self, network: Network) -> Observer | None:
        return observer(self.problem.monitor, network, self.problem.loss)

    def steps(self, wanted: int) -> int:
        problem = self.problem
        return (
            0 if problem.monitor.has_stopped else min(wanted, problem.settings.max_iter)
        )

    def descend(
        self,
        network: Network,
        penalty: Penalty | None = None,
        n_steps: int = SEARCH_STEPS,
        start: Network | None = None,
        is_rough: bool = False,
    ) -> "Candidate":
        """`start` is what the initialisation gave, if that was not `network`.

        A rough descent leaves a curved valley once predictions have settled.
        """
        work = self.step_work(network)
        n_steps = min(n_steps, max(int(_WORK_A_DESCENT / work), BRIEF_STEPS))
        # Precision on a subsample would be lost on the way to all rows.
        tol = max(
            self.problem.settings.tol, _SEARCH_TOL * (1 if self.sample.is_whole else 3)
        )
        if is_rough:  # What is left to gain must be small beside the sampling error.
            tol *= min(1, _AMPLE / self.rows_a_parameter(network))
        descent = minimise(
            MeanLoss(network, self.rows),
            network.parameters,
            self.penalty(network) if penalty is None else penalty.on(network),
            Stopping(self.steps(n_steps), tol, _VALLEY * tol * is_rough, NEGLIGIBLE),
            1e-2 if network.n_kernels else 1e-10,
            self.observer(network),
        )
        fitted = network.with_parameters(descent.parameters)
        n_rows, work = self.rows.n_effective, work * descent.n_evaluations
        return Candidate(self, fitted, descent, start or network, n_rows, work)


@dataclass(frozen=True, eq=False)
class Candidate:
    """A network after a descent on `n_effective` rows: the arena's, or all."""

    arena: Arena
    network: Network
    descent: Descent
    start: Network
    n_effective: float
    work: float = 0.0
    is_on_all_rows: bool = False  # And they are more than the arena's.

    @property
    def penalty(self) -> Penalty:
        return self.descent.penalty

    @property
    def _ridge(self) -> Array:
        return self.penalty.strengths / self.n_effective

    @property
    def gradient(self) -> Array:
        """Of the penalised loss."""
        return self.descent.local.gradient + self._ridge * self.descent.parameters

    @cached_property
    def inverse(self) -> Inverse:
        return self.descent.local.curvature.inverse(self._ridge)

    @cached_property
    def determined(self) -> Array:
        if not (self.descent.local.is_finite and len(self.network.parameters)):
            return np.zeros(len(self.network.parameters))
        return self.inverse.determined()

    @property
    def degrees_of_freedom(self) -> float:
        return float(self.determined.sum())

    @property
    def identification(self) -> float:
        return identification(self.network, self.determined)

    @cached_property
    def doubt(self) -> float:
        """0 for distinct, identified kernels with rows to spare; 1 if flexible."""
        spare = max(1 - self.degrees_of_freedom / self.n_effective, 0)
        trust = self.identification**4 * spare**2
        is_free = self.network.n_kernels and not self.network.is_plain
        if is_free and trust > 0.01 and self.noise > NEGLIGIBLE:
            trust *= min(2 * distinctness(self.network, self.arena.target), 1)
        return 1 - trust

    @property
    def noise(self) -> float:
        """Twice the loss, made unbiased for the degrees of freedom used."""
        local, n_lines = self.descent.local, self.n_effective * self.network.n_outputs
        spare = max(1 - self.degrees_of_freedom / n_lines, 0.02)
        return 2 * local.loss / spare if local.is_finite else np.inf

    @property
    def is_exact(self) -> bool:
        """Whether it fits to rounding, with too few parameters to do so by force."""
        n_rows = max(self.n_effective, self.arena.sample.counts.sum())
        spare = n_rows - self.degrees_of_freedom
        return self.descent.local.dispersion < EXACT and spare > 1

    @cached_property
    def held_out(self) -> HeldOut:
        rows, sample = self.arena.rows, self.arena.sample
        # A label of K classes answers log₂ K questions, however many outputs it has.
        n_lines = self.n_effective * np.log2(self.network.n_outputs + 1)
        # So near interpolation, a search fits any y. Only an exact fit tells.
        nonlinear = self.determined[self.penalty.is_nonlinear].sum()
        is_forced = (nonlinear > _FORCED * n_lines and not self.is_exact) or (
            self.network.n_kernels and self.degrees_of_freedom > n_lines - 1
        )
        if is_forced or not self.degrees_of_freedom:  # It has shown nothing.
            raw, zeros = 0 * self.arena.target.values, np.zeros(len(sample))
            return HeldOut(raw, zeros + 1e100, zeros)
        spare = max(1 - self.degrees_of_freedom / n_lines, 0.1)
        # Kernels that the ridge hardly restrains are the best of very many minima.
        looseness = (
            1 if self.network.is_plain else self.identification * (nonlinear > 0)
        )
        optimism = 1 + _OPTIMISM * self._adaptivity / spare ** (1 + looseness)
        # Where rounding's floor outweighs the ridge, a step cannot undo what a row has
        # taught. So a flexible fit must bear that floor as a ridge.
        floor = np.maximum(self.descent.local.curvature.floor - self._ridge, 0)
        pull = self.doubt * (not self.is_exact) * floor * self.descent.parameters
        fit = self.network, self.inverse, self.gradient + pull
        return estimate_held_out(*fit, rows, sample, optimism)

    @cached_property
    def own_n_effective(self) -> float:
        """Of all rows, for this network. Neighbours share more of a slow term."""
        rows, sample = self.arena.rows, self.arena.sample
        if sample.clusters is None:
            return self.n_effective
        worth = measure_worth(self.network, self.inverse, rows, sample)
        return worth.scaled(sample.expansion).n_effective

    @property
    def _adaptivity(self) -> float:
        """How far the fit depends on y in ways that one Newton step cannot see: 0 for a
        least-squares ridge on all columns, and for a teacher; 1 for a flexible fit."""
        network, determined = self.network, self.determined
        nonlinear = determined[self.penalty.is_nonlinear].sum() / determined.sum()
        is_plain_ridge = "shared" not in network.weights
        return self.doubt * nonlinear + (1 - nonlinear) * (not is_plain_ridge) / 2

    @property
    def held_out_loss(self) -> float:
        return float(self.arena.sample.judged_shares @ self.held_out.losses)

    def continued(self, arena: Arena | None = None, **options: Any) -> "Candidate":
        """After a further descent, perhaps on other rows."""
        arena = arena or self.arena
        penalty = self.penalty if arena.problem.settings.alpha is None else None
        more = arena.descend(self.network, penalty, start=self.start, **options)
        losses = (self.descent.losses + more.descent.losses)[-more.arena.steps(10**9) :]
        return replace(more, descent=replace(more.descent, losses=losses))
