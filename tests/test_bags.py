"""Lists of rows that differ in length."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from helpers import regressor
from layouts import KINDS, estimator
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sknocnn.metrics import recovery_error

COEF = np.array([[1.0, -0.5, 0.2], [0.1, 0.8, 0.7]])


def bags(n, pool=np.sum, seed=0, longest=12, noise=0.0):
    rng = np.random.default_rng(seed)
    X = [rng.standard_normal((size, 3)) for size in rng.integers(1, longest, n)]
    y = np.array([pool(np.tanh(bag @ COEF.T), axis=0).sum() for bag in X])
    return X, y + noise * y.std() * rng.standard_normal(n)


@pytest.mark.parametrize("pool", [np.sum, np.mean, np.max])
def test_the_pooling_is_found_and_holds_for_longer_bags(pool):
    model = regressor(2).fit(*bags(600, pool, noise=0.02))
    assert model.pooling_ == (pool.__name__,)
    assert recovery_error(COEF, model.coef_) < 0.05
    assert model.score(*bags(100, pool, seed=1, longest=100)) > 0.99


@pytest.mark.parametrize("share", [0, 0.2])
def test_the_order_within_a_bag_is_immaterial(share):
    rng, (X, y) = np.random.default_rng(0), bags(150, noise=0.1)
    X = [np.c_[bag, np.full((len(bag), 2), rng.standard_normal(2))] for bag in X]
    options = {"n_covariates": 1, "n_controls": 1, "pooling": ("sum", "mean", "max")}
    model = regressor(2, linear=True, **options).fit(X, y)
    X = [np.where(rng.random(bag.shape) < share, np.nan, bag) for bag in X]
    X[0][:, 3] *= np.nan if share else 1
    shuffled = [rng.permutation(bag) for bag in X]
    for method in (model.predict, model.predict_interval, model.transform):
        assert_allclose(method(shuffled), method(X), atol=1e-8)


def test_memory_follows_the_total_number_of_steps():
    X, y = bags(1000, np.mean, noise=0.1)
    X[0] = np.tile(X[0], (20_000 // len(X[0]), 1))
    tracemalloc.start()
    model = regressor(2, pooling=("mean", "max")).fit(X, y)
    model.predict(X, return_std=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50 * sum(bag.nbytes for bag in X)  # Padding would take 770 times.
    assert model.score(X, y) > 0.95


@pytest.mark.parametrize(("length", "words"), [(0, "is empty"), (2, "has 2 steps")])
def test_a_short_bag_is_named(length, words):
    kind = KINDS["sliding bags"]
    X = kind.draw(30, np.random.default_rng(0))
    model = regressor(0, **kind.options).fit(X, np.arange(30))
    X[17] = X[17][:length]
    for call in (model.predict, model.transform, lambda X: model.fit(X, np.arange(30))):
        with pytest.raises(ValueError, match=f"index 17 of X {words}"):
            call(X)


@pytest.mark.parametrize("target", ["squared_error", "binary"])
def test_frames_in_scikit_learns_tools(target):
    X, y = bags(200, noise=0.05)
    X, y = [pd.DataFrame(bag, columns=list("abc")) for bag in X], y
    y = y > 0 if target == "binary" else y
    halve = FunctionTransformer(lambda frames: [frame / 2 for frame in frames])
    pipeline = make_pipeline(halve, estimator(target, 2))
    grid = {f"{pipeline.steps[-1][0]}__n_kernels": [0, 2]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(X, y)
    assert search.best_score_ > 0.85
    assert list(search.best_estimator_[-1].feature_names_in_) == list("abc")
    assert cross_val_score(estimator(target, 2), X, y, cv=2).min() > 0.85


def test_partial_fit():
    model = regressor(2)
    for seed in range(3):
        model.partial_fit(*bags(100, seed=seed, noise=0.1))
    assert model.score(*bags(200, seed=9)) > 0.99


def test_whole_weights_are_repeats():
    (X, y), counts = bags(120, noise=0.1), np.arange(120) % 3
    index = np.repeat(range(120), counts)
    weighted = regressor(2).fit(X, y, counts)
    repeated = regressor(2).fit([X[i] for i in index], y[index])
    assert_allclose(
        weighted.predict_interval(X), repeated.predict_interval(X), atol=1e-6
    )


def test_padding_far_from_the_data_costs_nothing():
    rng = np.random.default_rng(0)
    bags = [1000 + rng.standard_normal((rng.integers(4, 12), 1)) for _ in range(900)]
    pairs = (bag[: len(bag) // 2 * 2].reshape(-1, 2) - 1000 for bag in bags)
    y = np.array([np.tanh(pair @ [1, -0.5]).sum() for pair in pairs])
    y += 0.05 * rng.standard_normal(900)
    model = regressor(2, 2, padding=True).fit(bags[:400], y[:400])
    assert model.score(bags[400:], y[400:]) > 0.99
    assert np.isfinite(model.predict([bags[0][:1]])).all()
