"""The plain network's risk and curvature, in expectation over rows x ~ N(0, I)."""

from collections import Counter
from itertools import combinations_with_replacement
from numbers import Integral, Real
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array, check_scalar

from .._typing import Array
from ..activations import Activation, get_activation
from .gaussian import Moments, Unit
from .panels import check_finite, check_growth, jumps


class ConditionNumbers(NamedTuple):
    kappa: float
    lambda_: float


def rho(activation: str | Activation, sigma: float = 1.0) -> float:
    """The activation's constant ρ(σ), which sets the scale of the least curvature.

    With z ~ N(0, 1), α_q = E[φ'(σz) z^q] and β_q = E[φ'(σz)² z^q], it is the least of
    β0 − α0² − α1², β2 − α1² − α2², α0 α2 − α1² and α0², clipped at zero.

    Parameters
    ----------
    activation : str or Activation
        The activation φ.
    sigma : float, default=1.0
        The norm of a kernel.

    Returns
    -------
    float
        ρ(σ). The paper's guarantees need it to be positive.

    Examples
    --------
    >>> from sknocnn.theory import rho
    >>> round(rho("relu"), 6), rho("quadratic")
    (0.090845, 0.0)
    """
    activation = get_activation(activation)
    check_scalar(sigma, "sigma", Real, min_val=0, include_boundaries="neither")
    with np.errstate(all="ignore"):
        (unit,) = _units(np.array([[sigma]], dtype=float), activation)
        a0, a1, a2 = unit.moments(1).table[:, 0]
        b0, _, b2 = unit.moments_with(1, unit, 1).table[:, 0]
        whole = np.array([b0, b2, a0 * a2, a0**2])
        margins = whole - [a0**2 + a1**2, a1**2 + a2**2, a1**2, 0]
    check_finite(margins)
    # Each difference is judged against its own rounding error.
    return float(margins.min()) if (margins > 1e-13 * np.abs(whole)).all() else 0.0


def condition_numbers(coef: ArrayLike) -> ConditionNumbers:
    """The paper's two measures of how far kernels are from orthonormal.

    Parameters
    ----------
    coef : array-like of shape (n_kernels, kernel_size)
        The kernels, with singular values σ_1 ≥ … ≥ σ_t.

    Returns
    -------
    kappa : float
        σ_1 / σ_t.
    lambda_ : float
        The product of all σ_i / σ_t. Both are infinite for dependent kernels.

    Examples
    --------
    >>> from sknocnn.theory import condition_numbers
    >>> condition_numbers([[3, 0, 0], [0, 2, 0], [0, 0, 1]])
    ConditionNumbers(kappa=3.0, lambda_=6.0)
    """
    kernels = check_array(coef, dtype=float, input_name="coef")
    if np.linalg.matrix_rank(kernels) < len(kernels):
        return ConditionNumbers(np.inf, np.inf)
    values = np.linalg.svd(kernels, compute_uv=False)
    return ConditionNumbers(
        float(values[0] / values[-1]), float(np.prod(values / values[-1]))
    )


def population_risk(
    coef: ArrayLike, true_coef: ArrayLike, n_patches: int, activation: str | Activation
) -> float:
    """Half the expected squared error of the plain network, for Gaussian rows.

    The network is f(x) = Σ_i Σ_j φ(w_j·x_i) over patches i and kernels j, with
    x ~ N(0, I). The target is the same function of `true_coef`, without noise.

    Parameters
    ----------
    coef : array-like of shape (n_kernels, kernel_size)
        The kernels at which to take it.
    true_coef : array-like of shape (n_true, kernel_size)
        The kernels that make the target. Their number may differ from `n_kernels`.
    n_patches : int
        The number of patches in a row.
    activation : str or Activation
        The activation φ.

    Returns
    -------
    float
        E[(f(x) − y)²] / 2. Its error is absolute, on the scale of 1e-12 E[y²], so
        smaller risks cannot be told apart.

    Raises
    ------
    ValueError
        If the integrals cannot be made accurate; see :ref:`landscape-limits`.

    Examples
    --------
    >>> from sknocnn.theory import population_risk
    >>> round(population_risk([[3.0, 0.0]], [[1.0, 0.0]], 1, "relu"), 9)
    1.0
    """
    with np.errstate(all="ignore"):
        risk = _Landscape(coef, true_coef, n_patches, activation).risk()
    check_finite(risk)
    return max(risk, 0.0)


