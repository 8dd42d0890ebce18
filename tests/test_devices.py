"""Arrays of other libraries: the truth is the NumPy fit, or the planted kernels."""

import pickle
import sys
from copy import deepcopy
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from sklearn import config_context
from sklearn.base import clone
from sklearn.utils import get_tags

from sknocnn import Activation, NonOverlappingCNNClassifier, NonOverlappingCNNRegressor
from sknocnn._data import device_rows
from sknocnn._device import Place, place, to_numpy
from sknocnn.datasets import make_planted_cnn
from sknocnn.inspection import patch_contributions, response_curve
from sknocnn.metrics import recovery_error

N_ROWS = 24_000  # Several times the subsample.
SINE = Activation("sine", np.sin, np.cos, lambda z: -np.sin(z))


def library(name):
    """What makes that library's array from NumPy's."""
    xp = pytest.importorskip(
        {"strict": "array_api_strict", "cuda": "torch"}.get(name, name)
    )
    if name == "cuda" and not xp.cuda.is_available():
        pytest.skip("There is no GPU.")
    # NumPy cannot read this device of array-api-strict by accident.
    device = xp.Device("device1") if name == "strict" else name.replace("torch", "cpu")
    options = {} if name == "cupy" else {"device": device}
    return lambda values: xp.asarray(np.array(values), **options)


@pytest.fixture(autouse=True)
def dispatch(monkeypatch):
    for name in ("_PROCESSOR_ELEMENTS", "_ACCELERATOR_ELEMENTS"):
        monkeypatch.setattr(device_rows, name, 400_000)  # Several blocks a pass.
    with config_context(array_api_dispatch=True):
        yield


@pytest.fixture(params=["strict", "torch", "cuda", "cupy"])
def move(request):
    return library(request.param)


@pytest.fixture(params=["torch", "cuda", "cupy"])
def move_to_real(request):
    return library(request.param)


def planted(activation="tanh", noise=0.1, n_rows=N_ROWS):
    options = {"n_kernels": 2, "kernel_size": 4, "n_patches": 3, "random_state": 0}
    return make_planted_cnn(n_rows, activation=activation, noise=noise, **options)


def regressor(activation="tanh", kernel_size=4, **options):
    return NonOverlappingCNNRegressor(
        2, kernel_size, activation, random_state=0, **options
    )


def example(name):
    """An estimator, X, y and weights."""
    (X, y, coef), rng = planted(), np.random.default_rng(1)
    hidden, noise = np.tanh(X.reshape(-1, 3, 4) @ coef.T), rng.normal(0, 0.1, len(X))
    model, weight = regressor(), None
    match name:
        case "weights":
            weight = rng.integers(0, 3, len(X)).astype(float)
        case "series":
            X = lfilter([0.5], [1, -0.85], X, axis=0)
            y = np.tanh(X.reshape(-1, 3, 4) @ coef.T).sum(axis=(1, 2))
            y += lfilter([1], [1, -0.9], noise)
        case "single":
            X = X.astype(np.float32)
        case "bytes":
            X = np.clip(128 + 30 * X, 0, 255).astype(np.uint8)
        case "positions":
            y = hidden.sum(axis=2) @ [1, -1, 2] + X[:, 0] + noise
            model = regressor(architecture="positional", linear=True)
        case "peak":
            y, model = hidden.max(axis=1).sum(axis=1) + noise, regressor(pooling="max")
        case "sliding":
            model = regressor(stride=3, padding=True, architecture="weighted")
        case "controls":
            level = np.repeat(rng.normal(size=(len(X), 1, 1)), 3, axis=1)
            X = np.concatenate([X.reshape(-1, 3, 4), level], axis=2)
            y, model = y + level[:, 0, 0], regressor(kernel_size=1, n_controls=1)
        case "uneven":
            y = y + 5 * noise * np.exp(X[:, 0] / 2)
        case "linear":
            y = X @ np.arange(12.0) + noise
        case "wild":
            X[5, 3] = 1e6
        case "gaps":
            X[rng.random(X.shape) < 0.01] = np.nan
        case "targets":
            y = hidden.sum(axis=1) @ [[1, 2, 0], [30, -1, 1]] + noise[:, None]
        case "counts":
            y = 1.0 * rng.poisson(np.exp(hidden.sum(axis=1) / 2))
            model = regressor(loss="poisson")
        case "levels":
            model = regressor(loss="quantile", quantile=[0.2, 0.8])
        case "poisson":
            y, model = 1.0 * rng.poisson(np.exp(y / 2)), regressor(loss=name)
        case "gamma":
            y, model = rng.gamma(20, np.exp(y / 2)), regressor(loss=name)
        case "huber" | "quantile":
            model = regressor(loss=name)
        case "erf" | "softplus" | "leaky_relu" | "squared_relu" | "sine":
            activation = SINE if name == "sine" else name
            y, model = planted(activation)[1], regressor(activation)
        case "paper":
            options = {"architecture": "plain", "alpha": 0.0, "resample": True}
            model = regressor(solver="gd", max_iter=10, **options)
        case "two classes" | "three classes" | "nine classes":
            edges = {"two": [0], "three": [-1, 1], "nine": np.linspace(-2, 2, 8)}
            y = np.digitize(y + 5 * noise, edges[name.split()[0]]) * 3
            model = NonOverlappingCNNClassifier(2, 4, random_state=0)
    return model, X, y, weight


