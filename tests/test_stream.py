"""`partial_fit`."""

import pickle

import numpy as np
import pytest
from helpers import (
    ARCHITECTURES,
    coverage,
    demand,
    fitted_state,
    forward,
    planted,
    regressor,
    teacher,
    weather,
)
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn.metrics import d2_tweedie_score

from sknocnn import NonOverlappingCNNClassifier
from sknocnn.metrics import match_kernels, recovery_error


def feed(model, X, y, edges, weight=None, round_trip=False):
    for batch in np.array_split(np.arange(len(y)), edges):
        model.partial_fit(X[batch], y[batch], None if weight is None else weight[batch])
        if round_trip:
            model = pickle.loads(pickle.dumps(model))
    return model


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("name", ["relu", "tanh"])
def test_one_pass_is_as_good_as_the_batch_fit(architecture, name):
    n = 100_000
    X, y, coef = teacher(architecture, name, n, noise=0.1)
    whole = regressor(3, 6, name).fit(X, y)
    streamed = feed(regressor(3, 6, name), X, y, n // 10_000)
    assert recovery_error(coef, streamed.coef_) < 1.3 * recovery_error(
        coef, whole.coef_
    )
    index, _ = match_kernels(whole.coef_, streamed.coef_)
    assert np.isfinite(whole.coef_std_).all()
    assert_allclose(streamed.coef_std_[index], whole.coef_std_, rtol=0.05)
    assert streamed.hessian_min_eig_ == pytest.approx(whole.hessian_min_eig_, rel=0.05)


@pytest.mark.parametrize("noise", [0, 0.1])
def test_tiny_first_batches_with_a_pickle_between_calls(noise):
    X, y, coef = planted(20_000, noise=noise)
    edges = [1, 2, 3, 5, 10, 30, 31, 100, *range(500, 20_000, 500)]
    model = feed(regressor(3, 6, "relu"), X, y, edges, round_trip=True)
    assert_array_equal(model.coef_, feed(regressor(3, 6, "relu"), X, y, edges).coef_)
    best = recovery_error(coef, regressor(3, 6, "relu").fit(X, y).coef_)
    assert recovery_error(coef, model.coef_) < 1.5 * best + 1e-10


@pytest.mark.parametrize("n_first", [10, 15_000])
def test_after_fit(n_first):
    X, y, coef = planted(30_000, noise=0.1)
    model = regressor(3, 6, "relu").fit(X[:n_first], y[:n_first])
    model = feed(model, X[n_first:], y[n_first:], 15)
    whole = regressor(3, 6, "relu").fit(X, y)
    assert recovery_error(coef, model.coef_) < 1.3 * recovery_error(coef, whole.coef_)


def test_memory_does_not_grow():
    X, y, _ = planted(60_000, noise=0.1)
    model = feed(regressor(3, 6, "relu"), X[:10_000], y[:10_000], 20)
    early = len(pickle.dumps(model))
    assert len(pickle.dumps(feed(model, X, y, 100))) < 1.02 * early < 20_000


def test_weights():
    X, y, coef = planted(40_000, noise=0.1)
    weight = np.random.default_rng(0).integers(0, 3, len(y)) * np.linspace(1, 5, len(y))
    weight[20_000:25_000] = 0
    y[weight == 0] = -100
    whole = regressor(3, 6, "relu").fit(X, y, weight)
    model = feed(regressor(3, 6, "relu"), X, y, 8, weight)
    assert recovery_error(coef, model.coef_) < 1.3 * recovery_error(coef, whole.coef_)


def test_feature_that_is_constant_at_first():
    X, _, coef = planted(20_000, "tanh")
    patches = X.reshape(-1, 4, 6)
    patches[:10_000, :, 0] = 0
    model = feed(regressor(3, 6, "tanh"), X, forward(patches, coef, "tanh"), 4)
    assert recovery_error(coef, model.coef_) < 1e-9


def test_young_stream_that_drifts():
    X, y = demand(600)
    order = np.argsort(X[:, ::3].mean(axis=1))
    model = regressor(kernel_size=3)
    for end in range(50, 601, 50):
        model.partial_fit(X[order[end - 50 : end]], y[order[end - 50 : end]])
        seen = order[:end]
        loss = np.mean((model.predict(X[seen]) - y[seen]) ** 2) / 2
        assert model.loss_curve_[-1] == pytest.approx(loss, rel=1e-3)
    assert model.score(X, y) > 0.95


def test_target_that_no_network_fits():
    X, y = demand(24_000)
    model = feed(regressor(kernel_size=3), X[:20_000], y[:20_000], 20)
    assert model.score(X[20_000:], y[20_000:]) > 0.95


@pytest.mark.parametrize("n_first", [50, 5000])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda X, y: (np.where(X > 2, np.inf, X), y),
        lambda X, y: (X, y * np.inf),
        lambda X, y: (X[:, :18], y),
        lambda X, y: (X, y, -np.ones(len(y))),
    ],
)
def test_rejected_batch_leaves_no_mark(n_first, spoil):
    X, y, _ = planted(n_first + 100, noise=0.1)
    clean, model = (
        regressor(3, 6, "relu").partial_fit(X[100:], y[100:]) for _ in range(2)
    )
    with pytest.raises(ValueError, match=r"contains|features|Negative"):
        model.partial_fit(*spoil(X[:100], y[:100]))
    assert_equal(fitted_state(model), fitted_state(clean))
    assert_array_equal(*(m.partial_fit(X[:100], y[:100]).coef_ for m in (model, clean)))


