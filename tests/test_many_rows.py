"""Past the sample's size: few passes, and results within their documented bounds."""

import numpy as np
import pytest
from helpers import planted, regressor
from numpy.testing import assert_allclose
from reference import least_squares_from

from sknocnn._data.rows import ArrayRows
from sknocnn._fit import last_pass
from sknocnn.metrics import match_kernels, recovery_error
from sknocnn.theory import empirical_hessian


def least_eigenvalue(coef, X, y, name):
    return np.linalg.eigvalsh(empirical_hessian(coef, X, y, name))[0]


@pytest.fixture
def sizes(monkeypatch):
    """Lists the number of rows in each pass."""
    reduce, sizes = ArrayRows.reduce, []

    def counted(self, *arguments, **options):
        sizes.append(len(self))
        return reduce(self, *arguments, **options)

    monkeypatch.setattr(ArrayRows, "reduce", counted)
    return sizes


@pytest.mark.parametrize(
    ("name", "noise", "n_passes"),
    [("relu", 0, 3), ("tanh", 0, 3), ("tanh", 0.05, 3), ("relu", 0.15, 4)],
)
def test_a_teacher_is_read_once_more_or_twice_if_its_step_is_long(
    sizes, name, noise, n_passes
):
    X, y, _ = planted(100_000, name, noise=noise, k=8, r=6)
    assert regressor(3, 8, name).fit(X, y).architecture_ == "plain"
    assert sizes.count(len(X)) == n_passes


def test_a_faint_term_costs_a_teacher_one_pass(sizes):
    X, y, _ = planted(100_000, "tanh", noise=0.05, k=8, r=6)
    slope = 0.03 * 0.05 * y.std()
    model = regressor(3, 8).fit(X, y + slope * (X[:, 0] + X[:, 17] - X[:, 30]))
    assert model.linear_coef_[[0, 17, 30]].tolist() == pytest.approx(
        [slope, slope, -slope], rel=0.45
    )
    assert sizes.count(len(X)) <= 5


@pytest.mark.parametrize(
    "name", ["relu", "tanh", "sigmoid", "squared_relu", "softplus"]
)
@pytest.mark.parametrize("noise", [0.03, 0.3])
def test_noisy_kernels_and_their_hessian_are_near_their_limits(name, noise):
    X, y, coef = planted(50_000, name, noise=noise, k=8)
    model = regressor(3, 8, name).fit(X, y)
    best = least_squares_from(coef, X, y, name)
    order = match_kernels(best, model.coef_)[0]
    distances = (model.coef_[order] - best) / model.coef_std_[order]
    assert np.sqrt(np.mean(distances**2)) < 0.25
    values = np.linalg.eigvalsh(empirical_hessian(model.coef_, X, y, name))
    slack = max(0.01 * values[0], 1e-5 * values[-1])
    assert abs(model.hessian_min_eig_ - values[0]) < slack


@pytest.mark.parametrize("name", ["relu", "tanh"])
@pytest.mark.parametrize(("noise", "tol"), [(0, 1e-3), (0.05, 1e-4)])
def test_exact_fits_and_lower_tolerances_stay_exact(name, noise, tol):
    X, y, coef = planted(50_000, name, noise=noise, k=8)
    model = regressor(3, 8, name, tol=tol).fit(X, y)
    expected = least_eigenvalue(model.coef_, X, y, name)
    assert_allclose(model.hessian_min_eig_, expected, rtol=1e-8)
    assert noise or recovery_error(coef, model.coef_) < 1e-12


def test_a_sample_that_is_fitted_exactly_does_not_hide_the_other_rows():
    X, y, coef = planted(100_000, "tanh", k=8)
    y[[7, 70_000]] += 30
    model = regressor(3, 8, architecture="plain", alpha=0).fit(X, y)
    best = least_squares_from(coef, X, y, "tanh")
    assert recovery_error(best, model.coef_) < recovery_error(best, coef) / 4


def test_the_residual_terms_effect_is_its_spread_over_the_noise(monkeypatch):
    """With one kernel, the least eigenvalue is alone and moves in proportion."""
    effect, predicted, found = last_pass.residual_effect, [], []

    def watched(*arguments):
        predicted.append(effect(*arguments))
        return predicted[-1]

    monkeypatch.setattr(last_pass, "residual_effect", watched)
    X, clean, _ = planted(12_000, "tanh", k=3, r=2, t=1)
    for seed in range(30):
        y = clean + 0.3 * np.random.default_rng([seed, 1]).standard_normal(len(X))
        model = regressor(1, 3, architecture="plain").fit(X, y)
        exact, without = (
            least_eigenvalue(model.coef_, X, target, "tanh")
            for target in (y, model.predict(X))
        )
        found.append(exact / without - 1)
    # Thirty draws give a spread to within 13%.
    assert np.mean(predicted) == pytest.approx(np.std(found), rel=0.4)