@cache
def on_numpy(name):
    model, X, y, weight = example(name)
    return model.fit(X, y, weight)


def assert_same(found, expected, like, tolerance=2e-3):
    assert Place.of(found) == Place.of(like)
    assert to_numpy(found).dtype == expected.dtype
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    assert_allclose(to_numpy(found), expected, atol=tolerance * scale + 1e-12)


@pytest.mark.parametrize(
    "name",
    [
        *("plain", "weights", "single", "bytes", "positions", "peak", "sliding"),
        *("controls", "linear", "wild", "gaps", "poisson", "gamma", "huber"),
        *("targets", "counts", "levels", "nine classes", "uneven"),
        *("quantile", "erf", "softplus", "leaky_relu", "squared_relu", "sine"),
        *("paper", "two classes", "three classes", "series"),
    ],
)
@pytest.mark.filterwarnings("ignore:The fit did not converge within max_iter=10 ")
def test_a_fit_agrees_with_numpy(move, name):
    (model, X, y, weight), expected = example(name), on_numpy(name)
    model.fit(move(X), move(y), None if weight is None else move(weight))
    X, y, moved = X[:500], y[:500], move(X[:500])
    assert model.architecture_ == expected.architecture_
    for attribute in ("coef_", "coef_std_", "output_weights_", "feature_importances_"):
        assert_same(getattr(model, attribute), getattr(expected, attribute), moved)
    assert_allclose(model.loss_curve_[-1], expected.loss_curve_[-1], rtol=1e-5)
    assert_allclose(model.hessian_min_eig_, expected.hessian_min_eig_, rtol=1e-2)
    for method in ("predict", "transform", "predict_proba", "decision_function"):
        if hasattr(model, method):
            found = getattr(model, method)(moved)
            assert_same(found, getattr(expected, method)(X), moved)
    assert model.score(moved, move(y)) == pytest.approx(expected.score(X, y), abs=1e-4)
    if getattr(model, "loss", "quantile") != "quantile":
        std = model.predict(moved, return_std=True)[1]
        assert_same(std, expected.predict(X, return_std=True)[1], moved)
        assert_same(model.predict_interval(moved), expected.predict_interval(X), moved)


@pytest.mark.parametrize("labels", ["moved", "numbers", "text"])
def test_groups_may_be_anywhere(move, labels):
    (X, y, _), rng = planted(), np.random.default_rng(1)
    groups, weight = rng.integers(200, size=len(y)), rng.integers(0, 2, len(y))
    X[:, ::4], y = rng.normal(size=(200, 3))[groups], y + rng.normal(size=200)[groups]
    expected = regressor().fit(X, y, weight, groups)
    given = {"moved": move(groups), "numbers": groups, "text": groups.astype(str)}
    model = regressor().fit(move(X), move(y), move(weight), given[labels])
    assert expected.n_effective_ < weight.sum() / 4
    assert model.n_effective_ == pytest.approx(expected.n_effective_, rel=1e-2)
    assert_same(
        model.predict(move(X[:99])), expected.predict(X[:99]), move(X[:1]), 0.01
    )


