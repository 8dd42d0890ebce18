"""Time and memory as the model and the table grow.

    python benchmarks/size.py [growth] [tables] [large]

Times are of the processor. Memory is the peak that the fit allocates, beside X.
"""

import argparse
import pickle
import time
import tracemalloc

import numpy as np

from sknocnn import NonOverlappingCNNRegressor
from sknocnn.datasets import make_planted_cnn
from sknocnn.metrics import recovery_error

BASE = {"n_kernels": 3, "kernel_size": 32, "n_patches": 8}
GROWTH_ROWS = 20_000
TABLES = [(100, 400, None), (100, 1200, None), (3000, 3000, 30)]


def measured(X, y, **parameters):
    """The model, its seconds, and its MiB. Tracing adds a little to the time."""
    model = NonOverlappingCNNRegressor(random_state=0, **parameters)
    tracemalloc.start()
    start = time.process_time()
    model.fit(X, y)
    seconds, peak = time.process_time() - start, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return model, seconds, peak / 2**20


def planted(n_rows, n_patches, **shape):
    X, y, coef = make_planted_cnn(
        n_rows, n_patches=n_patches, noise=0.1, random_state=0, **shape
    )
    model, seconds, memory = measured(X, y, **shape)
    return model, seconds, memory, recovery_error(coef, model.coef_)


def growth(activation):
    print(f"Ten times each of {BASE}, on {GROWTH_ROWS:,} rows", flush=True)
    planted(500, **BASE, activation=activation)  # The first fit loads libraries.
    first = None
    for name in (None, *BASE):
        shape = BASE | ({name: 10 * BASE[name]} if name else {})
        _, seconds, memory, error = planted(GROWTH_ROWS, **shape, activation=activation)
        first = first or (seconds, memory)
        print(
            f"  {name or 'base':12}{seconds:6.2f} s ({seconds / first[0]:4.1f}×)"
            f"{memory:6.0f} MiB ({memory / first[1]:4.1f}×)  error {error:.3f}",
            flush=True,
        )


def tables(activation):
    print("Wide tables", flush=True)
    for n_rows, n_columns, kernel_size in TABLES:
        rng = np.random.default_rng(0)
        X = rng.standard_normal((n_rows + 1000, 10)) @ rng.normal(size=(10, n_columns))
        X = X / 10**0.5 + rng.standard_normal(X.shape)
        y = X[:, :20].sum(axis=1) + np.abs(X[:, ::30]).sum(axis=1)
        y += rng.standard_normal(len(y))
        model, seconds, memory = measured(
            X[:n_rows], y[:n_rows], kernel_size=kernel_size, activation=activation
        )
        score = model.score(X[n_rows:], y[n_rows:])
        print(
            f"  {n_rows:,} × {n_columns:,}, kernel_size={kernel_size}: "
            f"{seconds:.2f} s, {memory:.0f} MiB, R² {score:.3f}",
            flush=True,
        )


def large(activation):
    model, seconds, memory, error = planted(
        60_000, 1, n_kernels=12, kernel_size=500, activation=activation
    )
    print(
        f"12 kernels of 500 features, 60,000 rows: {seconds:.0f} s, {memory:.0f} MiB, "
        f"error {error:.3f}, pickle {len(pickle.dumps(model)) / 2**20:.0f} MiB"
    )


def main():
    parts = {part.__name__: part for part in (growth, tables, large)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--activation", default="relu")
    arguments = parser.parse_args()
    for name in arguments.parts:
        parts[name](arguments.activation)


if __name__ == "__main__":
    main()
