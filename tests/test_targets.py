"""Several targets, and several quantiles of one."""

import pickle

import dask.array as da
import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import finite_difference_hessian, formula, regressor
from layouts import KINDS, LOSSES, observe, raw_prediction, total_of_shares
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from sklearn.linear_model import Ridge
from sklearn.metrics import d2_pinball_score, r2_score
from sklearn.preprocessing import StandardScaler

from sknocnn import plot
from sknocnn.inspection import patch_contributions, response_curve


def shared(n, n_targets, noise=0.5, seed=0, k=6, r=4, t=3):
    """X, noisy and clean targets of unit spread, and the kernels behind them all."""
    rng = np.random.default_rng(seed)
    X, coef = rng.standard_normal((n, r * k)), 0.7 * rng.standard_normal((t, k))
    clean = np.tanh(X.reshape(n, r, k) @ coef.T).sum(axis=1)
    clean = clean @ rng.standard_normal((t, n_targets))
    clean /= clean.std(axis=0)
    return X, clean + noise * rng.standard_normal(clean.shape), clean, coef


@pytest.mark.parametrize("seed", range(2))
def test_targets_that_share_kernels_score_higher_together(seed):
    X, y, clean, _ = shared(2250, 20, 0.7, seed)
    together = regressor(kernel_size=6).fit(X[:250], y[:250]).predict(X[250:])
    apart = [regressor(kernel_size=6).fit(X[:250], y[:250, i]) for i in range(4)]
    apart = np.column_stack([model.predict(X[250:]) for model in apart])
    errors = [1 - r2_score(clean[250:, :4], p) for p in (together[:, :4], apart)]
    assert errors[0] < errors[1] / 2


@pytest.mark.parametrize("n", [800, 20_000])
def test_noiseless_targets_give_the_kernels_back(n):
    X, y, _, coef = shared(n, 5, noise=0)
    model = regressor(3, 6).fit(X, y * [1, 1e3, 1e-3, 1, 1] + 7)
    errors = [
        np.abs(sign * model.coef_[:, None] - coef).max(axis=2) for sign in (1, -1)
    ]
    assert np.min(errors, axis=(0, 1)).max() < 1e-8
    assert model.architecture_ == "weighted"


@pytest.mark.parametrize("noise", [0, 0.05])
def test_pure_noise_and_a_constant_do_not_spoil_the_other_targets(noise):
    X, y, clean, _ = shared(2500, 2, noise)
    junk = 1e4 * np.random.default_rng(1).standard_normal((len(X), 3))
    mixed = np.column_stack([y, junk, np.full(len(X), 3.0)])
    alone, beside = (
        regressor(4, 6).fit(X[:500], target[:500]).predict(X[500:])
        for target in (y, mixed)
    )
    errors = [1 - r2_score(clean[500:], p[:, :2]) for p in (alone, beside)]
    assert errors[1] < 1.5 * errors[0] + 1e-6
    assert r2_score(junk[500:], beside[:, 2:5]) > -0.05
    assert_allclose(beside[:, 5], 3)


def test_each_target_has_a_unit_of_its_own():
    X, y, *_ = shared(300, 3)
    units = np.array([1e-6, 1, 1e8])
    first, second = (regressor(3, 6).fit(X, t) for t in (y, (y + 50) * units))
    assert_allclose(second.predict(X) / units - 50, first.predict(X), atol=1e-4)
    assert_allclose(second.feature_importances_, first.feature_importances_, atol=1e-4)


@pytest.mark.parametrize("n", [600, 12_000])
@pytest.mark.parametrize("loss", ["squared_error", "huber", "gamma", "poisson"])
def test_each_target_has_intervals_of_its_own(loss, n):
    X, y, clean, _ = shared(n + 4000, 3, np.array([0.05, 0.3, 2]))
    rng = np.random.default_rng(1)
    if loss == "gamma":
        y = rng.gamma(shape := np.array([200, 20, 2]), np.exp(clean / 2) / shape)
    elif loss == "poisson":
        y = rng.poisson(np.exp(4 + clean / 2)) * np.array([1, 5, 0.1])
    model = regressor(3, 6, loss=loss).fit(X[:n], y[:n])
    bounds = model.predict_interval(X[n:], 0.9)
    assert bounds.shape == (4000, 2, 3)
    covered = ((bounds[:, 0] <= y[n:]) & (y[n:] <= bounds[:, 1])).mean(axis=0)
    assert_allclose(covered, 0.905, atol=0.04)
    assert np.shape(model.predict(X, return_std=True)) == (2, *y.shape)


