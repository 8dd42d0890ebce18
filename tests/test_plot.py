"""The displays draw the model's own numbers, where they are told to."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import forward, planted, regressor
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

from sknocnn import NonOverlappingCNNClassifier, plot, theory
from sknocnn.inspection import response_curve

TAKE_ROWS = ("ContributionDisplay", "ResponseDisplay", "SlopeDisplay")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def fitted():
    X, y, coef = planted(noise=0.1)
    return regressor(3, 6, "relu").fit(X, y), X, y, coef


@pytest.mark.parametrize("name", plot.__all__)
def test_given_axes_and_unfitted_models(fitted, name):
    model, X, _, _ = fitted
    draw = getattr(plot, name).from_estimator
    data = [X] if name in TAKE_ROWS else []
    figure, ax = plt.subplots()
    display = draw(model, *data, ax=ax)
    assert display.ax_ is ax
    assert display.figure_ is figure
    assert display.plot().figure_ is not figure
    with pytest.raises(NotFittedError):
        draw(regressor(), *data)


def test_kernels_are_drawn_beside_their_own_truth(fitted):
    model, _, _, coef = fitted
    display = plot.KernelDisplay.from_estimator(model, true_coef=coef[::-1])
    for panel, kernel, std in zip(
        display.axes_.flat, model.coef_, model.coef_std_, strict=True
    ):
        assert_allclose(panel.lines[-1].get_ydata(), kernel, atol=0.1)
        bars = np.array(panel.collections[0].get_segments())[:, :, 1]
        assert_allclose(bars, kernel[:, None] + 1.96 * np.outer(std, [-1, 1]))


def test_unidentified_kernels_are_marked():
    model = regressor(2, 6, "quadratic").fit(*planted(activation="quadratic", t=2)[:2])
    legend = plot.KernelDisplay.from_estimator(model).axes_[0, -1].get_legend()
    assert [text.get_text() for text in legend.texts] == ["not identified"]


def test_images():
    X, y, _ = planted(500, k=8, r=8, t=2, noise=0.1)
    model = regressor(2, (2, 2), input_shape=(4, 8, 2)).fit(X, y)
    axes = plot.KernelDisplay.from_estimator(model, true_coef=model.coef_[:1]).axes_
    assert axes.shape == (3, 2)
    kernel = model.coef_[1].reshape(2, 2, 2)
    assert_allclose(
        axes[0, 1].images[0].get_array(), np.hstack([kernel[..., 0], kernel[..., 1]])
    )
    assert plot.ContributionDisplay.from_estimator(model, X).contributions.shape == (
        2,
        4,
    )


def test_contributions(fitted):
    model, X, _, _ = fitted
    truth = forward(X.reshape(-1, 1, 6), model.coef_, "relu").reshape(-1, 4)
    for rows, sample in ((X[5:6], 0), (X, 5), (X[:6], -1)):
        display = plot.ContributionDisplay.from_estimator(model, rows, sample=sample)
        heights = [bar.get_height() for bar in display.ax_.patches]
        assert_allclose(heights, truth[5] - truth.mean(axis=0), atol=0.1 * truth.std())
        assert display.baseline + sum(heights) == pytest.approx(model.predict(X)[5])
    with pytest.raises(IndexError, match="X has 6 rows"):
        plot.ContributionDisplay.from_estimator(model, X[:6], sample=6)


def test_weights_convergence_and_spectrum(fitted):
    model, X, y, _ = fitted
    image = plot.OutputWeightsDisplay.from_estimator(model).ax_.images[0]
    assert_allclose(image.get_array(), model.output_weights_.T)
    line = plot.ConvergenceDisplay.from_estimator(model).line_
    assert_allclose(line.get_ydata(), model.loss_curve_)
    spectrum = (
        plot.HessianSpectrumDisplay.from_estimator(model).ax_.lines[0].get_ydata()
    )
    hessian = theory.empirical_hessian(model.coef_, X, y, "relu")
    assert_allclose(spectrum, np.linalg.eigvalsh(hessian))
    with pytest.raises(ValueError, match="compute_hessian=True"):
        plot.HessianSpectrumDisplay.from_estimator(
            regressor(2, 6, compute_hessian=False).fit(X, y)
        )


def texts(labels):
    return [label.get_text() for label in labels]


def test_response_curves_bands_and_surfaces(fitted):
    model, X, _, _ = fitted
    axes = plot.ResponseDisplay.from_estimator(model, X, [4, 1]).axes_
    curve = response_curve(model, X, 1)
    assert axes.shape == (2, 2)
    assert_allclose(axes[0, 1].lines[0].get_xydata().T, [curve.values, curve.effect])
    band = axes[0, 1].collections[0].get_paths()[0].vertices[:, 1]
    assert band.max() == pytest.approx(max(curve.effect + 1.96 * curve.std))
    assert_allclose(axes[1, 1].collections[0].get_array(), curve.by_patch.T)
    panels = plt.subplots(1, 2)[1]
    assert not plot.ResponseDisplay.from_estimator(model, X, [4, 1], ax=panels).surface


def test_the_most_important_variables_are_drawn():
    X = np.random.default_rng(0).standard_normal((100, 8))
    model = regressor(0).fit(X, X @ [1, 0, 1, 1, 1, 0, 1, 1])
    axes = plot.ResponseDisplay.from_estimator(model, X).axes_
    assert [ax.get_xlabel()[-1] for ax in axes.flat] == list("023467")


@pytest.mark.parametrize("is_pivoted", [False, True])
def test_names_come_from_the_frame(is_pivoted):
    values = np.random.default_rng(0).standard_normal((200, 6))
    levels = [["temp", "wind"], [7, 8, 9]]
    columns = pd.MultiIndex.from_product(levels, names=[None, "hour"])
    flat = [f"{name}_hour{hour}" for name, hour in columns]
    X = pd.DataFrame(values, columns=columns if is_pivoted else flat)
    cnn = regressor(1, (2, 1), input_shape=(2, 3), linear=False)
    model = make_pipeline(SimpleImputer(), cnn).fit(X, np.tanh(values[:, :3]).sum(1))
    surfaces = plot.ResponseDisplay.from_estimator(model, X).axes_[1]
    assert [ax.get_xlabel() for ax in surfaces] == ["temp", "wind"]
    bars = plot.ContributionDisplay.from_estimator(model, X).ax_
    for axis in (surfaces[0].yaxis, bars.xaxis):
        assert axis.get_label_text() == "hour"
        assert texts(axis.get_ticklabels()) == ["7", "8", "9"]
    # The imputer keeps no labels but strings, and these displays are not given X.
    model = cnn.fit(X, np.tanh(values[:, :3]).sum(1)) if is_pivoted else model
    kernel = plot.KernelDisplay.from_estimator(model).axes_[0, 0]
    assert texts(kernel.get_xticklabels()) == ["temp", "wind"]
    weights = plot.OutputWeightsDisplay.from_estimator(model).ax_
    assert texts(weights.get_xticklabels()) == ["7", "8", "9"]


def test_weights_per_standard_deviation():
    X, y, coef = planted(k=3, t=1)
    model = regressor(1, 3, "relu").fit(X * np.tile([1, 100, 0.01], 4), y)
    display = plot.KernelDisplay.from_estimator(model, standardize=True)
    assert_allclose(display.coef, coef, rtol=0.05)


@pytest.mark.parametrize("n_kernels", [0, 3])
def test_kernels_that_contribute_nothing_are_left_out(n_kernels):
    X = planted(200)[0]
    model = regressor(n_kernels, 6).fit(X, X @ np.arange(24))
    assert plot.KernelDisplay.from_estimator(model).coef.shape == (0, 6)
    assert (
        "linear"
        in plot.OutputWeightsDisplay.from_estimator(model).ax_.texts[0].get_text()
    )
    with pytest.raises(ValueError, match="no kernels"):
        plot.HessianSpectrumDisplay.from_estimator(model)


def test_spare_kernels_are_left_out():
    X, y, _ = planted(t=1)
    model = regressor(3, 6, "relu").fit(X, y)
    assert len(plot.KernelDisplay.from_estimator(model).coef) == 1


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("kind", ["sequences", "images", "bags"])
def test_classifiers_on_every_kind_of_input(kind, n_classes):
    X = np.random.default_rng(0).standard_normal((150, 4, 2, 2))
    ranks = np.abs(X[:, :2, 0, 0]).sum(axis=1).argsort().argsort()
    y = np.array(["low", "mid", "top"])[ranks * n_classes // 150]
    if kind != "images":
        X = X[:, :, 0]
    if kind == "bags":
        X = [
            pd.DataFrame(row[: 2 + i % 2], columns=["a", "b"])
            for i, row in enumerate(X)
        ]
    model = NonOverlappingCNNClassifier(
        2,
        (2, 2) if kind == "images" else None,
        architecture="weighted",
        pooling=("sum", "max"),
        random_state=0,
    )
    model = make_pipeline("passthrough", model).fit(X, y)
    for name in plot.__all__:
        getattr(plot, name).from_estimator(model, *[X] * (name in TAKE_ROWS))

    target = "mid" if n_classes == 3 else None
    bars = plot.ContributionDisplay.from_estimator(model, X, sample=3, target=target)
    raw = model.decision_function(X).reshape(150, -1)[3, n_classes - 2]
    assert bars.baseline + bars.contributions.sum() == pytest.approx(raw)
    panel = plot.ResponseDisplay.from_estimator(model, X, target=target).axes_[0, 0]
    assert panel.get_ylabel().endswith("of mid")
    assert (panel.get_xlabel() == "a") == (kind == "bags")
    with pytest.raises(ValueError, match="target must be one of"):
        plot.OutputWeightsDisplay.from_estimator(model, target="none")
