"""Activation functions, with their derivatives and symmetries."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from ._device import clipped, erf, like, namespace, through_host
from ._quadrature import gaussian_rule
from ._typing import Array

__all__ = ["Activation"]

_PROBES = np.array([-2.9, -1.7, -0.83, -0.31, 0.19, 0.67, 1.3, 2.3])
_LEAK = 0.01
_ERF_SLOPE = 1.1283791670955126  # 2 / sqrt(pi)


@dataclass(frozen=True, repr=False)
class Activation:
    """An elementwise function φ, with its first two derivatives.

    Symmetries, and the moment orders that the tensor method needs, are worked out
    from the function. Use module-level functions, not lambdas, if the model is to
    be pickled.

    Parameters
    ----------
    name : str
        The name shown in messages.
    function, derivative, second_derivative : callable
        φ, φ' and φ''. Each maps an array to an array of the same shape, and leaves
        its argument unchanged.
    kinks : tuple of float, default=()
        The points where φ' or φ'' jumps. Gaussian integrals are split there.
    derivative_from_value : callable, optional
        φ'(z) as a function of φ(z), where that is cheaper than `derivative`.

    Examples
    --------
    >>> import numpy as np
    >>> from sknocnn import Activation
    >>> sine = Activation("sine", np.sin, np.cos, lambda z: -np.sin(z))
    >>> sine.is_odd
    True
    """

    name: str
    function: Callable[[Array], Array]
    derivative: Callable[[Array], Array]
    second_derivative: Callable[[Array], Array]
    kinks: tuple[float, ...] = ()
    derivative_from_value: Callable[[Array], Array] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "kinks", tuple(self.kinks))
        step = 1e-5
        z = _PROBES[[all(abs(p - k) > step for k in self.kinks) for p in _PROBES]]
        for label, integral, claimed in (
            ("derivative", self.function, self.derivative),
            ("second_derivative", self.derivative, self.second_derivative),
        ):
            slope = (1.0 * integral(z + step) - integral(z - step)) / (2 * step)
            if not np.allclose(claimed(z), slope, rtol=1e-3, atol=1e-5):
                raise ValueError(
                    f"The {label} of activation {self.name!r} disagrees with finite "
                    f"differences: at {z} it gives {claimed(z)}, not {slope}."
                )

    def __hash__(self) -> int:
        return hash(self.name)  # Not every callable has a hash: NumPy's polynomials.

    def __repr__(self) -> str:
        return f"Activation({self.name!r})"

    @cached_property
    def degree(self) -> float | None:
        """The p with φ(cz) = cᵖφ(z) for all c > 0, or None if there is none."""
        values = self.function(_PROBES)
        doubled = self.function(2 * _PROBES)
        degree = float(np.log2(np.linalg.norm(doubled) / np.linalg.norm(values)))
        holds = degree > 0 and all(
            np.allclose(self.function(c * _PROBES), c**degree * values, rtol=1e-10)
            for c in (0.3, 50.0)
        )
        return round(degree, 9) if holds else None

    @cached_property
    def has_jump(self) -> bool:
        """Whether φ' jumps at a kink."""
        below, above = self.derivative(np.add.outer([-1e-9, 1e-9], self.kinks))
        return not np.allclose(below, above, atol=1e-6)

    @cached_property
    def is_odd(self) -> bool:
        """Whether φ(z) + φ(−z) is constant."""
        return bool(np.ptp(self.function(_PROBES) + self.function(-_PROBES)) < 1e-12)

    @cached_property
    def is_even(self) -> bool:
        """Whether φ(z) = φ(−z)."""
        return bool(np.ptp(self.function(_PROBES) - self.function(-_PROBES)) < 1e-12)


def applied(function: Callable[[Array], Array], z: Array) -> Array:
    """One of an activation's functions. A user's own is written for NumPy."""
    is_built_in = getattr(function, "__module__", None) == __name__
    return function(z) if is_built_in else through_host(function, z)


def value_and_slope(activation: Activation, z: Array) -> tuple[Array, Array]:
    """φ(z), and φ'(z) in a new array that the caller may overwrite."""
    value = like(applied(activation.function, z), z)
    if activation.derivative_from_value is None:
        slope = applied(activation.derivative, z)
    else:
        slope = applied(activation.derivative_from_value, value)
    return value, 1 * slope if slope is value or slope is z else like(slope, z)


def is_bent(activation: Activation) -> bool:
    """Whether φ'' is anything but zero."""
    return activation.second_derivative not in (_zero, np.zeros_like)


