"""Planted kernels come back, inside the paper's theorem and well outside it."""

import warnings

import numpy as np
import problems
import pytest
from helpers import ARCHITECTURES, IDENTIFIABLE, forward, planted, regressor, teacher
from recovery import OVERLAPS
from reference import least_squares_from
from sklearn.exceptions import ConvergenceWarning

from sknocnn import Activation
from sknocnn._optim.objective import MeanLoss
from sknocnn.metrics import recovery_error

THREE = ["relu", "squared_relu", "tanh"]


def error(problem, activation, **options):
    X, y, coef = problem
    model = regressor(*coef.shape, activation, **options).fit(X, y)
    assert has_no_extra_term(model)
    return recovery_error(coef, model.coef_)


def has_no_extra_term(model):
    return not (model.linear_coef_.any() or model.max_weights_.any())


@pytest.mark.parametrize("name", IDENTIFIABLE)
def test_papers_size_to_machine_precision(name):
    for seed in range(10):
        problem = planted(1000, name, seed, k=5, r=2, t=2)
        assert error(problem, name, random_state=seed) < 1e-11


@pytest.mark.parametrize("size", [6, 10, 15])
def test_safran_and_shamir(size):
    assert error(problems.safran_shamir(0, "relu", 100_000, size), "relu") < 1e-6


@pytest.mark.parametrize("name", THREE)
@pytest.mark.parametrize("rows_a_parameter", [2, 3])
def test_few_rows(name, rows_a_parameter):
    assert error(planted(rows_a_parameter * 48, name, k=12, r=6, t=4), name) < 1e-6


@pytest.mark.parametrize("name", THREE)
@pytest.mark.parametrize("kind", problems.PATCHES)
def test_patches_that_are_not_gaussian(name, kind):
    assert error(problems.other_patches(0, name, 5000, 9, 4, 3, kind), name) < 1e-6


@pytest.mark.parametrize("name", IDENTIFIABLE)
def test_signed_teacher(name):
    assert error(problems.signed_teacher(0, name, 5000, 8, 4, 4), name) < 1e-6


@pytest.mark.parametrize("name", THREE)
def test_ill_conditioned_kernels(name):
    assert error(planted(5000, name, t=4, condition_number=10), name) < 1e-6


@pytest.mark.parametrize("name", THREE)
@pytest.mark.parametrize("noise", [0.1, 0.3])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_noise_costs_no_more_than_it_must(name, noise, is_sorted):
    X, y, coef = planted(20_000, name, noise=noise, k=8)
    best = recovery_error(coef, least_squares_from(coef, X, y, name))
    order = np.argsort(y) if is_sorted else slice(None)
    assert error((X[order], y[order], coef), name) < 1.1 * best


def test_random_start_is_repaired_too():
    problem = problems.safran_shamir(1, "relu", 20_000, 10)
    assert error(problem, "relu", init="random") < 1e-6


@pytest.mark.parametrize(("t", "k"), [(6, 4), (16, 8), (6, 2)])
def test_more_kernels_than_a_patch_has_features(t, k):
    for seed in range(3):
        X, y, coef = planted(5000, "relu", seed, k=k, t=t)
        model = regressor(t, k, "relu").fit(X, y)
        assert recovery_error(coef, model.coef_) < 1e-6
        assert model.architecture_ == "plain"


@pytest.mark.parametrize("name", THREE)
@pytest.mark.parametrize("angle", [0.03, 0.01])
def test_nearly_parallel_kernels(name, angle):
    for seed in range(3):
        assert (
            error(problems.nearly_parallel(seed, name, 5000, 4, 4, 2, angle), name)
            < 1e-6
        )


@pytest.mark.parametrize("max_iter", [5, 14, 22, 30])
def test_a_fit_cut_short_in_a_valley_warns(max_iter):
    problem = problems.nearly_parallel(1, "squared_relu", 5000, 4, 4, 2, 0.01)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        found = error(problem, "squared_relu", max_iter=max_iter, architecture="plain")
    assert bool(caught) or found < 1e-6


@pytest.mark.parametrize("name", THREE)
def test_one_short_kernel(name):
    for seed in (4, 10):
        problem = problems.one_short_kernel(seed, name, 5000, 12, 6, 4, 0.01)
        assert error(problem, name, random_state=seed) < 1e-6


@pytest.mark.parametrize("name", THREE)
@pytest.mark.parametrize("geometry", OVERLAPS.values(), ids=OVERLAPS)
def test_overlapping_patches(name, geometry):
    X, y, coef = problems.overlapping(0, name, 12_000, 3, **geometry)
    model = regressor(3, geometry["kernel_size"], name, stride=geometry["stride"])
    model.fit(X, y)
    assert recovery_error(coef, model.coef_) < 1e-6
    assert model.architecture_ == "plain"
    # A shifted copy of a kernel, or a random one, has an error of about 1.
    assert 1e-3 < recovery_error(coef, model.init_coef_) < 0.5


