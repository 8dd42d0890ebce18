"""A fit depends on the data, not on how they are held."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import ARCHITECTURES, demand, planted, regressor, teacher
from numpy.testing import assert_allclose, assert_array_equal

from sknocnn.metrics import recovery_error


@pytest.fixture(scope="module", params=["small", "large", "tied"])
def case(request):
    """Targets that no network fits exactly, so that the path of the fit matters."""
    X, y = demand(300 if request.param == "small" else 9000, seed=1)
    if request.param == "tied":
        y = y.round()
    return X, y, predictions(X, y)


def predictions(X, y, weight=None, at=None):
    return regressor(4, 3).fit(X, y, weight).predict(X if at is None else at)


def assert_same(actual, expected, tolerance=1e-3):
    assert_allclose(actual, expected, rtol=0, atol=tolerance * expected.std())


def random_units(X, y, seed):
    """X with a unit and an offset for each of a patch's 3 features, y, and y's unit."""
    rng = np.random.default_rng(seed)
    scale = np.tile(10 ** rng.uniform(-8, 8, 3), 6)
    shift = np.tile(rng.uniform(-1000, 1000, 3), 6)
    unit = 10 ** rng.uniform(-12, 12)
    return (X + shift) * scale, (y + 1e4) * unit, unit


@pytest.mark.parametrize("seed", range(3))
def test_units_and_offsets(case, seed):
    X, y, expected = case
    X, y, unit = random_units(X, y, seed)
    assert_same(predictions(X, y) / unit - 1e4, expected)


@pytest.mark.parametrize("name", ["relu", "tanh", "squared_relu"])
@pytest.mark.parametrize(
    ("scale", "shift", "unit"),
    [(1e6, 0, 1e9), (1, 0, 1e-12), (1, 1000, 1), (1e-60, 0, 1e60)],
)
def test_planted_fit_stays_exact_in_any_units(name, scale, shift, unit):
    X, y, _ = planted(activation=name)
    X = X * scale + shift
    assert_same(regressor(3, 6, name).fit(X, y * unit).predict(X) / unit, y, 1e-9)


def test_row_order(case):
    X, y, expected = case
    for order in (np.random.default_rng(0).permutation(len(y)), np.argsort(y)):
        assert_same(predictions(X[order], y[order], at=X), expected)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_patch_order(architecture, seed):
    X, y, _ = teacher(architecture, "tanh", 1000, seed, noise=0.1)
    order = np.random.default_rng(seed).permutation(4)
    shuffled = X.reshape(-1, 4, 6)[:, order].reshape(X.shape)
    first, second = (regressor(3, 6).fit(held, y) for held in (X, shuffled))
    assert_allclose(second.coef_, first.coef_, atol=1e-5)
    assert_allclose(second.output_weights_, first.output_weights_[order], atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_weights_are_repeated_rows(seed):
    X, y = demand(300, seed)
    weight = np.random.default_rng(seed).integers(0, 4, 300)
    repeated = predictions(X.repeat(weight, axis=0), y.repeat(weight), at=X)
    assert_same(predictions(X, y, weight), repeated, 1e-9)


def test_relative_weights_have_no_scale():
    X, y = demand(300)
    weight = np.random.default_rng(0).lognormal(size=300)
    expected = predictions(X, y, weight)
    for factor in (1e-30, 1 / weight.sum(), 1e6):
        assert_same(predictions(X, y, factor * weight), expected)


def test_weights_are_repeated_rows_past_the_subsample():
    X, y, _ = planted(20_000, noise=0.2)
    weight = np.random.default_rng(0).integers(0, 4, len(y))
    y[weight == 0] = 1e9
    weighted = regressor(3, 6, "relu").fit(X, y, 1e-60 * weight)
    repeated = regressor(3, 6, "relu").fit(X.repeat(weight, axis=0), y.repeat(weight))
    # Noise of 0.2 leaves each entry about 0.003 from the truth.
    assert_allclose(weighted.coef_, repeated.coef_, rtol=0, atol=1e-3)


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


@pytest.mark.parametrize(
    "hold",
    [
        np.asfortranarray,
        np.ndarray.tolist,
        pd.DataFrame,
        pl.DataFrame,
        read_only,
        lambda X: X.astype(">f8"),
        lambda X: X.astype(object),
        lambda X: X.repeat(2, axis=1)[:, ::2],
        lambda X: pd.DataFrame(X).astype("Float64"),
    ],
)
def test_containers(case, hold):
    X, y, expected = case
    assert_same(predictions(hold(X), read_only(y)), expected, 1e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int16, np.uint8, bool])
def test_dtypes(case, dtype):
    X, y, _ = case
    X = (X > 0 if dtype is bool else 20 * X + 128).clip(0, 255).astype(dtype)
    assert_same(predictions(X, y), predictions(X.astype(float), y))


def test_float32_far_from_zero():
    X, y, coef = teacher("weighted", "relu", 30_000)
    single = (X + 1000).astype(np.float32)
    fits = [
        regressor(3, 6, "relu").fit(held, y) for held in (single, single.astype(float))
    ]
    assert_allclose(fits[0].coef_, fits[1].coef_, atol=1e-9)
    assert recovery_error(coef, fits[0].coef_) < 1e-4  # X is rounded by 3e-5.
    assert_same(fits[0].predict(single), y)


def test_integer_target_and_untouched_input():
    X, y = demand()
    y, weight = (100 * y).astype(int), np.arange(len(y), dtype=float)
    originals = X.copy(), y.copy(), weight.copy()
    assert_array_equal(predictions(X, y, weight), predictions(X, 1.0 * y, weight))
    for now, before in zip((X, y, weight), originals, strict=True):
        assert_array_equal(now, before)
