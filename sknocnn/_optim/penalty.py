"""The ridge, and the evidence rule that sets its strengths (MacKay, 1992).

It is a Gaussian prior on the parameters in the fit's frame: each one's strength is the
noise times its prior precision, so that the ridge vanishes with the noise.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._model.network import Network
from .._model.terms import TERMS
from .._typing import Array

IDENTIFIED = 0.9  # The least `identification` of kernels that count as identified.
_BIAS = 0.1  # Biases may lie about three times as far out as a kernel's entries.
# The evidence rule takes the model to be linear in its parameters, and the rows to be
# independent. Flexible fits are neither: they want more shrinkage than it gives, and
# use up more of the rows than their degrees of freedom say.
_MORE_SHRINKAGE = 2.0
_ROWS_A_DEGREE = 1.5
_LEAST_CAUTION = 0.02
_LARGEST_CHANGE = 3.0
_MOST_PRECISION = 1e12


@dataclass(frozen=True)
class Penalty:
    """Adds Σ strengths · parameters² / 2 to the summed loss of `network`.

    The precision of the kernels, and of the terms that read them, is `level` times
    their entry in `precisions`. That of another term is its entry alone, which may
    have a value for each output.
    """

    network: Network  # Only its shape matters.
    noise: float
    is_adaptive: bool
    level: float = _MORE_SHRINKAGE
    precisions: dict[str, Any] = field(default_factory=dict)
    caution: float = (
        1.0  # 0 where the kernels are the result, and want next to no ridge.
    )

    @property
    def alpha(self) -> float:
        return self.noise * self.level

    @property
    def is_flexible(self) -> bool:
        """Whether it is on kernels with free weights."""
        return self.network.n_kernels > 0 and not self.network.is_plain

    @property
    def rows_a_degree(self) -> float:
        """How many rows a degree of freedom uses up, in the estimate of the noise."""
        return 1 + (_ROWS_A_DEGREE - 1) * self.caution if self.is_flexible else 1.0

    @cached_property
    def strengths(self) -> Array:
        return (
            self.noise
            * np.where(self.network.is_nonlinear, self.level, 1)
            * self._profile
        )

    @cached_property
    def _profile(self) -> Array:
        network = self.network
        profile = np.ones(len(network.parameters))
        if not network.is_plain:
            kernels, *terms = network.slices.items()
            directions = self.precisions.get("kernels")
            by_kernel = profile[kernels[1]].reshape(network.kernels.shape)
            by_kernel[:] = (
                _first_directions(network) if directions is None else directions
            )
            for name, where in terms:
                by_output = profile[where].reshape(-1, network.n_outputs)
                by_output[:] = self.precisions.get(name, TERMS[name].prior)
        return profile

    def on(self, network: Network) -> "Penalty":
        """The same prior for another network."""
        return replace(self, network=network)

    def with_noise(self, noise: float) -> "Penalty":
        return replace(self, noise=noise) if self.is_adaptive else self

    def eased(self) -> "Penalty":
        """With no caution, and the ridge that follows from that."""
        change = _LEAST_CAUTION / max(self.caution, _LEAST_CAUTION)
        return replace(self, caution=0.0, level=self.level * change**self.is_adaptive)

    def matched(self, parameters: Array) -> "Penalty":
        """The prior under which these kernels, and weights on them, are typical."""
        if not self.is_adaptive:
            return self
        slices, names = self.network.slices, self.network.kernel_terms
        variances = {n: np.mean(parameters[slices[n]] ** 2) + 1e-12 for n in names}
        common = np.mean((self._profile * parameters**2)[slices["kernels"]]) + 1e-12
        ratios = {n: common / variances[n] for n in names if TERMS[n].is_tuned}
        return replace(
            self, level=_MORE_SHRINKAGE * self.caution / common, precisions=ratios
        )

    def updated(self, parameters: Array, determined: Array, rate: float) -> "Penalty":
        """Each precision moves toward a group's count of determined parameters, over
        their sum of squares: all the way, within limits, if `rate` is 1."""
        network, squares, mask = self.network, parameters**2, self.network.is_nonlinear

        def moved(old: Any, new: Any) -> Any:
            change = np.minimum(
                np.maximum(new / old, _LARGEST_CHANGE**-2), _LARGEST_CHANGE
            )
            return np.minimum(old * change**rate, _MOST_PRECISION)

        size = self._profile[mask] @ squares[mask] + 1e-30
        evidence = (determined[mask].sum() + 1e-3) / size
        factor = (1 if network.is_plain else _MORE_SHRINKAGE) * max(
            self.caution, _LEAST_CAUTION
        )
        level = moved(self.level, factor * evidence)
        level = float(level) if network.n_kernels else self.level
        if network.is_plain:
            return replace(self, level=level)

        # One pseudo-observation keeps each group that reads kernels near its prior.
        (_, kernels), *terms = network.slices.items()
        counts, sizes = (
            values[kernels].reshape(network.kernels.shape).sum(axis=0)
            for values in (determined, squares)
        )
        first = _first_directions(network)
        common = (counts.sum() + 1e-3) / (first @ sizes + 1e-30)
        directions = (counts + 1) / (sizes * common + 1 / first)
        targets = {"kernels": directions} if network.n_kernels else {}
        for name, where in terms:
            term = TERMS[name]
            count = determined[where].sum()
            size = squares[where].sum()
            if term.is_tuned and term.reads_kernels:
                targets[name] = (count + 1) / (size * evidence + 1 / term.prior)
            elif term.is_tuned:
                targets[name] = (count + 1e-3) / (size + 1e-30)
        old = (
            {"kernels": first} | {n: TERMS[n].prior for n, _ in terms} | self.precisions
        )
        changed = {name: moved(old[name], target) for name, target in targets.items()}
        return replace(self, level=level, precisions=self.precisions | changed)


def make_penalty(network: Network, alpha: float | None, noise: float) -> Penalty:
    """Of a fixed strength, or one that starts from the `noise` if `alpha` is None."""
    if alpha is None:
        return Penalty(network, noise, is_adaptive=True)
    return Penalty(network, alpha, is_adaptive=False, level=1.0)


def kernel_determination(network: Network, determined: Array) -> Array:
    """How far the data, not the ridge, fix each kernel and its weight: 0 to 1."""
    own = determined[network.slices["kernels"]].reshape(network.n_kernels, -1)
    counts, size = own.sum(axis=1), own.shape[1]
    if network.free_terms:
        weights = determined[network.slices[network.kernel_terms[0]]]
        counts = counts + weights.reshape(network.n_kernels, -1).mean(axis=1)
        size += not network.has_free_scale
    return np.minimum(counts / max(size, 1), 1)


def identification(network: Network, determined: Array) -> float:
    """The determination of the least determined kernel; 1 if there is none."""
    if not network.n_kernels:
        return 1.0
    return float(kernel_determination(network, determined).min())


def _first_directions(network: Network) -> Array:
    return np.append(1 / network.frame.support, _BIAS)
