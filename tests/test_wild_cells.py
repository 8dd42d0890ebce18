"""A huge cell may be a fault of the recorder, or the very thing that y is about."""

import dask.array as da
import numpy as np
import pytest
from helpers import classifier, forward, planted, regressor, ridge, weather
from numpy.testing import assert_allclose
from sklearn.metrics import recall_score

from sknocnn.metrics import recovery_error
from sknocnn.theory import tensor_init


def frauds(n, seed):
    """One row in 200 is positive, and has a huge amount in its first column."""
    rng = np.random.default_rng(seed)
    X, y = rng.standard_normal((n, 8)), rng.random(n) < 0.005
    X[:, 0] = np.where(y, rng.uniform(5000, 20_000, n), rng.lognormal(3, 1, n))
    return X, y


@pytest.mark.parametrize("value", [99999, -9999, 3e38, 1e300])
@pytest.mark.parametrize(("n", "count"), [(500, 1), (500, 4), (30_000, 3)])
def test_cells_that_y_ignores_do_no_harm(value, n, count):
    X, y = weather(n + 1500, 8, 5)
    clean = regressor(kernel_size=2).fit(X[:n], y[:n]).score(X[n:], y[n:])
    X[17 + np.arange(count), 3 * np.arange(count)] = value
    model = regressor(kernel_size=2).fit(X[:n], y[:n])
    assert model.score(X[n:], y[n:]) > clean - 0.02
    assert model.n_effective_ == n


def test_prediction_never_clips():
    X = np.random.default_rng(0).standard_normal((300, 4))
    y, X[0, 0] = X.sum(axis=1), 99999
    assert regressor().fit(X, y).predict([[1e5, 0, 0, 0]]) == pytest.approx(1e5, 0.01)


@pytest.mark.parametrize("seed", range(3))
def test_the_cell_that_marks_a_fraud(seed):
    model, (X, y) = classifier().fit(*frauds(3000, seed)), frauds(40_000, 99)
    assert recall_score(y, model.predict(X)) > 0.88
    assert model.score(X, y) > 0.999


def test_frauds_in_a_stream_and_on_dask():
    (X, y), (new_X, new_y) = frauds(20_000, 0), frauds(40_000, 99)
    streamed = classifier()
    for batch in np.split(np.arange(20_000), 5):
        streamed.partial_fit(X[batch], y[batch], classes=[False, True])
    for model in (streamed, classifier().fit(da.from_array(X, (6000, 8)), y)):
        assert recall_score(new_y, model.predict(new_X)) > 0.88


def storms(seed):
    rng = np.random.default_rng(seed)
    X = rng.gamma(0.5, size=(22_000, 12))
    rows = np.flatnonzero(rng.random(len(X)) < 0.01)
    X[rows, rng.integers(12, size=len(rows))] = rng.uniform(150, 300, len(rows))
    return X, np.maximum(X - 50, 0).sum(axis=1)


@pytest.mark.parametrize("seed", range(3))
def test_the_storm_that_floods(seed):
    X, y = storms(seed)
    ours, theirs = (
        model.fit(X[:2000], y[:2000]).score(X[2000:], y[2000:])
        for model in (regressor(kernel_size=1), ridge())
    )
    assert ours > max(theirs - 0.01, 0.7)


def test_storms_beside_a_faulty_recorder():
    X, y = storms(0)
    other = np.random.default_rng(1).standard_normal(len(y))
    X, y = np.c_[X, other], y + 10 * other
    X[[3, 500, 900], -1] = -9999
    model = regressor(0).fit(X[:2000], y[:2000])
    assert model.linear_coef_[-1] == pytest.approx(10, abs=1)
    assert model.score(X[2000:], y[2000:]) > 0.7


def test_spikes_in_every_bag():
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((500, 200, 1)), rng.integers(1, 4, 500)
    for steps, count in zip(X, y, strict=True):
        steps[rng.choice(200, count, replace=False)] = 100
    model = regressor().fit(list(X[:200]), y[:200])
    assert model.score(list(X[200:]), y[200:]) > 0.99


@pytest.mark.parametrize("name", ["tanh", "relu"])
@pytest.mark.parametrize("n", [2000, 30_000])
def test_a_teacher_that_reads_a_huge_cell_is_recovered(name, n):
    X, _, coef = planted(n, name)
    X[7, 2] = 500
    y = forward(X.reshape(n, 4, 6), coef, name)
    model = regressor(3, 6, name).fit(X, y)
    assert recovery_error(coef, model.coef_) < 1e-8
    assert_allclose(model.predict(X[7:8]), y[7])


def test_the_tensor_start_bears_a_wild_cell():
    X, y, coef = planted(20_000)
    clean = recovery_error(coef, tensor_init(X, y, 3, 6, "relu", random_state=0))
    X[7, 2] = 99999
    found = tensor_init(X, y, 3, 6, "relu", random_state=0)
    assert recovery_error(coef, found) < 1.5 * clean
