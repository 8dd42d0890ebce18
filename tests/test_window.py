"""kernel_size="auto"."""

import numpy as np
import pandas as pd
import pytest
from helpers import classifier, planted, regressor
from numpy.testing import assert_allclose

from sknocnn.metrics import recovery_error


def sequences(width, channels, activation="tanh", n=2000, length=32, noise=0.0):
    X, y, coef = planted(
        n, activation, 1, width * channels, length // width, noise=noise
    )
    return X.reshape(n, length, channels), y, coef


@pytest.mark.parametrize("activation", ["tanh", "relu"])
@pytest.mark.parametrize(
    ("width", "channels"), [(1, 4), (2, 3), (8, 1), (16, 2), (32, 1)]
)
def test_it_finds_a_teachers_width_and_then_its_kernels(width, channels, activation):
    X, y, coef = sequences(width, channels, activation)
    model = regressor(3, "auto", activation).fit(X, y)
    assert (model.kernel_size_, model.stride_) == (width, width)
    assert recovery_error(coef, model.coef_) < 1e-8


@pytest.mark.parametrize("form", [np.array, list, lambda X: X[..., 0]])
def test_a_noisy_teacher_does_not_get_overlapping_patches(form):
    X, y, _ = sequences(4, 1, noise=0.2)
    model = regressor(4, "auto").fit(form(X), y)
    assert (model.kernel_size_, model.stride_) == (4, 4)


def motif(n, seed=0):
    """Half of these signals have a short wave, at any offset."""
    rng = np.random.default_rng(seed)
    X, labels = rng.standard_normal((n, 45)), np.arange(n) % 2
    places = rng.integers(39, size=(n, 1)) + np.arange(7)
    X[np.arange(n)[:, None], places] += labels[:, None] * [2, 3, 0, -3, -2, 0, 3]
    return X, labels


def test_a_pattern_at_any_offset_gets_patches_that_overlap():
    X, labels = motif(1400)
    model = classifier(kernel_size="auto").fit(X[:400], labels[:400])
    assert model.stride_ < model.kernel_size_
    assert model.score(X[400:], labels[400:]) > 0.9
    results = pd.DataFrame(model.search_results_)
    assert {1, 2, 4, 8, 16, 32, 45} <= set(results.kernel_size)
    (chosen,) = results[results.chosen].itertuples()
    assert (chosen.kernel_size, chosen.stride) == (model.kernel_size_, model.stride_)
    assert results.held_out_loss.is_monotonic_increasing


def test_a_given_stride_stays():
    assert classifier(2, "auto", stride=2).fit(*motif(100)).stride_ == 2
    with pytest.raises(ValueError, match="stride"):
        classifier(2, "auto", stride=0).fit(*motif(100))


@pytest.mark.parametrize("is_flat", [False, True])
def test_images(is_flat):
    X, y, _ = planted(1000, "relu", k=8, r=16, t=2)
    X = X.reshape(-1, 4, 4, 2, 2, 2).swapaxes(2, 3).reshape(-1, 8, 8, 2)
    options = {"input_shape": (8, 8, 2)} if is_flat else {}
    X = X.reshape(len(X), -1) if is_flat else X
    model = regressor(2, "auto", "relu", **options).fit(X, y)
    assert model.kernel_size_ == model.stride_ == (2, 2)


def test_a_stream_and_a_warm_start_keep_the_first_window():
    first, other = sequences(4, 1)[:2], sequences(8, 1)[:2]
    assert (
        regressor(3, "auto").partial_fit(*first).partial_fit(*other).kernel_size_ == 4
    )
    model = regressor(3, "auto", warm_start=True)
    assert model.fit(*first).fit(*other).kernel_size_ == 4
    assert model.set_params(warm_start=False).fit(*other).kernel_size_ == 8


def test_every_fit_has_a_window_and_given_kernels_fix_it():
    X, y, coef = planted(100)
    model = regressor(1).fit(X, y)
    assert (model.kernel_size_, model.stride_) == (24, 24)
    with pytest.raises(ValueError, match=r"init.*kernel_size"):
        regressor(3, "auto", init=coef).fit(X, y)


def test_units_gaps_controls_and_short_bags():
    X, y, _ = sequences(4, 2, n=600, noise=0.1)
    X = np.dstack([X, np.ones((600, 32, 1)) * np.arange(600)[:, None, None] % 7])
    X[::9, 3, 0] = np.nan
    model = regressor(3, "auto", architecture="weighted", n_controls=1)
    expected = model.fit(list(X), y).predict(list(X))
    assert model.kernel_size_ == 4
    assert np.isfinite(model.predict([X[0, :2]])).all()
    moved = list(X * [1e4, 1e-3, 1] + 5)
    assert_allclose(model.fit(moved, y).predict(moved), expected, atol=0.02 * y.std())
