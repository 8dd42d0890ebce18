"""First networks: from the tensor method, at random, or from given kernels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._init.directions import tensor_directions
from .._init.earlier import with_weights_of
from .._init.moments import pooled_moments
from .._init.outputs import Target, fit_outputs, fit_weights
from .._init.resizing import random_kernels, unit_rows
from .._model.formula import Formula
from .._model.network import Network
from .._model.terms import POOLINGS
from .._typing import Array
from .arena import Arena

_NORM_VALUES = 160_000


@dataclass(frozen=True)
class Starts:
    """The moments are computed once, for all networks of `n_kernels`."""

    arena: Arena
    n_kernels: int

    def __iter__(self) -> Iterator[Network]:
        """Those that the settings allow, simplest first."""
        settings = self.arena.problem.settings
        # Beyond the paper's t <= k, plain is a long shot unless any unit of y suits it.
        is_narrow = self.n_kernels <= settings.layout.patch_size
        is_likely = is_narrow or settings.activation.degree or not settings.may_be_free
        if settings.may_be_plain and is_likely:
            yield self.plain()
        if settings.may_be_free:
            yield self.free(settings.first_terms, self.arena.target)

    def plain(self) -> Network:
        """Its norms are part of the result, and deserve up to the moments' rows."""
        arena, problem = self.arena, self.arena.problem
        frame = problem.frame
        network = arena.plain(frame.from_user(self._kernels[:, :-1] @ frame.basis.T))
        if np.array_equal(problem.settings.init, "random"):
            return network
        n_rows = min(problem.n_moment_rows, _NORM_VALUES // network.width)
        if n_rows > 1.5 * len(arena.sample):
            arena = Arena(problem, problem.sample.first(n_rows))
        return fit_outputs(network, arena.target)

    def free(self, terms: frozenset[str], target: Target) -> Network:
        network = self.arena.network(self._kernels, terms)
        ones = {n: w + 1 for n, w in network.weights.items() if n in POOLINGS}
        network = replace(network, weights=network.weights | ones)
        return (fit_outputs if network.n_outputs == 1 else fit_weights)(network, target)

    @cached_property
    def _kernels(self) -> Array:
        """Those beyond what the moments can give are random."""
        problem = self.arena.problem
        kernels = random_kernels(problem.frame, self.n_kernels, problem.generator(1))
        if (
            not np.array_equal(problem.settings.init, "random")
            and problem.frame.size > 1
        ):
            found = self._directions()
            kernels[: len(found)] = np.pad(found, ((0, 0), (0, 1)))
        return kernels

    def _directions(self) -> Array:
        problem, rng = self.arena.problem, self.arena.problem.generator(2)
        frame, loss = problem.frame, problem.loss
        sample = problem.sample.first(problem.n_moment_rows)
        X, y = sample.block.X, loss.standardise(sample.block.y)
        # Any blend of the outputs' working residuals depends on the same kernels.
        residuals = -loss.gradient(np.zeros((len(y), len(loss.contrasts))), y)
        blend = residuals @ rng.uniform(0.5, 1.5, residuals.shape[1])
        moments = pooled_moments(frame, X, blend, sample.capped_shares)
        found = tensor_directions(
            moments, self.n_kernels, problem.settings.activation, rng
        )
        return unit_rows(found * frame.support)


def given_plain(arena: Arena, coef: Array) -> Network:
    """The plain network with exactly these kernels, in the user's units."""
    problem, degree = arena.problem, arena.problem.settings.activation.degree
    unit = (
        (problem.frame.sum_gain * problem.loss.scale) ** (1 / degree) if degree else 1
    )
    return arena.plain(problem.frame.from_user(coef) / unit)


def given_free(arena: Arena, coef: Array, terms: frozenset[str]) -> Network:
    """Biases were not given: zero suits planted data, and centring suits the rest."""
    kernels = arena.problem.frame.from_user(coef)
    centred = np.pad(kernels[:, :-1], ((0, 0), (0, 1)))
    options = (
        fit_weights(arena.network(k, terms), arena.target) for k in (kernels, centred)
    )
    return min(options, key=arena.mean_loss)


def from_formula(arena: Arena, formula: Formula, like: Network) -> Network:
    """An earlier fit in the arena's frame. `like` is its network in its own."""
    frame = arena.problem.frame
    coef, bias = formula.coef[: like.n_kernels], formula.kernel_bias[: like.n_kernels]
    if like.is_plain:
        return given_plain(arena, coef)
    network = arena.network(frame.from_user(coef, bias), like.weights)
    return with_weights_of(network, formula, arena.target)
