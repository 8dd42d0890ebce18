"""The Gaussian risk and its derivatives, against independent calculations."""

import numpy as np
import pytest
from helpers import FUNCTIONS, planted
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special

from sknocnn import Activation, theory
from sknocnn.activations import get_activation

HARD_TANH = Activation(
    "hard_tanh",
    lambda z: np.clip(z, -0.7, 1.1),
    lambda z: (z > -0.7) & (z < 1.1),
    np.zeros_like,
    kinks=(-0.7, 1.1),
)
# Both derivatives jump, and one side is curved.
ELU = Activation(
    "elu",
    lambda z: np.where(z > 0, z, 2 * np.expm1(np.minimum(z, 0))),
    lambda z: np.where(z > 0, 1, 2 * np.exp(np.minimum(z, 0))),
    lambda z: np.where(z > 0, 0, 2 * np.exp(np.minimum(z, 0))),
    kinks=(0,),
)
SINE = Activation("sine", np.sin, np.cos, lambda z: -np.sin(z))
ALL = [*FUNCTIONS, HARD_TANH, ELU, SINE]
ANGLES = [0, 1e-8, 1e-4, 0.01, 1, np.pi / 2, 3, np.pi - 1e-4, np.pi]
TRUTH, GUESS = np.split(np.random.default_rng(0).normal(0, 0.7, (5, 3)), [3])


def pair(angle, first=1.0, second=1.0):
    return np.array(
        [[first, 0, 0], [second * np.cos(angle), second * np.sin(angle), 0]]
    )


def assert_close(actual, expected, tolerance):
    """Compare on the scale of the largest entry."""
    assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def differences(function, coef, step=1e-4):
    steps = step * np.eye(coef.size).reshape(-1, *coef.shape)
    changes = [np.ravel(function(coef + s) - function(coef - s)) for s in steps]
    return np.array(changes) / (2 * step)


def angle_between(w, v):
    return np.arctan2(np.linalg.norm(np.cross(w, v)), w @ v)


def relu_product(w, v):
    angle = angle_between(w, v)
    arc = np.sin(angle) + (np.pi - angle) * np.cos(angle)
    return np.linalg.norm(w) * np.linalg.norm(v) * arc / (2 * np.pi)


def erf_product(w, v):
    return 2 / np.pi * np.arcsin(2 * w @ v / np.sqrt((1 + 2 * w @ w) * (1 + 2 * v @ v)))


# E[φ(w·z) φ(v·z)] and E[φ(w·z)].
CLOSED_FORMS = {
    "relu": (relu_product, lambda w: np.sqrt(w @ w / (2 * np.pi))),
    "erf": (erf_product, lambda w: 0),
    "quadratic": (lambda w, v: (w @ w) * (v @ v) + 2 * (w @ v) ** 2, lambda w: w @ w),
}


def erf_slope_moment(a, b, c):
    """E[erf'(w·z) erf'(v·z) z zᵀ] for w = (a, 0, 0) and v = (b, c, 0)."""
    determinant = 1 + 2 * (a * a + b * b + c * c) + 4 * (a * c) ** 2
    adjugate = [
        [1 + 2 * c * c, -2 * b * c, 0],
        [-2 * b * c, 1 + 2 * (a * a + b * b), 0],
        [0, 0, determinant],
    ]
    return 4 / np.pi * np.array(adjugate) / determinant**1.5


@pytest.mark.parametrize(
    ("name", "value"),
    {
        "relu": 0.25 - 1 / (2 * np.pi),
        "leaky_relu": 0.089037,
        "squared_relu": 4 / np.pi - 1,
        "tanh": 0.049193,
        "sigmoid": 0.002144,
        "erf": 0.066725,
        "softplus": 0.000687,
        "quadratic": 0,
    }.items(),
)
def test_rho(name, value):
    assert theory.rho(name) == pytest.approx(value, abs=6e-7)


def test_rho_scales_with_sigma():
    assert theory.rho("squared_relu", 3) == pytest.approx(9 * (4 / np.pi - 1))


@pytest.mark.parametrize("sigma", [1e3, 1e6])
def test_rho_of_a_long_erf_kernel(sigma):
    assert_allclose(theory.rho("erf", sigma), 4 / np.pi / (1 + 2 * sigma**2) ** 2, 1e-9)


def test_hessian_of_quadratic_in_closed_form():
    coef, r = planted(1, k=4, t=3)[2], 3
    expected = (
        4 * r * np.einsum("jl,ab->jalb", coef @ coef.T, np.eye(4))
        + 4 * r * np.einsum("la,jb->jalb", coef, coef)
        + 4 * r * r * np.einsum("ja,lb->jalb", coef, coef)
    )
    hessian = theory.population_hessian(coef, r, "quadratic")
    assert_allclose(hessian, expected.reshape(12, 12), atol=1e-10)


