"""One large pass, on one thread and on all cores, and on Dask by its allocator setting.

    python benchmarks/threads.py [--rows 1000000]

The gradient is the one that a fit takes over all rows, caught there and replayed.
"""

import argparse
import os
import time
from functools import partial
from unittest import mock

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster
from joblib import cpu_count
from problems import gaussian
from threadpoolctl import threadpool_limits

from sknocnn import NonOverlappingCNNRegressor
from sknocnn._fit import last_pass
from sknocnn._optim.objective import MeanLoss

K, R, T, NOISE, REPEATS = 16, 8, 5, 0.1, 7
TRIM = "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_"


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def fit_and_catch(X, y, activation):
    """The fitted model, and a function that repeats its gradient on all rows."""
    model = NonOverlappingCNNRegressor(T, K, activation, random_state=0)
    with mock.patch.object(last_pass, "full_pass", wraps=last_pass.full_pass) as spy:
        model.fit(X, y)
    network, rows, *_ = spy.call_args.args
    objective = MeanLoss(network, rows, curvature=lambda _: None)
    return model, partial(objective.evaluate, network.parameters)


def report(name, base, other):
    print(f"  {name:20}{1e3 * base:9.1f} ms{1e3 * other:9.1f} ms{base / other:7.2f}×")


def in_memory(n_rows, activation, n_cores):
    X, y, _ = gaussian(0, activation, n_rows, K, R, T, noise=NOISE)
    model, gradient = fit_and_catch(X, y, activation)

    def on(n_threads, function):
        with threadpool_limits(n_threads):
            return seconds(function)

    passes = {"gradient": gradient, "predict": partial(model.predict, X)}
    for name, function in passes.items():
        # The two take turns, so that a drift in the machine's speed falls on both.
        times = [(on(1, function), on(n_cores, function)) for _ in range(REPEATS)]
        report(f"{name}, {activation}", *np.median(times, axis=0))


def on_dask(n_rows, n_workers, settings):
    """The seconds of a gradient over chunks that the workers hold."""
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        mock.patch.dict(os.environ),  # A cluster leaves its workers' settings there.
        dask.config.set(settings),
        LocalCluster(n_workers=n_workers, **options) as cluster,
        Client(cluster),
    ):
        rng, coef = da.random.default_rng(0), gaussian(0, "relu", 1, K, R, T)[2]
        chunk = min(100_000, -(-n_rows // n_workers))
        X = rng.standard_normal((n_rows, R * K), chunks=(chunk, -1)).persist()
        y = da.maximum(X @ np.kron(np.eye(R), coef.T), 0).sum(axis=1)
        y += NOISE * y.std() * rng.standard_normal(n_rows, chunks=chunk)
        _, gradient = fit_and_catch(X, y.persist(), "relu")
        return np.median([seconds(gradient) for _ in range(REPEATS)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    n_rows, n_cores = parser.parse_args().rows, cpu_count()
    print(f"{n_rows:,} rows of {R * K} float64")
    print(f"{'In memory':22}{'1 thread':>12}{f'{n_cores} threads':>12}")
    for activation in ("relu", "tanh"):
        in_memory(n_rows, activation, n_cores)
    print(f"{f'Dask, {n_cores} workers':22}{'default':>12}{'no trimming':>12}")
    times = (on_dask(n_rows, n_cores, settings) for settings in ({}, {TRIM: None}))
    report("gradient, relu", *times)


if __name__ == "__main__":
    main()
