"""Repeated rows and weights; and the sampler that has to bear them."""

from itertools import product

import dask.array as da
import numpy as np
import pytest
from helpers import classifier, forward, planted, regressor, signal, weather
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics import log_loss
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_sample_weight

from sknocnn._data.layout import GridLayout
from sknocnn._data.rows import ArrayRows, Block
from sknocnn._data.sampling import draw_sample
from sknocnn._data.survey import take_survey
from sknocnn._data.training import Training
from sknocnn.metrics import match_kernels

LAYOUT = GridLayout((1, 2, 1), (1, 2), (1, 2), 0)


def days(seed=0, n=1000, r=8):
    """Training rows, test rows, and the best R² that the noise allows."""
    X, y = weather(n + 1500, r, seed)
    return X[:n], y[:n], (X[n:], y[n:]), 1 - 25 / y[n:].var()


def score(X, y, test, weight=None):
    return regressor(kernel_size=2).fit(X, y, weight).score(*test)


@pytest.mark.parametrize(("n", "share"), [(1000, 0.2), (1000, 0.5), (20_000, 0.5)])
def test_closed_days(n, share):
    X, y, test, best = days(1, n)
    X[: int(share * n)], y[: int(share * n)] = 0, 0
    model = regressor(kernel_size=2).fit(X, y)
    assert model.score(*test) > best - 0.02
    assert abs(model.predict(X[:1])[0]) < 2


@pytest.mark.parametrize("n_columns", [2, 4])
def test_binary_columns_and_target(n_columns):
    rng = np.random.default_rng(n_columns)
    X = rng.integers(0, 2, (5000, n_columns))
    chance = 0.1 + 0.8 * X[:, 0]
    model = regressor().fit(X, rng.random(5000) < chance)
    assert_allclose(model.predict(X), chance, atol=0.04)


@pytest.mark.parametrize("weight", [300, 300.5])
def test_one_heavy_row(weight):
    X, y, test, _ = days(2)
    weights = np.r_[weight, np.ones(999)]
    assert score(X, y, test, weights) > score(X, y, test) - 0.03


@pytest.mark.parametrize(("sigma", "seed"), [(2, 0), (3, 1)])
def test_lognormal_weights(sigma, seed):
    X, y, test, _ = days(seed)
    weight = np.random.default_rng([seed, 1]).lognormal(0, sigma, len(y))
    boosted = HistGradientBoostingRegressor(random_state=0).fit(X, y, weight)
    assert score(X, y, test, weight) > boosted.score(*test)


@pytest.mark.parametrize("total", [1, 1e9])
def test_shares_and_populations(total):
    X, y, test, best = days(3)
    weight = np.random.default_rng(0).uniform(1, 5, len(y))
    weight *= total / weight.sum()
    assert score(X, y, test, weight.round() if total > 1 else weight) > best - 0.02


@pytest.mark.parametrize("kind", ["weather", "wide"])
def test_every_row_twice(kind):
    X, y, test, _ = days(4, 200)
    if kind == "wide":
        rng = np.random.default_rng(0)
        X = rng.standard_normal((540, 1)) + rng.standard_normal((540, 100))
        y = X.mean(axis=1) + 0.5 * rng.standard_normal(540)
        X, y, test = X[:40], y[:40], (X[40:], y[40:])
    once, twice = (
        regressor(kernel_size=2).fit(np.tile(X, (n, 1)), np.tile(y, n)) for n in (1, 2)
    )
    assert_allclose(*(m.predict(test[0], return_std=True) for m in (once, twice)), 1e-3)


def test_inverse_variances_give_the_errors_of_curve_fit():
    X, y, coef = planted(3000, "tanh", k=3, t=2)
    rng = np.random.default_rng(0)
    sigma = 0.1 * rng.lognormal(0, 0.5, len(y))
    y = y + sigma * rng.standard_normal(len(y))

    def curve(X, *flat):
        return forward(X.reshape(-1, 4, 3), np.reshape(flat, (2, 3)), "tanh")

    _, covariance = optimize.curve_fit(curve, X, y, coef.ravel(), sigma)
    model = regressor(2, 3, "tanh").fit(X, y, sigma**-2)
    errors = model.coef_std_[match_kernels(coef, model.coef_)[0]]
    assert_allclose(errors.ravel(), np.sqrt(covariance.diagonal()), rtol=0.03)


