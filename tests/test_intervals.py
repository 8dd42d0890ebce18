"""Intervals that hold for each row: uneven noise, counts, and far quantiles."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from calibration import UNEVEN, by_tenth, uneven_problem
from helpers import coverage, planted, regressor, signal
from numpy.testing import assert_allclose

from sknocnn.metrics import match_kernels


@pytest.mark.parametrize("name", UNEVEN)
def test_every_tenth_of_the_noise_is_covered(name):
    model, X, y, spread = uneven_problem(name, seed=0, n=12_000)
    model = pickle.loads(pickle.dumps(model.fit(X[:2000], y[:2000])))
    rates = by_tenth(model, X[2000:], y[2000:], spread[2000:])
    assert rates.min() > 0.84 and rates.max() < 0.96


@pytest.mark.parametrize("seed", range(4))
def test_even_noise_costs_no_width(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((3000, 12))
    y = signal(X) + 0.3 * rng.standard_normal(3000)
    std = regressor(2, 3).fit(X, y).predict(X, return_std=True)[1]
    assert_allclose(std, 0.3, rtol=0.06)


def test_each_target_has_its_own_noise_model():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((3000, 12))
    spread = 0.3 * np.exp(np.column_stack([X[:, 0], -X[:, 5], 0 * X[:, 0]]) / 2)
    y = signal(X)[:, None] + spread * rng.standard_normal(spread.shape)
    std = regressor(2, 3).fit(X, y).predict(X, return_std=True)[1]
    assert (np.mean(np.abs(np.log(std / spread)), axis=0) < 0.1).all()


@pytest.mark.parametrize("size", [200, 1000])
def test_a_stream_follows_uneven_noise(size):
    model, X, y, spread = uneven_problem("one column", seed=1, n=16_000)
    model.set_params(n_kernels=2)
    for start in range(0, 6000, size):
        model.partial_fit(X[start : start + size], y[start : start + size])
    rates = by_tenth(model, X[6000:], y[6000:], spread[6000:])
    assert rates.min() > 0.82 and rates.max() < 0.97


def test_standard_errors_under_noise_that_falls_where_it_tells_most():
    errors = []
    for seed in range(30):
        X, y, coef = planted(2000, "tanh", seed, k=3, r=1, t=1)
        noise = np.random.default_rng([seed, 1]).standard_normal(2000)
        model = regressor(1, 3).fit(X, y + 0.05 * (0.2 + X[:, 0] ** 2) * noise)
        index = match_kernels(coef, model.coef_)[0]
        errors.append((model.coef_[index] - coef)[0] / model.coef_std_[0])
    # The root mean square of 30 normal scores has a standard error of 0.13.
    assert_allclose(np.sqrt(np.mean(np.square(errors), axis=0)), 1, atol=0.4)


def rates(n, level, exposures, seed=0):
    rng = np.random.default_rng(seed)
    X, exposure = (
        rng.standard_normal((n, 12)),
        np.exp(rng.uniform(*np.log(exposures), n)),
    )
    return X, rng.poisson(level * np.exp(signal(X) / 2) * exposure) / exposure, exposure


def test_low_rates_hold_zero():
    X, y, exposure = rates(4000, 0.1, (0.5, 1))
    model = regressor(2, 3, loss="poisson").fit(X[:2000], y[:2000], exposure[:2000])
    assert not model.predict_interval(X, 0.9)[:, 0].any()
    assert coverage(model, X[2000:], y[2000:], 0.9) > 0.9


def test_bounds_are_on_the_count_at_each_exposure():
    X, y, exposure = rates(7000, 3, (1, 150))
    model = regressor(2, 3, loss="poisson").fit(X[:2000], y[:2000], exposure[:2000])
    bounds = model.predict_interval(X, 0.9, exposure)
    counts = bounds * exposure[:, None]
    assert_allclose(counts, counts.round())
    is_in = (bounds[:, 0] <= y) & (y <= bounds[:, 1])
    for fifth in np.array_split(is_in[np.argsort(exposure)], 5):
        assert 0.87 < fifth.mean() < 0.97

    usual = model.predict_interval(X, 0.9, exposure[:2000].mean())
    assert_allclose(model.predict_interval(X, 0.9), usual)
    assert_allclose(model.predict_interval(X, 0.9, pd.Series(exposure)), bounds)
    lazy = model.predict_interval(da.from_array(X, (3000, 12)), 0.9, exposure)
    assert_allclose(lazy.compute(), bounds)


@pytest.mark.parametrize(
    "exposure", [0, -1.0, [1, 2], np.full(50, np.nan), np.ones((50, 2))]
)
def test_a_wrong_exposure_is_named(exposure):
    X, y, _ = rates(50, 3, (1, 2))
    with pytest.raises(ValueError, match="exposure"):
        regressor(0, loss="poisson").fit(X, y).predict_interval(X, exposure=exposure)
    with pytest.raises(ValueError, match='exposure needs loss="poisson"'):
        regressor(0).fit(X, y).predict_interval(X, exposure=exposure)


@pytest.mark.parametrize("frequency", [0.1, 0.5, 3, 20])
def test_amounts_that_may_be_zero(frequency):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((8000, 12))
    y = rng.gamma(2 * rng.poisson(frequency * np.exp(signal(X) / 2)), 50)
    model = regressor(2, 3, loss="poisson").fit(X[:2000], y[:2000])
    low, high = model.predict_interval(X[2000:], 0.9).T
    assert np.mean(y[2000:] < low) < 0.07
    assert np.mean(y[2000:] > high) == pytest.approx(0.05, abs=0.02)


def test_a_far_quantile_holds_its_level():
    above = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((5400, 24))
        y = signal(X) + 0.5 * rng.standard_normal(len(X))
        model = regressor(kernel_size=3, loss="quantile", quantile=0.99)
        above.append(np.mean(y[400:] > model.fit(X[:400], y[:400]).predict(X[400:])))
    # The fourth largest of 400 errors leaves 1% above it, give or take 0.5%.
    assert np.mean(above) == pytest.approx(0.01, abs=0.006)
    assert max(above) < 0.035


@pytest.mark.parametrize("key", [0, 1, -1], ids=["shuffled", "rising", "falling"])
def test_a_quantile_holds_its_level_in_a_stream(key):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((18_000, 12))
    y = signal(X) + 0.5 * rng.standard_normal(len(X))
    model = regressor(3, 3, loss="quantile", quantile=0.9)
    for batch in np.array_split(np.argsort(key * y[:8000], kind="stable"), 16):
        model.partial_fit(X[batch], y[batch])
    assert np.mean(y[8000:] < model.predict(X[8000:])) == pytest.approx(0.9, abs=0.02)
    assert np.std(model.predict(X[8000:]) - signal(X[8000:])) < 0.2


@pytest.mark.parametrize("loss", ["poisson", "gamma"])
def test_an_exponential_stays_on_the_scale_of_y(loss):
    X = np.random.default_rng(0).standard_normal((12, 2))
    y = np.exp(X[:, 0])
    assert regressor(0, loss=loss).fit(X, y).predict([[1e3, 0]]) == pytest.approx(
        100 * y.max()
    )


@pytest.mark.parametrize("seed", range(4))
def test_noise_does_not_follow_a_held_out_constant(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.standard_normal((2300, 5)), rng.standard_normal(2300)
    assert coverage(regressor(0).fit(X[:300], y[:300]), X[300:], y[300:]) > 0.92
