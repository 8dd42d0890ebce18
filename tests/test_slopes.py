"""Mean slopes, and the displays for signals and sequences."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import regressor, signal, weather
from layouts import KINDS, estimator, observe, raw_prediction
from numpy.testing import assert_allclose, assert_array_equal

from sknocnn import plot
from sknocnn.inspection import mean_slopes


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize("target", ["squared_error", "multiclass"])
@pytest.mark.parametrize("name", KINDS)
def test_slopes_match_finite_differences(name, target):
    rng, kind = np.random.default_rng(0), KINDS[name]
    X = kind.draw(80, rng)
    options = {"linear": True, "pooling": ("sum", "mean", "max"), "alpha": 1}
    options["architecture"] = "weighted" if kind.is_bags else "positional"
    model = estimator(target, 2, **options, **kind.options)
    found = mean_slopes(model.fit(X, observe(target, kind.signal(X), rng)), X)
    direction = rng.standard_normal(X[0].shape[kind.is_bags :])
    up, down = (
        raw_prediction(
            model,
            (list if kind.is_bags else np.array)([row + step * direction for row in X]),
        )
        for step in (1e-6, -1e-6)
    )
    count = sum(map(len, X)) if kind.is_bags else len(X)
    along = np.tensordot(direction, found.slopes, direction.ndim)
    assert_allclose(along, (up - down).sum(axis=0) / 2e-6 / count, rtol=1e-4, atol=1e-7)
    assert found.std.shape == found.slopes.shape and np.isfinite(found.std).all()


def test_a_linear_models_errors_are_those_of_least_squares():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2000, 4)) @ rng.standard_normal((4, 4)) * [1, 10, 1e-3, 1]
    y = X.sum(axis=1) + 2 * rng.standard_normal(2000)
    found = mean_slopes(regressor(0, alpha=0).fit(X, y), X)
    covariance = 4 * np.linalg.inv(np.cov(X.T)) / len(X)
    assert_allclose(found.std, np.sqrt(covariance.diagonal()), rtol=0.05)


def test_bands_cover_a_teachers_slopes():
    hits = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((300, 12))
        model = regressor(1, 3).fit(X, signal(X) + 0.3 * rng.standard_normal(300))
        truth = [(signal(X + 1e-6 * e) - signal(X)).mean() / 1e-6 for e in np.eye(12)]
        found = mean_slopes(model, X)
        hits.append(np.abs(found.slopes - truth) < 1.96 * found.std)
    assert np.mean(hits) > 0.87


def spectra(n=200):
    rng, places = np.random.default_rng(0), np.arange(900, 1000, 2)
    bands = np.exp(-(((places - np.linspace(890, 1010, 14)[:, None]) / 15) ** 2))
    amounts = rng.random((n, 14))
    X = amounts @ bands + 1e-3 * rng.standard_normal((n, 50))
    return pd.DataFrame(X, columns=places), amounts[:, 5] + 0.02 * rng.standard_normal(
        n
    )


def test_a_spectrum_gets_a_curve_over_its_wavelengths_and_no_response_curves():
    X, y = spectra()
    model = regressor(2, 10).fit(X, y)
    line = plot.SlopeDisplay.from_estimator(model, X).ax_.lines[0]
    assert_array_equal(line.get_xdata(), X.columns)
    assert_allclose(line.get_ydata(), mean_slopes(model, X).slopes)
    with pytest.raises(ValueError, match=r"never vary apart.*SlopeDisplay"):
        plot.ResponseDisplay.from_estimator(model, X)


def test_named_variables_and_channels_get_a_map():
    X, y = weather(200, 6)
    frame = pd.DataFrame(X, columns=[f"{v}_{h}" for h in range(6) for v in "TW"])
    for rows, size, names in (
        (frame, 2, ["T", "W"]),
        (X.reshape(-1, 6, 2), 1, ["channel 0", "channel 1"]),
    ):
        model = regressor(2, size).fit(rows, y)
        panel = plot.SlopeDisplay.from_estimator(model, rows).ax_
        assert [label.get_text() for label in panel.get_yticklabels()] == names
        expected = mean_slopes(model, rows).slopes.reshape(6, 2) * X.reshape(-1, 2).std(
            axis=0
        )
        assert_allclose(panel.images[0].get_array(), expected.T, rtol=0.05)


@pytest.mark.parametrize("name", KINDS)
def test_every_layout_has_a_slope_display(name):
    rng, kind = np.random.default_rng(0), KINDS[name]
    X = kind.draw(60, rng)
    y = np.column_stack([kind.signal(X), -2 * kind.signal(X)])
    model = regressor(2, **kind.options).fit(X, y)
    first, second = (
        plot.SlopeDisplay.from_estimator(model, X, target=t) for t in (0, 1)
    )
    assert_allclose(second.slopes, -2 * first.slopes, atol=1e-3)
    assert np.abs(first.slopes).max() > 0.01


def test_a_kernel_over_steps_and_channels_is_a_map():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((500, 9, 4))
    model = regressor(1, 9, architecture="weighted").fit(X, np.tanh(X[:, 2, 1]))
    panel = plot.KernelDisplay.from_estimator(model, entry_names=list("ACGT")).axes_[
        0, 0
    ]
    assert_allclose(panel.images[0].get_array(), model.coef_[0].reshape(9, 4).T)
    assert [label.get_text() for label in panel.get_yticklabels()] == list("ACGT")
