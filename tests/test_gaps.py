"""Missing values, at prediction and in training."""

import pickle

import numpy as np
import ordinary_problems
import pytest
from helpers import coverage, demand, formula, planted, regressor, signal
from layouts import KINDS, estimator, observe, raw_prediction, total_of_shares
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from sklearn.metrics import log_loss

from sknocnn._data.conditional import Conditional
from sknocnn._data.gaussian import Gaussian
from sknocnn.inspection import patch_contributions
from sknocnn.metrics import recovery_error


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
    # Blank rows in training may pass on their own mean.
    usual = np.array(
        [y.mean(), y[:400][blank[0] if isinstance(blank, tuple) else blank].mean()]
    )
    assert np.abs(mean - usual).min() < y.std() / 4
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


@pytest.mark.parametrize(
    ("size", "rank", "own"), [(6, 6, 1e-8), (40, 5, 0.3), (9, 0, 1)]
)
def test_conditioning_agrees_with_the_dense_formula(size, rank, own):
    rng = np.random.default_rng(0)
    mean, factors = rng.standard_normal(size), rng.standard_normal((rank, size))
    moments = Gaussian(mean, factors, own * rng.uniform(1, 2, size))
    covariance = factors.T @ factors + np.diag(moments.own_variance)
    lines = moments.draw(30, rng)
    is_gap = rng.random(lines.shape) < np.linspace(0.1, 1, 30)[:, None]
    conditional, gaps = Conditional.of(moments), np.nonzero(is_gap)
    pulls = conditional.pulls(np.eye(size)).T[gaps[1]]
    means, spreads, draws = conditional.of_gaps(
        np.where(is_gap, np.nan, lines), gaps, pulls
    )
    for index, (line, gap) in enumerate(zip(lines, is_gap, strict=True)):
        gains = np.linalg.solve(covariance[~gap][:, ~gap], covariance[~gap][:, gap]).T
        left = covariance[gap][:, gap] - gains @ covariance[~gap][:, gap]
        here = gaps[0] == index
        assert_allclose(means[here], mean[gap] + gains @ (line - mean)[~gap], atol=1e-6)
        assert_allclose(spreads[here] ** 2, left.diagonal(), atol=1e-6)
        assert_allclose(draws[here] @ draws[here].T, left, atol=1e-6)


def under_a_limit(n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, 12))
    return np.where(X < -0.5, np.nan, X), signal(X) + 0.3 * rng.standard_normal(n)


def test_values_under_a_detection_limit():
    X, y = under_a_limit(4000)
    model = regressor(kernel_size=3).fit(X[:1000], y[:1000])
    assert model.score(X[1000:], y[1000:]) > 0.76
    assert coverage(model, X[1000:], y[1000:]) == pytest.approx(0.95, abs=0.02)
    assert_array_equal(np.sign(model.gap_coef_), np.tile([-1, 1, -1], 4))
    assert_allclose(total_of_shares(model, X), model.predict(X), atol=1e-9)
    parts = patch_contributions(model, X[:1000])
    assert_allclose(parts.baseline + parts.patches.sum(axis=1), model.predict(X[:1000]))
    assert parts.baseline == pytest.approx(model.predict(X[:1000]).mean())


def test_the_gap_term_adds_to_the_formula_and_to_the_linear_column():
    X, y = under_a_limit(600)
    model = regressor(2, 3).fit(X, y)
    before, shares = model.predict(X), model.transform(X)
    model.gap_coef_ = model.gap_coef_ + np.arange(12)
    added = np.isnan(X) @ np.arange(12)
    assert_allclose(model.predict(X) - before, added, atol=1e-9)
    assert_allclose(model.transform(X)[:, -1] - shares[:, -1], added, atol=1e-9)
    whole = np.nan_to_num(X)
    assert_allclose(model.predict(whole), formula(model, whole.reshape(-1, 4, 3)))
    assert not regressor(2, 3, linear=False).fit(X, y).gap_coef_.any()


def test_a_gap_that_training_never_had_is_averaged_over():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1500, 12))
    y = signal(X) + 0.1 * rng.standard_normal(1500)
    X[X[:, 0] < 0, 0] = np.nan
    model = regressor(2, 3).fit(X, y)
    assert model.gap_coef_[0] < 0 and not model.gap_coef_[1:].any()
    narrow = model.predict(X, return_std=True)[1]
    X[:, 3] = np.nan
    assert (model.predict(X, return_std=True)[1] > narrow).all()
    assert coverage(model, X, y) > 0.93


@pytest.mark.parametrize("memory", [0, 0.9])
@pytest.mark.parametrize("each", [lambda x: x + 1, np.tanh, np.square])
def test_a_total_of_series_that_are_padded_with_nan(each, memory):
    rng, X = np.random.default_rng(0), days(1600, 5, 20, memory)[0]
    X[np.arange(20) >= rng.integers(5, 21, (1600, 1))] = np.nan
    y = np.nansum(each(X[..., 0]), axis=1)
    y += 0.04 * y.std() * rng.standard_normal(1600)
    assert regressor().fit(X[:600], y[:600]).score(X[600:], y[600:]) > 0.98


@pytest.mark.parametrize("n", [3000, 40_000])
def test_planted_data_with_gaps_at_random_stays_plain(n):
    X, y, coef = planted(n, noise=0.1)
    holed = np.where(np.random.default_rng(0).random(X.shape) < 0.02, np.nan, X)
    model = regressor(3, 6, "relu").fit(holed, y)
    assert model.architecture_ == "plain" and not model.gap_coef_.any()
    assert recovery_error(coef, model.coef_) < 0.03


@pytest.mark.parametrize("target", ["two targets", "classes", "bags", "stream"])
def test_telling_gaps_for_every_kind_of_fit(target):
    X, y = under_a_limit(9000)
    model, least = regressor(3, 3), 0.74
    if target == "two targets":
        y = np.column_stack([y, -10 * y])
    elif target == "classes":
        model, y, least = estimator("binary", 3, kernel_size=3), y > 0, 0.83
    elif target == "bags":
        model, X = regressor(3), list(X.reshape(-1, 4, 3))
    if target == "stream":
        for start in range(0, 6000, 500):
            model.partial_fit(X[start : start + 500], y[start : start + 500])
    else:
        model.fit(X[:1500], y[:1500])
    assert model.gap_coef_.shape == model.linear_coef_.shape
    assert pickle.loads(pickle.dumps(model)).score(X[6000:], y[6000:]) > least


def test_complete_rows_keep_narrow_intervals_where_gaps_outweigh_the_noise():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((4000, 12))
    y = signal(X) + 0.05 * rng.standard_normal(4000)
    holed = np.where(rng.random(X.shape) < 0.1, np.nan, X)
    model = regressor(1, 3).fit(holed[:2000], y[:2000])
    assert np.median(model.predict(X, return_std=True)[1]) < 0.05 * 1.4
    for rows in (X, holed):
        assert coverage(model, rows[2000:], y[2000:]) > 0.93


def test_a_row_that_breaks_a_chance_constraint_gets_a_modest_fill():
    problem = ordinary_problems.draw("gaps_by_value", 700_158)
    model = regressor(kernel_size=problem.kernel_size).fit(problem.X, problem.y)
    assert (
        np.abs(model.predict(problem.X_test) - problem.y_test).max()
        < 10 * problem.y.std()
    )
