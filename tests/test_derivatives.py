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
from layouts import KINDS, TARGETS, estimator, half_deviance, observe
from numpy.testing import assert_allclose
from scipy import special

from sknocnn import Activation
from sknocnn._data.rows import ArrayRows, Block
from sknocnn._data.survey import take_survey
from sknocnn._data.training import Training
from sknocnn._estimators import storage
from sknocnn._estimators.shapes import make_layout
from sknocnn._model.batch import Batch, RawBatch
from sknocnn._model.formula import to_formula
from sknocnn._model.losses import LOSSES, LogLoss, Quantile
from sknocnn._model.network import PlainNetwork, blank_network
from sknocnn._model.terms import POSITIONS, TERMS
from sknocnn._model.whitening import measure_frame
from sknocnn._optim.objective import Chunk, HeldRows, MeanLoss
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


def centred_loss(target, rng, n):
    """A loss, and the standardised y that it was centred on."""
    y = observe(target, rng.standard_normal(n), rng)
    if target in LOSSES:
        loss, y = LOSSES[target](), y[:, None].astype(float)
        loss = Quantile(quantile=0.2) if target == "quantile" else loss
    else:
        count = y.max() + 1
        loss, y = LogLoss(n_classes=count), np.diag(1.0 + np.arange(count))[y]
    loss = loss.null_fit(y, np.full(n, 1 / n), np.ptp(y, axis=0))
    return loss, loss.standardise(y)


def random_network(kind, name, terms, n_outputs, rng, n=30):
    """With its rows. No `terms` is the plain network."""
    X = kind.draw(n, rng)
    X = np.fromiter(X, object) if kind.is_bags else X
    options = {"kernel_size": None} | kind.options
    layout = make_layout(kind.shape, **options)
    block = Block(X, np.zeros((n, 1)), np.full(n, 1 / n))
    survey = take_survey(Training(ArrayRows(block)), layout)
    frame = measure_frame(block, layout, survey, n)
    kernels = rng.standard_normal((2, frame.size)) / 2
    network = blank_network(
        frame, get_activation(name), kernels, terms or ["sum"], n_outputs
    )
    network = network.with_parameters(rng.normal(0, 0.3, len(network.parameters)))
    if not terms:
        network = PlainNetwork(
            frame, network.activation, network.kernels, network.weights
        )
    return network.with_parameters(network.parameters), X


def terms_of(kind):
    """A bag has no positions, and so no slopes for them to share."""
    return sorted(set(TERMS) - ({*POSITIONS, "shared"} if kind.is_bags else set()))


def check_derivatives(network, X, loss, y, rng):
    shares = rng.dirichlet(np.full(len(X), 5))
    batch, point = Batch(network.frame, X), network.parameters

    def predict(parameters):
        return network.with_parameters(parameters).predict(batch)

    jacobian = finite_difference_gradient(predict, point).transpose(1, 2, 0)
    assert_allclose(network.jacobian(network.forward(batch)), jacobian, atol=1e-7)
    gradient = finite_difference_gradient(
        lambda at: shares @ loss.deviance(predict(at), y), point
    )
    fisher = loss.fisher(predict(point), y).weighted(shares).dense()
    curvature = np.einsum("nap,naq->pq", jacobian, fisher @ jacobian)

    def rows(batch):
        return HeldRows([Chunk(batch, y, shares)], loss, len(X), len(X), np.float64)

    by_jacobian = MeanLoss(network, rows(batch)).evaluate(point)
    assert_allclose(by_jacobian.curvature.dense(), curvature, rtol=1e-5, atol=1e-7)
    by_vjp = [
        MeanLoss(network, rows(each), lambda _: by_jacobian.curvature).evaluate(point)
        for each in (batch, RawBatch(network.frame, X))
    ]
    for local in (by_jacobian, *by_vjp):
        assert local.loss == pytest.approx(shares @ loss.deviance(predict(point), y))
        assert_allclose(local.gradient, gradient, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
@pytest.mark.parametrize("target", TARGETS)
def test_every_term_under_every_loss_and_layout(kind, target):
    rng = np.random.default_rng(0)
    loss, y = centred_loss(target, rng, 30)
    network, X = random_network(kind, "tanh", terms_of(kind), len(loss.contrasts), rng)
    check_derivatives(network, X, loss, y, rng)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("terms", [[], ["sum", "max"]], ids=["plain", "free"])
@pytest.mark.parametrize("kind", ["table", "sliding bags"])
def test_every_activation(name, terms, kind):
    rng = np.random.default_rng(0)
    network, X = random_network(KINDS[kind], name, terms, 1, rng)
    check_derivatives(network, X, *centred_loss("squared_error", rng, 30), rng)


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
@pytest.mark.parametrize("name", ["tanh", "sigmoid", "relu", "squared_relu"])
@pytest.mark.parametrize("left_out", ["max", "sum", "mean"])
def test_a_network_and_its_formula_agree(kind, name, left_out):
    rng = np.random.default_rng(1)
    loss, _ = centred_loss("multiclass" if left_out == "mean" else "huber", rng, 30)
    terms = set(terms_of(kind)) - {left_out}
    terms -= set(POSITIONS) if left_out == "sum" else set()
    network, X = random_network(kind, name, terms, len(loss.contrasts), rng)
    raw = loss.offset + loss.scale * network.predict(Batch(network.frame, X))
    assert_allclose(
        to_formula(network, loss, 3).raw(X), raw @ loss.contrasts, atol=1e-9
    )


@pytest.mark.parametrize("target", [name for name in TARGETS if name != "quantile"])
def test_second_derivatives_of_the_losses(target):
    rng = np.random.default_rng(0)
    loss, y = centred_loss(target, rng, 30)
    raw = rng.standard_normal((30, len(loss.contrasts)))
    expected = finite_difference_gradient(
        lambda shift: loss.gradient(raw + shift, y), 0 * raw[0]
    )
    exact = (loss.hessian(raw, y) or loss.fisher(raw, y)).dense()
    assert_allclose(exact + 0 * raw[..., None], expected.swapaxes(0, 1), atol=1e-7)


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


@pytest.mark.parametrize("kind", ["sliding table", "bags"])
@pytest.mark.parametrize("target", [name for name in TARGETS if name != "quantile"])
def test_hessian_min_eig_under_each_loss(kind, target):
    rng, kind = np.random.default_rng(0), KINDS[kind]
    X, weight = kind.draw(80, rng), rng.uniform(0.5, 2, 80)
    y = observe(target, kind.signal(X), rng)
    options = {"architecture": "weighted", "pooling": ("sum", "max"), "alpha": 0.3}
    model = estimator(target, 1, **options, **kind.options).fit(X, y, weight)
    corner, patches = np.inf, list(map(kind.patches, X))
    if target == "huber":
        huber = storage.load_loss(model._state)
        corner = huber.width * huber.scale

    def loss(flat):
        raw = kind.raw(model, X, flat[None], patches)
        each = half_deviance(target, raw, y)
        if target == "huber":
            each = special.huber(corner, raw - y)
        return np.average(each, weights=weight)

    hessian = finite_difference_hessian(loss, model.coef_[0], 2e-5)
    assert model.hessian_min_eig_ == pytest.approx(np.linalg.eigvalsh(hessian)[0], 2e-3)
    assert model.loss_curve_[-1] == pytest.approx(loss(model.coef_[0]))