def test_model_cannot_change_midway():
    X, y, _ = planted()
    model = regressor(3, 6).partial_fit(X, y).set_params(n_kernels=4)
    with pytest.raises(ValueError, match="cannot change between calls"):
        model.partial_fit(X, y)


def table(kind, n, seed):
    """X, y, and the estimator's options."""
    rng = np.random.default_rng([seed, 7])
    if kind in ("linear", "wide"):
        d = 20 if kind == "linear" else 60
        X = rng.standard_normal((n, d)) + 0.5 * rng.standard_normal((n, 1))
        y = X @ rng.standard_normal(d) / np.sqrt(d)
        return X, y + 0.5 * rng.standard_normal(n), {"kernel_size": 4}
    if kind == "binary":
        X = 1.0 * (rng.random((n, 12)) < 0.3)
        y = (X[:, ::2] * X[:, 1::2]).sum(axis=1) + 0.5 * X[:, 0]
        return X, y + 0.3 * rng.standard_normal(n), {"kernel_size": 2}
    X, y = weather(n, 6, seed)
    if kind == "sequences":
        return X.reshape(n, 6, 2), y, {}
    if kind == "bags":
        X = np.fromiter((x.reshape(6, 2)[: rng.integers(2, 7)] for x in X), object)
        y = np.array([(abs(bag[:, 0] - 18) + 0.3 * bag[:, 1]).sum() for bag in X])
        return X, y + rng.normal(0, 3, n), {}
    if kind == "gaps":
        X[rng.random(X.shape) < 0.1] = np.nan
    options, mean = {"kernel_size": 2}, np.exp(1 + 0.5 * (y - y.mean()) / y.std())
    if kind in ("poisson", "gamma", "huber", "quantile"):
        options["loss"] = kind
    if kind in ("poisson", "gamma"):
        y = 1.0 * rng.poisson(mean) if kind == "poisson" else rng.gamma(10, mean)
    return X, y, options


def half_mse(model, X, y):
    return np.mean((model.predict(X) - y) ** 2) / 2


ORDERS = ["shuffled", "hottest", "by y", "trend", "idle", "after fit"]
KINDS = ["linear", "wide", "binary", "sequences", "bags", "gaps"]
LOSSES = ["poisson", "gamma", "huber", "quantile"]
CASES = [("weather", o) for o in ORDERS] + [(k, "by y") for k in KINDS + LOSSES]


