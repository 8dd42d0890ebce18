"""Counts, amounts, outliers and quantiles."""

import dask.array as da
import numpy as np
import pytest
from calibration import LINKS, linked_teacher, maximum_likelihood
from helpers import demand, regressor
from layouts import KINDS, TARGETS, estimator, observe, raw_prediction
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import linear_model

from sknocnn.metrics import match_kernels

TIGHT = {"tol": 1e-10, "max_iter": 1000}


@pytest.mark.parametrize(
    ("target", "peer", "tolerance"),
    [
        ("squared_error", linear_model.LinearRegression(), 1e-6),
        ("poisson", linear_model.PoissonRegressor(alpha=0, **TIGHT), 1e-4),
        ("gamma", linear_model.GammaRegressor(alpha=0, **TIGHT), 1e-4),
        ("binary", linear_model.LogisticRegression(C=np.inf, **TIGHT), 1e-3),
        ("multiclass", linear_model.LogisticRegression(C=np.inf, **TIGHT), 1e-3),
        # Their scale and their smoothing differ, by less than a standard error.
        ("huber", linear_model.HuberRegressor(alpha=0), 0.02),
        ("quantile", linear_model.QuantileRegressor(quantile=0.8, alpha=0), 0.04),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_without_kernels_it_is_scikit_learns_linear_model(target, peer, tolerance):
    rng = np.random.default_rng(0)
    X, weight = rng.standard_normal((800, 4)), rng.uniform(0.2, 2, 800)
    y = observe(target, X @ [0.7, -0.5, 0.3, 0], rng)
    options = {"quantile": 0.8} if target == "quantile" else {}
    model = estimator(target, 0, alpha=0, tol=1e-10, **options).fit(X, y, weight)
    peer.fit(X, y, weight)
    assert_allclose(model.linear_coef_, peer.coef_.T.squeeze(), atol=tolerance)
    assert_allclose(model.intercept_, peer.intercept_, atol=tolerance)


@pytest.mark.parametrize("link", LINKS)
def test_planted_teachers_match_maximum_likelihood(link):
    ratios, covered = [], []
    for seed in range(10):
        X, y, coef = linked_teacher(link, seed)
        model = estimator(link, *coef.shape, random_state=seed).fit(X, y)
        index, _ = match_kernels(coef, model.coef_)
        error = model.coef_[index] - coef
        best = maximum_likelihood(link, X, y, coef) - coef
        ratios.append(np.linalg.norm(error) / np.linalg.norm(best))
        covered.append(np.abs(error) < 1.96 * model.coef_std_[index])
    assert np.mean(np.less(ratios, 1.1)) >= 0.8
    assert 0.89 < np.mean(covered) < 0.995  # 95%, give or take three standard errors.


@pytest.mark.parametrize("seed", range(2))
def test_huber_ignores_a_twentieth_of_y_at_9999(seed):
    X, y = demand(2000, seed)
    spoilt = np.where(np.arange(800) % 20, y[:800], 9999)
    clean = regressor(6, 3).fit(X[:800], y[:800])
    model = regressor(6, 3, loss="huber").fit(X[:800], spoilt)
    assert model.score(X[800:], y[800:]) > clean.score(X[800:], y[800:]) - 0.02
    widths = [np.diff(m.predict_interval(X[800:])).mean() for m in (model, clean)]
    assert widths[0] == pytest.approx(widths[1], rel=0.2)


@pytest.mark.parametrize("level", [0.1, 0.3, 0.5, 0.9])
def test_quantiles_hold_their_level(level):
    X, y = demand(7000, 3)
    y += np.random.default_rng(0).exponential(np.exp(X[:, 0] / 4))
    model = regressor(4, 3, loss="quantile", quantile=level).fit(X[:2000], y[:2000])
    is_below, is_wide = y[2000:] < model.predict(X[2000:]), X[2000:, 0] > 0
    assert is_below.mean() == pytest.approx(level, abs=0.03)
    assert is_below[is_wide].mean() == pytest.approx(level, abs=0.06)
    assert np.isnan(model.hessian_min_eig_)
    for call in (model.predict_interval, lambda X: model.predict(X, return_std=True)):
        with pytest.raises(ValueError, match="a low and a high level"):
            call(X)


@pytest.mark.parametrize(
    ("loss", "draw"),
    [
        ("squared_error", lambda rng, mean: rng.normal(mean)),
        ("huber", lambda rng, mean: rng.normal(mean)),
        ("poisson", lambda rng, mean: rng.poisson(30 * mean)),
        ("poisson", lambda rng, mean: rng.negative_binomial(10 * mean, 0.2)),
        ("gamma", lambda rng, mean: rng.gamma(1.5, mean)),
    ],
    ids=["squared", "huber", "poisson", "overdispersed", "gamma"],
)
def test_intervals_cover_small_and_large_means(loss, draw):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((8000, 3, 2))
    mean = np.exp(np.tanh(X @ [1, -0.5]).sum(axis=1) / 2)
    y = draw(rng, np.log(mean) * 4 if loss in ("squared_error", "huber") else mean)
    model = regressor(2, loss=loss).fit(X[:2000], y[:2000])
    X, y, is_large = X[2000:], y[2000:], mean[2000:] > 1
    for level, slack in ((0.95, 0.025), (0.5, 0.05)):
        low, high = model.predict_interval(X, level).T
        for half in (is_large, ~is_large):  # A count can lie on a bound.
            assert ((low <= y) & (y <= high))[half].mean() > level - slack
            assert ((low < y) & (y < high))[half].mean() < level + slack
        assert low.min() >= 0 or loss not in ("poisson", "gamma")
    mean, std = model.predict(X, return_std=True)
    assert np.std((y - mean) / std) == pytest.approx(1, abs=0.07)


@pytest.mark.parametrize("level", [0.2, 0.95, 0.9999])
def test_intervals_for_counts_are_negative_binomial(level):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((300, 1))
    y = rng.negative_binomial(np.exp(2 * X[:, 0]), 0.3)
    model = regressor(0, loss="poisson").fit(X, y)
    mean, std = (column[:, None] for column in model.predict(X, return_std=True))
    tails, chance = (1 + np.array([-level, level])) / 2, mean / std**2
    expected = stats.nbinom.ppf(tails, mean * chance / (1 - chance), chance)
    assert_allclose(model.predict_interval(X, level), expected)


@pytest.mark.parametrize("loss", ["poisson", "gamma"])
def test_rows_far_from_the_data_get_finite_bounds(loss):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((300, 1))
    model = regressor(0, loss=loss).fit(X, observe(loss, 2 * X[:, 0], rng))
    far = np.array([[-1e6, -2000, -400, -30, 30, 400, 2000, 1e6]]).T
    low, high = model.predict_interval(far).T
    assert ((low >= 0) & (low <= high) & np.isfinite(high + model.predict(far))).all()


@pytest.mark.parametrize("unit", [1, 0.37])
def test_exposure_is_a_weight_on_a_rate(unit):
    rng = np.random.default_rng(0)
    X, exposure = rng.standard_normal((3000, 3, 2)), unit * rng.integers(1, 10, 3000)
    patches = np.tanh(X @ [0.6, -0.3])
    mean = exposure * np.exp(patches.sum(axis=1))
    model = regressor(1, loss="poisson", architecture="plain")
    model.fit(X, rng.poisson(mean) / exposure, exposure)
    slopes = np.einsum("np,npk->nk", 1 - patches**2, X)
    errors = np.sqrt(np.linalg.inv(slopes.T * mean @ slopes).diagonal())
    assert_allclose(model.coef_std_[0], errors, rtol=0.1)
    assert (np.abs(model.coef_[0] - [0.6, -0.3]) < 4 * errors).all()


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(("loss", "value"), [("poisson", -2), ("gamma", 0)])
def test_a_target_out_of_range_is_named(loss, value, method):
    X, y = demand(100)
    model = regressor(0, loss=loss).fit(X, y)
    y[-1] = value
    with pytest.raises(ValueError, match=f'loss="{loss}" needs y >.*holds {value}'):
        getattr(model, method)(X, y)
    model.fit(X, y, np.arange(100) < 99)


@pytest.mark.parametrize("target", TARGETS)
def test_memory_maps_and_dask_give_the_same_model(target, tmp_path):
    rng, kind = np.random.default_rng(0), KINDS["sliding sequences"]
    X = kind.draw(250, rng)
    y = observe(target, kind.signal(X), rng)
    X[::9, 0, 0] = np.nan
    np.save(tmp_path / "X.npy", X)
    lazy = da.from_array(X, (100, -1, -1)), da.from_array(y, 100)
    options = {"architecture": "weighted", "pooling": "sum", **kind.options}
    expected, *others = (
        estimator(target, 1, **options).fit(*data)
        for data in ((X, y), (np.load(tmp_path / "X.npy", mmap_mode="r"), y), lazy)
    )
    for model in others:
        assert_allclose(
            raw_prediction(model, X), raw_prediction(expected, X), atol=1e-4
        )
    assert_allclose(model.predict(lazy[0]).compute(), model.predict(X))
    assert model.score(*lazy) == pytest.approx(model.score(X, y))