def softened(activation: Activation, width: float) -> Activation:
    """With a kink at 0 rounded off: φ(a) + φ(z − a) − φ(0).

    Here a = (z + √(z² + width²)) / 2, which tends to relu(z) with the width.
    """
    if 0 not in activation.kinks:
        return activation
    value, slope = activation.function, activation.derivative
    bend, at_zero = activation.second_derivative, float(value(np.zeros(1))[0])

    def parts(z: Array) -> tuple[Array, Array, Array]:
        """a, z − a, and the derivative of a."""
        root = np.sqrt(z * z + float(width) ** 2)
        return (z + root) / 2, (z - root) / 2, (1 + z / root) / 2

    def function(z: Array) -> Array:
        up, down, _ = parts(z)
        return value(up) + value(down) - at_zero

    def derivative(z: Array) -> Array:
        up, down, gate = parts(z)
        return gate * slope(up) + (1 - gate) * slope(down)

    def second_derivative(z: Array) -> Array:
        up, down, gate = parts(z)
        turn = 2 * gate * (1 - gate) / (up - down) * (slope(up) - slope(down))
        return turn + gate**2 * bend(up) + (1 - gate) ** 2 * bend(down)

    others = tuple(kink for kink in activation.kinks if kink)
    return Activation(activation.name, function, derivative, second_derivative, others)


@lru_cache(maxsize=64)
def hermite_orders(activation: Activation) -> frozenset[int]:
    """The orders m, from 1 to 4, at which E[φ(z) He_m(z)] is not zero."""
    z, weight = gaussian_rule(activation.kinks)
    hermite = np.polynomial.hermite_e.hermevander(z, 4)[:, 1:]
    size = np.abs((weight * activation.function(z)) @ hermite)
    size /= np.sqrt([1, 2, 6, 24])
    return frozenset(int(m) + 1 for m in np.flatnonzero(size > 0.02 * size.max()))


def _relu(z: Array) -> Array:
    return clipped(z, low=0)


def _step(z: Array) -> Array:
    return like(z > 0, z)


def _leaky_relu(z: Array) -> Array:
    return namespace(z).maximum(z, _LEAK * z)


def _leaky_step(z: Array) -> Array:
    return _LEAK + (1 - _LEAK) * _step(z)


def _squared_relu(z: Array) -> Array:
    return _relu(z) ** 2


def _squared_relu_slope(z: Array) -> Array:
    return z + abs(z)


def _squared_relu_bend(z: Array) -> Array:
    return 2 * _step(z)


def sigmoid(z: Array) -> Array:
    # NumPy's exp is vectorised, and SciPy's expit is not.
    with np.errstate(over="ignore", under="ignore"):
        return 1 / (1 + namespace(z).exp(-z))


def _sigmoid_slope_at(value: Array) -> Array:
    return value * (1 - value)


def _sigmoid_slope(z: Array) -> Array:
    return _sigmoid_slope_at(sigmoid(z))


def _sigmoid_bend(z: Array) -> Array:
    value = sigmoid(z)
    return _sigmoid_slope_at(value) * (1 - 2 * value)


def _tanh(z: Array) -> Array:
    return namespace(z).tanh(z)


def _tanh_slope_at(value: Array) -> Array:
    return 1 - value * value


def _tanh_slope(z: Array) -> Array:
    return _tanh_slope_at(_tanh(z))


def _tanh_bend(z: Array) -> Array:
    value = _tanh(z)
    return -2 * value * _tanh_slope_at(value)


def _erf(z: Array) -> Array:
    return erf(z)


def _erf_slope(z: Array) -> Array:
    return _ERF_SLOPE * namespace(z).exp(-z * z)


def _erf_bend(z: Array) -> Array:
    return -2 * z * _erf_slope(z)


def _softplus(z: Array) -> Array:
    xp = namespace(z)
    return _relu(z) + xp.log(1 + xp.exp(-abs(z)))


def _zero(z: Array) -> Array:
    return namespace(z).zeros_like(z)


def _square(z: Array) -> Array:
    return z * z


def _twice(z: Array) -> Array:
    return 2 * z


def _two(z: Array) -> Array:
    return namespace(z).full_like(z, 2)


ACTIVATIONS = {
    activation.name: activation
    for activation in (
        Activation("relu", _relu, _step, _zero, (0.0,)),
        Activation("leaky_relu", _leaky_relu, _leaky_step, _zero, (0.0,)),
        Activation(
            "squared_relu",
            _squared_relu,
            _squared_relu_slope,
            _squared_relu_bend,
            (0.0,),
        ),
        Activation(
            "sigmoid", sigmoid, _sigmoid_slope, _sigmoid_bend, (), _sigmoid_slope_at
        ),
        Activation("tanh", _tanh, _tanh_slope, _tanh_bend, (), _tanh_slope_at),
        Activation("erf", _erf, _erf_slope, _erf_bend),
        Activation("softplus", _softplus, sigmoid, _sigmoid_slope),
        Activation("quadratic", _square, _twice, _two),
    )
}


def get_activation(activation: str | Activation) -> Activation:
    """Look up a built-in activation by name, or pass a user's own through."""
    if isinstance(activation, Activation):
        return activation
    if isinstance(activation, str) and activation in ACTIVATIONS:
        return ACTIVATIONS[activation]
    raise ValueError(
        f"Unknown activation {activation!r}. Choose one of {', '.join(ACTIVATIONS)}, "
        "or pass a sknocnn.Activation."
    )
