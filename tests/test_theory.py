"""The paper's quantities and experiments."""

import numpy as np
import pytest
from consistency import slope, start_errors
from helpers import (
    FUNCTIONS,
    IDENTIFIABLE,
    finite_difference_hessian,
    forward,
    planted,
    regressor,
)
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

from sknocnn import theory
from sknocnn.datasets import make_planted_cnn
from sknocnn.metrics import match_kernels, recovery_error

PAPER = {"k": 5, "r": 2, "t": 2}
BARE = {"solver": "gd", "architecture": "plain", "alpha": 0}


def test_planted_data_follow_the_paper():
    X, y, coef = planted(500, "erf", t=3, condition_number=5)
    assert_allclose(y, forward(X.reshape(500, 4, 6), coef, "erf"), atol=1e-13)
    assert_allclose(theory.condition_numbers(coef), (5, 15))
    assert theory.condition_numbers([[1, 1], [2, 2]]) == (np.inf, np.inf)
    noisy = planted(500, "erf", t=3, condition_number=5, noise=0.2)[1]
    assert (noisy - y).std() / y.std() == pytest.approx(0.2, rel=0.1)


@pytest.mark.parametrize("name", IDENTIFIABLE)
def test_least_curvature_is_positive_and_tends_to_the_population(name):
    def gap(n, seed):
        X, y, coef = planted(n, name, seed, **PAPER)
        least = regressor(2, 5, name).fit(X, y).hessian_min_eig_
        assert least > 0
        return abs(
            least / np.linalg.eigvalsh(theory.population_hessian(coef, 2, name))[0] - 1
        )

    few, many = (np.mean([gap(n, seed) for seed in range(3)]) for n in (300, 60_000))
    assert many < min(0.03, few / 2)


def test_quadratic_has_no_least_curvature():
    X, y, coef = planted(1000, "quadratic", **PAPER)
    model = regressor(2, 5, "quadratic").fit(X, y)
    assert abs(model.hessian_min_eig_) < 1e-10
    assert_allclose(model.coef_.T @ model.coef_, coef.T @ coef, atol=1e-10)
    assert np.isinf(model.coef_std_).all()


@pytest.mark.parametrize("name", IDENTIFIABLE)
def test_tensor_start_is_close_and_improves_with_rows(name):
    def errors(n, seed):
        X, y, coef = planted(n, name, seed, k=12, r=6, t=4)
        start = regressor(4, 12, name).fit(X, y).init_coef_
        alone = theory.tensor_init(X, y, 4, 12, name)
        return recovery_error(coef, start), recovery_error(coef, alone)

    few, many = (
        np.array([errors(n, seed) for seed in range(3)]) for n in (1500, 20_000)
    )
    assert many.min() > 1e-3, "no descent has happened yet"
    assert many.max() < 0.3
    assert (many.mean(axis=0) < few.mean(axis=0)).all()


@pytest.mark.parametrize("name", IDENTIFIABLE)
def test_tensor_start_follows_the_root_of_the_rows(name):
    sizes = [2000, 200_000]
    errors = start_errors(name, sizes, range(4))
    assert slope(sizes, errors) == pytest.approx(-0.5, abs=0.15)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_gd_is_the_papers_update(name):
    X, y, coef = planted(200, name, **PAPER)
    patches, start = X.reshape(200, 2, 5), coef + 0.3
    expected, path = start, [start]
    for _ in range(3):
        z = patches @ expected.T
        slopes = (FUNCTIONS[name](z + 1e-7) - FUNCTIONS[name](z - 1e-7)) / 2e-7
        error = forward(patches, expected, name) - y
        expected = (
            expected - 0.01 * np.einsum("n,nij,nik->jk", error, slopes, patches) / 200
        )
        path.append(expected)
    model = regressor(2, 5, name, init=start, learning_rate=0.01, max_iter=3, **BARE)
    with pytest.warns(ConvergenceWarning, match="learning_rate"):
        model.fit(X, y)
    assert recovery_error(expected, model.coef_) < 1e-8
    order = match_kernels(expected, model.coef_)[0]
    assert_allclose(model.coef_path_[:, order], path, atol=1e-8)
    assert_allclose(model.init_coef_[order], start, atol=1e-12)
    assert_allclose(model.coef_path_[-1], model.coef_)


