"""Memory maps, and what is imported."""

import subprocess
import sys
import tracemalloc

import numpy as np
from helpers import planted, regressor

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
