"""The forward pass and its derivatives on one batch, for any set of terms."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import accumulate, pairwise, starmap
from operator import add
from typing import Any, ClassVar

import numpy as np

from .._device import beside, like, placement, to_numpy
from .._typing import Array
from ..activations import Activation, applied, value_and_slope
from .batch import Batch, Pass
from .frame import Frame
from .terms import TERMS


@dataclass(frozen=True)
class Network:
    """The sum of the terms named in `weights`, in the coordinates of `frame`.

    The kernels are the paper's W, transposed, and each ends in its bias. The kernels
    and all the weights are free parameters.
    """

    frame: Frame
    activation: Activation
    kernels: Array  # (n_kernels, frame.size)
    weights: dict[str, Array]

    is_plain: ClassVar = False
    has_bias: ClassVar = True
    fixed_fields: ClassVar[dict[str, float]] = {}  # Of a formula's `Weights`.

    @property
    def n_kernels(self) -> int:
        return len(self.kernels)

    @property
    def n_outputs(self) -> int:
        return self.weights["intercept"].shape[1]

    @property
    def width(self) -> int:
        """The values that a pass holds for each row, or for each step of a bag."""
        return self.frame.layout.n_patches * max(self.n_kernels, self.frame.size)

    @cached_property
    def kernel_terms(self) -> list[str]:
        return [name for name in self.weights if TERMS[name].reads_kernels]

    @property
    def free_terms(self) -> list[str]:
        """Those whose weights are parameters."""
        return list(self.weights)

    @property
    def has_free_scale(self) -> bool:
        """Whether a kernel and its weights can trade scale, as a ReLU's can."""
        return bool(self.activation.degree and self.free_terms)

    def to_frame(self, kernels: Array) -> Array:
        """From the kernels' free parameters to the frame's coordinates."""
        return kernels

    def from_frame(self, kernels: Array) -> Array:
        """The transpose of `to_frame`."""
        return kernels

    def kernel_features(self, batch: Batch) -> Array:
        """What multiplies a kernel's free parameters: a line for each patch."""
        return batch.features

    def coef_and_bias(self, user_kernels: Array) -> tuple[Array, Array]:
        """From kernels in the user's units that end in their bias."""
        return user_kernels[:, :-1], user_kernels[:, -1]

    @cached_property
    def slices(self) -> dict[str, slice]:
        """Where the kernels, and each free term's weights, lie among the parameters."""
        parts = self._free_parts(self.kernels, self.weights)
        ends = accumulate((part.size for part in parts.values()), initial=0)
        return dict(zip(parts, starmap(slice, pairwise(ends)), strict=True))

    @cached_property
    def is_nonlinear(self) -> Array:
        """Which parameters are kernels, or weights on them."""
        mask = np.zeros(len(self.parameters), bool)
        for name, where in self.slices.items():
            mask[where] = name == "kernels" or name in self.kernel_terms
        return mask

    @cached_property
    def parameters(self) -> Array:
        return self._pack(self.kernels, self.weights)

    def with_parameters(self, parameters: Array) -> "Network":
        parts = {name: parameters[where] for name, where in self.slices.items()}
        kernels = parts.pop("kernels").reshape(self.kernels.shape)
        weights = {
            name: part.reshape(-1, self.n_outputs) for name, part in parts.items()
        }
        return Network(self.frame, self.activation, kernels, weights)

    def with_terms(self, names: Iterable[str]) -> "Network":
        """A free network of just these terms. Those that are new have zero weights."""
        names, weights = {"intercept", *names}, {}
        for name, term in TERMS.items():
            copies = self.n_kernels if term.reads_kernels else 1
            if name in names and (size := copies * term.width(self.frame)):
                weights[name] = self.weights.get(name, np.zeros((size, self.n_outputs)))
        return Network(self.frame, self.activation, self.kernels, weights)

    def by_kernel(self, name: str) -> Array:
        """A term's weights, shaped (n_kernels, width, n_outputs)."""
        return self.weights[name].reshape(
            self.n_kernels, TERMS[name].width(self.frame), self.n_outputs
        )

    def take(self, index: Array, factors: Array | float = 1.0) -> "Network":
        """The kernels at `index`, with each one's weights times its factor."""
        weights, factors = dict(self.weights), np.reshape(factors, (-1, 1, 1))
        for name in self.kernel_terms:
            taken = self.by_kernel(name)[index] * factors
            weights[name] = taken.reshape(-1, self.n_outputs)
        return replace(self, kernels=self.kernels[index], weights=weights)

    def scaled(self, factors: Array | float) -> "Network":
        return self.take(np.arange(self.n_kernels), factors)

    def shifted(self, change: Array | float) -> "Network":
        """With this added to the intercept."""
        intercept = self.weights["intercept"] + change
        return replace(self, weights=self.weights | {"intercept": intercept})

    def hidden(self, batch: Batch) -> Array:
        if not self.n_kernels:
            return np.empty((0, 0), batch.dtype)
        return applied(self.activation.function, batch.project(self.kernels))

    def predict(self, batch: Batch) -> Array:
        return self._raw(self._features(self.hidden(batch), batch))

    def forward(self, batch: Batch) -> Pass:
        hidden = slope = np.empty((0, 0), batch.dtype)
        if self.n_kernels:
            hidden, slope = value_and_slope(
                self.activation, batch.project(self.kernels)
            )
        features = self._features(hidden, batch)
        return Pass(batch, hidden, slope, features, self._raw(features))

    def contributions(self, batch: Batch) -> Array:
        """Each kernel's part of the raw prediction: (n_rows, n_kernels, n_outputs)."""
        hidden = self.hidden(batch)
        parts = np.zeros((self.n_kernels, len(batch), self.n_outputs))
        for name in self.kernel_terms:
            features = TERMS[name].features(hidden, batch)
            features = features.reshape(len(batch), self.n_kernels, -1)
            parts += features.swapaxes(0, 1) @ self.by_kernel(name)
        return parts.swapaxes(0, 1)

    def hidden_vjp(self, run: Pass, cotangent: Array) -> Array:
        """The derivative of Σ cotangent · raw by `hidden`, or what broadcasts to it."""
        parts = []
        for name in self.kernel_terms:
            by_feature = beside(self.weights[name], cotangent) @ cotangent.T
            parts.append(TERMS[name].hidden_vjp(run, like(by_feature, run.hidden).T))
        return reduce(add, parts)

    def vjp(self, run: Pass, cotangent: Array) -> Array:
        """The gradient of Σ cotangent · raw; `cotangent` is (n_rows, n_outputs)."""
        kernels = self.kernels
        if self.n_kernels:
            kernels = run.batch.back_project(
                run.slope * self.hidden_vjp(run, cotangent)
            )
        weights = {
            name: to_numpy(features.T @ like(cotangent, features))
            for name, features in run.features.items()
            if name in self.free_terms
        }
        return self._pack(kernels, weights)

    def jacobian(self, run: Pass) -> Array:
        """Shaped (n_rows, n_outputs, n_parameters)."""
        batch, xp, n_outputs = run.batch, run.batch.xp, self.n_outputs
        shape = len(batch), n_outputs, len(self.parameters)
        options = placement(batch.X, self.jacobian_dtype(batch))
        jacobian = (xp.zeros if n_outputs > 1 else xp.empty)(shape, **options)
        for output, direction in enumerate(np.eye(n_outputs) if self.n_kernels else ()):
            features = self.kernel_features(batch)
            part = jacobian[:, output, self.slices["kernels"]]
            batch.groups.row_products(
                run.slope * self.hidden_vjp(run, direction[None]),
                features,
                out=xp.reshape(part, (len(batch), self.n_kernels, features.shape[1])),
            )
        for name in self.free_terms:
            where, features = self.slices[name], like(run.features[name], jacobian)
            for output in range(n_outputs):
                own = slice(where.start + output, where.stop, n_outputs)
                jacobian[:, output, own] = features
        return jacobian

    def jacobian_dtype(self, batch: Batch) -> Any:
        """Slopes of correlated columns nearly cancel, so they need double precision."""
        return float if "columns" in self.weights else batch.dtype

    def first_jacobian(self, batch: Batch) -> Array:
        """That of a network of the first output alone: (n_rows, its parameters)."""
        weights = {name: values[:, :1] for name, values in self.weights.items()}
        single = replace(self, weights=weights)
        return single.jacobian(single.forward(batch))[:, 0, :]

    def _features(self, hidden: Array, batch: Batch) -> dict[str, Array]:
        return {name: TERMS[name].features(hidden, batch) for name in self.weights}

    def _raw(self, features: dict[str, Array]) -> Array:
        ones = features["intercept"]
        raw = ones @ beside(self.weights["intercept"], ones)
        for name, part in features.items():
            if name != "intercept":
                raw += part @ like(self.weights[name], part)
        return raw

    def _free_parts(
        self, kernels: Array, weights: dict[str, Array]
    ) -> dict[str, Array]:
        free_weights = {name: weights[name] for name in self.free_terms}
        return {"kernels": self.from_frame(kernels), **free_weights}

    def _pack(self, kernels: Array, weights: dict[str, Array]) -> Array:
        parts = self._free_parts(kernels, weights).values()
        return np.concatenate([part.ravel() for part in parts], dtype=float)


