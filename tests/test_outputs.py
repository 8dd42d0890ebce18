"""What a fit gives back: the formula, its symmetries, and its uncertainty."""

import numpy as np
import pandas as pd
import pytest
from helpers import (
    ARCHITECTURES,
    FUNCTIONS,
    demand,
    finite_difference_gradient,
    formula,
    planted,
    regressor,
    teacher,
)
from numpy.testing import assert_allclose
from sklearn.linear_model import RidgeCV
from sklearn.neighbors import KNeighborsRegressor

from sknocnn.metrics import match_kernels


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_formula_transform_and_symmetries(architecture, name):
    X, y = demand()
    X, y = 3 * X + 1, y - 50
    model = regressor(3, 3, name, architecture=architecture).fit(X, y)
    prediction, shares = model.predict(X), model.transform(X)
    assert_allclose(formula(model, X.reshape(-1, 6, 3)), prediction, rtol=1e-9)
    assert_allclose(shares.sum(axis=1) + model.intercept_, prediction, rtol=1e-9)
    # The loss was computed before the return to the user's units.
    assert np.mean((prediction - y) ** 2) / 2 == pytest.approx(model.loss_curve_[-1])
    assert (np.diff(shares[:, :3].var(axis=0)) < 1e-6).all()

    weights = model.output_weights_
    assert weights.shape == (6, 3)
    assert shares.shape == (400, 3 if architecture == "plain" else 4)
    if "relu" in name or name == "quadratic":
        assert_allclose((weights**2).mean(axis=0), 1)
    if name in ("tanh", "erf", "sigmoid") and "max" not in model.pooling_:
        assert (weights.mean(axis=0) >= 0).all()
    if architecture != "positional":
        assert (weights == weights[0]).all()
    if architecture == "plain":
        assert (weights == 1).all()
        assert not model.kernel_bias_.any()
        assert model.intercept_ == 0


def test_defaults_beat_general_models_on_an_additive_target():
    X, y = demand(2500)
    ours, *others = (
        model.fit(X[:500], y[:500]).score(X[500:], y[500:])
        for model in (regressor(kernel_size=3), RidgeCV(), KNeighborsRegressor())
    )
    assert ours > 0.9 > max(others)  # The noise allows 0.96.


def test_pandas_output():
    X, y, _ = planted()
    frame = pd.DataFrame(X, np.arange(len(X)) + 7).add_prefix("x")
    model = regressor(3, 6, "relu").set_output(transform="pandas").fit(frame, y)
    shares = model.transform(frame)
    assert list(shares) == [f"nonoverlappingcnnregressor{j}" for j in range(4)]
    assert shares.index.equals(frame.index)
    assert isinstance(model.predict(frame), np.ndarray)


def test_larger_alpha_shrinks_more():
    X, y = demand()
    fits = [regressor(3, 3, alpha=alpha).fit(X, y) for alpha in (0.1, 10, 1000)]
    assert [model.alpha_ for model in fits] == [0.1, 10, 1000]
    assert (np.diff([model.predict(X).std() for model in fits]) < 0).all()


def test_standard_errors_are_those_of_least_squares():
    X, y, _ = planted(500, "tanh", noise=0.1)
    model = regressor(3, 6, architecture="plain", alpha=0).fit(X, y)
    jacobian = finite_difference_gradient(
        lambda flat: formula(model, X.reshape(-1, 4, 6), flat.reshape(3, 6)),
        model.coef_.ravel(),
    )
    noise = ((model.predict(X) - y) ** 2).sum() / (500 - 18)
    covariance = noise * np.linalg.inv(jacobian @ jacobian.T)
    assert_allclose(model.coef_std_.ravel(), np.sqrt(covariance.diagonal()), rtol=1e-4)
    variance = noise + np.einsum("pn,pq,qn->n", jacobian, covariance, jacobian)
    # Intervals take their noise from held-out errors, which is all but the same.
    ratios = model.predict(X, return_std=True)[1] / np.sqrt(variance)
    assert_allclose(ratios, ratios[0], rtol=1e-5)
    assert ratios[0] == pytest.approx((1 + 12 / 500) ** 0.5, abs=0.005)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("name", ["relu", "tanh"])