def test_a_matrix_free_fit_agrees_with_numpy(move, monkeypatch):
    for module in list(sys.modules.values()):
        for name in {"QUICK_SIDE", "DENSE_SIDE"} & set(getattr(module, "__dict__", ())):
            monkeypatch.setattr(module, name, 20)
    X, y, _ = make_planted_cnn(
        N_ROWS, n_kernels=2, kernel_size=20, n_patches=2, noise=0.1, random_state=0
    )
    model, moved = regressor("squared_relu", 20), move(X[:100])
    expected = clone(model).fit(X, y)
    model.fit(move(X), y)
    assert model._state["model"]["hessian"] is None
    assert model.hessian_min_eig_ == pytest.approx(expected.hessian_min_eig_, rel=1e-2)
    found = model.predict(moved, return_std=True)[1]
    assert_same(found, expected.predict(X[:100], return_std=True)[1], moved)


@pytest.mark.parametrize("name", ["targets", "poisson"])
def test_fewer_rows_than_parameters_give_the_same_spread(move, name):
    model, X, y, _ = example(name)
    model.set_params(n_kernels=12, architecture="positional").fit(X[:25], y[:25])
    X, moved = X[25:99], move(X[25:99])
    assert_same(model.transform(moved), model.transform(X), moved, 1e-9)
    assert_same(model.predict_interval(moved), model.predict_interval(X), moved, 1e-6)


def test_noiseless_kernels_come_back_exactly(move):
    X, y, coef = planted("relu", noise=0)
    model = regressor("relu").fit(move(X), move(y))
    assert recovery_error(coef, to_numpy(model.coef_)) < 1e-9


@pytest.mark.parametrize(
    "name", ["weights", "positions", "peak", "controls", "poisson", "three classes"]
)
def test_only_the_subsample_and_the_parameters_travel(move, name, monkeypatch):
    model, *data = example(name)
    rng = np.random.default_rng(0)
    X, y, weight = (a if a is None else np.concatenate([a] * 8) for a in data)
    X[:, 0, ...].flat[:: X[0, 0].size] += rng.normal(0, 1e-3, len(X))  # No repeats.
    X, y, weight = (a if a is None else move(a) for a in (X, y, weight))
    moved = SimpleNamespace(down=0, up=0)

    def fetch(native, fetch=place._fetch):
        values = fetch(native)
        moved.down += values.size
        return values

    def put(self, values, put=Place.put):
        moved.up += 0 if place.is_foreign(values) else np.size(values)
        return put(self, values)

    monkeypatch.setattr(device_rows, "_PROCESSOR_ELEMENTS", 10**8)
    monkeypatch.setattr(device_rows, "_ACCELERATOR_ELEMENTS", 10**8)
    monkeypatch.setattr(place, "_fetch", fetch)
    monkeypatch.setattr(Place, "put", put)
    model.fit(X, y, weight)
    subsample = 15_000 * (np.prod(X.shape[1:]) + 6)
    assert 0 < moved.down < subsample < np.prod(X.shape) / 8
    moved.down = 0
    model.transform(X), model.score(X, y), model.predict(X)
    if hasattr(model, "loss"):
        model.predict(X, return_std=True)
    assert 0 < moved.down < 1000
    assert moved.up < X.shape[0] / 4


def test_a_stream_agrees_with_numpy(move):
    X, y, _ = planted()
    found, expected = regressor(), regressor()
    for rows in (slice(500), slice(500, 4000), slice(4000, N_ROWS)):
        found.partial_fit(move(X[rows]), move(y[rows]))
        expected.partial_fit(X[rows], y[rows])
    assert_same(found.coef_, expected.coef_, move(X[:1]))


