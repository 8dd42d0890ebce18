"""Large models: the matrix-free pieces against dense ones, wide tables, and limits."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from helpers import planted, regressor, teacher
from numpy.testing import assert_allclose
from scipy import linalg
from sklearn import config_context

from sknocnn import NonOverlappingCNNClassifier
from sknocnn._estimators.shapes import make_layout
from sknocnn._fit import finish, last_pass, limits
from sknocnn._inference.least_eigenvalue import least_eigenvalue
from sknocnn._model.batch import Batch
from sknocnn._model.frame import identity_frame
from sknocnn._model.losses import Fisher
from sknocnn._model.network import blank_network
from sknocnn._optim import products
from sknocnn.activations import get_activation
from sknocnn.metrics import recovery_error


@pytest.fixture
def matrix_free(monkeypatch):
    """Calling it makes every later network count as large."""

    def switch():
        for module in (products, finish, last_pass):
            monkeypatch.setattr(module, "DENSE_SIDE", 0)

    return switch


def curvatures(terms, n_outputs=1, n=200, k=7, r=4, t=3):
    """By products, with the weighted Jacobian that it stands for, and fresh lines."""
    rng = np.random.default_rng(0)
    frame = identity_frame(make_layout((r * k,), k))
    kernels = rng.standard_normal((t, k + 1)) / k**0.5
    network = blank_network(frame, get_activation("tanh"), kernels, terms, n_outputs)
    weights = rng.uniform(1, 2, len(network.parameters) - kernels.size)
    network = network.with_parameters(np.r_[kernels.ravel(), weights])
    *runs, fresh = (
        network.forward(Batch(frame, X)) for X in rng.normal(size=(3, n // 2, r * k))
    )
    contrasts = linalg.helmert(n_outputs + 1)
    weights = rng.uniform(1, 3, (n, n_outputs + 1)) / n
    fishers = [Fisher(half, contrasts) for half in np.split(weights, 2)]
    parts = list(map(products.linearised, [network] * 2, runs, fishers))
    jacobian = np.vstack([network.jacobian(run) for run in runs])
    matrices = [np.diag(w) - np.outer(w, w) / w.sum() for w in weights]
    own = jacobian, contrasts @ np.array(matrices) @ contrasts.T
    lines = np.vstack(np.linalg.cholesky(own[1], upper=True) @ jacobian)
    return products.ByProducts(network, parts, n), lines, own, network.jacobian(fresh)


@pytest.mark.parametrize("n_outputs", [1, 3])
@pytest.mark.parametrize("terms", [["sum"], ["sum", "max", "trend", "columns"]])
def test_products_and_solves_match_the_dense_matrix(terms, n_outputs):
    curvature, lines, *_ = curvatures(terms, n_outputs)
    dense, shift = lines.T @ lines, np.linspace(0.01, 0.1, lines.shape[1])
    right = np.random.default_rng(1).standard_normal((len(dense), 3))
    assert_allclose(curvature.dense(), dense, atol=1e-10)
    assert_allclose(curvature.matvec(right[:, 0]), dense @ right[:, 0], atol=1e-10)
    assert_allclose((curvature * 3).matvec(right.T), 3 * right.T @ dense, atol=1e-10)
    dense += np.diag(shift)
    exact = np.linalg.solve(dense, right)
    error = curvature.inverse(shift).solve(right) - exact
    assert (np.diag(error.T @ dense @ error) < 0.01 * np.diag(exact.T @ right)).all()


def test_summary_inverts_its_own_matrix():
    summary = curvatures(["sum", "max"], 2)[0].summary
    dense = summary.dense()
    assert_allclose(summary.diagonal(), dense.diagonal())
    inverse = summary.inverse(np.full(len(dense), 0.1)).solve(np.eye(len(dense)))
    assert_allclose(inverse, np.linalg.inv(dense + 0.1 * np.eye(len(dense))), atol=1e-7)


@pytest.mark.parametrize(("n", "ridge"), [(3000, 1e-4), (600, 1e-3), (200, 0.3)])
def test_summary_gives_the_samples_leverages(n, ridge):
    """With ten rows a parameter, with two, and with fewer rows than parameters."""
    curvature, lines, own, fresh = curvatures(["sum"], n=n, k=100, r=2)
    gram = lines.T @ lines
    exact = np.linalg.inv(gram + ridge * np.eye(len(gram)))
    inverse = curvature.inverse(np.full(len(gram), ridge))
    assert_allclose(inverse.determined().sum(), np.trace(exact @ gram), rtol=0.05)
    for found, stack in (
        (inverse.own_covariances(*own), own[0]),
        (inverse.covariances(fresh), fresh),
    ):
        ratios = found / (stack @ exact @ stack.swapaxes(1, 2))
        assert 0.9 < np.median(ratios) < 1.1
        assert np.log(ratios).std() < 0.2


@pytest.mark.parametrize("shift", [0, 0.5])
def test_least_eigenvalue_at_the_edge_of_a_cluster(shift):
    lines = np.random.default_rng(0).standard_normal((2000, 400))
    matrix = lines.T @ lines / 2000 - shift * np.eye(400)
    found = least_eigenvalue(lambda v: v @ matrix, lambda v: v, 400)
    assert_allclose(found, np.linalg.eigvalsh(matrix)[0], rtol=1e-4)


@pytest.mark.parametrize(
    ("architecture", "activation", "loss"),
    [
        ("plain", "relu", "squared_error"),
        ("weighted", "tanh", "huber"),
        ("positional", "squared_relu", "squared_error"),
    ],
)
def test_iterative_hessian_matches_the_dense_one(
    monkeypatch, architecture, activation, loss
):
    X, y, _ = teacher(architecture, activation, 2000, noise=0.1, k=20, r=2)
    X = (X + 0.1 * (architecture != "plain")) * np.tile(np.geomspace(0.3, 3, 20), 2)
    options = {"architecture": architecture, "loss": loss}
    dense = regressor(3, 20, activation, **options).fit(X, y)
    monkeypatch.setattr(last_pass, "DENSE_SIDE", 0)
    large = regressor(3, 20, activation, **options).fit(X, y)
    assert large._state["model"]["hessian"] is None
    assert_allclose(large.hessian_min_eig_, dense.hessian_min_eig_, rtol=1e-4)


@pytest.mark.parametrize("n", [2000, 20_000])
@pytest.mark.parametrize("architecture", ["plain", "weighted"])
def test_matrix_free_fit_matches_the_dense_one(matrix_free, architecture, n):
    X, y, coef = teacher(architecture, "relu", n + 200, noise=0.1, k=40, r=2)
    dense = regressor(3, 40, "relu").fit(X[:n], y[:n])
    matrix_free()
    large = regressor(3, 40, "relu").fit(X[:n], y[:n])
    stored = pickle.dumps(large)
    large = pickle.loads(stored)
    assert large.architecture_ == architecture
    assert len(stored) < len(pickle.dumps(dense)) - 120**2 * 8
    assert recovery_error(coef, large.coef_) < 1.2 * recovery_error(coef, dense.coef_)
    assert_allclose(np.sort(large.coef_std_, None), np.sort(dense.coef_std_, None), 0.2)
    stds = [model.predict(X[n:], return_std=True)[1] for model in (large, dense)]
    assert_allclose(*stds, rtol=0.05)
    assert large.partial_fit(X[n:], y[n:]).score(X, y) > 0.98


@pytest.mark.parametrize("library", ["dask.array", "torch", "array_api_strict"])
def test_iterative_hessian_reads_other_arrays(matrix_free, library):
    xp = pytest.importorskip(library)
    X, y, _ = planted(12_000, "tanh", k=20, r=2, noise=0.1)
    dense = regressor(3, 20).fit(X, y)
    matrix_free()
    with config_context(array_api_dispatch=library != "dask.array"):
        large = regressor(3, 20).fit(xp.asarray(X), xp.asarray(y))
    assert_allclose(large.hessian_min_eig_, dense.hessian_min_eig_, rtol=0.01)


def test_matrix_free_fit_is_exact_without_noise(matrix_free):
    matrix_free()
    X, y, coef = planted(2000, k=40, r=2)
    assert recovery_error(coef, regressor(3, 40, "relu").fit(X, y).coef_) < 1e-8


def test_matrix_free_classes_on_bags(matrix_free):
    rng = np.random.default_rng(0)
    bags = [rng.standard_normal((rng.integers(1, 4), 30)) for _ in range(1200)]
    y = np.array([np.abs(bag[:, :3]).sum(axis=0).argmax() for bag in bags])
    model = NonOverlappingCNNClassifier(3, activation="quadratic", random_state=0)
    dense = model.fit(bags[:800], y[:800]).score(bags[800:], y[800:])
    matrix_free()
    large = model.fit(bags[:800], y[:800]).score(bags[800:], y[800:])
    assert large > max(dense - 0.05, 0.6)


@pytest.mark.parametrize("linear", ["auto", True])
def test_slopes_past_their_limit_are_refused(monkeypatch, linear):
    monkeypatch.setattr(limits, "MAX_SLOPES", 20)
    X = np.random.default_rng(0).standard_normal((200, 24))
    with pytest.raises(ValueError, match=r"24 slopes, on 200 rows.*linear=False"):
        regressor(1, 6, linear=linear).fit(X, X[:, 0])
    assert regressor(1, 6, linear=False).fit(X, X[:, 0]).score(X, X[:, 0]) > 0.9


CAPPED = """
import resource, numpy as np
from sknocnn import NonOverlappingCNNRegressor as Regressor
from sknocnn.datasets import make_planted_cnn
from sknocnn.metrics import recovery_error

