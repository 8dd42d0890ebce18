"""`partial_fit`."""

import pickle

import numpy as np
import pytest
from helpers import (
    ARCHITECTURES,
    demand,
    fitted_state,
    forward,
    planted,
    regressor,
    teacher,
)
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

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
    n = 500_000 if architecture == "plain" else 100_000
    X, y, coef = teacher(architecture, name, n, noise=0.1)
    whole = regressor(3, 6, name).fit(X, y)
    streamed = feed(regressor(3, 6, name), X, y, n // 10_000)
    assert recovery_error(coef, streamed.coef_) < 1.3 * recovery_error(
        coef, whole.coef_
    )
    index, _ = match_kernels(whole.coef_, streamed.coef_)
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
    X, y, _ = planted(30_000, noise=0.1)
    model = regressor(3, 6, "relu").fit(X[:n_first], y[:n_first])
    model = feed(model, X[n_first:], y[n_first:], 15)
    whole = regressor(3, 6, "relu").fit(X, y)
    assert (np.abs(model.coef_ - whole.coef_) < whole.coef_std_).all()


def test_memory_does_not_grow():
    X, y, _ = planted(60_000, noise=0.1)
    model = feed(regressor(3, 6, "relu"), X[:10_000], y[:10_000], 20)
    early = len(pickle.dumps(model))
    assert len(pickle.dumps(feed(model, X, y, 100))) < 1.02 * early < 20_000


def test_weights():
    X, y, _ = planted(40_000, noise=0.1)
    weight = np.random.default_rng(0).integers(0, 3, len(y)) * np.linspace(1, 5, len(y))
    weight[20_000:25_000] = 0
    y[weight == 0] = -100
    whole = regressor(3, 6, "relu").fit(X, y, weight)
    model = feed(regressor(3, 6, "relu"), X, y, 8, weight)
    assert (np.abs(model.coef_ - whole.coef_) < whole.coef_std_).all()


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
        lambda X, y: (np.where(X > 2, np.nan, X), y),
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