@pytest.mark.parametrize(("seed", "case"), list(enumerate(CASES)), ids=str)
def test_any_order_ends_near_fit(seed, case):
    (kind, order), n = case, 6000
    X, y, options = table(kind, n + 1500, seed)
    test, X, y = (X[n:], y[n:]), X[:n], y[:n]
    if order in ("hottest", "by y"):
        index = np.argsort(y if order == "by y" else -X[:, ::2].sum(axis=1))
        X, y = X[index], y[index]
    elif order == "trend":
        y = y + 0.5 * y.std() * np.linspace(-1, 1, n)
    elif order == "idle":
        X, y = np.r_[0 * X[:2500], X], np.r_[0 * y[:2500], y]
    model, first = regressor(**options), 3000 * (order == "after fit")
    if first:
        model.fit(X[:first], y[:first])
    edges = np.sort(np.random.default_rng(seed).choice(len(y) - first - 1, 7, False))
    model = feed(model, X[first:], y[first:], edges + 1)

    # Under a log link a few extreme rows decide R², so the loss's own deviance judges.
    power = {"poisson": 1, "gamma": 2}.get(kind, 0)
    streamed, whole = (
        d2_tweedie_score(test[1], each.predict(test[0]), power=power)
        for each in (model, regressor(**options).fit(X, y))
    )
    assert streamed > whole - 0.05
    if kind not in LOSSES:
        assert model.loss_curve_[-1] == pytest.approx(half_mse(model, X, y), rel=0.1)
    if kind != "quantile":
        assert 0.9 < coverage(model, X, y) < 0.99
    stored = pickle.dumps(model)
    assert len(stored) < 1_500_000
    if kind != "binary":
        cells = np.concatenate([np.ravel(row) for row in X[-6000::20]])
        # The range of each column is stored, and so are a few cells.
        assert np.mean([cell.tobytes() in stored for cell in cells[::7]]) < 0.02


@pytest.mark.parametrize("n_classes", [2, 3])
def test_classifier_sorted_by_class(n_classes):
    X, y = weather(7500, 6, n_classes)
    y = np.digitize(y, np.quantile(y, np.arange(1, n_classes) / n_classes))
    model, whole = (
        NonOverlappingCNNClassifier(kernel_size=2, random_state=0) for _ in range(2)
    )
    for batch in np.split(np.argsort(y[:6000], kind="stable"), 6):
        model.partial_fit(X[batch], y[batch], classes=range(n_classes))
    test = X[6000:], y[6000:]
    assert model.score(*test) > whole.fit(X[:6000], y[:6000]).score(*test) - 0.03


@pytest.mark.parametrize("seed", range(8))
def test_rows_sorted_by_class_bring_no_needless_peak(seed):
    X, y = weather(7500, 6, 100 + seed)
    y = np.digitize(y, np.quantile(y, [0.5]))
    model = NonOverlappingCNNClassifier(kernel_size=2, random_state=seed)
    for batch in np.split(np.argsort(y[:6000], kind="stable"), 6):
        model.partial_fit(X[batch], y[batch], classes=[0, 1])
    assert model.pooling_ == ("sum",)


def test_importances_of_a_stream_of_bags():
    """y depends on the first channel alone."""
    rng = np.random.default_rng(0)
    bags = [rng.normal(size=(length, 3)) for length in rng.integers(2, 9, 4000)]
    y = [np.tanh(bag[:, 0]).sum() for bag in bags] + rng.normal(0, 0.1, 4000)
    model = regressor(2, 1).partial_fit(bags[:3000], y[:3000])
    assert model.partial_fit(bags[3000:], y[3000:]).feature_importances_[0] > 0.99


