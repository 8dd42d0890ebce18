"""A network after a descent, and what the data say of it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._inference.held_out import HeldOut, estimate_held_out, measure_worth
from .._init.resizing import distinctness
from .._model.network import Network
from .._optim.curvature import Inverse
from .._optim.gauss_newton import Descent
from .._optim.objective import Quadratic
from .._optim.penalty import IDENTIFIED, Penalty, identification, kernel_determination
from .._typing import Array
from .held import Held

# Noise, beside the variance of y, that is rounding in single precision; that is more
# often a flaw of the fit; that no longer matters to predictions; that is nearly none.
EXACT, NOISELESS, NEGLIGIBLE, CLOSE = 1e-11, 1e-6, 1e-4, 1e-3
_SCARCE = 7  # With fewer rows a parameter, neither the start nor a test means much.
_IMITATION = 0.05  # Kernels that are less distinct only imitate a target.
_FORCED = 0.75  # The share of the rows past which kernels could have fitted any y.
_TUNING_INFLUENCE = 0.4  # A row's further influence on a flexible fit.
_LEAST_SPARE = 0.02  # Of the rows, in an estimate of the noise.


@dataclass(frozen=True, eq=False)
class Trial:
    """Fitted to `n_effective` rows: those of `data`, or all that it is a sample of."""

    data: Held
    network: Network
    descent: Descent
    start: Network  # What the initialisation gave.
    n_effective: float
    is_on_all_rows: bool = False  # And they are more than the sample.

    @property
    def penalty(self) -> Penalty:
        return self.descent.penalty

    @property
    def local(self) -> Quadratic:
        return self.descent.local

    @property
    def ridge(self) -> Array:
        """What the penalty adds to the curvature of the mean loss."""
        return self.penalty.strengths / self.n_effective

    @property
    def gradient(self) -> Array:
        """Of the penalised loss."""
        return self.local.gradient + self.ridge * self.descent.parameters

    @cached_property
    def inverse(self) -> Inverse:
        return self.local.curvature.inverse(self.ridge)

    @cached_property
    def determined(self) -> Array:
        """How far the data, not the ridge, fix each parameter: 0 to 1."""
        if not (self.local.is_finite and len(self.network.parameters)):
            return np.zeros(len(self.network.parameters))
        return self.inverse.determined()

    @property
    def degrees_of_freedom(self) -> float:
        return float(self.determined.sum())

    @property
    def determination(self) -> Array:
        """The same for each kernel."""
        return kernel_determination(self.network, self.determined)

    @cached_property
    def identification(self) -> float:
        return identification(self.network, self.determined)

    @property
    def is_identified(self) -> bool:
        return self.network.n_kernels > 0 and self.identification > IDENTIFIED

    @property
    def is_scarce(self) -> bool:
        return self.data.rows_a_parameter(self.network) < _SCARCE

    @cached_property
    def distinctness(self) -> float:
        """How much of a typical free kernel's share the others cannot make up for."""
        if self.is_exact or not self.penalty.is_flexible:
            return 1.0
        return distinctness(self.network, self.data.target)

    @property
    def is_imitation(self) -> bool:
        return self.distinctness < _IMITATION

    @property
    def is_firm(self) -> bool:
        """Whether its kernels are identified and distinct, with rows to spare."""
        return self.is_identified and not (self.is_scarce or self.is_imitation)

    @property
    def noise(self) -> float:
        """Twice the loss, and what the degrees of freedom took off the dispersion."""
        if not self.local.is_finite:
            return np.inf
        used = self.degrees_of_freedom / (self.n_effective * self.network.n_outputs)
        spare = max(1 - used, _LEAST_SPARE)
        return 2 * self.local.loss + self.local.dispersion * (1 / spare - 1)

    @property
    def is_exact(self) -> bool:
        """Whether it fits to rounding, with too few parameters to do so by force."""
        if not self.local.dispersion < EXACT:
            return False
        n_rows = max(self.n_effective, self.data.sample.counts.sum())
        return n_rows * self.local.n_targets - self.degrees_of_freedom > 1

    @property
    def is_finished(self) -> bool:
        """Whether it is exact, or an imitation whose errors no longer matter."""
        is_idle = self.noise < NEGLIGIBLE and self.is_imitation
        return self.is_exact or (is_idle and self.held_out_loss < NEGLIGIBLE)

    @property
    def beats_a_constant(self) -> bool:
        return self.noise < 2 * self.data.null_loss

    @property
    def is_forced(self) -> bool:
        """Whether its kernels use up so many rows that they could have fitted any y."""
        return self._nonlinear_degrees > _FORCED * self._n_answers

    @property
    def _nonlinear_degrees(self) -> float:
        return float(self.determined[self.network.is_nonlinear].sum())

    @property
    def _n_answers(self) -> float:
        return self.n_effective * self.data.loss.n_answers

    @cached_property
    def held_out(self) -> HeldOut:
        """On the rows of `data`."""
        network, sample = self.network, self.data.sample
        degrees, nonlinear = self.degrees_of_freedom, self._nonlinear_degrees
        n_answers = self._n_answers
        is_forced = self.is_forced and not self.is_exact
        is_forced |= network.n_kernels > 0 and degrees > n_answers - 1
        if is_forced or not degrees:  # It has shown nothing.
            raw = np.zeros((len(sample), network.n_outputs))
            return HeldOut(raw, np.full(len(sample), 1e100), raw)

        # How far the fit depends on y in ways that one Newton step cannot see: not at
        # all for a teacher or a ridge on all columns, and most for a flexible fit.
        share = nonlinear / degrees
        tuning = share * (not self.is_firm)
        tuning += (1 - share) * ("shared" in network.weights) / 2
        # Kernels that the ridge hardly restrains are the best of very many minima.
        looseness = 1 if network.is_plain else self.identification * (nonlinear > 0)
        spare = max(1 - degrees / n_answers, 0.1)
        influence = 1 + _TUNING_INFLUENCE * tuning / spare ** (1 + looseness)
        # Where rounding's floor outweighs the ridge, a step cannot undo what a row has
        # taught. So a flexible fit must bear that floor as a ridge.
        floor = np.maximum(self.local.curvature.floor - self.ridge, 0)
        pull = (not (self.is_firm or self.is_exact)) * floor * network.parameters
        fit = network, self.inverse, self.gradient + pull
        return estimate_held_out(*fit, self.data.rows, sample, influence)

    @cached_property
    def held_out_loss(self) -> float:
        """On all rows, which are then many, the training loss plus its optimism."""
        if self.is_on_all_rows:
            return self.local.with_optimism(self.degrees_of_freedom, self.own_rows)
        return float(self.data.sample.judged_shares @ self.held_out.losses)

    @cached_property
    def own_rows(self) -> float:
        """The effective rows for this network. Neighbours share more of a slow term."""
        sample = self.data.sample
        if sample.clusters is None:
            return self.n_effective
        worth = measure_worth(self.network, self.inverse, self.data.rows, sample)
        return worth.scaled(sample.expansion).n_effective

    def has_fallen(self, share: float, n_steps: int) -> bool:
        """Whether the last few steps took this share off the loss."""
        recent = self.descent.losses[-n_steps:]
        return len(recent) > 1 and recent[-1] < (1 - share) * recent[0]

    def after(self, descent: Descent) -> "Trial":
        network = self.network.with_parameters(descent.parameters)
        return replace(self, network=network, descent=descent)

    def under(self, penalty: Penalty) -> "Trial":
        """At the same point, with another penalty, and so with its steps to come."""
        descent = replace(self.descent, penalty=penalty, losses=(), converged=False)
        return replace(self, descent=descent)
