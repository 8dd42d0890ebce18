"""The tensor start: its moments, its rate for any activation, and degenerate input."""

from dataclasses import replace

import numpy as np
import pytest
from consistency import slope
from helpers import FUNCTIONS, classifier, planted, regressor
from numpy.testing import assert_allclose

from sknocnn import Activation
from sknocnn._data.groups import UnequalGroups
from sknocnn._estimators.shapes import make_layout
from sknocnn._init.moments import Moments
from sknocnn._init.monomials import pairs
from sknocnn._init.outputs import working_target
from sknocnn._model.batch import Batch
from sknocnn._model.frame import identity_frame
from sknocnn._model.losses import LogLoss
from sknocnn._model.network import blank_network
from sknocnn._optim.objective import Chunk, HeldRows
from sknocnn.activations import get_activation
from sknocnn.metrics import recovery_error
from sknocnn.theory import tensor_init

SIZES = [3000, 96_000]


def hermite(*coefficients):
    """The activation Σ coefficients[m] · He_m."""
    series = np.polynomial.HermiteE(coefficients)
    return Activation("hermite", series, series.deriv(), series.deriv(2))


def errors(activation, function, norm=1, k=5):
    """For each of `SIZES`, the geometric mean over seeds."""

    def error(n, seed):
        X, _, coef = planted(n, "relu", seed, k, r=2, t=2, condition_number=1)
        y = function(X.reshape(n, 2, k) @ (norm * coef.T)).sum(axis=(1, 2))
        found = tensor_init(X, y, 2, k, activation)
        return recovery_error(norm * coef, found, activation=activation)

    return np.exp(np.log([[error(n, s) for s in range(4)] for n in SIZES]).mean(1))


@pytest.mark.parametrize("order", [3, 4])
@pytest.mark.parametrize("size", [1, 2, 3, 7])
def test_moments_are_means_over_patches(size, order):
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 30, 400)
    x, y = rng.standard_normal((size, lengths.sum())), rng.standard_normal(400)
    moments = Moments(x, UnequalGroups(lengths), y, np.full(400, 1 / 400))
    products = (x[:, None] * x)[pairs(size)]
    expected = (x if order == 3 else products) * np.repeat(y, lengths) @ products.T
    assert_allclose(moments.paired(y, order), expected / lengths.sum(), atol=1e-12)


@pytest.mark.parametrize(
    ("coefficients", "k"),
    [
        ((0, 0, 0, 0, 1), 5),
        ((0, 4, 0, 0, 1), 5),
        ((0, 0, 0, 1), 5),
        ((0, 0, 0, 1), 18),
    ],
    ids=str,
)
def test_rate_without_the_low_orders(coefficients, k):
    activation = hermite(*coefficients)
    found = errors(activation, activation.function, k=k)
    assert slope(SIZES, found) == pytest.approx(-0.5, abs=0.15)


@pytest.mark.parametrize("norm", [0.02, 30])
@pytest.mark.parametrize("name", ["tanh", "softplus"])
def test_rate_for_short_and_long_kernels(name, norm):
    assert slope(SIZES, errors(name, FUNCTIONS[name], norm)) < -0.5 + 0.15


def test_target_near_a_fit_that_is_certain_of_every_row():
    X = np.repeat([[-1.0], [1.0]], 5, axis=0)
    y, shares = np.repeat(np.eye(2), 5, axis=0), np.full(10, 0.1)
    frame, loss = (
        identity_frame(make_layout((1,), 1)),
        LogLoss(2).null_fit(y, shares, 1),
    )
    rows = HeldRows([Chunk(Batch(frame, X), y, shares)], loss, 10, 10, float)
    near = blank_network(frame, get_activation("tanh"), np.eye(1, 2), ["sum"], 1)
    near = replace(near, weights=near.weights | {"sum": np.array([[1e4]])})
    target = working_target(rows, near)
    assert_allclose(target.shares, shares)
    assert_allclose(target.values, 1e4 * np.tanh(X))


@pytest.mark.parametrize("seed", range(2))
def test_bags_labelled_by_the_sign_of_a_mean(seed):
    rng = np.random.default_rng(seed)
    bags = [rng.standard_normal((rng.integers(10, 20), 2)) for _ in range(700)]
    y = np.array([bag[:, 0].mean() > 0 for bag in bags])
    model = classifier(2, 5, stride=1).fit(bags[:200], y[:200])
    assert model.score(bags[200:], y[200:]) > 0.97


@pytest.mark.parametrize("name", ["relu", "squared_relu", "tanh"])
@pytest.mark.parametrize("n_kernels", [1, 3])
def test_constant_padded_images(name, n_kernels):
    X, y = np.ones((60, 5, 5)), np.random.default_rng(0).standard_normal(60)
    model = regressor(n_kernels, (3, 3), name, padding=True).fit(X, y)
    assert_allclose(model.predict(X), y.mean(), atol=y.std() / np.sqrt(len(y)))
