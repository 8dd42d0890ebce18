"""Where to split a Gaussian integral, so that an activation is smooth on each panel."""

import math
from functools import lru_cache

import numpy as np
from numpy.polynomial import chebyshev

from .._quadrature import COARSE_REACH
from .._typing import Array
from ..activations import Activation

# The probes include both ends, so that no jump can hide beside an edge.
_PROBES = chebyshev.chebpts2(17)
_TO_LAST_TERMS = np.linalg.inv(chebyshev.chebvander(_PROBES, 16))[-2:].T
# A Gauss rule is exact to twice the probes' degree, so its error is far below this.
_TOLERANCE = 2e-7
_MAX_PANELS = 128  # The cost of a double integral grows as its square.
_MAX_HALVINGS = 44
_NEGLIGIBLE_TAIL = 1e-10


def panel_edges(activation: Activation, norm: float) -> Array:
    """The arguments of φ at which to split an integral of φ(norm·z), z ~ N(0, 1)."""
    if norm == 0:
        return np.empty(0)
    # Rounding up lets kernels of like norm share the work.
    radius = float(np.exp2(np.ceil(np.log2(COARSE_REACH * norm))))
    return _resolve(activation, radius)


def jumps(activation: Activation, points: Array) -> tuple[Array, Array]:
    """By how much φ' and φ'' rise across each of `points`."""
    step = 1e-12 * np.maximum(np.abs(points), 1)
    sides = np.array([points - step, points + step])
    slope = 1.0 * activation.derivative(sides)
    bend = 1.0 * activation.second_derivative(sides)
    # Take out what φ' gains smoothly on the way to either side.
    rise = slope[1] - slope[0] - step * bend.sum(axis=0)
    is_rounding = np.abs(rise) < 1e-14 * np.abs(slope).max(axis=0)
    return np.where(is_rounding, 0, rise), bend[1] - bend[0]


def check_growth(activation: Activation, norm: float) -> None:
    """Refuse an activation that outgrows the normal density where the rule ends."""
    z = np.linspace(-COARSE_REACH, COARSE_REACH, 21)
    height = np.abs(activation.derivative(norm * z)) * np.exp(-z * z / 4)
    # The floor lets through a slope that is zero until far into the tail.
    if height[[0, -1]].max() > math.sqrt(_NEGLIGIBLE_TAIL) * max(height.max(), 1):
        raise ValueError(
            f"{activation} grows too fast for its Gaussian integrals to be accurate "
            f"with a kernel of norm {norm:.3g}. Use shorter kernels."
        )


@lru_cache(maxsize=256)
def _resolve(activation: Activation, radius: float) -> Array:
    """Halve panels of (−radius, radius) until φ' is like a polynomial on each."""
    check_finite(radius)
    edges = _first_edges(activation, radius)
    for _ in range(_MAX_HALVINGS):
        rough = _is_rough(activation, edges)
        middles = ((edges[:-1] + edges[1:]) / 2)[rough]
        if len(edges) + len(middles) > _MAX_PANELS:
            raise ValueError(
                f"{activation} has too much detail within ±{radius:.3g} for its "
                "Gaussian integrals to be accurate. Use shorter kernels, and list any "
                "jumps of its derivatives in `kinks`."
            )
        if not rough.any():
            return edges[1:-1]
        edges = np.union1d(edges, middles)
    raise ValueError(
        f"The derivative of {activation} is not smooth near {middles[0]:.6g}. If it "
        "jumps there, list that point in the activation's `kinks`."
    )


def _first_edges(activation: Activation, radius: float) -> Array:
    # Unless φ looks the same at every scale, wide panels could miss where it bends.
    n_rungs = 0 if activation.degree else math.ceil(math.log2(radius) / 2)
    ladder = 2 * 4.0 ** np.arange(n_rungs)
    edges = np.concatenate([[-radius, 0, radius], ladder, -ladder, activation.kinks])
    return np.unique(edges.clip(-radius, radius))


def _is_rough(activation: Activation, edges: Array) -> Array:
    width = np.diff(edges)
    z = edges[:-1, None] + width[:, None] * (_PROBES + 1) / 2
    # At a declared kink, each panel takes the limit from its own side.
    for end, ends, inward in ((0, edges[:-1], 1), (-1, edges[1:], -1)):
        nudge = 1e-14 * np.maximum(np.abs(ends), np.minimum(width, 1))
        z[:, end] = ends + inward * nudge * np.isin(ends, activation.kinks)
    slope = 1.0 * activation.derivative(z)
    check_finite(slope)
    typical = np.abs(slope * np.exp(-((COARSE_REACH * z / edges[-1]) ** 2) / 2)).max()
    scale = np.maximum(np.abs(slope).max(axis=1), typical)
    return np.abs(slope @ _TO_LAST_TERMS).max(axis=1) > _TOLERANCE * scale


def check_finite(values: Array | float) -> None:
    if not np.isfinite(values).all():
        raise ValueError(
            "The Gaussian integrals overflow, or the activation is not finite, for "
            "kernels of this norm."
        )
