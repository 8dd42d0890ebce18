"""Input as people hold it becomes rows, and later input is held to the first."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal
from sklearn.base import BaseEstimator

from sknocnn._data.rows import join
from sknocnn._data.training import Training
from sknocnn._estimators.input import query_rows, training_rows


class Reader(BaseEstimator):
    def read(self, X, y=None, weight=None, **options):
        y = np.arange(len(X)) if y is None else y
        return training_rows(self, X, y, weight, True, **options)


def fitted_on(X):
    model = Reader()
    model.read(X)
    return model


def blocks_of(rows, width=0):
    return rows.reduce(lambda block: ([block],), width=width)[0]


def bags_of(*lengths):
    rng = np.random.default_rng(0)
    return [rng.standard_normal((length, 3)) for length in lengths]


def frames_of(*lengths):
    return [pd.DataFrame(bag, columns=list("abc")) for bag in bags_of(*lengths)]


def test_arrays_keep_their_axes_and_are_not_copied(tmp_path):
    series = np.random.default_rng(0).standard_normal((20_000, 3))
    mapped = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", "f4", (30000, 4, 5, 2))
    for X in (sliding_window_view(series, 24, axis=0).swapaxes(1, 2), mapped):
        model = Reader()
        rows = model.read(X)
        assert rows.row_shape == model._row_shape == X.shape[1:]
        assert model.n_features_in_ == X[0].size
        blocks = blocks_of(rows)
        assert len(blocks) > 1
        assert all(np.may_share_memory(block.X, X) for block in blocks)
        assert_array_equal(join(*blocks).X, X)


@pytest.mark.parametrize(
    ("X", "shape"),
    [
        ([[1, 2], [3, 4]], (2,)),
        (list(np.ones((2, 3))), (3,)),
        (np.ones((2, 4, 3)).tolist(), (4, 3)),
        (np.ones((2, 4, 3), dtype=object), (4, 3)),
        (list(np.ones((2, 4, 3, 1))), (4, 3, 1)),
        ([bag.tolist() for bag in bags_of(2, 4)], (None, 3)),
        (bags_of(4, 4), (None, 3)),
        (tuple(bags_of(2, 4)), (None, 3)),
        (np.array(bags_of(2, 4), dtype=object), (None, 3)),
        (pd.Series(bags_of(2, 4), index=[7, 5]), (None, 3)),
        (frames_of(2, 4), (None, 3)),
        ([pl.DataFrame(bag, orient="row") for bag in bags_of(2, 4)], (None, 3)),
    ],
)
def test_the_type_decides_the_kind(X, shape):
    model = Reader()
    for rows in (model.read(X), query_rows(model, X)):
        assert rows.row_shape == shape
        for got, given in zip(rows.data.X, X, strict=True):
            assert got.dtype.kind in "if"
            assert_array_equal(got, given)
    if None in shape:
        assert rows.data.X.shape == (2,)
        assert model.n_features_in_ == 3


def test_equally_long_nested_lists_are_bags_after_bags():
    rows = query_rows(fitted_on(bags_of(2, 4)), np.ones((2, 5, 3)).tolist())
    assert rows.row_shape == (None, 3)


def test_bags_are_cut_by_their_steps():
    lengths = [2] * 3000 + [5000] + [3] * 3000
    rows = Reader().read(bags_of(*lengths))
    blocks = blocks_of(rows, width=300)
    steps = [sum(map(len, block.X)) for block in blocks]
    assert len(steps) <= 12
    assert min(steps) > 0
    assert sorted(steps)[-2] <= 2003
    assert_array_equal(join(*blocks).y, np.arange(6001))
    counts = rows.concatenate(lambda X: np.array([[len(bag)] for bag in X]), (1,), 100)
    assert_array_equal(counts[:, 0], lengths)


@pytest.mark.parametrize(
    ("bag", "message"),
    [
        (np.empty((0, 3)), "is empty"),
        ([], "is empty"),
        (np.ones((2, 4)), "has 4 channels"),
        (np.ones(3), "must be 2-D"),
        (None, "must be 2-D"),
        ([[1, 2, 3], [1]], "must be 2-D"),
        (np.full((2, 3), "a"), "holds strings"),
        (frames_of(2)[0][list("cba")], "has the columns"),
    ],
)
def test_a_bad_bag_is_named(bag, message):
    with pytest.raises(ValueError, match=f"index 2 of X {message}"):
        Reader().read([*frames_of(2, 3), bag])


def test_frames_in_a_list_give_the_names():
    model = fitted_on(frames_of(2, 3))
    assert list(model.feature_names_in_) == list("abc")
    with pytest.raises(ValueError, match="same order"):
        query_rows(model, [frame[list("bac")] for frame in frames_of(5)])


@pytest.mark.parametrize(
    ("first", "later", "message"),
    [
        (np.ones((2, 6)), np.ones((2, 5)), "X has 5 features, but Reader is expecting"),
        (np.ones((2, 6)), np.ones((2, 2, 3)), "3-D.*Reader was fitted on a 2-D"),
        (np.ones((2, 2, 3)), np.ones((2, 3, 2)), r"3, 2\).*\(n_samples, 2, 3\)"),
        (np.ones((2, 2, 3)), bags_of(2, 2), "list of bags.*fitted on a 3-D"),
        (bags_of(2, 2), np.ones((2, 3)), "2-D.*fitted on a list of bags"),
        (bags_of(2, 2), [np.ones((2, 4))], "4 channels.*3 channels"),
        (np.ones((2, 6)), np.ones((2, 1, 1, 1, 6)), "Reader reads.*Reshape"),
    ],
)
def test_another_kind_or_shape_is_refused(first, later, message):
    with pytest.raises(ValueError, match=message):
        query_rows(fitted_on(first), later)


@pytest.mark.parametrize(
    "columns",
    [
        pd.MultiIndex.from_product([["wind", "rain"], np.arange(2)]),
        pd.RangeIndex(4),
        pd.Index(["a", 1, 2.5, ("b", 2)]),
        pd.Index([0.5, np.nan, 1, 2]),
        pd.date_range("2020", periods=4),
        pd.interval_range(0, 4),
    ],
)
def test_labels_of_any_type_are_checked(columns):
    frame = pd.DataFrame(np.eye(4), columns=columns)
    stored = pickle.dumps(fitted_on(frame))
    assert b"pandas" not in stored
    assert b"numpy" not in stored
    model = pickle.loads(stored)
    query_rows(model, frame)
    query_rows(model, frame.to_numpy())
    with pytest.raises(ValueError, match=r"should match.*\n.*same order"):
        query_rows(model, frame.iloc[:, ::-1])
    with pytest.raises(ValueError, match="unseen at fit time:\n- w"):
        query_rows(model, frame.set_axis(list("wxyz"), axis=1))
    model.read(frame.to_numpy())
    query_rows(model, frame.iloc[:, ::-1])


@pytest.mark.parametrize(
    "column",
    [
        pd.date_range("2020", periods=3, tz="UTC"),
        pd.period_range("2020", periods=3, freq="D"),
        pd.date_range("2020", periods=3).date,
        pd.Categorical(pd.date_range("2020", periods=3)),
    ],
)
def test_every_kind_of_date_is_named(column):
    frame = pd.DataFrame({"x": 1.0, "when": column})
    with pytest.raises(ValueError, match="X holds dates"):
        Reader().read(frame)
    with pytest.raises(ValueError, match="y holds dates"):
        Reader().read(frame[["x"]], frame.when)


@pytest.mark.parametrize("weight", [3, 0.5, np.array(2.0), 0])
def test_scalar_weight_is_a_full_array(weight):
    rows = Reader().read(np.ones((4, 2)), weight=weight)
    assert_array_equal(rows.data.weight, np.full(4, float(weight)), strict=True)


@pytest.mark.parametrize(
    "y", [["a", "b"], [True, False], [3, 1], pd.Series(["a", "b"], dtype="category")]
)
def test_class_labels_are_left_as_they_are(y):
    got = Reader().read(np.eye(2), y, labels=True).data.y
    assert [(type(a), a) for a in got.tolist()] == [(type(a), a) for a in y]


def test_steps_are_lazy_and_compose_in_order():
    rows = Training(Reader().read(np.ones((9, 2, 3))))
    rows.then(lambda _: pytest.fail("read too early")).strided(0, 2)
    rows = rows.then(lambda block: block._replace(X=2 * block.X, y=block.y + 1))
    rows = rows.then(lambda block: block._replace(y=np.outer(block.y, [1, 10])))
    assert_array_equal(blocks_of(rows.strided(1, 4))[0].y, [[2, 20], [6, 60]])
    assert_array_equal(blocks_of(rows)[0].X, 2)
