"""The forward pass and its derivatives on one block, for all three architectures."""

from dataclasses import dataclass, replace

import numpy as np

from ._data.checks import require_finite
from ._typing import Architecture, Array
from .activations import Activation, value_and_slope


@dataclass(frozen=True)
class Network:
    """intercept + gain · Σ_i Σ_j (weights[j] + deviations[i, j]) φ(kernels[j]·patch_i).

    The kernels are the paper's W, transposed. A kernel one entry longer than the
    patch ends in its bias. Patches are shaped (n_rows, n_patches, patch_size), and
    their dtype sets the precision of the arithmetic.

    The free parameters are, in order: kernels; then weights and intercept unless
    the architecture is plain; then deviations if it is positional.
    """

    architecture: Architecture
    activation: Activation
    kernels: Array  # (n_kernels, patch_size)
    weights: Array  # (n_kernels,)
    deviations: Array  # (n_patches, n_kernels)
    intercept: float = 0.0
    gain: float = 1.0

    @property
    def n_kernels(self) -> int:
        return len(self.kernels)

    @property
    def output_weights(self) -> Array:
        """Shaped (n_patches, n_kernels)."""
        return self.gain * (self.weights + self.deviations)

    @property
    def width(self) -> int:
        """Hidden values a row."""
        return self.deviations.size

    def parameters(self) -> Array:
        return self.pack(self.kernels, self.weights, self.intercept, self.deviations)

    def with_parameters(self, parameters: Array) -> "Network":
        size, count = self.kernels.size, self.n_kernels
        weights, intercept, deviations = self.weights, self.intercept, self.deviations
        if self.architecture != "plain":
            weights = parameters[size : size + count]
            intercept = float(parameters[size + count])
        if self.architecture == "positional":
            deviations = parameters[size + count + 1 :].reshape(deviations.shape)
        kernels = parameters[:size].reshape(self.kernels.shape)
        return Network(
            self.architecture,
            self.activation,
            kernels,
            weights,
            deviations,
            intercept,
            self.gain,
        )

    def with_kernels(self, kernels: Array, weights: Array) -> "Network":
        """The same kind of network with other, or more, kernels."""
        deviations = np.zeros((len(self.deviations), len(kernels)))
        return replace(self, kernels=kernels, weights=weights, deviations=deviations)

    def take(self, index: Array) -> "Network":
        """The network of the kernels at `index`."""
        return replace(
            self,
            kernels=self.kernels[index],
            weights=self.weights[index],
            deviations=self.deviations[:, index],
        )

    def scaled(self, factors: Array) -> "Network":
        """The network with each kernel's output weights multiplied by a factor."""
        return replace(
            self, weights=self.weights * factors, deviations=self.deviations * factors
        )

    def preactivations(self, patches: Array, check: bool = False) -> Array:
        """Shaped (n_rows, n_patches · n_kernels). `check` rejects NaN and infinity."""
        n_rows, n_patches, size = patches.shape
        kernels = np.ascontiguousarray(self.kernels[:, :size].T, dtype=patches.dtype)
        z = patches.reshape(-1, size).dot(kernels)
        # A bad entry spoils every kernel's product, so one kernel tells.
        if check and not np.isfinite(z[:, 0].sum()):
            require_finite(patches, "X")
        z = z.reshape(n_rows, self.width)
        if self.kernels.shape[1] > size:
            z += (
                self.kernels[None, :, size].astype(z.dtype).repeat(n_patches, 0).ravel()
            )
        return z

    def hidden(self, patches: Array, check: bool = False) -> Array:
        return self.activation.function(self.preactivations(patches, check))

    def output(self, hidden: Array) -> Array:
        weights = self.output_weights.ravel().astype(hidden.dtype)
        return hidden.dot(weights) + self.intercept

    def predict(self, patches: Array, check: bool = False) -> Array:
        return self.output(self.hidden(patches, check))

    def pool(self, hidden: Array, weights: Array | float) -> Array:
        """Each kernel's weighted sum over the patches: (n_rows, n_kernels)."""
        weights = np.broadcast_to(weights, self.deviations.shape)
        matrix = weights[:, :, None] * np.eye(self.n_kernels)
        return hidden.dot(matrix.reshape(self.width, -1).astype(hidden.dtype))

    def shares(self, patches: Array, check: bool = False) -> Array:
        """Each kernel's part of the prediction: (n_rows, n_kernels)."""
        return self.pool(self.hidden(patches, check), self.output_weights)

    def gradient(
        self, patches: Array, y: Array, weight: Array | None, check: bool = False
    ) -> tuple[float, Array]:
        """Σ weight·e²/2 over the rows, and its gradient; e is the error."""
        z = self.preactivations(patches, check)
        hidden, slope = value_and_slope(self.activation, z)
        error = self.output(hidden) - y
        pull = error if weight is None else weight * error
        loss = float(pull @ error) / 2
        pull = pull.astype(z.dtype, copy=False)

        if self.architecture == "positional":
            slope *= self.output_weights.ravel().astype(z.dtype)
        slope *= pull[:, None]
        flat = patches.reshape(-1, patches.shape[2])
        kernels = slope.reshape(len(flat), -1).T.dot(flat)
        if kernels.shape != self.kernels.shape:
            biases = np.ones_like(pull).dot(slope).reshape(self.deviations.shape)
            kernels = np.column_stack([kernels, biases.sum(axis=0)])
        if self.architecture != "positional":
            kernels = kernels * self.output_weights[0, :, None]
        if self.architecture == "plain":
            return loss, kernels.ravel()
        outputs = self.gain * pull.dot(hidden).reshape(self.deviations.shape)
        return loss, self.pack(kernels, outputs.sum(axis=0), pull.sum(), outputs)

    def jacobian(self, patches: Array, z: Array) -> tuple[Array, Array]:
        """The predictions, and their derivatives (n_rows, n_parameters)."""
        n_rows, n_patches, patch_size = patches.shape
        hidden, slope = value_and_slope(self.activation, z)
        slope *= self.output_weights.ravel().astype(z.dtype)
        slope = slope.reshape(n_rows, n_patches, self.n_kernels).swapaxes(1, 2)

        jacobian = np.empty((n_rows, len(self.parameters())), dtype=z.dtype)
        size, count = self.kernels.size, self.n_kernels
        kernels = jacobian[:, :size].reshape(n_rows, count, patch_size)
        if n_patches == 1:
            np.einsum("nj,nk->njk", slope[:, :, 0], patches[:, 0], out=kernels)
        else:
            np.matmul(slope, patches, out=kernels)
        if self.architecture != "plain":
            jacobian[:, size : size + count] = self.pool(hidden, self.gain)
            jacobian[:, size + count] = 1
        if self.architecture == "positional":
            np.multiply(hidden, self.gain, out=jacobian[:, size + count + 1 :])
        return self.output(hidden), jacobian

    def bend(self, patches: Array, z: Array, pull: Array) -> Array:
        """The Hessian's second-order term: a (patch_size, patch_size) block a kernel.

        `pull` is each row's weight times its error.
        """
        size = patches.shape[2]
        blocks = np.zeros((self.n_kernels, size, size))
        if self.activation.second_derivative is np.zeros_like:
            return blocks
        scale = self.activation.second_derivative(z) * self.output_weights.ravel()
        scale = (scale * pull[:, None]).reshape(-1, self.n_kernels).T.copy()
        columns = patches.reshape(-1, size).T.copy()
        for block, row in zip(blocks, scale, strict=True):
            block += (columns * row).dot(columns.T)
        return blocks

    def pack(
        self, kernels: Array, weights: Array, intercept: float, deviations: Array
    ) -> Array:
        if self.architecture == "plain":
            return kernels.ravel()
        parts = [kernels.ravel(), weights, np.array([intercept])]
        if self.architecture == "positional":
            parts.append(deviations.ravel())
        return np.concatenate(parts)


def make_network(
    activation: Activation,
    kernels: Array,
    output_weights: Array,
    intercept: float = 0.0,
    architecture: Architecture = "plain",
) -> Network:
    """A network from output weights shaped (n_patches, n_kernels)."""
    weights = output_weights.sum(axis=0) / len(output_weights)
    deviations = output_weights - weights
    return Network(architecture, activation, kernels, weights, deviations, intercept)


def count_parameters(
    architecture: Architecture, n_kernels: int, patch_size: int, n_patches: int
) -> int:
    """The number of free parameters, kernel biases included."""
    if architecture == "plain":
        return n_kernels * patch_size
    deviations = n_patches if architecture == "positional" else 0
    return n_kernels * (patch_size + 2 + deviations) + 1