@pytest.mark.parametrize("angle", ANGLES)
@pytest.mark.parametrize("norms", [(2, 1), (1e-200, 1e200)])
def test_hessian_of_relu_in_closed_form(angle, norms):
    sin, cos = np.sin(angle), np.cos(angle)
    wedge = sin * np.array([[cos, sin, 0], [sin, -cos, 0], [0, 0, 0]])
    cross = ((np.pi - angle) * np.eye(3) + wedge) / (2 * np.pi)
    expected = np.block([[np.eye(3) / 2, cross], [cross, np.eye(3) / 2]])
    hessian = theory.population_hessian(pair(angle, *norms), 1, "relu")
    assert_close(hessian, expected, 1e-12)


@pytest.mark.parametrize("angle", [1e-2, 1e-3, 1e-4])
def test_least_eigenvalue_of_nearly_parallel_relu_kernels(angle):
    least = np.linalg.eigvalsh(theory.population_hessian(pair(angle), 1, "relu"))[0]
    # The exact value is (angle - sin(angle)) / 2π. Rounding the matrix moves it too.
    assert least == pytest.approx(angle**3 / (12 * np.pi), rel=1e-5, abs=1e-15)


@pytest.mark.parametrize("angle", ANGLES)
@pytest.mark.parametrize(
    "norms", [(1e-6, 1e-6), (1, 2), (30, 20), (1e3, 1e3), (1e-3, 1e3), (1e8, 1e7)]
)
def test_hessian_of_erf_in_closed_form(angle, norms):
    coef = pair(angle, *norms)
    hessian = theory.population_hessian(coef, 1, "erf")
    own = erf_slope_moment(norms[0], norms[0], 0)
    assert_allclose(np.diag(hessian)[:3], np.diag(own), rtol=1e-9)
    assert_close(hessian[:3, 3:], erf_slope_moment(norms[0], *coef[1, :2]), 1e-9)


@pytest.mark.parametrize("activation", ["tanh", "sigmoid", "softplus", ELU], ids=str)
@pytest.mark.parametrize("sign", [1, -1])
def test_hessian_of_long_collinear_kernels_against_adaptive_quadrature(
    activation, sign
):
    slope, norm = get_activation(activation).derivative, 1e4

    def integrand(z):
        density = np.exp(-((z / norm) ** 2) / 2) / (norm * np.sqrt(2 * np.pi))
        return slope(np.array([z, sign * z / 2])).prod() * density

    points = [-100, -10, 0, 10, 100]
    expected, _ = integrate.quad(
        integrand, -10 * norm, 10 * norm, points=points, epsabs=0, epsrel=1e-11
    )
    hessian = theory.population_hessian(
        [[norm, 0], [sign * norm / 2, 0]], 1, activation
    )
    assert_allclose(hessian[1, 3], expected, rtol=1e-9)


@pytest.mark.parametrize("activation", [HARD_TANH, ELU, "softplus"], ids=str)
def test_hessian_is_continuous_at_parallel_kernels(activation):
    parallel, nearly = (
        theory.population_hessian(pair(angle, 50, 50), 2, activation)
        for angle in (0, 1e-12)
    )
    assert_close(nearly, parallel, 1e-9)


def test_a_sharp_activation_is_resolved_on_its_own_scale():
    erf = get_activation("erf")
    sharp = Activation(
        "sharp",
        lambda z: special.erf(200 * z),
        lambda z: 200 * erf.derivative(200 * z),
        lambda z: 200**2 * erf.second_derivative(200 * z),
    )
    hessian = theory.population_hessian(pair(0.1), 1, sharp)
    expected = 200**2 * erf_slope_moment(200, *pair(0.1, 200, 200)[1, :2])
    assert_close(hessian[:3, 3:], expected, 1e-9)


@pytest.mark.parametrize("name", CLOSED_FORMS)
@pytest.mark.parametrize("scale", [1e-3, 1, 100])
def test_risk_in_closed_form(name, scale):
    product, mean = CLOSED_FORMS[name]
    terms = [(1, w) for w in scale * GUESS] + [(-1, w) for w in scale * TRUTH]
    square = sum(s * t * product(w, v) for s, w in terms for t, v in terms)
    gap = sum(s * mean(w) for s, w in terms)
    risk = theory.population_risk(scale * GUESS, scale * TRUTH, 3, name)
    assert_allclose(risk, (3 * square + 6 * gap**2) / 2, rtol=1e-9)


@pytest.mark.parametrize("angle", [1e-4, 0.5, 2, np.pi - 1e-4])
def test_relu_gradient_and_kink_curvature_in_closed_form(angle):
    w, v = pair(angle, 2, 3)
    gradient = w / 2 - ((np.pi - angle) * v + 1.5 * np.sin(angle) * w) / (2 * np.pi)
    kink = 1.5 * np.sin(angle) / (2 * np.pi) * np.diag([0, 2, 1])
    assert_close(theory.population_gradient([w], [v], 1, "relu"), [gradient], 1e-12)
    hessian = theory.population_hessian([w], 1, "relu", true_coef=[v])
    assert_close(hessian, np.eye(3) / 2 - kink, 1e-12)


