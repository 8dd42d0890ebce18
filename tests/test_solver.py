"""The solver, the curvature, the penalty and the held-out estimate, each on its own."""

from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import pytest
from layouts import observe
from numpy.testing import assert_allclose
from scipy import optimize
from sklearn.linear_model import BayesianRidge, Ridge
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

from sknocnn._data.rows import Block
from sknocnn._data.sample import Sample, Worth
from sknocnn._estimators.shapes import make_layout
from sknocnn._inference.held_out import estimate_held_out
from sknocnn._inference.ridge_path import ALPHAS, best_ridge
from sknocnn._model.batch import Batch
from sknocnn._model.frame import identity_frame
from sknocnn._model.losses import LOSSES, LogLoss
from sknocnn._model.network import blank_network
from sknocnn._optim.curvature import ByParameters, ByRows, from_rows
from sknocnn._optim.gauss_newton import (
    Stopping,
    _is_worth_following,
    anticipated,
    minimise,
)
from sknocnn._optim.objective import Chunk, HeldRows, MeanLoss
from sknocnn._optim.penalty import make_penalty
from sknocnn._optim.quasi_newton import polished
from sknocnn.activations import get_activation

TIGHT = Stopping(max_iter=500, tol=1e-14)


@dataclass
class Task:
    """A network, and rows in its own coordinates."""

    network: object
    loss: object
    X: np.ndarray
    y: np.ndarray

    @property
    def rows(self):
        n = len(self.X)
        chunk = Chunk(Batch(self.network.frame, self.X), self.y, np.full(n, 1 / n))
        return HeldRows([chunk], self.loss, n, n, np.float64)

    def solve(self, alpha, stopping=TIGHT, **options):
        network, penalty = self.network, make_penalty(self.network, alpha, 1.0)
        objective = MeanLoss(network, self.rows)
        return minimise(objective, network.parameters, penalty, stopping, **options)

    def raw(self, parameters):
        return self.rows.stack(self.network.with_parameters(parameters).predict)


def make_task(target, n, width, n_kernels=0):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, width))
    y = observe(target, np.tanh(X[:, ::2] - X[:, 1::2])[:, :3].sum(axis=1) / 2, rng)
    if target in LOSSES:
        loss, y = LOSSES[target](), 1.0 * y[:, None]
    else:
        loss, y = LogLoss(n_classes=y.max() + 1), np.eye(y.max() + 1)[y]
    loss = loss.null_fit(y, np.full(n, 1 / n), np.ptp(y, axis=0))
    network = blank_network(
        identity_frame(make_layout((width,), 2)),
        get_activation("tanh"),
        np.tile([0.5, -0.3, 0], (n_kernels, 1)),
        ["sum" if n_kernels else "columns"],
        len(loss.contrasts),
    )
    return Task(network, loss, X, loss.standardise(y))


@pytest.mark.parametrize("n_rows", [4, 30])
@pytest.mark.parametrize("hold", [ByRows, lambda rows: ByParameters(rows.T @ rows)])
def test_curvature_by_rows_and_by_parameters(n_rows, hold):
    rng = np.random.default_rng(0)
    rows, stack = rng.standard_normal((n_rows, 9)), rng.standard_normal((5, 2, 9))
    shift, vector = rng.uniform(0.1, 3, 9), stack[0, 0]
    matrix, curvature = rows.T @ rows, hold(rows)
    assert_allclose(curvature.diagonal(), matrix.diagonal())
    assert_allclose(curvature.matvec(vector), matrix @ vector)
    assert_allclose(curvature.dense(slice(2, 5)), matrix[2:5, 2:5])
    assert_allclose((curvature * 2 + from_rows(rows[:1]) * 0).dense(), 2 * matrix)
    assert_allclose((hold(rows[:2]) + hold(rows[2:])).dense(), matrix)

    inverse, expected = curvature.inverse(shift), np.linalg.inv(matrix + np.diag(shift))
    assert_allclose(inverse.solve(vector), expected @ vector, atol=1e-6)
    assert_allclose(inverse.solve(stack[0].T), expected @ stack[0].T, atol=1e-6)
    assert_allclose(inverse.determined(), (expected @ matrix).diagonal(), atol=1e-6)
    covariances = stack @ expected @ stack.swapaxes(1, 2)
    assert_allclose(inverse.covariances(stack), covariances, atol=1e-5)


@pytest.mark.parametrize("target", ["squared_error", "huber", "gamma", "multiclass"])
@pytest.mark.parametrize("shape", [(100, 6, 1), (100, 6, 0), (15, 30, 0)])
def test_the_solver_finds_scipys_minimum(target, shape):
    task = make_task(target, *shape)
    found = task.solve(2.0)

    def penalised(point):
        ridge = found.penalty.strengths @ point**2 / 2
        return task.loss.deviance(task.raw(point), task.y).sum() + ridge

    best = optimize.minimize(penalised, task.network.parameters)
    assert found.converged
    assert penalised(found.parameters) == pytest.approx(best.fun, abs=1e-6)
    assert_allclose(found.parameters, best.x, atol=1e-3)


def test_steps_go_down_and_can_be_cut_short():
    task = make_task("squared_error", 100, 6, 1)
    losses = task.solve(0.0).losses
    assert len(losses) > 4
    assert (np.diff(losses) < 0).all()
    for short in (
        task.solve(0.0, TIGHT._replace(max_iter=3)),
        task.solve(0.0, observe=lambda _, loss: loss <= losses[2]),
    ):
        assert short.losses == losses[:3]
        assert not short.converged