def test_a_pickle_opens_as_a_numpy_model(move):
    X, y, _ = planted(n_rows=500)
    model = regressor().fit(move(X), move(y))
    model = clone(model).set_params(init=to_numpy(model.coef_)).fit(move(X), y)
    stored, predicted = pickle.dumps(model), model.predict(move(X))
    assert not any(name in stored for name in (b"torch", b"cupy", b"array_api"))
    opened = pickle.loads(stored)
    assert type(opened.coef_) is np.ndarray
    assert_same(predicted, opened.predict(X), move(X), 1e-12)
    assert_same(opened.predict(move(X)), opened.predict(X), move(X), 1e-12)
    assert (
        Place.of(deepcopy(model).coef_) == Place.of(model.coef_) == Place.of(predicted)
    )


def test_text_labels_stay_on_the_host(move):
    X, y, _ = planted(n_rows=500)
    labels = np.where(y > 0, "high", "low")
    model = NonOverlappingCNNClassifier(2, 4, random_state=0).fit(move(X), labels)
    accuracy = np.mean(model.predict(move(X)) == labels)
    assert 0.9 < accuracy == pytest.approx(model.score(move(X), labels))


def test_inspection_gives_numpy(move_to_real):
    X, y, _ = planted(n_rows=500)
    model = regressor().fit(moved := move_to_real(X), y)
    parts = patch_contributions(model, moved)
    assert_same(model.predict(moved), parts.baseline + parts.patches.sum(axis=1), moved)
    expected = response_curve(regressor().fit(X, y), X, 0).effect
    assert_allclose(response_curve(model, moved, 0).effect, expected, atol=1e-4)


def test_a_device_without_double_precision():
    xp = pytest.importorskip("array_api_strict", "2.6")
    X, y, _ = planted(n_rows=500)
    X = X.astype(np.float32)
    moved = xp.asarray(X, device=xp.Device("no_float64"))
    model, expected = regressor().fit(moved, y), regressor().fit(X, y)
    assert_same(model.coef_, expected.coef_.astype(np.float32), moved, 1e-6)
    assert_same(model.predict(moved), expected.predict(X).astype(X.dtype), moved, 1e-5)


def test_tensors_are_numpy_to_us_without_the_dispatch():
    X, y, _ = planted(n_rows=500)
    move = library("torch")
    with config_context(array_api_dispatch=False):
        model = regressor().fit(move(X), move(y))
        assert type(model.coef_) is type(model.predict(move(X))) is np.ndarray


def test_half_precision_and_gradients():
    X, y, coef = planted(n_rows=2000)
    move = library("torch")
    model = regressor().fit(move(X).bfloat16().requires_grad_(), move(y))
    assert recovery_error(coef, to_numpy(model.coef_)) < 0.05


def test_bad_input_is_named(move):
    X, y, _ = planted(n_rows=100)
    spoilt = np.where(np.arange(100) == 7, np.inf, 1)
    for arguments, message in (
        ((move(X * spoilt[:, None]), y), "X contains infinity"),
        ((move(X), move(y * spoilt)), "y contains infinity"),
        ((move(X), y, move(-np.ones(100))), "Negative values in sample_weight"),
        ((move(X), move(y[1:])), "inconsistent numbers of samples"),
        ((move(X[:0]), move(y[:0])), "0 samples"),
        ((move(X[:, 0]), y), "Reshape your data"),
        ((move(X + 1j), y), "Complex data"),
        (([move(X[:3]), move(X[:5])], y[:2]), "Bags on a device"),
    ):
        with pytest.raises((ValueError, TypeError), match=message):
            regressor().fit(*arguments)
    with pytest.raises(ValueError, match="continuous"):
        NonOverlappingCNNClassifier().fit(move(X), move(y))
    with pytest.raises(ValueError, match=r"score\(\) must use the same namespace"):
        regressor().fit(move(X), y).score(X, y)


def test_the_tag_brings_scikit_learns_checks():
    for kind in (NonOverlappingCNNRegressor, NonOverlappingCNNClassifier):
        assert get_tags(kind()).array_api_support