@pytest.mark.parametrize("common", [0, 1])
def test_standard_errors_allow_for_noise_that_targets_share(common):
    rng, errors = np.random.default_rng(0), []
    X, _, clean, coef = shared(500, 1, t=1)
    for _ in range(12):
        noise = rng.normal(0, 0.2, (500, 6)) * (1 - 0.8 * common)
        noise += common * rng.normal(0, 0.2, (500, 1))
        model = regressor(1, 6, architecture="weighted").fit(X, clean + noise)
        sign = np.sign(np.vdot(model.coef_, coef))
        errors.append((sign * model.coef_ - coef) / model.coef_std_)
    assert 0.75 < np.sqrt(np.mean(np.square(errors))) < 1.3


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("name", ["sliding table", "padded images", "sliding bags"])
def test_the_formula_holds_for_each_target(name, loss):
    rng, kind = np.random.default_rng(0), KINDS[name]
    X = kind.draw(150, rng)
    y = np.column_stack([observe(loss, s * kind.signal(X), rng) for s in (1, -1)])
    model = regressor(2, loss=loss, architecture="weighted", **kind.options)
    model = pickle.loads(pickle.dumps(model.fit(X, y, rng.uniform(0, 2, 150))))
    raw = raw_prediction(model, X)
    assert raw.shape == y.shape
    assert_allclose(kind.raw(model, X), raw, atol=1e-9)
    assert_allclose(total_of_shares(model, X), raw, atol=1e-9)
    parts = patch_contributions(model, X)
    totals = np.array([patches.sum(axis=0) for patches in parts.patches])
    assert_allclose(parts.baseline + totals + parts.controls.sum(axis=1), raw)
    assert model.score(X, y) > 0.3


def test_a_fixed_alpha_is_each_targets_own_ridge():
    X, y, *_ = shared(60, 3, np.array([0.1, 1, 5]))
    scaled = StandardScaler().fit_transform(X)
    expected = Ridge(20).fit(scaled, y).predict(scaled)
    assert_allclose(regressor(0, alpha=20).fit(X, y).predict(X), expected, atol=1e-3)


def test_the_hessian_is_that_of_the_mean_loss_of_like_targets():
    X, y, *_ = shared(300, 3, k=3, t=2)
    y /= y.std(axis=0)
    model = regressor(2, 3, architecture="weighted", alpha=1e-3).fit(X, y)

    def risk(flat):
        return (
            np.mean((formula(model, X.reshape(-1, 4, 3), flat.reshape(2, 3)) - y) ** 2)
            / 2
        )

    hessian = finite_difference_hessian(risk, model.coef_.ravel())
    assert model.loss_curve_[-1] == pytest.approx(risk(model.coef_))
    assert model.hessian_min_eig_ == pytest.approx(np.linalg.eigvalsh(hessian)[0], 1e-4)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("is_fitted_first", [False, True])
def test_a_stream_of_several_targets(loss, is_fitted_first):
    X, _, clean, _ = shared(9000, 3)
    rng, model = np.random.default_rng(1), regressor(3, 6, loss=loss)
    y = np.column_stack([observe(loss, column, rng) for column in clean.T])
    y = y * np.array([1, 100, 1])
    whole = regressor(3, 6, loss=loss).fit(X[:7000], y[:7000])
    for start in range(0, 7000, 1000):
        method = model.fit if is_fitted_first and not start else model.partial_fit
        method(X[start : start + 1000], y[start : start + 1000])
    assert model.score(X[7000:], y[7000:]) > whole.score(X[7000:], y[7000:]) - 0.01
    with pytest.raises(ValueError, match="number of targets"):
        model.partial_fit(X, y[:, :2])


@pytest.mark.parametrize("kind", ["arrays", "frames"])
def test_dask_agrees_with_memory(kind):
    X, y, *_ = shared(9000, 3)
    lazy = da.from_array(X, (2500, 24)), da.from_array(y, (4000, 2))
    if kind == "frames":
        frame = dd.from_pandas(pd.DataFrame(np.hstack([X, y])), npartitions=3)
        lazy = frame[list(range(24))], frame[[24, 25, 26]]
    model, expected = regressor(3, 6).fit(*lazy), regressor(3, 6).fit(X, y)
    bounds = model.predict_interval(lazy[0]).compute()
    assert_allclose(bounds, expected.predict_interval(X), atol=1e-3)
    assert_allclose(model.predict(lazy[0]).compute(), model.predict(X))
    assert model.score(*lazy) == pytest.approx(r2_score(y, model.predict(X)))