@pytest.mark.parametrize("n", [300, 3000, 12_000])
def test_copies_count_once_at_every_size(n):
    X, y, _ = planted(n, noise=0.1, k=3, t=2)
    once, *others = (
        regressor(2, 3, "relu").fit(*data)
        for data in (
            (X, y),
            (X.repeat(10, axis=0), y.repeat(10)),
            *((X, y, np.full(n, weight)) for weight in (5, 5.001, 11, 1000)),
        )
    )
    assert np.isfinite(once.coef_std_).all()
    for model in others:  # Past the sample's size, the distinct rows are estimated.
        assert_allclose(model.coef_std_, once.coef_std_, rtol=0.03)
        assert model.n_effective_ == pytest.approx(n, rel=0.05)


def frequency_table(people, seed=0):
    """Three flags and an outcome, with a count for each; and each pattern's chance."""
    cells = np.array(list(product([0, 1], repeat=3)), float)
    chances = special.expit(cells @ [2, -1.5, 0.7] - 0.5)
    cases = np.random.default_rng(seed).binomial(people, chances)
    table = np.r_[cells, cells], np.repeat([1, 0], 8), np.r_[cases, people - cases]
    return *table, chances


@pytest.mark.parametrize("people", [5, 20, 21, 1000, 10**7])
def test_a_frequency_table_is_its_people(people):
    X, y, counts, chances = frequency_table(people)
    model = classifier().fit(X, y, counts)
    assert model.n_effective_ == pytest.approx(8 * people)
    error = np.sqrt(np.mean((model.predict_proba(X[:8])[:, 1] - chances) ** 2))
    assert error < 0.5 / np.sqrt(people)  # That of each cell's own share, at the most.
    nudged = classifier().fit(X, y, 1.0002 * counts)
    assert_allclose(nudged.predict_proba(X), model.predict_proba(X), atol=2e-3)
    if people < 10**7:
        repeated = classifier().fit(X.repeat(counts, axis=0), y.repeat(counts))
        assert_allclose(repeated.predict_proba(X), model.predict_proba(X), atol=1e-6)


def test_small_weights_leave_each_row_an_observation():
    X, y, counts, _ = frequency_table(100)
    X, y = X.repeat(counts, axis=0), y.repeat(counts)
    assert classifier().fit(X, y, 1e-6).n_effective_ == pytest.approx(800)


def test_populations_are_no_counts_of_a_measured_target():
    """X repeats, but a thousand people would not share y to the last digit."""
    rng = np.random.default_rng(0)
    X = rng.integers(0, 2, (300, 6))
    y, weight = X[:, 0] + rng.normal(size=300), rng.integers(1000, 2000, 300)
    assert 250 < regressor().fit(X, y, weight).n_effective_ <= 300


@pytest.mark.parametrize("seed", range(3))
def test_balancing_weights_are_the_balanced_class_weight(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((22_000, 12))
    y = rng.random(len(X)) < special.expit(signal(X) - 4)
    (X, new_X), (y, new_y) = np.split(X, [2000]), np.split(y, [2000])
    weight, new_weight = (compute_sample_weight("balanced", v) for v in (y, new_y))
    by_row, by_class = (
        log_loss(new_y, model.predict_proba(new_X), sample_weight=new_weight)
        for model in (
            classifier(kernel_size=3).fit(X, y, weight),
            classifier(kernel_size=3, class_weight="balanced").fit(X, y),
        )
    )
    assert by_row < min(by_class + 0.02, np.log(2))


def test_weights_on_a_region_are_honoured_by_the_choice():
    """The truth bends only in the twentieth of the rows that has the weight."""
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 1, (42_000, 2))
    is_heavy = X[:, 0] > 0.95
    y = X[:, 1] + 2 * is_heavy * (X[:, 1] - 0.5) ** 2 + rng.normal(0, 0.1, len(X))
    model = regressor().fit(X[:2000], y[:2000], np.where(is_heavy, 1000, 1)[:2000])
    error = (model.predict(X) - y)[2000:][is_heavy[2000:]]
    assert np.std(error) < 0.12  # The best line leaves 0.18.


