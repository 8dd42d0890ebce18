"""Time, memory, passes and traffic on a memory map, a Dask cluster and a stream.

    python benchmarks/scale.py [--rows 400000] [--cap-mib 600]

Linux only. It writes files of `--rows` and ten times as many rows of 128 float32
values to a temporary folder: 2 GB by default.
"""

import argparse
import os
import pickle
import resource
import tempfile
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path
from unittest import mock

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster
from problems import gaussian, label

from sknocnn import NonOverlappingCNNRegressor
from sknocnn._data.dask_rows import DaskRows
from sknocnn._data.rows import ArrayRows
from sknocnn.metrics import recovery_error

K, R, T, CHUNK, BATCH = 16, 8, 5, 100_000, 10_000
TRUTH = gaussian(0, "relu", 1, K, R, T)[2]


def regressor():
    return NonOverlappingCNNRegressor(T, K, "relu", random_state=0)


def write(folder, n_rows):
    X = np.lib.format.open_memmap(folder / "X.npy", "w+", np.float32, (n_rows, R * K))
    y, rng = np.empty(n_rows), np.random.default_rng(0)
    for start in range(0, n_rows, CHUNK):
        part = X[start : start + CHUNK]
        rng.standard_normal(dtype=np.float32, out=part)
        clean = label(part.reshape(-1, R, K), TRUTH, "relu")
        y[start : start + CHUNK] = rng.normal(clean, 0.1 * clean.std())
    X.flush()
    np.save(folder / "y.npy", y)


def load(folder, name, start=0, stop=None):
    return np.load(folder / f"{name}.npy", mmap_mode="r")[start:stop]


@contextmanager
def traffic(kind, n_rows):
    """Count the passes over all of X, and the pickled size of their results."""
    counts, reduce = {"passes": 0, "bytes": 0}, kind.reduce

    def counted(rows, *args, **options):
        result = reduce(rows, *args, **options)
        X = rows.X if kind is DaskRows else rows.data.X
        counts["passes"] += X.shape == (n_rows, R * K)
        if kind is DaskRows:
            counts["bytes"] += len(pickle.dumps(result))
        return result

    with mock.patch.object(kind, "reduce", counted):
        yield counts


def report(name, fit, kind, n_rows, note=lambda counts: ""):
    """Run twice: for the time, and with allocations traced."""
    start = time.perf_counter()
    model = fit()
    seconds = time.perf_counter() - start
    with traffic(kind, n_rows) as counts:
        tracemalloc.start()
        fit()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    print(
        f"  {name:22}{seconds:6.2f} s {peak / 2**20:5.0f} MiB peak, "
        f"{counts['passes'] or 1} passes, "
        f"error {recovery_error(TRUTH, model.coef_):.5f}{note(counts)}",
        flush=True,
    )


def memory_map(folder, cap):
    """RLIMIT_DATA counts all allocated memory, but not a read-only mapping."""
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    X, y = load(folder, "X"), load(folder, "y")
    note = f"; the file is {X.nbytes / cap:.1f}× a cap of {cap >> 20} MiB"
    report(
        "memory map", lambda: regressor().fit(X, y), ArrayRows, len(X), lambda _: note
    )


def stream(folder):
    X, y = load(folder, "X"), load(folder, "y")

    def fit():
        model = regressor()
        for start in range(0, len(X), BATCH):
            model.partial_fit(X[start : start + BATCH], y[start : start + BATCH])
        return model

    report("stream", fit, ArrayRows, len(X))


def lazy(folder, name):
    """Each worker opens the file itself, so no chunk passes through the client."""
    whole = load(folder, name)

    def read(block_info):
        return np.asarray(load(folder, name, *block_info[None]["array-location"][0]))

    chunks = da.core.normalize_chunks((CHUNK, -1)[: whole.ndim], whole.shape)
    return da.map_blocks(read, chunks=chunks, meta=np.array(whole[:0]))


def resident_peak():
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def cluster(folder, n_workers):
    X, y = lazy(folder, "X"), lazy(folder, "y")
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        mock.patch.dict(os.environ),  # A cluster leaves its workers' settings there.
        dask.config.set(
            {"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None}
        ),
        LocalCluster(n_workers=n_workers, **options) as local,
        Client(local) as client,
    ):
        regressor().fit(X[: 2 * CHUNK], y[: 2 * CHUNK])  # The workers import sknocnn.

        def note(counts):
            resident = max(client.run(resident_peak).values())
            sent = counts["bytes"] / 2**20
            return f"; {sent:.1f} MiB to the client, {resident:.0f} MiB a worker"

        name = f"Dask, {n_workers} worker(s)"
        report(name, lambda: regressor().fit(X, y), DaskRows, len(X), note)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=400_000)
    parser.add_argument("--cap-mib", type=int, default=600)
    arguments = parser.parse_args()
    for n_rows in (arguments.rows, 10 * arguments.rows):
        print(f"{n_rows:,} rows of {R * K} float32", flush=True)
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write(folder, n_rows)
            with ProcessPoolExecutor(1, get_context("spawn")) as capped:
                capped.submit(memory_map, folder, arguments.cap_mib << 20).result()
            stream(folder)
            for n_workers in (1, 2):
                cluster(folder, n_workers)


if __name__ == "__main__":
    main()
