"""The documented formula, in the user's units, and a network's way back to it."""

from dataclasses import dataclass, replace
from functools import reduce
from operator import iadd
from typing import NamedTuple

import numpy as np

from .._data.groups import Groups
from .._data.layout import Layout
from .._device import beside, like, namespace, placement
from .._typing import Array
from ..activations import Activation, applied
from .losses import Loss
from .network import Network
from .terms import POOLING_TERMS, TERMS, Pooling


class Weights(NamedTuple):
    """Each has a last axis for the outputs."""

    output_weights: Array  # (n_patches, n_kernels)
    mean_weights: Array  # (n_kernels,)
    max_weights: Array  # (n_kernels,)
    linear: Array  # One for each of the layout's `linear_features`.
    intercept: Array
    gaps: Array  # One for each column of the layout's cells.


@dataclass(frozen=True)
class Formula:
    """raw = intercept + linear_features @ linear + the poolings of φ(z).

    That is for complete rows. One whose gaps have been filled adds missing @ gaps.
    """

    layout: Layout
    activation: Activation
    coef: Array  # (n_kernels, patch_size)
    kernel_bias: Array
    weights: Weights

    @property
    def width(self) -> int:
        """The values that a pass holds for each row, or for each step of a bag."""
        return self.layout.n_patches * max(self.coef.shape)

    @property
    def poolings(self) -> list[tuple[Pooling, Array]]:
        """Those that have any weight, each with its field."""
        pairs = [(t, getattr(self.weights, t.field)) for t in POOLING_TERMS.values()]
        return [(term, field) for term, field in pairs if np.count_nonzero(field)]

    def projected(self, X: Array) -> tuple[Array, Groups]:
        """z, shaped (n_kernels, n_patches in the block), and the patches' groups."""
        patches, groups = self.layout.extract(X)
        z = like(self.coef, patches) @ patches.T
        z += like(self.kernel_bias[:, None], z)
        return z, groups

    def hidden(self, X: Array) -> tuple[Array, Groups]:
        z, groups = self.projected(X)
        return applied(self.activation.function, z), groups

    def kernel_shares(self, X: Array) -> Array:
        """Shaped (n_kernels, n_rows, n_outputs)."""
        if by_pooling := self._shares_by_pooling(X):
            return reduce(iadd, by_pooling)
        shape = len(self.coef), X.shape[0], len(self.weights.intercept)
        return namespace(X).zeros(shape, **placement(X))

    def linear_share(self, X: Array) -> Array:
        """Shaped (n_rows, n_outputs)."""
        xp, slopes = namespace(X), self.weights.linear
        if not np.count_nonzero(slopes):
            return xp.zeros((X.shape[0], slopes.shape[1]), **placement(X))
        return xp.matmul(self.layout.linear_features(X), beside(slopes, X))

    def raw(self, X: Array) -> Array:
        raw = self.linear_share(X) + beside(self.weights.intercept, X)
        if by_pooling := self._shares_by_pooling(X):
            raw += namespace(X).sum(reduce(iadd, by_pooling), axis=0)
        return raw

    def _shares_by_pooling(self, X: Array) -> list[Array]:
        if not (poolings := self.poolings):
            return []
        hidden, groups = self.hidden(X)
        return [term.shares(hidden, groups, field) for term, field in poolings]


class OneLength(NamedTuple):
    """Bags that all had so many steps, and whether the user takes y for a total."""

    length: int
    is_total: bool

    def extended(self, formula: Formula, loss: Loss) -> Formula:
        """The same on such bags, but a total, or a mean, on those of any length."""
        linear, intercept = formula.weights.linear.copy(), formula.weights.intercept
        n_channels = formula.layout.image[2]
        means, totals = (part[:n_channels] for part in np.split(linear[:-1], 2))
        if not self.is_total:
            intercept = intercept + self.length * linear[-1]
            means += self.length * totals
            totals[:], linear[-1] = 0, 0
        elif not loss.has_link:
            linear[-1] += intercept / self.length
            totals += means / self.length
            means[:], intercept = 0, 0 * intercept
        weights = formula.weights._replace(linear=linear, intercept=intercept)
        return replace(formula, weights=weights)