def test_fixed_alpha_stands_beside_the_weighted_sum():
    rng = np.random.default_rng(0)
    X, weight = rng.standard_normal((200, 5)), rng.choice([20.5, 30.5], 200)
    y = X.sum(axis=1) + rng.normal(size=200)
    scaled = StandardScaler().fit(X, sample_weight=weight).transform(X)
    expected = Ridge(3000).fit(scaled, y, weight).predict(scaled)
    model = regressor(0, alpha=3000).fit(X, y, weight)
    assert_allclose(model.predict(X), expected, atol=5e-3)


def test_feature_that_varies_by_rounding_alone():
    X, y, (new_X, new_y), best = days(6)
    level = np.float32(20.1)
    wobble = np.random.default_rng(0).choice(
        [level, np.nextafter(level, 21)], (1000, 8)
    )

    def with_third(X, values):
        X = X.reshape(-1, 8, 2)
        return np.dstack([X, np.broadcast_to(values, X.shape[:2])]).astype(np.float32)

    model = regressor().fit(with_third(X, wobble), y)
    assert model.score(with_third(new_X, 20.11), new_y) > best - 0.02


def test_padding_far_from_the_data_is_as_good_as_dropping_the_spare_columns():
    X, y, (new_X, new_y), _ = days(7)
    X, new_X = X[:, :14] + 1000, new_X[:, :14] + 1000
    dropped = regressor(kernel_size=4).fit(X[:, :12], y).score(new_X[:, :12], new_y)
    padded = regressor(kernel_size=4, padding=True).fit(X, y).score(new_X, new_y)
    assert padded > dropped - 0.01


@pytest.mark.parametrize("kind", ["outlier", "ties", "heavy tail"])
def test_subsample_is_uniform_whatever_y_holds(kind):
    rng, n = np.random.default_rng(0), 100_000
    X, y = np.c_[np.arange(n), rng.standard_normal(n)], rng.standard_normal(n)
    y = {"outlier": np.r_[1e4, y[1:]], "ties": 1.0 * (y > 1), "heavy tail": 1 / y**2}[
        kind
    ]
    rows, layout = Training(ArrayRows(Block(X, y[:, None]))), LAYOUT
    block = draw_sample(rows, layout, take_survey(rows, layout), 3000, 0).block
    assert 2700 < len(block.y) < 3300
    assert_array_equal(y[block.X[:, 0].astype(int)], block.y[:, 0])
    for drawn, whole in zip([*block.X.T, *block.y.T], [*X.T, y], strict=True):
        assert stats.ks_2samp(drawn, whole).pvalue > 1e-3
    # A draw by bands of y would leave long gaps between its ranks.
    if kind != "ties":
        assert np.diff(np.sort(y).searchsorted(np.sort(block.y[:, 0]))).max() < 500


