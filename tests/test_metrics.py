"""Matching kernels, with and without an activation's symmetries."""

from itertools import permutations

import numpy as np
import pytest
from helpers import FUNCTIONS, IDENTIFIABLE
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import ortho_group

from sknocnn import Activation, metrics
from sknocnn.metrics import match_kernels, recovery_error

TRUTH = np.random.default_rng(0).standard_normal((3, 5))
COSINE = Activation("cosine", np.cos, lambda z: -np.sin(z), lambda z: -np.cos(z))
ABS = Activation("abs", np.abs, np.sign, np.zeros_like, kinks=(0,))


@pytest.mark.parametrize("seed", range(10))
def test_recovery_error_against_all_matchings(seed):
    truth, estimate = np.random.default_rng(seed).standard_normal((2, 5, 3))
    truth = truth[:4]
    expected = min(
        (
            np.linalg.norm(estimate[list(p)] - truth, axis=1)
            / np.linalg.norm(truth, axis=1)
        ).max()
        for p in permutations(range(5), 4)
    )
    assert recovery_error(truth, estimate) == pytest.approx(expected)
    assert recovery_error(truth, truth[:3]) == 1


@pytest.mark.parametrize(
    ("activation", "sign_is_free", "scale_is_free"),
    [
        (None, False, False),
        ("softplus", False, False),
        *((name, False, True) for name in ("relu", "leaky_relu", "squared_relu")),
        *((name, True, False) for name in ("tanh", "sigmoid", "erf", COSINE)),
        *((name, True, True) for name in ("quadratic", ABS)),
    ],
    ids=str,
)
def test_only_true_symmetries_are_forgiven(activation, sign_is_free, scale_is_free):
    for factors, is_free in (
        ([[1], [-1], [1]], sign_is_free),
        ([[0.01], [1], [3]], scale_is_free),
        ([[-2], [1], [0.5]], sign_is_free and scale_is_free),
    ):
        error = recovery_error(TRUTH, (factors * TRUTH)[::-1], activation=activation)
        assert error < 1e-14 if is_free else error > 0.5


@pytest.mark.parametrize("angle", [1e-10, 0.3])
def test_without_scale_the_error_is_the_sine_of_the_angle(angle):
    estimate = [[7 * np.cos(angle), 7 * np.sin(angle)]]
    error = recovery_error([[2, 0]], estimate, activation="relu")
    assert_allclose(error, np.sin(angle))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_missing_or_zero_kernel_costs_one_and_a_spare_one_nothing(name):
    truth = np.diag([1.0, 2, 3])
    for estimate in (truth[:2], truth * [[1], [1], [0]]):
        assert recovery_error(truth, estimate, activation=name) == pytest.approx(1)
    assert recovery_error(truth, [[1, 1, 1], *truth], activation=name) < 1e-14


@pytest.mark.parametrize("n_kernels", [3, 5])
def test_only_quadratic_kernels_may_be_mixed(n_kernels):
    mixed = ortho_group.rvs(n_kernels, random_state=0)[:, :3] @ TRUTH
    assert recovery_error(TRUTH, mixed, activation="quadratic") < 1e-13
    assert recovery_error(TRUTH, mixed + 0.3, activation="quadratic") > 0.05
    for activation in (*IDENTIFIABLE, ABS):
        assert recovery_error(TRUTH, mixed, activation=activation) > 0.05


def test_match_kernels_is_public_and_takes_lists():
    assert "match_kernels" in metrics.__all__
    truth, estimate = [[1, 0], [0, 2]], [[5, 5], [0, -3], [-1, 0]]
    index, errors = match_kernels(truth, estimate, activation="tanh")
    assert_array_equal(index, [2, 1])
    assert_allclose(errors, [0, 0.5])
    assert_array_equal(match_kernels(truth, [[0, 2]]), [[1, 0], [1, 0]])


@pytest.mark.parametrize("function", [match_kernels, recovery_error])
@pytest.mark.parametrize(
    ("truth", "estimate", "activation", "message"),
    [
        (TRUTH, TRUTH[:, :2], None, "same kernel_size"),
        (0 * TRUTH, TRUTH, "relu", "is zero"),
        (TRUTH, np.nan * TRUTH, None, "coef contains NaN"),
        (TRUTH[0], TRUTH, None, "2D array"),
        (TRUTH, TRUTH, "rely", "Unknown activation"),
    ],
)
def test_bad_arguments(function, truth, estimate, activation, message):
    with pytest.raises(ValueError, match=message):
        function(truth, estimate, activation=activation)