@pytest.mark.parametrize("name", THREE)
@pytest.mark.parametrize("architecture", ["plain", "weighted"])
@pytest.mark.parametrize("count", [4, 12])
def test_spare_kernels_are_zero(name, architecture, count):
    X, y, coef = teacher(architecture, name)
    model = regressor(count, 6, name).fit(X, y)
    assert recovery_error(coef, model.coef_[:3]) < 1e-9
    assert not model.coef_[3:].any()
    assert model.hessian_min_eig_ == 0
    assert model.architecture_ == architecture
    assert model.alpha_ < 1e-15


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("function", [np.sin, np.abs, lambda z: np.exp(-z * z)])
def test_a_noiseless_target_that_is_only_imitated_stays_cheap(function, monkeypatch):
    evaluate, counts = MeanLoss.evaluate, []

    def counted(self, *arguments):
        counts[-1] += self.source.n_rows
        return evaluate(self, *arguments)

    monkeypatch.setattr(MeanLoss, "evaluate", counted)
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2000, 16))
    y = function(X[:, ::4]).sum(axis=1) + np.cos(X[:, 1::4]).sum(axis=1)
    for noise in (0.1, 0):
        counts.append(0)
        target = y + noise * y.std() * rng.standard_normal(len(y))
        model = regressor(kernel_size=4).fit(X, target)
    assert model.score(X, y) > 0.999
    assert counts[1] < 3 * counts[0]


def test_ridge_settles_with_hardly_more_rows_than_parameters():
    """Here the noise and the degrees of freedom can chase each other with no step."""
    X, y, _ = planted(62, "relu", 203, k=12, r=6, t=4)
    assert regressor(4, 12, "relu", random_state=203).fit(X, y).score(X, y) > 0.99


def test_own_activation():
    def gate(z):
        return 1 / (1 + np.exp(-z))

    silu = Activation(
        "silu",
        lambda z: z * gate(z),
        lambda z: gate(z) * (1 + z * (1 - gate(z))),
        lambda z: gate(z) * (1 - gate(z)) * (2 + z * (1 - 2 * gate(z))),
    )
    assert error(planted(3000, silu), silu) < 1e-10


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("name", ["relu", "tanh"])
@pytest.mark.parametrize("noise", [0, 0.1])
def test_auto_finds_the_teachers_architecture(architecture, name, noise):
    X, y, coef = teacher(architecture, name, noise=noise)
    model = regressor(3, 6, name).fit(X, y)
    assert model.architecture_ == architecture
    assert recovery_error(coef, model.coef_) < (0.1 if noise else 1e-9)
    assert has_no_extra_term(model)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("name", ["relu", "tanh"])
def test_ridge_grows_with_the_noise_and_vanishes_without(architecture, name):
    loud, quiet, silent = (
        regressor(3, 6, name).fit(*teacher(architecture, name, noise=noise)[:2]).alpha_
        for noise in (0.1, 0.01, 0)
    )
    assert silent < 1e-15 < quiet < loud


@pytest.mark.parametrize("architecture", ["weighted", "positional"])
def test_auto_sees_what_only_all_rows_show(architecture):
    X, y, coef = planted(300_000, "tanh", noise=0.3, k=4, t=2)
    first = forward(X[:, None, :4], coef, "tanh")
    y = y + (0.015 if architecture == "weighted" else 0.015 * first)
    assert regressor(2, 4, "tanh").fit(X, y).architecture_ == architecture


@pytest.mark.parametrize("count", range(1, 7))
@pytest.mark.parametrize("name", ["relu", "tanh"])
def test_kernel_count(count, name):
    X, y, _ = planted(4000, name, count, noise=0.1, k=8, t=count)
    model = regressor("auto", 8, name).fit(X, y)
    assert model.n_kernels_ == len(model.coef_) == len(model.init_coef_) == count


def test_kernel_count_without_noise():
    X, y, coef = teacher("weighted", "relu")
    model = regressor("auto", 6, "relu").fit(X, y)
    assert model.n_kernels_ == 3
    assert recovery_error(coef, model.coef_) < 1e-9


@pytest.mark.parametrize("seed", range(3))
def test_kernel_count_where_positions_matter(seed):
    X, _, coef = planted(500, "tanh", seed, k=3, r=4, t=2)
    rng = np.random.default_rng(seed)
    y = forward(X.reshape(-1, 4, 3), coef, "tanh", 0, rng.standard_normal((4, 2)))
    model = regressor("auto", 3).fit(X, y + 0.1 * rng.standard_normal(500))
    assert (model.n_kernels_, model.architecture_) == (2, "positional")