@pytest.mark.parametrize("seed", range(8))
def test_random_repeats_weights_batches_and_chunks_give_least_squares(seed):
    rng = np.random.default_rng(seed)
    n, d = int(10 ** rng.uniform(2.5, 4.2)), rng.integers(1, 8)
    X = rng.standard_normal((n, d)) * 10 ** rng.uniform(-3, 3, d)
    X = 1.0 * (X > 0) if seed % 3 == 0 else X
    y = (X / X.std(axis=0)).sum(axis=1) + rng.standard_normal(n)
    index = np.repeat(np.arange(n), np.minimum(rng.zipf(2.5, n), 500))
    index = index[np.argsort(y[index])] if seed % 2 else rng.permutation(index)
    X, y, n = X[index], y[index], len(index)
    weight = [
        np.ones(n),
        rng.integers(0, 4, n),
        rng.dirichlet(np.ones(n)),
        rng.lognormal(14, 1, n).round(),
    ][seed % 4]
    edges = np.sort(rng.choice(np.arange(5, n), 6, replace=False))
    whole, lazy, streamed = (regressor(0, alpha=1e-9) for _ in range(3))
    whole.fit(X, y, weight)
    lazy.fit(da.from_array(X, (tuple(np.diff([0, *edges, n])), d)), y, weight)
    for batch in np.split(np.arange(n), edges):
        streamed.partial_fit(X[batch], y[batch], weight[batch])
    expected = LinearRegression().fit(X / X.std(axis=0), y, weight)
    for model in (whole, lazy, streamed):
        assert_allclose(
            model.predict(X), expected.predict(X / X.std(axis=0)), atol=0.01
        )


@pytest.mark.parametrize("unit", [1, 365])
def test_exposures_on_categories_are_no_counts(unit):
    """Claims a year or a day: each policy is one observation in either unit."""
    rng = np.random.default_rng(0)
    X, days = rng.integers(0, 2, (4000, 3)), rng.choice([90, 180, 365], 4000)
    claims, exposure = rng.poisson(days / 365 * np.exp(X[:, 0] - 2)), days / unit
    model = regressor(0, loss="poisson").fit(X, claims / exposure, exposure)
    assert model.n_effective_ == pytest.approx(4000, rel=0.15)


def test_a_table_of_rounded_means_has_one_observation_a_cell():
    rng = np.random.default_rng(0)
    X, sizes = np.indices((5, 5, 4)).reshape(3, -1).T, rng.integers(20, 50, 100)
    y = (X[:, 0] + rng.normal(0, 3 / np.sqrt(sizes))).round(1)
    assert 80 < regressor().fit(X, y, sizes).n_effective_ <= 100


def test_balancing_weights_on_flags_are_no_counts():
    """y is pure noise, so the best balanced loss is log 2."""
    rng = np.random.default_rng(0)
    X, y = rng.random((21_000, 10)) < 0.3, np.arange(21_000) % 100 == 0
    weight = compute_sample_weight("balanced", y)
    model = classifier(kernel_size=2).fit(X[:1000], y[:1000], weight[:1000])
    chances = model.predict_proba(X[1000:])
    assert log_loss(y[1000:], chances, sample_weight=weight[1000:]) < 1.25 * np.log(2)


@pytest.mark.parametrize(("n_flags", "is_whole"), [(5, False), (12, False), (12, True)])
def test_balancing_weights_on_three_events_are_no_counts(n_flags, is_whole):
    """y is pure noise, so the best balanced loss is log 2."""
    losses = []
    for seed in range(20):
        X = np.random.default_rng(seed).random((20_600, n_flags)) < 0.4
        y = np.arange(len(X)) % 200 == 0
        weight = np.where(y, 199, 1) / (1 if is_whole else 1.99)
        model = classifier(kernel_size=1).fit(X[:600], y[:600], weight[:600])
        chances = model.predict_proba(X[600:])
        losses.append(log_loss(y[600:], chances, sample_weight=weight[600:]))
    assert np.mean(losses) < 1.25 * np.log(2)


def test_a_small_table_with_an_empty_cell_keeps_its_counts():
    model = classifier(kernel_size=1).fit([[0], [1], [1]], [0, 0, 1], [300, 240, 60])
    assert_allclose(model.predict_proba([[0], [1]])[:, 1], [0, 0.2], atol=0.02)


def test_weighted_labels_count_as_kish_says():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 6))
    y = 3 * X[:, 0] + rng.logistic(size=500) > 6
    weight = compute_sample_weight("balanced", y)
    model = classifier(kernel_size=2).fit(X, y, weight)
    assert model.n_effective_ == pytest.approx(weight.sum() ** 2 / (weight @ weight))