def attempt(method, n_rows, n_columns):
    X = np.random.default_rng(0).standard_normal((min(n_rows, 100), n_columns))
    X = X if n_rows <= 100 else np.broadcast_to(X[0], (n_rows, n_columns))
    try:
        print(method(X, X[:, 0]).predict(X).shape)
    except ValueError as error:
        print(error)

resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
attempt(Regressor().fit, 50, 20_000)
attempt(Regressor(0).fit, 50, 20_000)
attempt(Regressor(100).fit, 50, 1000)
attempt(Regressor(12, 1, architecture="positional").fit, 50, 1000)
attempt(Regressor().partial_fit, 50, 1000)
attempt(Regressor(12, 1000, stride=1).fit, 500, 2000)
attempt(Regressor().fit, 100, 1200)
attempt(Regressor(2, 1).fit, 30, 20_000)
X, y, coef = make_planted_cnn(
    20_000, n_kernels=13, kernel_size=200, n_patches=1, activation="relu", noise=0.05,
    random_state=0,
)
model = Regressor(13, 200, "relu", architecture="plain", random_state=0).fit(X, y)
print(recovery_error(coef, model.coef_) < 0.05, model.hessian_min_eig_ > 0)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_DATA is Linux's")
def test_large_models_are_fitted_or_refused_under_a_memory_cap():
    serial = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    result = subprocess.run(
        [sys.executable, "-c", CAPPED],
        capture_output=True,
        text=True,
        env=os.environ | serial,  # Each thread's buffers count toward the cap.
    )
    assert result.returncode == 0, result.stderr
    expected = [
        "20,000 features is past the limit of 5,000",
        "20,000 features is past the limit of 5,000",
        "parameters, past the limit of 64,000",
        "12,000 output weights, past the limit of 5,000",
        "limit of 5,000 for partial_fit",
        "must hold 500 rows in memory",
        "(100,)",
        "(30,)",
        "True True",
    ]
    for line, words in zip(result.stdout.splitlines(), expected, strict=True):
        assert words in line