@pytest.mark.parametrize(
    ("options", "shape", "message"),
    [
        ({}, (50, 2, 2), "rows, targets"),
        ({"architecture": "plain"}, (50, 2), "several targets"),
        ({"loss": "quantile", "quantile": [0.1, 0.9]}, (50, 2), "needs one target"),
        ({"loss": "quantile", "quantile": [0.9, 0.1]}, (50,), "increasing"),
        ({"loss": "quantile", "quantile": [0.5, 0.5]}, (50,), "increasing"),
        ({"loss": "quantile", "quantile": []}, (50,), "increasing"),
        ({"loss": "quantile", "quantile": [0.5, 1]}, (50,), "between 0 and 1"),
    ],
)
def test_bad_targets_and_levels_are_named(options, shape, message):
    with pytest.raises(ValueError, match=message):
        regressor(**options).fit(np.eye(50, 4), np.ones(shape))


def test_a_gap_in_one_target_is_refused():
    X, y, *_ = shared(50, 2)
    y[3, 1] = np.nan
    with pytest.raises(ValueError, match="y contains NaN"):
        regressor().fit(X, y)


@pytest.mark.parametrize("levels", [[0.05, 0.5, 0.95], [0.49, 0.51], [0.8]], ids=str)
@pytest.mark.parametrize("n_batches", [1, 6])
def test_quantiles_hold_their_levels_and_never_cross(levels, n_batches):
    X, _, clean, _ = shared(10_000, 1, t=1)
    spreads = 0.3 * special.expit(clean[:, 0])
    y = clean[:, 0] + spreads * np.random.default_rng(1).standard_normal(len(X))
    model = regressor(3, 6, loss="quantile", quantile=levels)
    for rows in np.split(np.arange(6000), n_batches):
        (model.partial_fit if n_batches > 1 else model.fit)(X[rows], y[rows])
    X, y, predicted = X[6000:], y[6000:], model.predict(X[6000:])
    assert predicted.shape == (4000, len(levels))
    assert_allclose((y[:, None] < predicted).mean(axis=0), levels, atol=0.04)
    assert (np.diff(model.predict(30 * X)) >= 0).all()
    assert_allclose(np.sort(total_of_shares(model, 30 * X)), model.predict(30 * X))
    scores = [
        d2_pinball_score(y, p, alpha=a)
        for p, a in zip(predicted.T, levels, strict=True)
    ]
    assert model.score(X, y) == pytest.approx(np.mean(scores))
    assert model.score(da.from_array(X, 999), y) == pytest.approx(np.mean(scores))


def test_a_response_curve_for_each_target():
    X, y, *_ = shared(400, 3)
    model = regressor(3, 6).fit(X, y * [1, 10, 100])
    curve, altered = response_curve(model, X, 0, values=[1.0]), X.copy()
    altered[:, ::6] = 1
    assert_allclose(
        curve.effect[0], (model.predict(altered) - model.predict(X)).mean(0)
    )
    assert_allclose(curve.std[0] / curve.std[0, 0], [1, 10, 100], rtol=0.5)


@pytest.mark.parametrize("n_targets", [3, 12])
def test_displays_show_the_target_that_is_named(n_targets):
    X, y, *_ = shared(300, n_targets)
    model = regressor(3, 6, architecture="weighted").fit(X, y)
    weights = plot.OutputWeightsDisplay.from_estimator(model, target=1)
    assert_array_equal(weights.output_weights, model.output_weights_[..., 1])
    parts = plot.ContributionDisplay.from_estimator(model, X, target=2)
    total = parts.baseline + parts.contributions.sum()
    assert total == pytest.approx(model.predict(X)[0, 2])
    curves = plot.ResponseDisplay.from_estimator(model, X, [0])
    assert curves.class_names == list(map(str, range(n_targets)))
    for display in (plot.KernelDisplay, plot.HessianSpectrumDisplay):
        display.from_estimator(model)
    with pytest.raises(ValueError, match="target must be one of"):
        plot.OutputWeightsDisplay.from_estimator(model, target=n_targets)
    plt.close("all")