def population_gradient(
    coef: ArrayLike, true_coef: ArrayLike, n_patches: int, activation: str | Activation
) -> Array:
    """The gradient of :func:`population_risk` with respect to `coef`.

    Parameters
    ----------
    coef : array-like of shape (n_kernels, kernel_size)
        The kernels at which to take it.
    true_coef : array-like of shape (n_true, kernel_size)
        The kernels that make the target. Their number may differ from `n_kernels`.
    n_patches : int
        The number of patches in a row.
    activation : str or Activation
        The activation φ.

    Returns
    -------
    ndarray of shape (n_kernels, kernel_size)
        The gradient.

    Raises
    ------
    ValueError
        If a kernel is zero and φ' jumps at zero, or if the integrals cannot be made
        accurate; see :ref:`landscape-limits`.

    Examples
    --------
    >>> from sknocnn.theory import population_gradient
    >>> population_gradient([[3.0, 0.0]], [[1.0, 0.0]], 1, "relu").round(9) + 0
    array([[1., 0.]])
    """
    with np.errstate(all="ignore"):
        gradient = _Landscape(coef, true_coef, n_patches, activation).gradient()
    check_finite(gradient)
    return gradient


def population_hessian(
    coef: ArrayLike,
    n_patches: int,
    activation: str | Activation,
    *,
    true_coef: ArrayLike | None = None,
) -> Array:
    """The Hessian of :func:`population_risk`, at the true kernels or away from them.

    With r patches, z ~ N(0, I) and μ_j = E[φ'(w_j·z) z], block (j, l) at the truth is
    r E[φ'(w_j·z) φ'(w_l·z) z zᵀ] + r(r − 1) μ_j μ_lᵀ. Elsewhere block (j, j) gains
    E[(f(x) − y) Σ_i φ''(w_j·x_i) x_i x_iᵀ], where φ'' has a point mass at each jump
    of φ'. So relu's kink adds curvature that the Hessian of a sample does not show.

    Parameters
    ----------
    coef : array-like of shape (n_kernels, kernel_size)
        The kernels at which to take it.
    n_patches : int
        The number of patches in a row.
    activation : str or Activation
        The activation φ.
    true_coef : array-like of shape (n_true, kernel_size), optional
        The kernels that make the target. By default they are `coef`.

    Returns
    -------
    ndarray of shape (coef.size, coef.size)
        Its rows and columns follow ``coef.ravel()``. An eigenvalue below 1e-15 of the
        largest is lost in the rounding of the entries.

    Raises
    ------
    ValueError
        If a kernel is zero and φ has a kink there that leaves the Hessian undefined,
        or if the integrals cannot be made accurate; see :ref:`landscape-limits`.

    Examples
    --------
    >>> from sknocnn.theory import population_hessian
    >>> population_hessian([[1.0, 0.0]], 1, "relu").round(6) + 0
    array([[0.5, 0. ],
           [0. , 0.5]])
    >>> population_hessian([[1, 0]], 1, "relu", true_coef=[[0, 1]]).round(6) + 0
    array([[0.5    , 0.     ],
           [0.     , 0.18169]])
    """
    truth = coef if true_coef is None else true_coef
    with np.errstate(all="ignore"):
        hessian = _Landscape(coef, truth, n_patches, activation).hessian()
    check_finite(hessian)
    return hessian


