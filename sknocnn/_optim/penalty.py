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

_BIAS = 0.1  # Biases may lie about three times as far out as a kernel's entries.
# The evidence rule takes the model to be linear in its parameters, and the rows to be
# independent. Flexible fits are neither: they want more shrinkage than it gives, and
# use up more of the rows than their degrees of freedom say.
_CAUTION = 2.0
_OPTIMISM = 1.5
_LARGEST_CHANGE = 3.0
_MOST_PRECISION = 1e12


@dataclass(frozen=True)
class Penalty:
    """Adds Σ strengths · parameters² / 2 to the summed loss of `network`.

    The precision of the kernels, and of the terms that read them, is `level` times
    their entry in `precisions`. That of another term is its entry alone.
    """

    network: Network  # Only its shape matters.
    noise: float
    is_adaptive: bool
    level: float = _CAUTION
    precisions: dict[str, Any] = field(default_factory=dict)
    doubt: float = 1.0  # 0 where the kernels are the result, and want next to no ridge.

    @property
    def alpha(self) -> float:
        return self.noise * self.level

    @property
    def optimism(self) -> float:
        """The factor on the degrees of freedom in the estimate of the noise."""
        is_flexible = self.network.n_kernels and not self.network.is_plain
        return 1 + (_OPTIMISM - 1) * self.doubt if is_flexible else 1.0

    @cached_property
    def strengths(self) -> Array:
        return self.noise * np.where(self.is_nonlinear, self.level, 1) * self._profile

    @cached_property
    def is_nonlinear(self) -> Array:
        """Which parameters are kernels, or weights on them."""
        network = self.network
        mask = np.zeros(len(network.parameters), bool)
        for name, where in network.slices.items():
            mask[where] = name == "kernels" or name in network.kernel_terms
        return mask

    @cached_property
    def _profile(self) -> Array:
        network = self.network
        profile = np.ones(len(network.parameters))
        if not network.is_plain:
            kernels, *terms = network.slices.items()
            directions = self.precisions.get("kernels", _first_directions(network))
            profile[kernels[1]] = np.tile(directions, network.n_kernels)
            for name, where in terms:
                profile[where] = self.precisions.get(name, TERMS[name].prior)
        return profile

    def on(self, network: Network) -> "Penalty":
        """The same prior for another network."""
        return replace(self, network=network)

    def with_noise(self, noise: float) -> "Penalty":
        return replace(self, noise=noise) if self.is_adaptive else self

    def matched(self, parameters: Array) -> "Penalty":
        """The prior under which these kernels, and weights on them, are typical."""
        if not self.is_adaptive:
            return self
        slices, names = self.network.slices, self.network.kernel_terms
        variances = {n: np.mean(parameters[slices[n]] ** 2) + 1e-12 for n in names}
        common = np.mean((self._profile * parameters**2)[slices["kernels"]]) + 1e-12
        ratios = {n: common / variances[n] for n in names if TERMS[n].is_tuned}
        return replace(self, level=_CAUTION * self.doubt / common, precisions=ratios)

    def updated(self, parameters: Array, determined: Array, rate: float) -> "Penalty":
        """Each precision moves toward a group's count of determined parameters, over
        their sum of squares: all the way, within limits, if `rate` is 1."""
        network, squares, mask = self.network, parameters**2, self.is_nonlinear

        def moved(old: Any, new: Any) -> Any:
            change = np.clip(new / old, _LARGEST_CHANGE**-2, _LARGEST_CHANGE)
            return np.minimum(old * change**rate, _MOST_PRECISION)

        size = self._profile[mask] @ squares[mask] + 1e-30
        evidence = (determined[mask].sum() + 1e-3) / size
        caution = (1 if network.is_plain else _CAUTION) * max(self.doubt, 0.02)
        level = moved(self.level, caution * evidence)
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
            term, count, size = (
                TERMS[name],
                determined[where].sum(),
                squares[where].sum(),
            )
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


def identification(network: Network, determined: Array) -> float:
    """How far the data, not the ridge, fix the least determined kernel: 0 to 1."""
    if not network.n_kernels:
        return 1.0
    own = determined[network.slices["kernels"]].reshape(network.n_kernels, -1)
    counts, size = own.sum(axis=1), own.shape[1]
    if not network.is_plain:
        weights = determined[network.slices[network.kernel_terms[0]]]
        counts = counts + weights.reshape(network.n_kernels, -1).mean(axis=1)
        size += not network.activation.degree  # Else a scale can move to the weight.
    return float(min(counts.min() / max(size, 1), 1))


def _first_directions(network: Network) -> Array:
    return np.r_[1 / network.frame.support, _BIAS]
