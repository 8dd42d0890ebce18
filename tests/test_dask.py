"""Dask collections, on a real cluster and on the local scheduler."""

import os
import pickle
import tracemalloc
from decimal import Decimal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from distributed import Client, LocalCluster, wait
from helpers import demand, planted, regressor
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.metrics import accuracy_score, r2_score

from sknocnn._data.rows import join
from sknocnn._data.training import Training
from sknocnn._estimators import score
from sknocnn._estimators.input import query_rows, training_rows
from sknocnn.metrics import recovery_error


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 60}
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, processes=True, **options
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.mark.parametrize("n", [600, 30_000])
@pytest.mark.parametrize("kind", ["planted", "demand"])
def test_awkward_chunks_agree_with_memory(client, n, kind):
    X, y = planted(n, noise=0.1, k=3, r=6, t=2)[:2] if kind == "planted" else demand(n)
    weight = np.random.default_rng(0).integers(0, 3, n)
    lazy_X = da.from_array(X, ((7, 0, n // 2, n // 2 - 7), (4, 14)))
    lazy_y, lazy_weight = da.from_array(y, n // 3 + 1), da.from_array(weight, n // 5)
    expected = regressor(2, 3, "relu").fit(X, y, weight)
    model = regressor(2, 3, "relu").fit(lazy_X, lazy_y, lazy_weight)
    assert_allclose(model.coef_, expected.coef_, atol=1e-4)
    assert model.hessian_min_eig_ == pytest.approx(expected.hessian_min_eig_, 1e-2)

    results = *model.predict(lazy_X, return_std=True), model.transform(lazy_X)
    assert all(isinstance(result, da.Array) for result in results)
    eager = *model.predict(X, return_std=True), model.transform(X)
    for lazy, values in zip(results, eager, strict=True):
        assert_allclose(lazy.compute(), values, atol=1e-10)


def test_parquet_of_unknown_length(client, tmp_path):
    X, y, coef = planted(20_000)
    table = pd.DataFrame(X).add_prefix("x").assign(y=y, weight=np.arange(len(y)) % 3)
    dd.from_pandas(table, npartitions=5).to_parquet(tmp_path)
    table = dd.read_parquet(tmp_path)
    table = table[table.x0 < 1]
    features = table.drop(columns=["y", "weight"])
    model = regressor(3, 6, "relu").fit(features, table.y, table.weight)
    assert recovery_error(coef, model.coef_) < 1e-9
    assert list(model.feature_names_in_) == list(features.columns)
    assert_allclose(model.predict(features).compute(), y[X[:, 0] < 1], atol=1e-9)
    with pytest.raises(ValueError, match="same order"):
        model.predict(features[list(features.columns[::-1])])


def test_pandas_beside_dask(client):
    X, y, coef = planted(9000)
    frame = pd.DataFrame(X).add_prefix("x")
    for data in ((dd.from_pandas(frame, 3), pd.Series(y)), (frame, da.from_array(y))):
        model = regressor(3, 6, "relu").fit(*data)
        assert recovery_error(coef, model.coef_) < 1e-9
        assert list(model.feature_names_in_) == list(frame)


def test_only_the_subsample_reaches_the_client(client):
    X = da.random.default_rng(0).standard_normal((1_000_000, 24), chunks=(100_000, 24))
    coef = planted(1)[2]
    y = da.maximum(X.reshape(-1, 4, 6) @ coef.T, 0).sum(axis=(1, 2))
    X, y = client.persist([X, y])
    wait([X, y])
    regressor(3, 6, "relu").fit(X[:10_000], y[:10_000])  # Imports are not data.
    tracemalloc.start()
    model = regressor(3, 6, "relu").fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert recovery_error(coef, model.coef_) < 1e-9
    assert peak < X.nbytes / 5


def test_errors_are_those_of_memory(client):
    X, y, _ = planted(30_000)
    X[12_345, 3] = np.inf
    messages = []
    for data in ((X, y), (da.from_array(X, (7000, 24)), da.from_array(y))):
        with pytest.raises(ValueError, match="X contains inf") as error:
            regressor(3, 6, "relu").fit(*data)
        messages.append(str(error.value))
    assert messages[0] == messages[1]
    with pytest.raises(ValueError, match="one value for each of the 30000 rows"):
        regressor().fit(da.from_array(X), y[1:])


def test_partial_fit_on_dask_batches(client):
    X, y, coef = planted(9000)
    model = regressor(3, 6, "relu")
    for rows in np.split(np.arange(9000), [20, 3000]):
        model.partial_fit(da.from_array(X[rows], (1000, 24)), y[rows])
    assert recovery_error(coef, model.coef_) < 1e-9


def test_worker_dies_during_the_fit(client, tmp_path):
    X, y, coef = planted(40_000, noise=0.1)
    reads, death = tmp_path / "reads", tmp_path / "death"

    def read(chunk, block_id=None):
        """The worker ends itself on the second pass over one chunk."""
        if block_id == (2, 0):
            if reads.exists() and not death.exists():
                death.write_text(str(os.getpid()))
                os._exit(1)
            reads.touch()
        return chunk

    lazy = da.from_array(X, (10_000, 24)).map_blocks(read, meta=X[:0])
    model = regressor(3, 6, "relu").fit(lazy, da.from_array(y, 10_000))
    assert int(death.read_text()) not in client.run(os.getpid).values()
    assert_allclose(model.coef_, regressor(3, 6, "relu").fit(X, y).coef_, atol=1e-5)
    assert recovery_error(coef, model.coef_) < 0.02


@pytest.fixture
def local():
    """The local scheduler, whose shuffles go through the disk."""
    with dask.config.set({"scheduler": "threads", "dataframe.shuffle.method": "disk"}):
        yield


@pytest.fixture(params=["local", "client"])
def scheduler(request):
    request.getfixturevalue(request.param)


def rows_of(X, y, weight=None, **options):
    return training_rows(regressor(), X, y, weight, True, **options)


def gathered(rows):
    def listed(block):
        assert len(block.y)
        return ([block],)

    return join(*rows.reduce(listed)[0])


def reordered(how, n=1200):
    """A frame in which y is twice x, and the weight three times."""
    rng = np.random.default_rng(0)
    x = rng.permutation(n)
    table = pd.DataFrame({"id": x, "x": x, "y": 2 * x, "w": 3 * x, "key": x % 7})
    frame = dd.from_pandas(table, 4)
    if how == "merge":
        right = table[["id", "y"]].sample(frac=1, random_state=0, ignore_index=True)
        return frame.drop(columns="y").merge(dd.from_pandas(right, 3), on="id")
    if how == "sample":
        return frame.map_partitions(lambda part: part.sample(frac=1))
    return getattr(frame, how)("key")


@pytest.mark.parametrize("how", ["merge", "set_index", "shuffle", "sample"])
def test_columns_of_one_frame_stay_paired(scheduler, how):
    frame = reordered(how)
    rows = rows_of(frame[["x"]], frame.y, frame.w)
    for view, n in ((rows, 1200), (rows, 1200), (rows.strided(1, 3), 400)):
        X, y, weight = gathered(view)[:3]
        assert len(y) == n
        assert_array_equal(y, 2 * X[:, 0])
        assert_array_equal(weight, 3 * X[:, 0])


def test_fit_and_score_on_a_merged_frame(scheduler):
    X, y, coef = planted(3000)
    left = pd.DataFrame(X).add_prefix("x").assign(id=range(3000))
    right = pd.DataFrame({"id": range(3000), "y": y})[::-1].reset_index(drop=True)
    frame = dd.from_pandas(left, 4).merge(dd.from_pandas(right, 3), on="id")
    features = frame.drop(columns=["id", "y"])
    model = regressor(3, 6, "relu").fit(features, frame.y)
    assert recovery_error(coef, model.coef_) < 1e-9
    assert model.score(features, frame.y) == pytest.approx(1)
    with pytest.warns(UserWarning, match=r"change order.*persist"):
        model.predict(features)


@pytest.mark.parametrize("how", ["merge", "set_index", "shuffle"])
def test_pairing_that_cannot_be_assured_is_refused(scheduler, how):
    frame = reordered(how)
    X, y, in_memory = frame[["x"]], frame.y, np.ones(1200)
    for data in (
        (X, in_memory),
        (X, y, in_memory),
        (in_memory[:, None], y),
        (X, y.to_dask_array()),
        (X.to_dask_array(), y.to_dask_array()),
        (X, y.repartition(npartitions=2)),
    ):
        with pytest.raises(ValueError, match=r"cannot be paired.*persist"):
            rows_of(*data)
    frame = frame.persist()
    for X in (frame[["x"]], frame[["x"]].to_dask_array()):
        block = gathered(rows_of(X, frame.y.compute()))
        assert_array_equal(block.y, 2 * block.X[:, 0])


@pytest.mark.parametrize("how", ["merge", "set_index", "shuffle"])
def test_columns_that_were_persisted_apart_are_refused(scheduler, how):
    frame = reordered(how)
    X, y = frame[["x"]], frame.y
    for data in (
        (X.persist(), y.persist()),
        (X.persist() + 1, y.persist() + 1),
        (X.persist(), y.compute()),
        (X.compute(), y.persist()),
        (X.values.persist(), y.values.persist()),
    ):
        with pytest.raises(ValueError, match=r"cannot be paired.*persist"):
            rows_of(*data)


def test_columns_that_no_shuffle_can_have_moved_may_be_persisted_apart(local, tmp_path):
    table = pd.DataFrame({"x": np.arange(20.0), "y": np.arange(20.0)})
    dd.from_pandas(table, 2).to_csv(tmp_path / "*.csv")
    for frame in (dd.read_csv(tmp_path / "*.csv"), dd.from_pandas(table, 2)):
        block = gathered(rows_of(frame[["x"]].persist(), (2 * frame.y).persist()))
        assert_array_equal(block.y, 2 * block.X[:, 0])


def test_arrays_that_keep_their_order_are_accepted(scheduler):
    whole = reordered("merge")[["x", "y"]].to_dask_array(lengths=True)
    x, order = da.arange(50, chunks=20), np.random.default_rng(0).permutation(50)
    for data in ((whole[:, :1], whole[:, 1]), (x[:, None][order], (2 * x)[order])):
        block = gathered(rows_of(*data))
        assert_array_equal(block.y, 2 * block.X[:, 0])


def test_partitions_are_checked_against_each_other(local):
    table = pd.DataFrame({"x": range(20), "y": range(20)})
    frame = dd.from_pandas(table, 2)
    for y in (frame.y.map_partitions(lambda y: y[::-1]), frame.y[frame.y > 3]):
        with pytest.raises(ValueError, match=r"cannot be paired.*persist"):
            gathered(rows_of(frame[["x"]], y))
    for y in (dd.from_pandas(table.y, chunksize=15), frame.y.reset_index(drop=True)):
        assert_array_equal(gathered(rows_of(frame[["x"]], y)).y, table.y)


@pytest.mark.parametrize("seed", range(6))
def test_any_chunking_gives_the_rows_of_memory(local, seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((40, 4, 3, 2)[: 2 + seed % 3])
    y, weight = rng.standard_normal(40), rng.random(40)

    def chunked(array):
        sizes = tuple(rng.multinomial(40, rng.dirichlet([0.4] * 5)).tolist())
        return da.from_array(array, (sizes, *[2] * (array.ndim - 1)))

    def negated(block):
        return block._replace(X=-block.X)

    def sums(X):
        return X.reshape(len(X), -1).sum(axis=1, keepdims=True)

    model = regressor()
    rows = training_rows(model, chunked(X), chunked(y), chunked(weight), True)
    assert rows.row_shape == X.shape[1:]
    block = gathered(Training(rows).strided(7, 2).then(negated).strided(1, 3))
    for got, expected in zip(block, (-X, y, weight), strict=False):
        assert_array_equal(got, expected[9::6])
    lazy = query_rows(model, chunked(X)).concatenate(sums, (1,))
    assert_allclose(lazy.compute(), sums(X))
    assert pickle.loads(pickle.dumps(rows)).row_shape == X.shape[1:]


def test_masked_values_are_missing(local):
    X = np.ma.masked_greater(np.arange(24).reshape(6, 4), 20)
    y = np.ma.masked_less(np.arange(6.0), 1)
    model = regressor()
    lazy = da.from_array(X, (4, 3))
    block = gathered(training_rows(model, lazy, da.from_array(y, 5), 2, True))
    assert_array_equal(block.X, X.astype(float).filled(np.nan))
    assert_array_equal(block.y, y.filled(np.nan))
    assert_array_equal(block.weight, np.full(6, 2.0))
    assert_array_equal(query_rows(model, lazy).concatenate(np.asarray, (4,)), block.X)


@pytest.mark.parametrize("lazy", [False, True])
def test_decimal_and_nullable_columns(local, lazy):
    values = [Decimal("1.25"), None, Decimal("3.50")]
    price = pd.Series(values, dtype=pd.ArrowDtype(pa.decimal128(5, 2)))
    table = pd.DataFrame({"price": price, "n": pd.array([1, 2, None]), "b": True})
    table = dd.from_pandas(table, 2) if lazy else table
    expected = [[1.25, 1, 1], [np.nan, 2, 1], [3.5, np.nan, 1]]
    for y in (table.price, np.array([1.25, np.nan, 3.5])):
        block = gathered(rows_of(table, y))
        assert_array_equal(block.X, expected)
        assert_array_equal(block.y, block.X[:, 0])


@pytest.mark.parametrize(
    ("column", "word"),
    [
        (pd.date_range("2020", periods=4, tz="UTC"), "dates"),
        (pd.period_range("2020", periods=4, freq="D"), "dates"),
        (list("abcd"), "strings"),
    ],
)
def test_columns_that_are_not_numbers(local, column, word):
    frame = dd.from_pandas(pd.DataFrame({"x": 1.0, "other": column}), 2)
    with pytest.raises(ValueError, match=f"X holds {word}"):
        rows_of(frame, frame.x)


def test_no_rows(local):
    frame = dd.from_pandas(pd.DataFrame({"x": range(9)}), 3)
    frame = frame[frame.x < 0]
    with pytest.raises(ValueError, match="0 samples"):
        gathered(rows_of(frame, frame.x))


@pytest.mark.parametrize("dtype", ["str", "category", "bool"])
def test_labels_and_accuracy(local, dtype):
    x, weight = np.arange(30) % 3, np.arange(30) % 4
    names = np.array(["", "b", "c"] if dtype != "bool" else [False, True, True])
    y = pd.Series(names[np.arange(30) % 2]).astype(dtype)
    frame = dd.from_pandas(pd.DataFrame({"x": x, "y": y, "w": weight}), 4)
    expected = accuracy_score(y.tolist(), names[x], sample_weight=weight)
    classes = np.unique(names)

    def chances(X):
        return 1.0 * (names[X[:, 0], None] == classes)

    for labels in (frame.y, frame.y.repartition(npartitions=1), y):
        rows = rows_of(frame[["x"]], labels, frame.w, labels=True)
        assert gathered(rows).y.tolist() == y.tolist()
        assert score.accuracy(rows, chances, classes) == pytest.approx(expected)


def test_score_is_that_of_memory(local):
    X, y = demand()
    y, weight = y + 1e8, np.arange(400) // 150
    model = regressor(2, 3).fit(X, y)
    lazy = da.from_array(X, (70, 18))
    for target, weights in ((y, None), (y, weight), (np.ones(400), None)):
        expected = r2_score(target, model.predict(X), sample_weight=weights)
        score = model.score(lazy, da.from_array(target, 90), weights)
        assert score == pytest.approx(expected)


def test_set_output_is_refused_by_name(local):
    X, y = demand()
    model, lazy = regressor(2, 3).fit(X, y), da.from_array(X)
    with config_context(transform_output="pandas"):
        with pytest.raises(ValueError, match=r"set_output.*Dask"):
            model.transform(lazy)
        assert isinstance(
            model.set_output(transform="default").transform(lazy), da.Array
        )
    with pytest.raises(ValueError, match=r"set_output.*Dask"):
        model.set_output(transform="polars").transform(lazy)


def test_integer_labels_are_checked(local):
    frame, model = dd.from_pandas(pd.DataFrame(np.eye(3)), 2), regressor()
    training_rows(model, frame, frame[0], None, True)
    with pytest.raises(ValueError, match="same order"):
        query_rows(model, frame[[2, 1, 0]])


@pytest.mark.parametrize("method", ["disk", "tasks"])
def test_every_method_of_shuffling_is_seen(local, method):
    with dask.config.set({"dataframe.shuffle.method": method}):
        frame = reordered("merge")
        with pytest.raises(ValueError, match="cannot be paired"):
            rows_of(frame[["x"]], np.ones(1200))
        block = gathered(rows_of(frame[["x"]], frame.y))
    assert_array_equal(block.y, 2 * block.X[:, 0])
