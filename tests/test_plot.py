"""The displays draw the model's own numbers, where they are told to."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from helpers import forward, planted, regressor
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError

from sknocnn import plot, theory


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
    data = [X] if name == "ContributionDisplay" else []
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
    alone = plot.ContributionDisplay.from_estimator(model, X[5:6])
    heights = [bar.get_height() for bar in alone.ax_.patches]
    assert_allclose(heights, forward(X[5].reshape(4, 1, 6), model.coef_, "relu"))
    among = plot.ContributionDisplay.from_estimator(model, X, sample=5)
    assert among.baseline == pytest.approx(model.predict(X).mean())
    assert among.baseline + among.contributions.sum() == pytest.approx(
        model.predict(X)[5]
    )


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