def test_intervals_cover(architecture, name):
    kernels, predictions = [], []
    for seed in range(30):
        X, y, coef = teacher(architecture, name, 2000, seed, noise=0.1)
        model = regressor(3, 6, name).fit(X[:1500], y[:1500])
        index, _ = match_kernels(coef, model.coef_)
        kernels.append(
            np.abs(model.coef_[index] - coef) < 1.96 * model.coef_std_[index]
        )
        mean, std = model.predict(X[1500:], return_std=True)
        predictions.append(np.abs(y[1500:] - mean) < 1.96 * std)
    assert 0.925 < np.mean(kernels) < 0.975
    assert 0.94 < np.mean(predictions) < 0.96


@pytest.mark.parametrize("noise", [0, 0.1])
@pytest.mark.parametrize("architecture", ["plain", "weighted"])
@pytest.mark.parametrize("compute_hessian", [True, False])
def test_unidentified_coefficients_get_no_small_error(
    noise, architecture, compute_hessian
):
    X, _, coef = planted(8000)
    patches = X.reshape(-1, 4, 6)
    patches[..., 0], patches[..., 2] = 0, 1000 * patches[..., 1]
    coef[:, 2] = 0
    y = FUNCTIONS["relu"](patches @ coef.T).sum(axis=(1, 2))
    y += noise * np.random.default_rng(0).standard_normal(len(y))
    options = {"architecture": architecture, "compute_hessian": compute_hessian}
    model = regressor(3, 6, "relu", **options).fit(X, y)
    assert np.isinf(model.coef_std_[:, :3]).all()
    assert (model.coef_std_[:, 3:] < 0.05).all()


def one_hot_patches(seed, chances, n=2500):
    """Two one-hot variables and a number in each patch."""
    rng = np.random.default_rng(seed)
    levels = [np.eye(3)[rng.choice(3, (n, 4), p=p)] for p in (chances, None)]
    patches = np.dstack([*levels, rng.standard_normal((n, 4))])
    coef = np.array([[0.8, 0, -0.5, 0.3, -0.6, 0.1, 1]])
    y = 2 * np.tanh(patches @ coef.T + 0.3).sum(axis=(1, 2))
    return patches, y + 0.3 * rng.standard_normal(n)


@pytest.mark.parametrize("chances", [[0.5, 0.3, 0.2], [0.6, 0.39, 0.01]])
def test_one_hot_levels_get_the_errors_of_their_contrasts(chances):
    fits = [regressor(1).fit(*one_hot_patches(seed, chances)) for seed in range(40)]
    coef, variances = (
        np.vstack([m.coef_ for m in fits]),
        np.multiply(chances, np.subtract(1, chances)),
    )
    coef[:, :3] -= np.average(coef[:, :3], 1, variances, keepdims=True)
    coef[:, 3:6] -= coef[:, 3:6].mean(axis=1, keepdims=True)
    spread = coef.std(axis=0, ddof=1)
    # The spread of 40 fits is itself known to 11%.
    assert_allclose(np.mean([m.coef_std_[0] for m in fits], axis=0), spread, rtol=0.35)


def test_constant_and_copied_columns_beside_one_hot_levels_stay_free():
    patches, y = one_hot_patches(0, None)
    patches = np.dstack([patches, 1.8 * patches[..., 6] + 32, 0 * patches[..., 0] + 1])
    errors = regressor(1).fit(patches, y).coef_std_[0]
    assert list(np.isinf(errors)) == 6 * [False] + 3 * [True]


@pytest.mark.parametrize("seed", range(4))
def test_spare_kernels_are_not_identified(seed):
    X, y, _ = planted(t=1, seed=seed)
    model = regressor(3, 6, "relu").fit(X, y)
    assert np.isinf(model.coef_std_).all(axis=1).sum() >= 2


def test_no_hessian_on_request():
    X, y, _ = planted(20_000, noise=0.1)
    quick, full = (
        regressor(3, 6, "relu", compute_hessian=c).fit(X, y) for c in (False, True)
    )
    assert np.isnan(quick.hessian_min_eig_)
    assert_allclose(quick.coef_, full.coef_)
    assert_allclose(quick.coef_std_, full.coef_std_, rtol=0.1)
