"""Activations, gradients and Hessians against finite differences."""

import numpy as np
import pytest
from helpers import (
    ARCHITECTURES,
    FUNCTIONS,
    finite_difference_gradient,
    finite_difference_hessian,
    formula,
    forward,
    planted,
    regressor,
    teacher,
)
from numpy.testing import assert_allclose

from sknocnn import Activation
from sknocnn._data.layout import make_layout
from sknocnn._data.rows import ArrayRows, Block
from sknocnn._frame import measure
from sknocnn._network import Network
from sknocnn._objective import ExactObjective, mean_gradient
from sknocnn.activations import get_activation, hermite_orders
from sknocnn.theory import empirical_hessian


@pytest.mark.parametrize("name", FUNCTIONS)
def test_activation_values_and_dtype(name):
    activation, z = get_activation(name), np.r_[-800, np.linspace(-9, 9, 40), 800]
    assert_allclose(activation.function(z), FUNCTIONS[name](z), rtol=1e-13, atol=1e-15)
    for part in (
        activation.function,
        activation.derivative,
        activation.second_derivative,
    ):
        assert part(z.astype(np.float32)).dtype == np.float32


@pytest.mark.parametrize(
    ("name", "degree", "is_odd", "orders"),
    [
        ("relu", 1, False, {1, 2, 4}),
        ("squared_relu", 2, False, {1, 2, 3}),
        ("softplus", None, False, {1, 2, 4}),
        ("sigmoid", None, True, {1, 3}),
        ("quadratic", 2, False, {2}),
    ],
)
def test_symmetries_are_found(name, degree, is_odd, orders):
    activation = get_activation(name)
    assert (activation.degree, activation.is_odd) == (degree, is_odd)
    assert hermite_orders(activation) == orders


def test_wrong_derivative_is_refused():
    with pytest.raises(ValueError, match=r"second_derivative.*finite"):
        Activation("sine", np.sin, np.cos, np.sin)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("n_patches", [1, 3])
def test_both_gradient_passes(architecture, name, n_patches):
    rng = np.random.default_rng(0)
    X, y = 1 + rng.standard_normal((40, 4 * n_patches)), rng.standard_normal(40)
    block = Block(X, y, rng.uniform(0.5, 2, 40))
    frame = measure(block, make_layout(X.shape[1], 4)).frame(architecture != "plain")
    network = Network(
        architecture,
        get_activation(name),
        rng.standard_normal((2, frame.size)),
        rng.standard_normal(2),
        rng.standard_normal((n_patches, 2)) * (architecture == "positional"),
        0.3,
        0.7,
    )

    def predict(parameters):
        at = network.with_parameters(parameters)
        return forward(
            frame.features(X), at.kernels, name, 0, at.output_weights, at.intercept
        )

    def loss(parameters):
        error = predict(parameters) - frame.target(y)
        return np.average(error**2, weights=block.weight) / 2

    point = network.parameters()
    expected = finite_difference_gradient(loss, point)
    local = ExactObjective(network, ArrayRows(block), 40, frame).evaluate(point)
    for value, gradient in (local[:2], mean_gradient(network, frame, ArrayRows(block))):
        assert value == pytest.approx(loss(point))
        assert_allclose(gradient, expected, rtol=1e-5, atol=1e-7)
    jacobian = finite_difference_gradient(predict, point)
    gauss_newton = (jacobian * block.weight) @ jacobian.T / block.weight.sum()
    assert_allclose(local.curvature, gauss_newton, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_empirical_hessian_away_from_the_truth(name):
    X, y, coef = planted(30, name, k=3, r=2, t=2)
    coef = coef + 0.4

    def loss(flat):
        error = forward(X.reshape(30, 2, 3), flat.reshape(2, 3), name) - y
        return np.mean(error**2) / 2

    expected = finite_difference_hessian(loss, coef.ravel())
    assert_allclose(empirical_hessian(coef, X, y, name), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("name", ["tanh", "squared_relu", "softplus"])
def test_hessian_min_eig_is_exact_and_in_user_units(architecture, name):
    X, y, _ = teacher(architecture, name, 300, noise=0.3, k=3, r=2, t=2)
    X = X * np.tile([1, 3, 0.5], 2) + (architecture != "plain")
    weight = np.random.default_rng(0).uniform(0.5, 2, 300)
    model = regressor(2, 3, name, architecture=architecture).fit(X, y, weight)

    def loss(flat):
        error = formula(model, X.reshape(300, 2, 3), flat.reshape(2, 3)) - y
        return np.average(error**2, weights=weight) / 2

    hessian = finite_difference_hessian(loss, model.coef_.ravel())
    assert model.hessian_min_eig_ == pytest.approx(np.linalg.eigvalsh(hessian)[0], 1e-3)
    assert model.loss_curve_[-1] == pytest.approx(loss(model.coef_.ravel()))