def leading_pooling(network: Network) -> str:
    """The term whose weights fix the kernels' symmetries.

    It is the first, unless that is a sum which a bag's mean outweighs.
    """
    sizes = {name: np.linalg.norm(weights) for name, weights in network.weights.items()}
    is_mean = sizes.get("mean", -1) > sizes.get("sum", 0)
    return "mean" if is_mean else network.kernel_terms[0]


def kernel_scales(network: Network, loss: Loss) -> Array:
    """The factor on each kernel that fixes its symmetry.

    A homogeneous activation's kernels take the scale of their weights, and an odd
    one's take the sign, unless a peak tells the two signs apart.
    """
    activation, scales = network.activation, np.ones(network.n_kernels)
    if not network.n_kernels:
        return scales
    # Weights that vary by position add to the field of the sum.
    term = POOLING_TERMS.get(leading_pooling(network), POOLING_TERMS["sum"])
    leading = _fields(network, loss)[term.field]
    leading = leading.reshape(-1, *leading.shape[-2:])  # Positions come first.
    if activation.degree:
        sizes = np.hypot.reduce(np.hypot.reduce(leading, axis=2, initial=0), initial=0)
        scales = (sizes / np.sqrt(leading[:, 0].size)) ** (1 / activation.degree)
    # In a bag, a flipped sigmoid would differ by a constant for each patch.
    is_exact = not (network.frame.layout.is_ragged and _at_zero(activation))
    if activation.is_odd and is_exact and "max" not in network.weights:
        scales *= np.where(leading[..., -1].sum(axis=0) < 0, -1, 1)
    return scales


def to_formula(network: Network, loss: Loss, n_kernels: int = 0) -> Formula:
    """The same function, with its symmetries fixed, and zero kernels up to a count."""
    frame, activation = network.frame, network.activation
    scales, fields = kernel_scales(network, loss), _fields(network, loss)
    kernels = network.kernels @ frame.to_user * scales[:, None]
    coef, bias = network.coef_and_bias(kernels)
    # φ(z) = 2φ(0) − φ(−z), if odd.
    totals = fields["output_weights"].sum(axis=0) + fields["mean_weights"]
    fields["intercept"] += 2 * _at_zero(activation) * totals[scales < 0].sum(axis=0)
    sizes = np.sign(scales) * np.abs(scales) ** (activation.degree or 0)
    factors = np.divide(1, sizes, 0 * sizes, where=np.abs(sizes) > 1e-300)[:, None]
    spare = [(0, max(n_kernels - len(coef), 0)), (0, 0)]
    for term in POOLING_TERMS.values():
        field = fields[term.field] * factors
        fields[term.field] = np.pad(field, [(0, 0)] * (field.ndim - 2) + spare)
    for name, value in network.fixed_fields.items():
        fields[name].fill(value)
    coef, bias = np.pad(coef, spare), np.pad(bias, spare[0])
    return Formula(frame.layout, activation, coef, bias, Weights(**fields))


def _fields(network: Network, loss: Loss) -> dict[str, Array]:
    """Those of `Weights`, before the kernels' symmetries are fixed."""
    frame = network.frame
    shapes = {"linear": frame.step_centre.shape, "intercept": ()}
    shapes["gaps"] = frame.layout.kinds.shape
    for term in POOLING_TERMS.values():
        shapes[term.field] = term.field_shape(frame.layout, network.n_kernels)
    totals = {n: np.zeros((*shape, network.n_outputs)) for n, shape in shapes.items()}
    for name, weights in network.weights.items():
        for field, part in TERMS[name].to_formula(loss.scale * weights, frame).items():
            totals[field] += part
    totals["intercept"] += loss.offset
    return {name: total @ loss.contrasts for name, total in totals.items()}


def _at_zero(activation: Activation) -> float:
    return float(activation.function(np.zeros(1))[0])
