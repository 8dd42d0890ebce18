"""Planted kernels come back, inside the paper's theorem and well outside it."""

import numpy as np
import problems
import pytest
from helpers import ARCHITECTURES, IDENTIFIABLE, forward, planted, regressor, teacher
from reference import least_squares_from

from sknocnn import Activation
from sknocnn.metrics import recovery_error

THREE = ["relu", "squared_relu", "tanh"]


def error(problem, activation, **options):
    X, y, coef = problem
    model = regressor(*coef.shape, activation, **options).fit(X, y)
    return recovery_error(coef, model.coef_)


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


def test_more_kernels_than_a_patch_has_features():
    assert error(planted(5000, "relu", k=4, t=6), "relu") < 1e-6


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
    assert (model.alpha_ > 1e-4) if noise else (model.alpha_ < 1e-15)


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
