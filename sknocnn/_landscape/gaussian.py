"""Moments of an activation of one or two kernels, for a patch z ~ N(0, I)."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._quadrature import COARSE_EDGES, COARSE_REACH, coarse_rule, normal_density
from .._typing import Array
from ..activations import Activation
from .panels import jumps, panel_edges

_PANELS_IN_CACHE = 512


class Moments(NamedTuple):
    """The moments of a function F(z) that depends only on (u, v) = plane @ z."""

    plane: Array  # Its two rows are orthonormal, or zero if F does not need them.
    table: Array  # Entry (p, q) is E[F uᵖ v^q].

    def scalar(self) -> float:
        """E[F]."""
        return float(self.table[0, 0])

    def vector(self) -> Array:
        """E[F z]."""
        return self.table[[1, 0], [0, 1]] @ self.plane

    def matrix(self) -> Array:
        """E[F z zᵀ]."""
        within = self.table[[[2, 1], [1, 0]], [[0, 1], [1, 2]]]
        outside = np.eye(self.plane.shape[1]) - self.plane.T @ self.plane
        return self.plane.T @ within @ self.plane + self.scalar() * outside


class Unit:
    """The function φ(w·z) of one kernel w. An `order` picks φ, φ' or φ''."""

    def __init__(self, kernel: Array, activation: Activation) -> None:
        self.kernel, self.activation = kernel, activation
        self.norm, self.direction = _polar(kernel)
        self.kinks = np.array(activation.kinks, dtype=float)
        self.derivatives = (
            activation.function,
            activation.derivative,
            activation.second_derivative,
        )

    @cached_property
    def edges(self) -> Array:
        return panel_edges(self.activation, self.norm)

    def moments(self, order: int) -> Moments:
        """Those of φ^(order)(w·z)."""
        u, weight = self.rule(order, np.empty(0))
        plane = np.array([self.direction, np.zeros_like(self.direction)])
        return Moments(plane, np.outer(weight @ _powers(u), [1, 0, 1]))

    def moments_with(self, order: int, other: "Unit", other_order: int) -> Moments:
        """Those of φ^(order)(w·z) φ^(other_order)(other·z), for other_order < 2."""
        # In this plane w·z = norm·u, and other·z = along·u + across·v.
        if other is self:
            along, across, normal = self.norm, 0.0, np.zeros_like(self.direction)
        else:
            along = float(other.kernel @ self.direction)
            across, normal = _polar(other.kernel - along * self.direction)
        # Averaging over v rounds off each kink, over a width that follows `across`.
        rounded = (other.kinks[:, None] + across * COARSE_EDGES).ravel()
        splits = _within_reach(np.concatenate([other.edges, rounded]), along)
        u, weight = self.rule(order, splits)
        inner = other.blurred(other_order, along * u, across)
        # A dot product rounds more, and nearly parallel kernels need every digit.
        table = np.multiply(_powers(u).T[:, None], weight * inner, order="C").sum(-1)
        return Moments(np.array([self.direction, normal]), table)

    def rule(self, order: int, splits: Array) -> tuple[Array, Array]:
        """Nodes and weights with Σ weight·f(u) ≈ E[φ^(order)(norm·u) f(u)]."""
        own = _within_reach(self.edges, self.norm)
        u, weight = coarse_rule(np.unique(np.concatenate([COARSE_EDGES, own, splits])))
        weight = weight * self.derivatives[order](self.norm * u)
        if order == 2 and self.norm and len(self.kinks):
            # Where φ' jumps, φ'' has a point mass.
            spikes = self.kinks / self.norm
            mass = jumps(self.activation, self.kinks)[0] * normal_density(spikes)
            u, weight = np.append(u, spikes), np.append(weight, mass / self.norm)
        return u[weight != 0], weight[weight != 0]

    def blurred(self, order: int, centres: Array, spread: float) -> Array:
        """E[φ^(order)(centre + spread·v) v^q], by q = 0, 1, 2 and by centre."""
        function = self.derivatives[order]
        if spread == 0:
            return np.outer([1.0, 0.0, 1.0], function(centres))
        splits = (self.edges - centres[:, None]) / spread
        fixed = np.broadcast_to(COARSE_EDGES, (len(centres), len(COARSE_EDGES)))
        edges = np.sort(np.hstack([fixed, splits.clip(-COARSE_REACH, COARSE_REACH)]))
        panels = np.stack([edges[:, :-1], edges[:, 1:]], axis=-1)
        is_open = panels[..., 1] > panels[..., 0]
        owner, panels = np.nonzero(is_open)[0], panels[is_open]
        sums = np.empty((3, len(panels)))
        for start in range(0, len(panels), _PANELS_IN_CACHE):
            part = slice(start, start + _PANELS_IN_CACHE)
            v, weight = coarse_rule(panels[part])
            weight *= function(centres[owner[part], None] + spread * v)
            for power in range(3):
                sums[power, part] = weight @ np.ones(v.shape[1])
                weight *= v
        return np.array([np.bincount(owner, row, len(centres)) for row in sums])


def _polar(vector: Array) -> tuple[float, Array]:
    norm = math.hypot(*vector)  # Unlike NumPy's norm, it does not square the range.
    return norm, vector / (norm or 1)


def _within_reach(arguments: Array, scale: float) -> Array:
    """The z at which scale·z meets each argument, where the rule reaches it."""
    return arguments[np.abs(arguments) < COARSE_REACH * abs(scale)] / scale


def _powers(u: Array) -> Array:
    return np.vander(u, 3, increasing=True)