@pytest.mark.parametrize("key", ["y", "feature"])
def test_planted_kernels_from_sorted_rows(key):
    X, y, coef = planted(20_000, seed=3, noise=0.1)
    order = np.argsort(y if key == "y" else X[:, 0])
    model = feed(regressor(3, 6, "relu"), X[order], y[order], 20)
    best = recovery_error(coef, regressor(3, 6, "relu").fit(X, y).coef_)
    assert recovery_error(coef, model.coef_) < 1.3 * best


@pytest.fixture(scope="module")
def old_stream():
    """A pickle of a model that has seen 20,000 days; those days; and 2,000 more."""
    X, y = weather(22_000, 12)
    model = feed(regressor(kernel_size=2), X[:20_000], y[:20_000], 10)
    return pickle.dumps(model), (X[:20_000], y[:20_000]), (X[20_000:], y[20_000:])


def test_shifted_batch_moves_predictions_by_its_share(old_stream):
    stored, (X, y), (new_X, new_y) = old_stream
    model = pickle.loads(stored)
    before = model.predict(new_X[500:])
    model.partial_fit(new_X[:500], new_y[:500] + 50)
    shift = np.mean(model.predict(new_X[500:]) - before)
    assert shift == pytest.approx(50 * 500 / 20_500, rel=0.15)
    X, y = np.r_[X, new_X[:500]], np.r_[y, new_y[:500] + 50]
    assert model.loss_curve_[-1] == pytest.approx(half_mse(model, X, y), rel=0.05)
    assert coverage(model, X, y) > 0.94


@pytest.mark.parametrize("odd", ["target", "cell"])
def test_one_row_has_one_rows_influence(old_stream, odd):
    stored, _, (X, y) = old_stream
    row, target = X[:1].copy(), [-999.0] if odd == "target" else y[:1]
    row[0, 4] = 99999 if odd == "cell" else row[0, 4]
    assert pickle.loads(stored).partial_fit(row, target).score(X, y) > 0.975


def test_single_rows_lose_nothing(old_stream):
    stored, _, (X, y) = old_stream
    model = feed(pickle.loads(stored), X[:40], y[:40], 40)
    assert half_mse(model, X, y) < 1.02 * half_mse(pickle.loads(stored), X, y)


def test_scalar_weight_is_an_array_of_it(old_stream):
    stored, _, (X, y) = old_stream
    scalar, array = (
        pickle.loads(stored).partial_fit(X[:500], y[:500] + 50, weight)
        for weight in (1e-6, np.full(500, 1e-6))
    )
    assert_array_equal(scalar.predict(X), array.predict(X))
    assert abs(np.mean(scalar.predict(X) - pickle.loads(stored).predict(X))) < 0.05


@pytest.mark.parametrize("n_weighted", [0, 10])
def test_first_batch_with_few_weighted_rows(n_weighted):
    X, y = weather(5500, 4)
    weight = 1.0 * (np.arange(5000) < n_weighted)
    model, short = regressor(3, 2), regressor(3, 2)
    model.partial_fit(X[:5000], y[:5000], weight)
    if n_weighted:
        short.partial_fit(X[:n_weighted], y[:n_weighted])
    assert_allclose(
        *(m.partial_fit(X[5000:], y[5000:]).predict(X) for m in (model, short))
    )


@pytest.mark.parametrize("n_first", [400, 4000])
def test_alpha_may_change_between_batches(n_first):
    """A network without kernels is a ridge, whose solution is known."""
    X, y, _ = table("linear", n_first + 20, 0)
    model = regressor(0, alpha=1.0).partial_fit(X[20:], y[20:])
    model.set_params(alpha=float(len(y))).partial_fit(X[:20], y[:20])
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    slopes = np.linalg.solve(Z.T @ Z + len(y) * np.eye(20), Z.T @ y)
    assert_allclose(model.linear_coef_ * X.std(axis=0), slopes, atol=0.02)
    assert model.alpha_ == len(y)
