"""Inputs at the edges of what the estimators take."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from helpers import classifier, coverage, formula, regressor
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.frozen import FrozenEstimator

from sknocnn import plot
from sknocnn.inspection import patch_contributions

X = np.random.default_rng(0).standard_normal((60, 6))
LABELS = X[:, 0] > 0


@pytest.mark.parametrize(("pooling", "pool"), [("sum", np.sum), ("mean", np.mean)])
@pytest.mark.parametrize("each", [np.positive, np.abs])
def test_bags_of_one_length_extend_as_their_pooling_says(pooling, pool, each):
    rng = np.random.default_rng(0)

    def draw(length):
        bags = rng.normal(1.5, 1.5, (400, length, 2))
        return list(bags), pool(each(bags[..., 0]), axis=1) + rng.normal(0, 0.1, 400)

    model, (bags, y) = regressor(4, pooling=pooling).fit(*draw(10)), draw(20)
    assert model.predict(bags).mean() == pytest.approx(y.mean(), rel=0.01)
    assert coverage(model, bags, y) > 0.85
    total = model.transform(bags).sum(axis=1) + model.intercept_
    assert_allclose(total, model.predict(bags))


def test_a_class_without_weight_is_as_rows_without_weight():
    labels = np.digitize(X[:, 0], [-0.5, 0.5])
    batches = np.flatnonzero(labels == 0), np.arange(60)
    by_class, by_row = classifier(2, 3, class_weight={0: 0}), classifier(2, 3)
    for rows in batches:
        by_class.partial_fit(X[rows], labels[rows], [0, 1, 2])
        by_row.partial_fit(X[rows], labels[rows], [0, 1, 2], 1.0 * (labels[rows] > 0))
    assert_allclose(by_class.predict_proba(X), by_row.predict_proba(X), atol=1e-6)


def test_a_quantile_fits_two_rows_and_has_no_hessian_to_show():
    model = regressor(2, 3, loss="quantile", architecture="weighted")
    assert np.isfinite(model.fit(X[:2], X[:2, 0]).predict(X)).all()
    with pytest.raises(ValueError, match="no Hessian"):
        plot.HessianSpectrumDisplay.from_estimator(model.fit(X, X[:, 0]))


def test_log_probabilities_stay_finite():
    model = classifier(0).fit(X, LABELS)
    assert_allclose(model.predict_log_proba(X), np.log(model.predict_proba(X)))
    logs = model.predict_log_proba(1e4 * X)
    assert_allclose(np.diff(logs)[:, 0], model.decision_function(1e4 * X))


def test_a_frozen_estimator_is_inspected():
    model = regressor(2, 3).fit(X, X[:, 0])
    frozen = patch_contributions(FrozenEstimator(model), X)
    assert_array_equal(frozen.patches, patch_contributions(model, X).patches)


def test_na_in_an_object_column_is_a_gap():
    frame, holed = pd.DataFrame(X).astype(object), X.copy()
    frame.iloc[0, 0], holed[0, 0] = pd.NA, np.nan
    expected = regressor(2, 3).fit(holed, X[:, 1]).predict(holed)
    assert_allclose(regressor(2, 3).fit(frame, X[:, 1]).predict(frame), expected)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ((pl.DataFrame(X).lazy(), X[:, 0]), r"X\.collect"),
        ((X, pl.DataFrame(X[:, :1]).lazy()), r"y\.collect"),
        ((pl.DataFrame({"a": X.tolist()}), X[:, 0]), "lists in its cells"),
        ((pd.DataFrame({"a": X.tolist()}), X[:, 0]), "lists in its cells"),
    ],
)
def test_frames_that_hold_no_table_say_so(data, cause):
    with pytest.raises(ValueError, match=cause):
        regressor(2, 3).fit(*data)


@pytest.mark.parametrize("dispatch", [False, True])
def test_a_tensor_without_axes_is_a_weight(dispatch):
    expected = regressor(0, alpha=9).fit(X, X[:, 0], 2.0).predict(X)
    with config_context(array_api_dispatch=dispatch):
        model = regressor(0, alpha=9).fit(torch.tensor(X), X[:, 0], torch.tensor(2.0))
        assert_allclose(model.predict(torch.tensor(X)), expected)


def test_labels_beside_tensors():
    with config_context(array_api_dispatch=True):
        tensor = torch.tensor(X)
        model = classifier(0).fit(tensor, LABELS)
        assert type(model.classes_) is np.ndarray and model.score(tensor, LABELS) > 0.9
        for rows in (X, tensor):
            model = classifier(0).fit(rows, torch.tensor(LABELS))
            assert type(model.classes_) is torch.Tensor
            assert type(model.predict(rows)) is type(rows)
        with pytest.raises(ValueError, match="same namespace"):
            model.partial_fit(X, LABELS)


def test_a_last_overlapping_patch_ends_at_the_last_step():
    rows = np.random.default_rng(0).standard_normal((300, 18))
    model = regressor(2, 5, stride=3, architecture="positional")
    model.fit(rows, np.tanh(rows[:, -1]))
    patches = np.stack([rows[:, i : i + 5] for i in (0, 3, 6, 9, 12, 13)], axis=1)
    assert_allclose(model.predict(rows), formula(model, patches, rows=rows), atol=1e-9)
    with pytest.raises(ValueError, match="not divisible"):
        regressor(2, 5).fit(rows, rows[:, 0])


def test_an_int_serves_both_axes_of_an_image():
    images = np.random.default_rng(0).standard_normal((80, 6, 8, 2))
    y = np.tanh(images[..., 0]).sum(axis=(1, 2))
    short, full = (
        regressor(2, size, stride=stride).fit(images, y)
        for size, stride in ((3, 2), ((3, 3), (2, 2)))
    )
    assert short.output_weights_.shape == (3 * 4, 2)
    assert_array_equal(short.predict(images), full.predict(images))


def test_fixed_steps_on_rows_that_leave_no_parameter():
    model = regressor(2, 3, architecture="plain", solver="gd", alpha=0)
    model.fit(np.zeros((30, 6)), np.arange(30.0))
    assert_allclose(model.coef_, 0)