@pytest.mark.parametrize("solver", ["gd", "preconditioned"])
@pytest.mark.parametrize("name", ["squared_relu", "tanh"])
def test_a_given_start_is_used_as_given(solver, name):
    X, y, coef = planted(1000, name, **PAPER)
    model = regressor(2, 5, name, init=1.2 * coef + 0.1, solver=solver).fit(X, y)
    assert recovery_error(1.2 * coef + 0.1, model.init_coef_) < 1e-12
    assert hasattr(model, "coef_path_") == (solver == "gd")


@pytest.mark.parametrize("seed", range(3))
def test_papers_convergence_experiment(seed):
    X, y, coef = planted(1000, "squared_relu", **PAPER)
    options = {"init": "random", "learning_rate": 0.01, "random_state": seed}
    model = regressor(2, 5, "squared_relu", **options, **BARE).fit(X, y)
    assert recovery_error(coef, model.coef_) < 1e-10

    losses = np.array(model.loss_curve_)
    rates = np.diff(np.log(losses[(losses < 1e-12) & (losses > 1e-22)]))
    # A linear rate, and the one that the least curvature predicts.
    assert_allclose(rates, 2 * np.log(1 - 0.01 * model.hessian_min_eig_), rtol=0.2)


def test_gd_with_resampling_and_its_own_learning_rate():
    X, y, coef = planted(20_000, "squared_relu", **PAPER)
    fresh, reused = (
        regressor(2, 5, "squared_relu", resample=resample, **BARE).fit(X, y)
        for resample in (True, False)
    )
    assert recovery_error(coef, fresh.coef_) < 1e-10
    assert (np.diff(reused.loss_curve_[:100]) < 0).all()
    assert (np.diff(fresh.loss_curve_[:100]) > 0).any(), "each block has its own loss"


def test_gd_with_everything_else_on_auto():
    X, y, coef = planted(1000, "relu", **PAPER)
    assert (
        recovery_error(coef, regressor(2, 5, "relu", solver="gd").fit(X, y).coef_)
        < 1e-8
    )


def overlapping_teacher(n, **options):
    X, y, coef = make_planted_cnn(
        n, n_patches=5, stride=2, activation="tanh", random_state=0, **options
    )
    return X, y, coef, np.stack([X[:, i : i + 5] for i in range(0, 9, 2)], axis=1)


def test_a_teacher_takes_kernels_weights_biases_and_a_stride():
    rng = np.random.default_rng(0)
    given, weights = rng.standard_normal((3, 5)), rng.standard_normal((5, 3))
    options = {"coef": given, "output_weights": weights, "kernel_bias": [1, 0, -1]}
    X, y, coef, patches = overlapping_teacher(50, **options)
    assert X.shape == (50, 13)
    assert_allclose(coef, given)
    assert_allclose(y, forward(patches, given, "tanh", np.array([1, 0, -1]), weights))
    with pytest.raises(ValueError, match="output_weights"):
        overlapping_teacher(50, output_weights=[1, 2, 3])


def test_the_start_and_the_hessian_take_a_stride():
    X, y, coef, patches = overlapping_teacher(40_000)
    assert recovery_error(coef, theory.tensor_init(X, y, 2, 5, "tanh", stride=2)) < 0.15

    def risk(flat):
        return (
            np.mean((forward(patches[:200], flat.reshape(2, 5), "tanh") - y[:200]) ** 2)
            / 2
        )

    found = theory.empirical_hessian(1.1 * coef, X[:200], y[:200], "tanh", stride=2)
    assert_allclose(
        found, finite_difference_hessian(risk, 1.1 * coef.ravel()), atol=1e-5
    )
