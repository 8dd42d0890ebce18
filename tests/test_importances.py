"""What a fit records of its rows for inspection: importances, and means."""

import pickle

import numpy as np
import pytest
from helpers import planted, regressor
from numpy.testing import assert_allclose
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.inspection import permutation_importance

from sknocnn import NonOverlappingCNNClassifier
from sknocnn.inspection import patch_contributions

GETTER = {"importance_getter": "feature_importances_"}


@pytest.fixture(scope="module")
def sparse_target():
    """Columns 1 and 4 matter. The first has no slope, and the second tiny weights."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((300, 6))
    y = np.abs(X[:, 1]) + 0.7 * X[:, 4] + 0.05 * rng.standard_normal(300)
    return X * [1e-3, 1, 1, 1, 1e3, 1], y


def test_importances_are_those_of_permutation():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1000, 7))
    X[:, 1:6:2] = X[:, 1:6:2] > 0
    y = (np.tanh(2 * X[:, :6:2]) + 2 * X[:, 1:6:2]) @ [1, 2, 0.3] + X[:, 6]
    model = regressor(3, 2, n_controls=1).fit(X, y)
    drops = permutation_importance(model, X, y, random_state=0).importances_mean
    assert_allclose(model.feature_importances_, drops / drops.sum(), atol=0.04)
    restored = pickle.loads(pickle.dumps(model))
    assert_allclose(restored.feature_importances_, model.feature_importances_)


@pytest.mark.parametrize("pooling", ["mean", "max"])
def test_channels_of_bags(pooling):
    rng = np.random.default_rng(0)
    bags = [rng.standard_normal((rng.integers(2, 8), 3)) for _ in range(300)]
    y = np.array([getattr(np.tanh(bag[:, 1]), pooling)() for bag in bags])
    labels = np.digitize(y, np.quantile(y, [1 / 3, 2 / 3]))
    model = NonOverlappingCNNClassifier(2, pooling=pooling, random_state=0)
    importances = model.fit(bags, labels).feature_importances_
    assert importances.shape == (3,)
    assert importances[1] > 0.9


def test_constant_and_unfitted_models():
    X = planted(50)[0]
    assert not hasattr(regressor(), "feature_importances_")
    importances = regressor(2, 6).fit(X, np.full(50, 3.0)).feature_importances_
    assert_allclose(importances, np.full(24, 1 / 24))


def test_a_model_stored_without_a_summary():
    X = np.random.default_rng(0).standard_normal((20, 6))
    model = regressor(0).fit(X, X[:, 2])
    del model._state["summary"]
    assert model.feature_importances_[2] == pytest.approx(1, abs=1e-3)


def test_after_a_stream():
    rng, model = np.random.default_rng(0), regressor(0)
    for _ in range(4):
        X = rng.normal(10, [1, 1, 4], (4000, 3))
        model.partial_fit(X, X @ [0, 1, 0.5] + rng.normal(0, 0.1, 4000))
    assert_allclose(model.feature_importances_, [0, 0.2, 0.8], atol=0.06)
    assert patch_contributions(model, X).baseline == pytest.approx(15, abs=0.2)


def test_feature_selection(sparse_target):
    model = regressor(3)
    for selector in (
        RFE(model, n_features_to_select=2, step=2, **GETTER),
        SelectFromModel(model, **GETTER),
    ):
        assert selector.fit(*sparse_target).get_support(indices=True).tolist() == [1, 4]


@pytest.mark.parametrize("is_bags", [False, True])
def test_contributions_are_measured_from_training_means(is_bags):
    rng = np.random.default_rng(0)
    X, weight = rng.exponential(1, (200, 4, 2)), rng.uniform(0.5, 2, 200)
    X[:, :, 1] = X[:, :1, 1]
    X = [row[: 2 + i % 3] for i, row in enumerate(X)] if is_bags else X
    y = [row[:, 0].max() + np.sqrt(row[:, 0]).sum() + row[0, 1] for row in X]
    model = regressor(2, pooling=("sum", "max"), linear=True, n_controls=1)
    parts = patch_contributions(model.fit(X, y, weight), X)
    patches = [row.sum() for row in parts.patches] if is_bags else parts.patches
    assert_allclose(weight @ patches, 0, atol=1e-8)
    assert_allclose(weight @ parts.controls, 0, atol=1e-8)
    assert parts.baseline == pytest.approx(np.average(model.predict(X), weights=weight))


def test_a_column_that_is_rarely_non_zero_has_its_importance():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.standard_normal(5000), rng.random((5000, 4)) < 0.002])
    slopes = 1 / X.std(axis=0)
    importances = regressor(0).fit(X, X @ slopes).feature_importances_
    assert importances.min() > 0.04
