"""Data that are legal but unkind."""

import tracemalloc

import numpy as np
import pytest
from helpers import demand, forward, planted, regressor
from numpy.testing import assert_allclose
from reference import least_squares_from
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from sknocnn.metrics import recovery_error

BOTH = pytest.mark.parametrize("name", ["relu", "tanh"])


@BOTH
@pytest.mark.parametrize("n", [400, 9000])
@pytest.mark.parametrize("fault", ["zero", "constant", "duplicate"])
def test_positions_without_information(name, n, fault):
    X, y = demand(n)
    patches = X.reshape(n, 6, 3)
    patches[..., 2] = {"zero": 0, "constant": 0.1, "duplicate": patches[..., 0]}[fault]
    weight = np.random.default_rng(0).uniform(0.1, 3, n)
    model = regressor(5, 3, name).fit(X, y, weight)
    assert np.abs(model.coef_).max() < 20
    assert model.score(X, y) > 0.85


@BOTH
@pytest.mark.parametrize("value", [0, 0.1, -3e8])
@pytest.mark.parametrize("n", [1, 50, 9000])
def test_constant_target(name, value, n):
    X, _ = demand(n + 10)
    model = regressor(3, 3, name).fit(X[:n], np.full(n, value))
    assert_allclose(model.predict(X), value, rtol=1e-9, atol=1e-12)


def test_constant_features():
    y = np.random.default_rng(0).normal(5, 1, 100)
    model = regressor(kernel_size=2).fit(np.ones((100, 6)), y)
    assert_allclose(model.predict(np.ones((1, 6))), y.mean(), rtol=1e-3)


@BOTH
@pytest.mark.parametrize("n", [60, 300, 6000])
def test_pure_noise(name, n):
    scores = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X, y = rng.standard_normal((n + 2000, 24)), rng.standard_normal(n + 2000)
        model = regressor(kernel_size=6, activation=name).fit(X[:n], y[:n])
        scores.append(model.score(X[n:], y[n:]))
        # A few rows can by chance look linear, and then any tuned ridge is misled.
        ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-4, 5, 28)))
        assert scores[-1] > min(ridge.fit(X[:n], y[:n]).score(X[n:], y[n:]), 0) - 0.1
    assert np.median(scores) > -0.03


@BOTH
@pytest.mark.parametrize(
    ("t", "n_kernels", "n"), [(1, 3, 1000), (3, 10, 1000), (1, 12, 80)]
)
def test_too_many_kernels(name, t, n_kernels, n):
    X, y, _ = planted(n + 1000, name, t=t)
    model = regressor(n_kernels, 6, name).fit(X[:n], y[:n])
    assert model.score(X[n:], y[n:]) > (0.9999 if n > 100 else 0.9)


@BOTH
@pytest.mark.parametrize("noise", [0, 0.05])
@pytest.mark.parametrize("seed", range(3))
def test_rare_feature(name, noise, seed):
    n = 60_000
    X, _, coef = planted(n, name, seed)
    rng, patches = np.random.default_rng(seed), X.reshape(n, 4, 6)
    patches[rng.random(n) > 0.001 / (1 + 2 * seed), :, 0] = 0
    y = forward(patches, coef, name) + noise * rng.standard_normal(n)
    model = regressor(3, 6, name).fit(X, y)
    best = least_squares_from(coef, X, y, name)
    assert recovery_error(best, model.coef_) < (0.02 if noise else 1e-9)
    least = np.mean((forward(patches, best, name) - y) ** 2) / 2
    assert model.loss_curve_[-1] < 1.0001 * least + 1e-25


@pytest.mark.parametrize("unit", [1e-12, 1e9])
def test_target_that_is_nearly_always_zero(unit):
    X, _, _ = planted(60_000, k=2, r=1, t=1)
    y = unit * np.maximum(X[:, 0] - 3.4, 0)
    assert regressor(4, 2).fit(X, y).score(X, y) > 0.5


@BOTH
def test_faint_signal_in_many_rows(name):
    X, y, coef = planted(200_000, name, noise=8, t=1)
    model = regressor(3, 6, name).fit(X, y)
    clean = forward(X.reshape(-1, 4, 6), coef, name)
    assert model.score(X, clean) > 0.9


def test_few_distinct_rows_repeated_and_sorted():
    X, y, coef = planted(150, k=4, t=2)
    model = regressor(2, 4, "relu").fit(X.repeat(400, axis=0), y.repeat(400))
    assert recovery_error(coef, model.coef_) < 1e-9


def test_one_patch_of_a_thousand_features():
    X, y, coef = planted(6000, "tanh", k=1000, r=1, t=1)
    tracemalloc.start()
    with threadpool_limits(1):  # Each further thread holds its own block and sums.
        model = regressor(1, 1000, "tanh").fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert recovery_error(coef, model.coef_) < 1e-9
    assert peak < 7 * X.nbytes  # A dense third moment would be 170 times X.
