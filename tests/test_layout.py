"""Planted kernels come back through every way of laying out a row."""

import numpy as np
import pandas as pd
import pytest
from helpers import forward, regressor

from sknocnn.metrics import recovery_error

N = 1500


def check(X, patches, **options):
    coef = np.random.default_rng(1).standard_normal((2, patches.shape[2])) / 2
    y = forward(patches, coef, "relu")
    model = regressor(2, activation="relu", **options).fit(X, y)
    assert recovery_error(coef, model.coef_) < 1e-9
    np.testing.assert_allclose(model.predict(X), y, atol=1e-9)


def normal(*shape):
    return np.random.default_rng(0).standard_normal((N, *shape))


def tiles(images, height, width):
    return np.stack(
        [
            images[:, i : i + height, j : j + width].reshape(N, -1)
            for i in range(0, images.shape[1], height)
            for j in range(0, images.shape[2], width)
        ],
        axis=1,
    )


@pytest.mark.parametrize("shape", [(4, 6), (4, 6, 2)])
def test_images(shape):
    images = normal(*shape)
    check(
        images.reshape(N, -1),
        tiles(images, 2, 3),
        input_shape=shape,
        kernel_size=(2, 3),
    )


def test_tiles_run_in_c_order():
    images, weights = normal(4, 6), np.array([[1.0], [2], [3], [4], [5], [6]])
    y = forward(tiles(images, 2, 2), np.ones((1, 4)) / 2, "tanh", 0, weights)
    model = regressor(1, (2, 2), input_shape=(4, 6)).fit(images.reshape(N, -1), y)
    np.testing.assert_allclose(model.output_weights_, weights, rtol=1e-8)


def test_table_pivoted_by_variable():
    patches = normal(5, 3)
    index = pd.MultiIndex.from_product([range(N), range(5)], names=["day", "hour"])
    long = pd.DataFrame(patches.reshape(-1, 3), index, ["temp", "wind", "rain"])
    wide = long.reset_index().pivot(index="day", columns="hour")
    check(wide, patches, input_shape=(3, 5), kernel_size=(3, 1))


def test_covariates():
    X = normal(14)
    shared = np.repeat(X[:, None, 12:], 3, axis=1)
    check(
        X,
        np.dstack([X[:, :12].reshape(N, 3, 4), shared]),
        kernel_size=4,
        n_covariates=2,
    )


def test_padding():
    X = normal(10)
    check(X, np.pad(X, ((0, 0), (0, 2))).reshape(N, 3, 4), kernel_size=4, padding=True)


def test_padded_images_with_channels_and_a_covariate():
    X = normal(31)
    images = np.pad(X[:, :30].reshape(N, 3, 5, 2), ((0, 0), (0, 1), (0, 1), (0, 0)))
    patches = np.dstack([tiles(images, 2, 2), np.repeat(X[:, None, 30:], 6, axis=1)])
    check(
        X,
        patches,
        input_shape=(3, 5, 2),
        kernel_size=(2, 2),
        n_covariates=1,
        padding=True,
    )


@pytest.mark.parametrize("shape", [(4, 6), (4, 6, 2)])
def test_arrays_of_images(shape):
    images = normal(*shape)
    check(images, tiles(images, 2, 3), kernel_size=(2, 3))


@pytest.mark.parametrize("size", [None, 2])
def test_arrays_of_sequences(size):
    X = normal(6, 3)
    check(X, X.reshape(N, 6 // (size or 1), -1), kernel_size=size)


def test_memory_map_of_sequences(tmp_path):
    np.save(tmp_path / "X.npy", normal(6, 3))
    check(np.load(tmp_path / "X.npy", mmap_mode="r"), normal(6, 3))


@pytest.mark.parametrize("offset", [5, 1000])
def test_padding_far_from_zero_costs_nothing(offset):
    rng = np.random.default_rng(2)
    X = rng.standard_normal((N, 13, 1))
    y = np.abs(X[:, :12, 0].reshape(N, 4, 3) @ [1, -1, 0.5]).sum(axis=1)
    y += 0.1 * y.std() * rng.standard_normal(N)
    padded, dropped = (
        regressor(4, 3, padding=True)
        .fit(rows[:700], y[:700])
        .score(rows[700:], y[700:])
        for rows in (offset + X, offset + X[:, :12])
    )
    assert padded > dropped - 0.01 > 0.9


@pytest.mark.parametrize(
    "spoil", [list, lambda X: X.reshape(N, -1), lambda X: X[:, 1:]]
)
def test_prediction_takes_the_kind_that_was_fitted(spoil):
    model = regressor(0).fit(normal(4, 2), normal())
    with pytest.raises(ValueError, match=r"fitted on a 3-D array.*4, 2"):
        model.predict(spoil(normal(4, 2)))


@pytest.mark.parametrize("kind", [list, np.array])
def test_a_covariate_must_hold_for_its_whole_row(kind):
    with pytest.raises(ValueError, match="constant within a row"):
        regressor(n_covariates=1).fit(kind(normal(4, 2)), normal())


def test_whole_row_is_one_patch_by_default():
    X = normal(7)
    check(X, X[:, None])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"kernel_size": 5},
            r"12 features.*kernel_size=5.*\[1, 2, 3, 4, 6, 12\].*padding=True",
        ),
        ({"kernel_size": (2, 2)}, "needs input_shape"),
        ({"kernel_size": 0}, "positive integer"),
        ({"kernel_size": 2.0, "input_shape": (3, 4)}, r"\(height, width\) pair"),
        ({"kernel_size": (2, 2), "input_shape": (3, 4)}, "does not tile.*padding=True"),
        ({"kernel_size": (2, 2), "input_shape": (4, 4)}, "needs 16 columns.*has 12"),
        ({"kernel_size": 3, "stride": 4}, r"stride in \[1, 3, 9\].*padding=True"),
        ({"kernel_size": 13, "stride": 1}, "12 features.*kernel_size=13"),
        ({"n_covariates": 12}, "leaves no columns"),
    ],
)
def test_shapes_that_do_not_fit(options, message):
    with pytest.raises(ValueError, match=message):
        regressor(**options).fit(normal(12), normal())
