"""First networks: from the tensor method, at random, or from given kernels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._inference.fitted import Model
from .._init.directions import tensor_directions
from .._init.earlier import with_weights_of
from .._init.moments import pooled_moments
from .._init.outputs import Target, centred_on_signal, fit_outputs, fit_weights
from .._init.resizing import random_kernels, unit_rows
from .._model.network import Network
from .._model.terms import POOLINGS
from .._typing import Array
from .held import Held
from .problem import Problem

_HOPELESS = 10  # Times the loss of a constant.


@dataclass(frozen=True)
class Starts:
    """The moments are computed once, for all networks of `n_kernels`."""

    problem: Problem
    n_kernels: int

    def __iter__(self) -> Iterator[Network]:
        """Those that the settings allow, simplest first."""
        settings, data = self.problem.settings, self.problem.searched
        if not settings.may_be_free:
            yield self.plain(data)
            return
        # The plain network is a long shot with no more rows than parameters. Unless any
        # unit of y suits it, it is also one past the paper's t <= k, or far from y.
        size, takes_any_unit = self.problem.frame.size - 1, settings.activation.degree
        has_rows = data.sample.counts.sum() > self.n_kernels * size
        is_narrow = self.n_kernels <= settings.layout.patch_size
        if settings.may_be_plain and has_rows and (takes_any_unit or is_narrow):
            plain = self.plain(data)
            if takes_any_unit or data.mean_loss(plain) < _HOPELESS * data.null_loss:
                yield plain
        yield self.free(settings.first_terms, data.target)

    def plain(self, data: Held) -> Network:
        frame = self.problem.frame
        kernels = frame.from_user(self._kernels[:, :-1] @ frame.basis.T)
        network = self.problem.plain(kernels)
        return network if self._is_random else fit_outputs(network, data.target)

    def free(self, terms: frozenset[str], target: Target) -> Network:
        network = self.problem.network(self._kernels, terms)
        ones = {n: w + 1 for n, w in network.weights.items() if n in POOLINGS}
        network = replace(network, weights=network.weights | ones)
        if network.n_outputs > 1:
            return fit_weights(network, target)
        return fit_outputs(centred_on_signal(network, target), target)

    @property
    def _is_random(self) -> bool:
        return np.array_equal(self.problem.settings.init, "random")

    @cached_property
    def _kernels(self) -> Array:
        """Those beyond what the moments can give are random."""
        problem, rng = self.problem, self.problem.generator("start")
        frame, loss = problem.frame, problem.loss
        kernels = random_kernels(frame, self.n_kernels, rng)
        if self._is_random or frame.size == 1:
            return kernels
        sample = problem.sample.first(problem.schedule.moments)
        X, y = sample.block.X, loss.standardise(sample.block.y)
        # Any blend of the outputs' working residuals depends on the same kernels.
        residuals = -loss.gradient(np.zeros((len(y), len(loss.contrasts))), y)
        blend = residuals @ (0.5 + rng.random(residuals.shape[1]))
        moments = pooled_moments(frame, X, blend, sample.capped_shares)
        activation = problem.settings.activation
        found = tensor_directions(moments, self.n_kernels, activation, rng)
        kernels[: len(found)] = np.pad(
            unit_rows(found * frame.support), ((0, 0), (0, 1))
        )
        return kernels


def given_starts(problem: Problem, earlier: Model | None) -> list[Network]:
    """From an `earlier` fit, or else from an array as `init`."""
    settings = problem.settings
    if earlier is not None:
        network = _from_model(problem, earlier)
        is_whole = 0 < network.n_kernels == settings.n_kernels
        return [network] if is_whole and settings.allows(network) else []
    if isinstance(settings.init, str):
        return []
    plain = [given_plain(problem, settings.init)] if settings.may_be_plain else []
    free = [_given_free(problem, settings.init)] if settings.may_be_free else []
    return plain + free


def given_plain(problem: Problem, coef: Array) -> Network:
    """The plain network with exactly these kernels, in the user's units."""
    frame, degree = problem.frame, problem.settings.activation.degree
    unit = (frame.sum_gain * problem.loss.scale) ** (1 / degree) if degree else 1
    return problem.plain(frame.from_user(coef) / unit)


def _given_free(problem: Problem, coef: Array) -> Network:
    """Biases were not given: zero suits planted data, and centring suits the rest."""
    data, terms = problem.searched, problem.settings.first_terms
    kernels = problem.frame.from_user(coef)
    centred = np.pad(kernels[:, :-1], ((0, 0), (0, 1)))
    options = (problem.network(each, terms) for each in (kernels, centred))
    return min((fit_weights(each, data.target) for each in options), key=data.mean_loss)


def _from_model(problem: Problem, model: Model) -> Network:
    """An earlier fit, in this problem's frame."""
    formula, count = model.formula, model.network.n_kernels
    coef, bias = formula.coef[:count], formula.kernel_bias[:count]
    if model.network.is_plain:
        return given_plain(problem, coef)
    network = problem.network(
        problem.frame.from_user(coef, bias), model.network.weights
    )
    return with_weights_of(network, formula, problem.searched.target)
