"""Missing values, at prediction and in training."""

import numpy as np
import pytest
from helpers import demand, planted, regressor
from layouts import KINDS, estimator, observe, raw_prediction, total_of_shares
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from sklearn.metrics import log_loss


def days(n, seed=0, n_hours=24, memory=0.9):
    """Two channels that drift by the hour, and a total that is curved in both."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, n_hours, 2))
    for hour in range(1, n_hours):
        X[:, hour] = memory * X[:, hour - 1] + (1 - memory**2) ** 0.5 * X[:, hour]
    y = (np.exp(-(X[..., 0] ** 2)) + 0.3 * np.abs(X[..., 1])).sum(axis=1)
    return X, y + 0.1 * y.std() * rng.standard_normal(n)


def with_gaps(X, share, seed=0):
    rng = np.random.default_rng(seed)
    rows = [np.where(rng.random(row.shape) < share, np.nan, row) for row in X]
    return rows if isinstance(X, list) else np.array(rows)


@pytest.mark.parametrize("n_hours", [24, 25, 40])
def test_a_day_that_lacks_two_hours(n_hours):
    X, y = days(2000, n_hours=n_hours)
    model, X, y = regressor(6).fit(X[:600], y[:600]), X[600:], y[600:]
    hours = np.random.default_rng(1).random(X.shape[:2]).argsort() < 2
    whole, narrow = model.predict(X, return_std=True)
    mean, wide = model.predict(np.where(hours[..., None], np.nan, X), return_std=True)
    assert abs(np.mean(mean - whole)) < y.std() / 100
    assert np.mean(abs(mean - whole)) < y.std() / 18
    assert np.mean(wide > narrow) > 0.99
    assert 0.91 < np.mean(abs(mean - y) < 1.96 * wide) < 0.97


@pytest.mark.parametrize("kind", [np.array, list])
def test_gaps_have_the_mean_and_variance_of_the_activation(kind):
    X = np.random.default_rng(0).standard_normal((1500, 8, 1))
    model = regressor(1, activation="relu").fit(kind(X), X.clip(0).sum(axis=(1, 2)))
    X = X[:300].copy()
    X[:, :4] = np.nan
    mean, std = model.predict(kind(X), return_std=True)
    unseen = mean - X[:, 4:].clip(0).sum(axis=(1, 2))
    assert unseen.mean() == pytest.approx(4 / np.sqrt(2 * np.pi), rel=0.1)
    assert std.mean() == pytest.approx(np.sqrt(4 * (0.5 - 0.5 / np.pi)), rel=0.25)


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (lambda: days(2500, 1), {}),
        (lambda: days(2500, 2, 12, memory=0), {}),
        (lambda: days(2500, 3, 12, memory=0), {"loss": "gamma"}),
        (lambda: (list((d := days(2500, 4, 6, memory=0))[0]), d[1]), {}),
        (
            lambda: planted(2500, noise=0.1)[:2],
            {"kernel_size": 6, "activation": "relu"},
        ),
    ],
    ids=["drifting", "independent", "gamma", "bags", "planted"],
)
def test_a_tenth_missing_in_training(data, options):
    X, y = data()
    whole, holed = (
        regressor(4, **options).fit(rows, y[:1200]).score(X[1200:], y[1200:])
        for rows in (X[:1200], with_gaps(X[:1200], 0.1))
    )
    assert holed > whole - 0.02


@pytest.mark.parametrize("blank", [np.s_[:, 3], np.s_[:, 2::3], np.s_[:20]])
def test_blank_columns_and_rows(blank):
    X, y = demand(1000)
    holed = X[:400].copy()
    holed[blank] = np.nan
    model = regressor(4, 3).fit(holed, y[:400])
    assert model.score(X[400:], y[400:]) > 0.85
    mean, std = model.predict(np.nan * X[:1], return_std=True)
    assert abs(mean - y.mean()) < y.std() / 4
    assert std == pytest.approx(y.std(), rel=0.3)


@pytest.mark.parametrize("target", ["squared_error", "poisson", "multiclass"])
@pytest.mark.parametrize("name", ["sliding table", "padded images", "sliding bags"])
def test_gaps_with_weights_covariates_and_controls(name, target):
    rng, kind = np.random.default_rng(0), KINDS[name]
    X = kind.draw(200, rng)
    y, holed = observe(target, kind.signal(X), rng), with_gaps(X, 0.1)
    model = estimator(target, 2, architecture="weighted", **kind.options)
    model.fit(holed, y, rng.uniform(0, 2, 200))
    assert all(
        map(np.array_equal, map(np.isnan, holed), map(np.isnan, with_gaps(X, 0.1)))
    )

    raw = raw_prediction(model, holed)
    assert np.isfinite(raw).all()
    assert_allclose(total_of_shares(model, holed), raw, atol=1e-9)
    assert_allclose(raw_prediction(model, X), kind.raw(model, X), atol=1e-9)
    alone = [raw_prediction(model, holed[i : i + 1])[0] for i in range(10)]
    assert_allclose(alone, raw[:10], atol=1e-9)
    if target != "multiclass":
        low, high = model.predict_interval(holed).T
        assert 0.88 < np.mean((low <= y) & (y <= high)) <= 1


@pytest.mark.parametrize("name", ["sliding sequences", "sliding bags"])
def test_a_covariate_that_one_step_gives_is_not_missing(name):
    rng, kind = np.random.default_rng(0), KINDS[name]
    X = kind.draw(40, rng)
    model = regressor(2, architecture="weighted", alpha=1, **kind.options)
    model.fit(X, kind.signal(X))
    expected = model.predict(X)
    for row in X:
        row[:-1, -2:] = np.nan
    assert_allclose(model.predict(X), expected)


def test_probabilities_allow_for_gaps():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((4000, 2))
    y = rng.random(4000) < special.expit(2 * X[:, 0] + 6 * X[:, 1])
    model = estimator("binary", 0).fit(X, y)
    X[:, 1] = np.nan
    unseen = special.ndtri(np.linspace(0, 1, 202)[1:-1])
    truth = special.expit(2 * X[:, :1] + 6 * unseen).mean(axis=1)
    chances = model.predict_proba(X)[:, 1]
    assert np.abs(chances - truth).mean() < 0.03
    assert log_loss(y, chances) < log_loss(y, truth) + 0.005
    assert_allclose(special.expit(model.decision_function(X)), chances)
    assert_array_equal(model.predict(X), chances > 0.5)


def test_a_mean_count_allows_for_gaps():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((3000, 2))
    model = regressor(0, loss="poisson").fit(X, rng.poisson(np.exp(1 + X[:, 1] * 0.8)))
    assert model.predict([[0, np.nan]]) == pytest.approx(np.exp(1 + 0.32), rel=0.1)


def test_masked_cells_are_missing():
    X, y = demand()
    model, masked = regressor(0).fit(X, y), np.ma.masked_greater(X, 2)
    assert_array_equal(model.predict(masked), model.predict(masked.filled(np.nan)))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_constant_column_with_gaps_says_nothing_of_the_others(dtype):
    rng = np.random.default_rng(0)
    X = (rng.standard_normal((300, 1)) + rng.standard_normal((300, 6))).astype(dtype)
    y = X[:, 1:].sum(axis=1)
    X[:, 0] = 20.1 + (rng.random(300) < 0.5) * (dtype == np.float32) * 2e-6
    X[rng.random(X.shape) < 0.1] = np.nan
    model = regressor(0).fit(X, y)
    before, X[:, 0] = model.predict(X), 25
    assert_allclose(model.predict(X), before, atol=1e-6)
