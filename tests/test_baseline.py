"""The default holds a linear model, and leaves it only for what new rows bear out."""

import numpy as np
import pytest
from helpers import coverage, demand, forward, planted, regressor, ridge, weather
from numpy.testing import assert_allclose
from ordinary import shape_of, trial
from sklearn.datasets import load_breast_cancer, make_friedman1
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale


def linear_table(n, d, seed, noise=0.5):
    rng = np.random.default_rng(seed)
    X, slopes = rng.standard_normal((n + 1500, d)), rng.standard_normal(d)
    y = X @ slopes / np.linalg.norm(slopes) + noise * rng.standard_normal(len(X))
    return X[:n], y[:n], X[n:], y[n:]


@pytest.mark.parametrize(
    ("suite", "count"),
    [("regression", 40), ("gaps", 8), ("bags", 8), ("classification", 16)],
)
def test_a_slice_of_the_ordinary_benchmark(suite, count):
    small = (s for s in range(7000, 8000) if shape_of(suite, s).n_cells < 8000)
    results = [trial(suite, next(small)) for _ in range(count)]
    gains = np.array([result.gain for result in results])
    assert gains.mean() > 0
    assert (gains < -0.05).sum() <= 2
    assert gains.min() > -0.3
    if suite != "classification":
        assert max(result.std_ratio for result in results) < 3
        assert np.mean([result.coverage for result in results]) > 0.9


@pytest.mark.parametrize("seed", [100_132, 200_020])
def test_kernels_that_all_but_interpolate_are_not_believed(seed):
    """The plain network has nearly as many parameters here as there are rows."""
    assert trial("regression", seed).gain > -0.05


@pytest.mark.parametrize("unit", [1, 100, 1e-12])
@pytest.mark.parametrize("seed", range(2))
def test_linear_target_in_any_unit(unit, seed):
    X, y, X_new, y_new = linear_table(400, 20, seed)
    model = regressor().fit(X, unit * y)
    baseline = ridge().fit(X, y).score(X_new, y_new)
    assert model.score(X_new, unit * y_new) > baseline - 0.01
    assert (model.architecture_, model.linear_, model.pooling_) == ("linear", True, ())
    assert model.coef_.shape == (12, 20)
    assert not model.output_weights_.any()
    assert model.hessian_min_eig_ == 0
    assert np.isinf(model.coef_std_).all()
    assert_allclose(model.transform(X)[:, -1], X @ model.linear_coef_)


def test_curved_target_in_a_tiny_unit():
    X, y = demand(900)
    model = regressor(3, 3).fit(X[:300], 1e-12 * y[:300])
    assert model.score(X[300:], 1e-12 * y[300:]) > 0.9


@pytest.mark.parametrize(("n", "d"), [(50, 50), (21, 20)])
def test_as_many_columns_as_rows(n, d):
    gains = []
    for seed in range(8):
        X, y, X_new, y_new = linear_table(n, d, seed)
        ours, theirs = (m.fit(X, y).score(X_new, y_new) for m in (regressor(), ridge()))
        gains.append(ours - theirs)
    assert np.median(gains) > -0.01
    assert min(gains) > -0.1


def test_few_spectra_get_honest_intervals():
    rng = np.random.default_rng(0)
    bands = np.exp(-(((np.arange(400) - rng.uniform(0, 400, (8, 1))) / 30) ** 2))
    amounts = rng.uniform(0, 1, (1050, 8))
    X = amounts @ bands + 0.003 * rng.standard_normal((1050, 400))
    y = 87 + amounts @ rng.normal(0, 2, 8) + 0.2 * rng.standard_normal(1050)
    model = regressor(kernel_size=10).fit(X[:50], y[:50])
    mean, std = model.predict(X[50:], return_std=True)
    assert model.score(X[50:], y[50:]) > 0.95
    assert 0.6 < np.median(std) / np.std(mean - y[50:]) < 1.6


@pytest.mark.parametrize("architecture", ["auto", "weighted"])
@pytest.mark.parametrize("seed", range(2))
def test_breast_cancer(architecture, seed):
    X, y = load_breast_cancer(return_X_y=True)
    train, test = np.split(np.random.default_rng(seed).permutation(len(y)), [400])
    model = regressor(architecture=architecture).fit(X[train], y[train])
    baseline = ridge().fit(X[train], y[train]).score(X[test], y[test])
    assert model.score(X[test], y[test]) > baseline - 0.01
    assert coverage(model, X[test], y[test]) > 0.88


def test_standardising_changes_nothing():
    X, y = make_friedman1(2000, n_features=20, noise=1, random_state=0)
    raw, scaled = (
        regressor().fit(X[:500], y[:500]).score(X[500:], y[500:])
        for X, y in ((X, y), (scale(X), scale(y)))
    )
    assert min(raw, scaled) > 0.8
    assert scaled == pytest.approx(raw, abs=0.02)


@pytest.mark.parametrize("seed", range(4))
def test_a_linear_sum_is_extrapolated(seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 10, (300, 12))
    model = regressor(kernel_size=1).fit(X, X.sum(axis=1) + rng.normal(0, 1, 300))
    assert_allclose(model.predict([[20] * 12, [50] * 12]), [240, 600], rtol=0.05)


def test_intervals_widen_where_a_curve_is_extrapolated():
    X, y = weather(500, 8)
    model = regressor(kernel_size=2).fit(X, y)
    days = np.array([[temperature, 4] * 8 for temperature in (25, 60, 100)], float)
    mean, std = model.predict(days, return_std=True)
    truth = 8 * (abs(days[:, 0] - 18) + 1.2)
    assert std[0] < 7 < 3 * std[0] < std[1] < std[2]
    assert (abs(mean - truth) < 3 * std).all()


def test_kernels_and_slopes_together():
    X, y, coef = planted(3000, "tanh", k=4, r=6, t=2)
    rng = np.random.default_rng(1)
    slopes = rng.normal(0, 0.5, 24)
    y = y + X @ slopes + rng.normal(0, 0.1, 3000)
    model = regressor(2, 4).fit(X, y)
    assert (model.architecture_, model.linear_) == ("weighted", True)
    curved = forward(X.reshape(-1, 6, 4), coef, "tanh")
    assert np.std(model.predict(X) - curved - X @ slopes) < 0.03


def test_fixed_alpha_without_kernels_is_scikit_learns_ridge():
    X, y, X_new, _ = linear_table(80, 30, 0)
    expected = make_pipeline(StandardScaler(), Ridge(7)).fit(X, y).predict(X_new)
    assert_allclose(regressor(0, alpha=7).fit(X, y).predict(X_new), expected, atol=2e-3)


@pytest.mark.parametrize("seed", range(3))
def test_a_peak_is_kept_only_where_there_is_one(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((1600, 10, 2))
    hidden = np.tanh(X @ [0.5, 0.3])
    for pooling, y in (("max", hidden.max(axis=1)), ("sum", hidden.sum(axis=1))):
        y = y + 0.1 * y.std() * rng.standard_normal(len(y))
        model = regressor(2).fit(X[:600], y[:600])
        assert model.score(X[600:], y[600:]) > 0.985  # The noise allows 0.99.
        assert ("max" in model.pooling_) == (pooling == "max")