class _Landscape:
    """The risk around `coef`.

    A row's error is a sum of independent errors e(z), one for each patch. So each
    quantity has a term from within a patch, and one from the means of two patches.
    """

    def __init__(
        self,
        coef: ArrayLike,
        true_coef: ArrayLike,
        n_patches: int,
        activation: str | Activation,
    ) -> None:
        kernels = check_array(coef, dtype=float, input_name="coef")
        truth = check_array(true_coef, dtype=float, input_name="true_coef")
        if truth.shape[1] != kernels.shape[1]:
            raise ValueError(
                f"true_coef has {truth.shape[1]} entries in a kernel but coef has "
                f"{kernels.shape[1]}. Give kernels of the same kernel_size."
            )
        check_scalar(n_patches, "n_patches", Integral, min_val=1)
        self.n_patches = float(n_patches)
        self.n_patch_pairs = self.n_patches * (self.n_patches - 1)
        self.activation = get_activation(activation)
        units = _units(np.vstack([kernels, truth]), self.activation)
        self.units = units[: len(kernels)]
        # e(z) = Σ count·unit(z). A kernel that is exactly true cancels out.
        counts = Counter(self.units)
        counts.subtract(units[len(kernels) :])
        self.error = [(count, unit) for unit, count in counts.items() if count]
        self.mean_error = sum(n * unit.moments(0).scalar() for n, unit in self.error)

    def risk(self) -> float:
        square = sum(
            (1 if one is other else 2) * m * n * one.moments_with(0, other, 0).scalar()
            for (m, one), (n, other) in combinations_with_replacement(self.error, 2)
        )
        across = self.n_patch_pairs * self.mean_error * self.mean_error
        return (self.n_patches * square + across) / 2

    def gradient(self) -> Array:
        self._check_differentiable(1)
        return np.array([self._error_moment(unit, 1) for unit in self.units])

    def hessian(self) -> Array:
        self._check_differentiable(2 if self.error else 1)
        count, size = len(self.units), len(self.units[0].kernel)
        blocks = np.empty((count, size, count, size))
        for j, k in combinations_with_replacement(range(count), 2):
            # The longer kernel has the finer detail, which the outer integral places
            # without cancellation.
            short, long = sorted((self.units[j], self.units[k]), key=lambda u: u.norm)
            block = self.n_patches * long.moments_with(1, short, 1).matrix()
            if j == k and self.error:
                block += self._error_moment(long, 2)
            blocks[j, :, k] = blocks[k, :, j] = (block + block.T) / 2
        means = np.ravel([unit.moments(1).vector() for unit in self.units])
        across = self.n_patch_pairs * np.outer(means, means)
        return blocks.reshape(across.shape) + across

    def _error_moment(self, unit: Unit, order: int) -> Array:
        """E[(f(x) − y) Σ_i φ^(order)(w·x_i) x_i^⊗order], for order 1 or 2."""
        tensor = Moments.vector if order == 1 else Moments.matrix
        total = self.n_patch_pairs * self.mean_error * tensor(unit.moments(order))
        for count, other in self.error:
            total += self.n_patches * count * tensor(unit.moments_with(order, other, 0))
        return total

    def _check_differentiable(self, order: int) -> None:
        if all(unit.norm for unit in self.units):
            return
        if not np.allclose(jumps(self.activation, np.zeros(1))[:order], 0):
            raise ValueError(
                f"A kernel of coef is zero, where {self.activation} has a kink, so "
                "this derivative of the risk does not exist. Move it off zero."
            )


def _units(kernels: Array, activation: Activation) -> list[Unit]:
    """One for each kernel, with equal kernels sharing the same one."""
    distinct = {tuple(kernel): Unit(kernel, activation) for kernel in kernels}
    check_growth(activation, max(unit.norm for unit in distinct.values()))
    return [distinct[tuple(kernel)] for kernel in kernels]
