"""Memory maps, and Dask on a real cluster."""

import os
import subprocess
import sys
import tracemalloc

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, wait
from helpers import demand, planted, regressor
from numpy.testing import assert_allclose

from sknocnn.metrics import recovery_error


def test_memory_map_is_never_copied(tmp_path):
    n, size = 500_000, 50_000
    X = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", np.float32, (n, 128))
    part, y, coef = planted(size, k=16, r=8, t=5)
    for start in range(0, n, size):
        X[start : start + size] = part
    X.flush()
    y = np.tile(y, n // size) + 0.3 * np.random.default_rng(0).standard_normal(n)
    X = np.load(tmp_path / "X.npy", mmap_mode="r")

    tracemalloc.start()
    model = regressor(5, 16, "relu").fit(X, y)
    model.predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * 2**20
    assert recovery_error(coef, model.coef_) < 0.01


def test_extras_are_imported_only_when_needed():
    program = """
import sys, sknocnn
X, y, _ = sknocnn.datasets.make_planted_cnn()
sknocnn.NonOverlappingCNNRegressor(2, 5).fit(X, y).predict(X)
print({"dask", "matplotlib"} & set(sys.modules))
"""
    assert (
        subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
    )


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
    X[12_345, 3] = np.nan
    messages = []
    for data in ((X, y), (da.from_array(X, (7000, 24)), da.from_array(y))):
        with pytest.raises(ValueError, match="X contains NaN") as error:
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
