"""Labels, class weights and probabilities."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from layouts import estimator, observe
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from sklearn.linear_model import LogisticRegression

classifier = partial(estimator, "binary")


def windows(n, target="binary", shift=0.0):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, 4, 2))
    signal = np.tanh(X @ [1, -0.5]).sum(axis=1) / 2 - shift
    return X, observe(target, signal, rng), signal


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["b", "c", "a"]),
        np.array([b"b", b"c", b"a"]),
        np.array([-5, 2**60, 7]),
        np.array([2.0, -1.0, 0.0]),
        np.array([True, False, False]),
        np.array(["2021", "2020", "2022"], "datetime64[D]"),
        pd.Series(["b", "c", "a"], dtype=object),
        pd.Series(["b", "c", "a"], dtype="string"),
        pd.Series(pd.Categorical(["b", "c", "a"], ["c", "b", "a", "unused"])),
        pd.Series([3, 1, 2], dtype="Int64"),
        pd.Series([3, 1, 2], dtype=object),
        pd.Series([True, False, False], dtype="boolean"),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_of_any_type(labels):
    X, codes, _ = windows(150, "multiclass")
    y = labels.take(codes)
    classes, ranks = np.unique(np.asarray(y), return_inverse=True)
    model, coded = classifier(0).fit(X, y), classifier(0).fit(X, ranks)
    assert_array_equal(model.classes_, classes)
    assert_array_equal(model.predict(X), classes[coded.predict(X)])
    assert model.score(X, y) == coded.score(X, ranks)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([1, 1, 1, 1], "one class"),
        ([0.5, 1, 1.5, 1], "continuous"),
        ([0, 1, np.nan, 1], "NaN|missing"),
        (["a", None, "b", "a"], "missing labels"),
        (pd.Series(["a", None, "b", "a"], dtype="string"), "missing labels"),
        (np.array(["2021", "NaT", "2022", "2022"], "datetime64[D]"), "missing labels"),
    ],
)
def test_labels_that_are_refused(y, message):
    with pytest.raises(ValueError, match=message):
        classifier().fit(np.eye(4), y)


@pytest.mark.parametrize("edges", [[0], [-0.4, 0.4]])
@pytest.mark.parametrize("activation", ["tanh", "relu"])
@pytest.mark.parametrize("n_kernels", [0, 2])
def test_separable_data_gives_a_finite_model(edges, activation, n_kernels):
    X, _, signal = windows(1000)
    y = np.digitize(signal if n_kernels else X[:, 0, 0], edges)
    model = classifier(n_kernels, activation=activation).fit(X[:400], y[:400])
    assert np.abs(model.coef_).max(initial=0) < 1e3
    assert np.abs(model.decision_function(X)).max() < 1e4
    assert model.score(X[400:], y[400:]) > 0.88


@pytest.mark.parametrize("target", ["binary", "multiclass"])
def test_probabilities_are_the_teachers(target):
    X, y, signal = windows(4000, target)
    model = classifier(3).fit(X[:2000], y[:2000])
    logits = np.outer(signal, [0, 3])
    logits = (
        logits if target == "binary" else np.outer(signal, [-3, 0, 3]) + np.eye(3)[1]
    )
    losses = special.rel_entr(special.softmax(logits, axis=1), model.predict_proba(X))
    # Maximum likelihood expects to lose half a nat for each of up to 17 parameters.
    assert 2000 * losses[2000:].sum(axis=1).mean() < 17


@pytest.mark.parametrize("class_weight", ["balanced", {0: 3, 2: 0.5}])
def test_class_weight_is_scikit_learns(class_weight):
    X, y, _ = windows(600, "multiclass", shift=0.5)
    X, weight = X.reshape(600, -1), np.random.default_rng(1).uniform(0.5, 2, 600)
    options = {"class_weight": class_weight, "tol": 1e-10}
    ours, theirs = (
        model.fit(X, y, weight).predict_proba(X)
        for model in (
            classifier(0, alpha=0, **options),
            LogisticRegression(C=np.inf, **options),
        )
    )
    assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize("factor", [0.01, 100])
def test_class_weight_never_changes_the_count_of_rows(factor):
    X, y, _ = windows(1500)
    plain, scaled = (
        classifier(1, class_weight=weights).fit(X, y)
        for weights in (None, {0: factor, 1: factor})
    )
    assert_allclose(scaled.predict_proba(X), plain.predict_proba(X), atol=0.01)
    assert_allclose(scaled.coef_std_, plain.coef_std_, rtol=0.05)


@pytest.mark.parametrize("class_weight", ["even", {0: -1}, {0: 0, 1: 0}, {5: 2}, 3])
def test_bad_class_weights(class_weight):
    with pytest.raises(ValueError, match="class_weight"):
        classifier(0, class_weight=class_weight).fit(*windows(50)[:2])


def test_partial_fit_needs_its_classes_once():
    X, y, _ = windows(600, "multiclass")
    with pytest.raises(ValueError, match="first call"):
        classifier().partial_fit(X, y)
    model = classifier(1).partial_fit(X[y == 0], y[y == 0], classes=[0, 1, 2])
    assert (model.predict(X) == 0).all()
    model.partial_fit(X[y > 0], y[y > 0])
    assert model.score(X, y) > classifier(1).fit(X, y).score(X, y) - 0.02
    with pytest.raises(ValueError, match=r"labels \{3\}"):
        model.partial_fit(X, y + 1)