def test_the_evidence_rule_is_bayesian_ridges():
    task = make_task("squared_error", 120, 30)
    found = task.solve(None)
    peer = BayesianRidge(tol=1e-10).fit(task.X, task.y[:, 0])
    slopes = task.network.slices["columns"]
    assert_allclose(
        found.penalty.strengths[slopes], peer.lambda_ / peer.alpha_, rtol=0.2
    )
    assert_allclose(found.parameters[slopes], peer.coef_, atol=0.02)


def test_a_fixed_penalty_stays_and_a_tuned_one_vanishes_with_the_noise():
    task = make_task("squared_error", 60, 6)
    assert (
        task.solve(3.0).penalty.strengths[task.network.slices["columns"]] == 3
    ).all()
    exact = replace(task, y=task.X[:, :1] - task.X[:, 1:2]).solve(None)
    assert exact.penalty.strengths.max() < 1e-12
    assert exact.local.loss < 1e-24


@pytest.mark.parametrize(
    ("target", "shape", "tolerance"),
    [
        ("squared_error", (40, 6), 1e-5),
        ("squared_error", (15, 30), 1e-5),
        # Here one step only approximates, but should go most of the way, and
        # half of it where a fifth of the rows go at once.
        ("squared_error", (60, 6, 1), 1 / 3),
        ("poisson", (60, 6), 1 / 3),
        ("multiclass", (60, 6), 1 / 3),
    ],
)
@pytest.mark.parametrize("sizes", [[1], [1, 2, 3], [20]], ids=str)
def test_held_out_estimate_against_refits(target, shape, tolerance, sizes):
    """Clusters of 20 rows outnumber the parameters of a narrow task."""
    task, n = make_task(target, *shape), shape[0]
    sample = clustered(task.X, task.y, np.minimum(sizes, n // 5))
    found = task.solve(2.0)
    task.network = task.network.with_parameters(found.parameters)
    ridge = found.penalty.strengths / n
    estimate = estimate_held_out(
        task.network,
        found.local.curvature.inverse(ridge),
        found.local.gradient + ridge * found.parameters,
        task.rows,
        sample if max(sizes) > 1 else replace(sample, clusters=None),
    )
    refits = np.empty_like(estimate.raw)
    for is_out in sample.clusters == np.unique(sample.clusters)[:, None]:
        others = replace(task, X=task.X[~is_out], y=task.y[~is_out])
        refits[is_out] = task.raw(others.solve(2.0).parameters)[is_out]
    shift = np.linalg.norm(refits - task.raw(found.parameters))
    tolerance *= 1.5 if max(sizes) > 3 else 1
    assert np.linalg.norm(estimate.raw - refits) < tolerance * shift


def clustered(X, y, sizes):
    """The rows as a sample, in scattered clusters whose sizes take turns."""
    n, rng = len(y), np.random.default_rng(0)
    clusters = rng.permutation(np.arange(n).repeat(np.resize(sizes, n))[:n])
    rows = np.ones(n), np.zeros(n, bool), np.arange(n), clusters
    return Sample(Block(X, y), *rows, Worth(n), n, n, is_whole=True)


@pytest.mark.parametrize("width", [5, 90])
@pytest.mark.parametrize("sizes", [[1], [2, 7], [15]], ids=str)
def test_the_ridge_path_is_scikit_learns_search_by_groups(width, sizes):
    rng = np.random.default_rng(width)
    X = rng.standard_normal((60, width)) + rng.standard_normal((60, 1))
    y = 0.6 * X.mean(axis=1, keepdims=True) + 0.4 * rng.standard_normal((60, 1))
    sample = clustered(X, y, sizes)
    alpha, error, _ = best_ridge(X, np.ones((60, 1)), y, sample.shares, sample)
    folds = {"groups": sample.clusters, "cv": LeaveOneGroupOut()}
    errors = [
        np.mean((cross_val_predict(Ridge(each), X, y[:, 0], **folds) - y[:, 0]) ** 2)
        for each in alpha * (ALPHAS[1] / ALPHAS[0]) ** np.array([0, -1, 1])
    ]
    assert error == pytest.approx(errors[0], rel=1e-6)
    assert np.argmin(errors) == 0


def test_the_ridge_settles_on_the_quadratic_with_no_further_pass():
    task = make_task("squared_error", 120, 30)
    start = task.solve(None, TIGHT._replace(max_iter=0), damping=1e-12)
    rowless = SimpleNamespace(n_effective=120)
    firm = replace(make_penalty(task.network, None, 1), precisions={"columns": 300.0})
    found = anticipated(rowless, replace(start, penalty=firm))
    peer = BayesianRidge(tol=1e-10).fit(task.X, task.y[:, 0])
    slopes = found.penalty.strengths[task.network.slices["columns"]]
    assert_allclose(slopes, peer.lambda_ / peer.alpha_, rtol=0.5)


@pytest.mark.parametrize(
    ("n", "valley_tol", "follows"), [(100, 0, True), (100, 1e-3, False), (3, 0, False)]
)
def test_only_wanted_and_identified_kernels_follow_a_valley(n, valley_tol, follows):
    task = make_task("squared_error", n, 6, 1)
    state = task.solve(1e-3, TIGHT._replace(max_iter=20))
    objective, stopping = (
        MeanLoss(task.network, task.rows),
        TIGHT._replace(valley_tol=valley_tol),
    )
    assert _is_worth_following(objective, state, stopping) == follows


def test_quasi_newton_steps_end_once_they_gain_too_little():
    task = make_task("squared_error", 100, 30, 1)
    start, objective = (
        task.solve(0.0, TIGHT._replace(max_iter=0)),
        MeanLoss(task.network, task.rows),
    )
    loose, tight = (polished(objective, start, 5000, tol, None) for tol in (0.1, 1e-9))
    assert loose.converged and len(loose.losses) < len(tight.losses)
    assert loose.local.loss < 1.1 * tight.local.loss