class PlainNetwork(Network):
    """The paper's own network, y = Σⱼ Σᵢ φ(wⱼ · xᵢ), whose weights are fixed.

    Its parameters are the kernels' coordinates along `frame.bias_free`.
    """

    is_plain: ClassVar = True
    has_bias: ClassVar = False
    fixed_fields: ClassVar = {"output_weights": 1.0, "intercept": 0.0}

    @property
    def free_terms(self) -> list[str]:
        return []

    def to_frame(self, kernels: Array) -> Array:
        return kernels @ self.frame.bias_free

    def from_frame(self, kernels: Array) -> Array:
        return kernels @ self.frame.bias_free.T

    def kernel_features(self, batch: Batch) -> Array:
        return batch.bias_free_features

    def coef_and_bias(self, user_kernels: Array) -> tuple[Array, Array]:
        """A constant feature, if there is one, carries the bias."""
        coef, bias = super().coef_and_bias(user_kernels)
        return coef + np.outer(bias, self.frame.bias_carrier), 0 * bias

    def with_parameters(self, parameters: Array) -> Network:
        kernels = parameters.reshape(self.n_kernels, len(self.frame.bias_free))
        return replace(self, kernels=self.to_frame(kernels))


def blank_network(
    frame: Frame,
    activation: Activation,
    kernels: Array,
    terms: Iterable[str],
    n_outputs: int,
) -> Network:
    """A network of these kernels and terms, with all weights zero."""
    weights = {"intercept": np.zeros((1, n_outputs))}
    return Network(frame, activation, kernels, weights).with_terms(terms)
