"""Contributions and response curves, against the truth and against `predict`."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import demand, forward, planted, regressor
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from sknocnn import NonOverlappingCNNClassifier
from sknocnn.inspection import patch_contributions, response_curve

EVERY_TERM = {"linear": True, "pooling": ("sum", "max"), "architecture": "positional"}
EXTRAS = {"n_covariates": 1, "n_controls": 1}
KINDS = {
    "table": ((14,), {"kernel_size": 3, **EXTRAS}),
    "overlapping": ((9,), {"kernel_size": 3, "stride": 1}),
    "skipping": ((10,), {"kernel_size": 2, "stride": 4}),
    "padded": ((10,), {"kernel_size": 4, "padding": True}),
    "sequences": ((5, 4), {"kernel_size": 2, "stride": 1, **EXTRAS}),
    "images": ((4, 4, 2), {"kernel_size": (2, 2)}),
    "bags": ((None, 4), EXTRAS),
    "windows in bags": ((None, 2), {"kernel_size": 2, "stride": 1}),
}


def rows_of(shape, n_extras=0, n=200):
    """Rows far from zero, and a target that is not linear in them."""
    rng = np.random.default_rng(0)
    sizes = [(shape[0] or rng.integers(2, 7), *shape[1:]) for _ in range(n)]
    rows = [3 + rng.standard_normal(size) for size in sizes]
    for row in rows if n_extras and len(shape) > 1 else ():
        row[..., -n_extras:] = row[0, -n_extras:]
    y = np.array([np.tanh(2 * r - 6).sum() + r.max() + r.flat[-1] for r in rows])
    return rows if shape[0] is None else np.array(rows), y + rng.normal(0, 0.1, n)


def raw(model, X):
    if hasattr(model, "decision_function"):
        return model.decision_function(X)
    is_log = getattr(model, "loss", None) in ("poisson", "gamma")
    return np.log(model.predict(X)) if is_log else model.predict(X)


def total(parts):
    patches = np.array([row.sum(axis=0) for row in parts.patches])
    return parts.baseline + patches + parts.controls.sum(axis=1)


@pytest.fixture(scope="module", params=KINDS)
def kind(request):
    shape, options = KINDS[request.param]
    X, y = rows_of(shape, 2 * ("n_controls" in options))
    terms = EVERY_TERM
    if shape[0] is None:
        terms = {"linear": True, "pooling": ("sum", "mean", "max")}
    model = regressor(2, **terms, **options).fit(X, y)
    assert model.max_weights_.any() and model.linear_coef_.any()
    return model, X


def test_contributions_add_up_even_with_gaps(kind):
    model, X = kind
    rows = [row.copy() for row in X[:20]]
    for row in rows[::3]:
        row.flat[1] = np.nan
    rows = rows if isinstance(X, list) else np.array(rows)
    assert_allclose(
        total(patch_contributions(model, rows)), raw(model, rows), atol=1e-9
    )


def test_curve_is_the_change_in_predictions(kind):
    model, X = kind
    curve = response_curve(model, X, 1, values=[2.0, 4.5])
    assert_allclose(curve.by_patch.sum(axis=1), curve.effect, atol=1e-9)
    assert (curve.std > 0).all()
    for value, effect in zip(curve.values, curve.effect, strict=True):
        rows = [row.copy() for row in X]
        for row in rows:
            if row.ndim == 1:  # The second column of each patch.
                stride, n_patches = (
                    model.stride or model.kernel_size,
                    len(curve.by_patch.T),
                )
                row[1 : stride * (n_patches - 1) + 2 : stride] = value
            elif row.ndim == 2:  # The second channel, in each window's first step.
                row[: len(row) + 1 - (model.kernel_size or 1), 1] = value
            else:
                row[::2, ::2, 1] = value
        rows = rows if isinstance(X, list) else np.array(rows)
        assert effect == pytest.approx(np.mean(raw(model, rows) - raw(model, X)))


@pytest.mark.parametrize("loss", ["poisson", "gamma", "huber", "quantile", 2, 3])
def test_every_loss_and_the_classifier(loss):
    X, y = rows_of((7,))
    options = {"kernel_size": 2, "n_controls": 1, "random_state": 0}
    if isinstance(loss, str):
        model = regressor(2, loss=loss, **options).fit(X, np.exp(y / 8))
    else:
        labels = np.argsort(np.argsort(y)) * loss // len(y)
        model = NonOverlappingCNNClassifier(2, **options).fit(X, labels)
    parts, classes = patch_contributions(model, X), (3,) * (loss == 3)
    assert parts.patches.shape == (200, 3, *classes)
    assert_allclose(total(parts), raw(model, X), atol=1e-9)
    curve, altered = response_curve(model, X, 0, values=[4]), X.copy()
    altered[:, :6:2] = 4
    assert_allclose(
        curve.effect[0], np.mean(raw(model, altered) - raw(model, X), axis=0)
    )
    assert curve.std.shape == (1, *classes)


def test_each_patch_gets_what_was_planted_in_it():
    X, y, coef = planted(500)
    parts = patch_contributions(regressor(3, 6, "relu").fit(X, y), X)
    truth = forward(X.reshape(-1, 1, 6), coef, "relu").reshape(500, 4)
    assert_allclose(parts.patches - parts.patches[0], truth - truth[0], atol=1e-8)


def test_a_peak_counts_where_it_occurs():
    X = np.random.default_rng(0).uniform(0, 1, (300, 5))
    model = regressor(1, 1, "relu", pooling="max", linear=False).fit(X, X.max(axis=1))
    row = np.array([[0.1, 0.2, 0.3, 0.5, 0.2], [0.1, 0.2, 0.3, 0.9, 0.2]])
    patches = patch_contributions(model, row).patches
    assert_allclose(patches[1] - patches[0], [0, 0, 0, 0.4, 0], atol=1e-4)


def test_linear_parts_and_controls():
    X = np.random.default_rng(0).normal(5, 1, (100, 4))
    y = X @ [1.0, 2.0, 3.0, -4.0]
    model = regressor(0, 2, stride=1, n_controls=1).fit(X, y)
    parts = patch_contributions(model, X)
    shifts = (X - X.mean(axis=0)) * [1, 2, 3, -4]
    # The middle column lies in both patches.
    assert_allclose(
        parts.patches, shifts[:, :3] @ [[1, 0], [0.5, 0.5], [0, 1]], atol=1e-5
    )
    assert_allclose(parts.controls, shifts[:, 3:], atol=1e-5)
    control = response_curve(model, X, 2, values=[0, 1])
    assert np.diff(control.effect) == pytest.approx(-4)
    assert_allclose(control.by_patch, 0, atol=1e-9)


def test_band_of_a_linear_model_is_that_of_least_squares():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2000, 3))
    y = X.sum(axis=1) + rng.standard_normal(2000)
    model = regressor(0, 1, alpha=0).fit(X, 100 * y)
    curve = response_curve(model, X, 0, values=[2], max_rows=2000)
    centred, step = X - X.mean(axis=0), 2 - X.mean(axis=0)
    expected = 100 * np.sqrt(step @ np.linalg.solve(centred.T @ centred, step))
    assert curve.std[0] == pytest.approx(expected, rel=0.1)
    # A sample of 100 rows misses the mean of a sum of three by about √3 / 10.
    sampled = response_curve(model, X, 0, values=[2], max_rows=100)
    assert sampled.std[0] == pytest.approx(100 * 3**0.5 / 10, rel=0.25)


def test_bands_of_three_classes_match_the_spread_over_data_sets():
    rng, curves = np.random.default_rng(0), []
    X = rng.standard_normal((600, 2))
    for _ in range(60):
        y = np.argmax(X @ [[1, 0, -1], [0, 1, 0]] + rng.gumbel(size=(600, 3)), axis=1)
        model = NonOverlappingCNNClassifier(0, random_state=0).fit(X, y)
        curves.append(response_curve(model, X, 0, values=[2]))
    spread = np.std([curve.effect for curve in curves], axis=0)
    assert_allclose(np.mean([curve.std for curve in curves], axis=0), spread, rtol=0.3)


def test_bands_cover_the_planted_curve():
    covered, values = [], np.linspace(-2, 2, 5)
    for seed in range(30):
        X, y, coef = planted(500, seed=seed, k=4, r=3, t=2, noise=0.3)
        model, patches = regressor(2, 4, "relu").fit(X, y), X.reshape(-1, 3, 4)
        for entry in range(4):
            altered = [np.where(np.arange(4) == entry, v, patches) for v in values]
            truth = [forward(each, coef, "relu").mean() for each in altered]
            truth -= forward(patches, coef, "relu").mean()
            curve = response_curve(model, X, entry, values=values)
            assert_allclose(curve.effect, truth, atol=0.3 * y.std())
            covered.append(np.abs(curve.effect - truth) < 1.96 * curve.std)
    assert 0.90 <= np.mean(covered) <= 0.98


@pytest.fixture(scope="module")
def weather():
    """y is linear: 2 for each degree of the three hours, and −1 for the wind."""
    rng = np.random.default_rng(0)
    X = rng.normal([20, 20, 23, 20, 26, 20], 5, (150, 6))
    return X, X @ np.tile([2.0, -1.0], 3)


@pytest.mark.parametrize(
    ("pattern", "temp", "wind"),
    [
        ("{}_{}", "temp", "wind_speed"),
        ("{}{}", "temp", "wind"),
        ("{}_lag{}", "pm25", "pm10"),
        ("{1}h {0}", "temp", "wind (m/s)"),
        (None, "temp", "wind"),
    ],
)
@pytest.mark.parametrize("kernel_size", [2, None])
def test_variables_by_name(weather, pattern, temp, wind, kernel_size):
    pairs = [(name, hour) for hour in (9, 10, 11) for name in (temp, wind)]
    labels = [pattern.format(*p) for p in pairs] if pattern else pd.Index(pairs)
    X = pd.DataFrame(weather[0], columns=labels)
    model = regressor(0, kernel_size).fit(X, weather[1])
    for key, slope in ((temp, 6), (wind, -3), (labels[2], 2)):
        curve = response_curve(model, X, key, values=[0, 1])
        assert np.diff(curve.effect) == pytest.approx(slope, abs=1e-4)
    assert response_curve(model, X, wind).name == wind
    with pytest.raises(ValueError, match="no variable 'rain'"):
        response_curve(model, X, "rain")


@pytest.mark.parametrize("table", [np.array, pd.DataFrame, pl.DataFrame])
def test_pipelines_keep_the_users_units(weather, table):
    X, y = weather[0].copy(), weather[1]
    X[0, 1] = np.nan
    names = [f"{name}_{hour}" for hour in range(3) for name in ("temp", "wind")]
    X = X if table is np.array else table(dict(zip(names, X.T, strict=True)))
    steps = make_pipeline(SimpleImputer(), StandardScaler(), regressor(0, 2))
    model = GridSearchCV(steps, {}, cv=2).fit(X[1:], y[1:])
    curve = response_curve(model, X, 0 if table is np.array else "temp")
    assert curve.values[0] > 5 and curve.values[-1] > 30
    assert_allclose(np.diff(curve.effect) / np.diff(curve.values), 6, rtol=1e-4)
    assert_allclose(total(patch_contributions(model, X)), model.predict(X))


def test_steps_that_pick_or_replace_columns(weather):
    X = pd.DataFrame(weather[0], columns=["a_0", "b_0", "a_1", "b_1", "a_2", "b_2"])
    order = ["b_0", "a_0", "b_1", "a_1", "b_2", "a_2"]
    pick = make_column_transformer((StandardScaler(), order))
    X["note"] = "text"
    model = make_pipeline(pick, regressor(0, 2)).fit(X, weather[1])
    curve = response_curve(model, X, 0, values=[0, 1])
    assert (curve.name, np.diff(curve.effect)) == ("b", pytest.approx(-3, abs=1e-4))
    model = make_pipeline(PCA(2), regressor(0)).fit(*weather)
    curve = response_curve(model, weather[0], "pca1")
    assert_allclose(curve.observed, model[0].transform(weather[0])[:, 1])
    nameless = make_pipeline(FunctionTransformer(np.negative))
    model = make_pipeline(nameless, regressor(0, 2)).fit(*weather)
    assert response_curve(model, weather[0], 0).values.max() < 0


def test_dask_rows_and_pickles(weather):
    X, y = weather
    model, lazy = regressor(0, 2).fit(X, y), da.from_array(X, chunks=(40, 6))
    patches = patch_contributions(model, lazy).patches
    assert_allclose(patches.compute(), patch_contributions(model, X).patches, atol=1e-9)
    curve = pickle.loads(pickle.dumps(response_curve(model, lazy, 0, max_rows=50)))
    assert_allclose(curve.values, response_curve(model, X, 0, max_rows=50).values)


def test_streamed_bags():
    (X, y), model = rows_of((None, 2), n=100), regressor(2)
    for start in (0, 50):
        model.partial_fit(X[start : start + 50], y[start : start + 50])
    assert_allclose(total(patch_contributions(model, X)), model.predict(X))


def test_bad_arguments(weather):
    X, y = weather
    model = regressor(0, 2).fit(X, y)
    with pytest.raises(ValueError, match="a patch has 2 entries"):
        response_curve(model, X, 2)
    with pytest.raises(ValueError, match="finite numbers"):
        response_curve(model, X, 0, values=[np.nan])
    with pytest.raises(ValueError, match="missing throughout"):
        response_curve(model, X * np.tile([np.nan, 1], 3), 0)
    with pytest.raises(ValueError, match="infinity"):
        patch_contributions(model, X * np.inf)
    with pytest.raises(ValueError, match="expecting 6 features"):
        patch_contributions(model, X[:, :4])
    with pytest.raises(TypeError, match="got Ridge"):
        patch_contributions(Ridge().fit(X, y), X)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_contributions_of_rows_with_gaps_add_up_under_a_link(n_classes):
    X, y = demand(500)
    labels = np.digitize(y, np.quantile(y, np.linspace(0, 1, n_classes + 1)[1:-1]))
    model = NonOverlappingCNNClassifier(3, 3, random_state=0).fit(X, labels)
    X[np.random.default_rng(0).random(X.shape) < 0.2] = np.nan
    parts = patch_contributions(model, X)
    total = parts.patches.sum(axis=1) + parts.baseline
    assert_allclose(total, model.decision_function(X), atol=1e-8)
