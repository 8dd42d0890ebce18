"""The first network of each architecture."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from .._network import Network, make_network
from .._start.directions import tensor_directions
from .._start.moments import Moments
from .._start.outputs import fit_outputs, fit_weights
from .._typing import Architecture, Array
from .workspace import Workspace

_MOST_HIDDEN_VALUES = 160_000


class Starts:
    """Tensor, random or given starts. Moments are computed once for all."""

    def __init__(self, space: Workspace, n_rows: int, seed: int) -> None:
        self.space, self.n_rows, self.seed = space, n_rows, seed

    def __call__(self, architecture: Architecture) -> Network:
        space, settings = self.space, self.space.settings
        if not isinstance(settings.init, str):
            return self._given(architecture, settings.init)
        frame = space.frames[architecture != "plain"]
        found = self._directions if settings.init == "tensor" else np.empty((0, 0))
        kernels = np.zeros((settings.n_kernels, frame.size))
        if len(found) < len(kernels):
            # Kernels beyond those that the moments can give are random.
            rng = np.random.default_rng([self.seed, frame.has_bias])
            kernels = space.random_kernels(frame, len(kernels), rng)
        if len(found) and frame.has_bias:
            kernels[: len(found)] = np.pad(found, ((0, 0), (0, 1)))
        elif len(found):
            coef = found @ space.frames[True].directions.T
            kernels[: len(found)] = frame.from_user(coef)

        network = space.network(architecture, kernels)
        if settings.init == "tensor":
            block = space.block(network)
            # Plain's norms are part of the result, and deserve the moments' rows.
            n_rows = min(self.n_rows, _MOST_HIDDEN_VALUES // network.width)
            if architecture == "plain" and n_rows > 1.5 * len(block.y):
                block = frame.convert(
                    space.sample.block.take(slice(n_rows)), space.dtype
                )
            return fit_outputs(network, block)
        if architecture == "plain":
            return network
        return fit_weights(network, space.block(network))

    def unscaled(self, architecture: Architecture) -> Network:
        """As a call, except that random plain kernels are the paper's N(0, 1)."""
        settings = self.space.settings
        if architecture == "plain" and np.array_equal(settings.init, "random"):
            shape = settings.n_kernels, settings.layout.patch_size
            rng = np.random.default_rng([self.seed, 0])
            return self._given("plain", rng.standard_normal(shape))
        return self(architecture)

    def _given(self, architecture: Architecture, coef: Array) -> Network:
        space = self.space
        kernels = np.pad(coef, ((0, 0), (0, 1)))
        ones = np.ones((space.settings.layout.n_patches, len(coef)))
        user = make_network(space.settings.activation, kernels, ones, 0, architecture)
        network = space.from_user(user)
        if architecture == "plain":
            return network
        # Biases were not given: zero suits planted data, and centring suits the rest.
        centred = np.pad(network.kernels[:, :-1], ((0, 0), (0, 1)))
        options = (network, replace(network, kernels=centred))
        return min((fit_weights(n, space.block(n)) for n in options), key=space.loss)

    @cached_property
    def _directions(self) -> Array:
        """In the centred frame, without its bias."""
        space, settings = self.space, self.space.settings
        frame = space.frames[True]
        if not frame.live.any():
            return np.empty((0, len(frame.live)))
        block = space.sample.block.take(slice(self.n_rows))
        weight = block.weights() / block.weights().sum()
        moments = Moments(frame.columns(block.X), frame.target(block.y), weight)
        rng = np.random.default_rng(self.seed)
        found = tensor_directions(moments, settings.n_kernels, settings.activation, rng)
        directions = np.zeros((len(found), len(frame.live)))
        directions[:, frame.live] = found
        return directions