@pytest.mark.parametrize("activation", ALL, ids=str)
@pytest.mark.parametrize("size", [1, 3])
def test_derivatives_against_finite_differences(activation, size):
    coef, truth = GUESS[:, -size:], TRUTH[:, -size:]

    def risk(coef):
        return theory.population_risk(coef, truth, 3, activation)

    def gradient(coef):
        return theory.population_gradient(coef, truth, 3, activation)

    hessian = theory.population_hessian(coef, 3, activation, true_coef=truth)
    assert_close(gradient(coef), differences(risk, coef).reshape(coef.shape), 1e-6)
    assert_close(hessian, differences(gradient, coef), 1e-6)
    assert_array_equal(hessian, hessian.T)


@pytest.mark.parametrize("activation", ["erf", "softplus", HARD_TANH], ids=str)
def test_hessian_of_long_kernels_against_finite_differences(activation):
    def gradient(coef):
        return theory.population_gradient(coef, 1e3 * TRUTH, 2, activation)

    hessian = theory.population_hessian(
        1e3 * GUESS, 2, activation, true_coef=1e3 * TRUTH
    )
    assert_close(hessian, differences(gradient, 1e3 * GUESS, step=0.1), 1e-6)


@pytest.mark.parametrize("activation", ALL, ids=str)
def test_risk_and_gradient_against_monte_carlo(activation):
    phi, n = get_activation(activation), 100_000
    patches = np.random.default_rng(1).standard_normal((n, 2, 3))
    z = patches @ GUESS.T
    error = phi.function(z).sum((1, 2)) - phi.function(patches @ TRUTH.T).sum((1, 2))
    gradients = np.einsum("n,nij,nik->njk", error, 1.0 * phi.derivative(z), patches)
    for samples, exact in (
        (error**2 / 2, theory.population_risk),
        (gradients, theory.population_gradient),
    ):
        gap = samples.mean(axis=0) - exact(GUESS, TRUTH, 2, activation)
        assert (np.abs(gap) < 4.5 * samples.std(axis=0) / np.sqrt(n)).all()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_truth_in_any_order_is_an_exact_minimum(name):
    assert theory.population_risk(TRUTH[::-1], TRUTH, 3, name) == 0
    assert not theory.population_gradient(TRUTH[::-1], TRUTH, 3, name).any()
    assert_array_equal(
        theory.population_hessian(TRUTH, 3, name, true_coef=TRUTH[::-1]),
        theory.population_hessian(TRUTH, 3, name),
    )


def test_repeated_kernels_each_count():
    w = TRUTH[0]
    risk = theory.population_risk([w, w, w], [w], 1, "relu")
    assert risk == pytest.approx(w @ w)


@pytest.mark.parametrize("activation", ["softplus", HARD_TANH], ids=str)
def test_a_zero_kernel_is_ordinary_where_the_activation_is_smooth(activation):
    def gradient(coef):
        return theory.population_gradient(coef, TRUTH, 2, activation)

    coef = GUESS * [[0], [1]]
    hessian = theory.population_hessian(coef, 2, activation, true_coef=TRUTH)
    assert_close(hessian, differences(gradient, coef), 1e-6)


def test_a_zero_kernel_on_a_kink_has_a_risk_but_no_derivative():
    zero, truth = [[0, 0]], [[0, 2]]
    assert theory.population_risk(zero, truth, 1, "relu") == pytest.approx(1)
    assert not theory.population_gradient(zero, truth, 1, "squared_relu").any()
    with pytest.raises(ValueError, match="zero"):
        theory.population_gradient(zero, truth, 1, "relu")
    with pytest.raises(ValueError, match="zero"):
        theory.population_hessian(zero, 1, "relu")
    with pytest.raises(ValueError, match="zero"):
        theory.population_hessian(zero, 1, "squared_relu", true_coef=truth)


@pytest.mark.parametrize("kink", [0, 0.37, 2])
def test_an_undeclared_kink_is_refused(kink):
    ramp = Activation(
        "ramp", lambda z: np.maximum(z, kink), lambda z: 1.0 * (z > kink), np.zeros_like
    )
    with pytest.raises(ValueError, match="kinks"):
        theory.population_hessian([[1.0]], 1, ramp)


@pytest.mark.parametrize(
    ("activation", "norm", "message"),
    [
        (SINE, 1e3, "too much detail"),
        (Activation("exp", np.exp, np.exp, np.exp), 5, "grows too fast"),
        ("squared_relu", 1e200, "overflow"),
    ],
    ids=str,
)
def test_what_cannot_be_integrated_is_refused(activation, norm, message):
    with pytest.raises(ValueError, match=message):
        theory.population_hessian([[norm]], 1, activation)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((GUESS, TRUTH[:, :2], 1, "relu"), "same kernel_size"),
        ((GUESS, TRUTH * np.nan, 1, "relu"), "true_coef"),
        ((GUESS, TRUTH, 0, "relu"), "n_patches"),
        ((GUESS, TRUTH, 1, "rely"), "Unknown activation"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        theory.population_risk(*arguments)
