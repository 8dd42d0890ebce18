"""
Larger than memory
==================

`fit` reads a memory map without copying it, and `partial_fit` sees each batch only
once. Both reach the same kernels, in memory that does not depend on the size of the
file. The file here is kept small so that the example runs quickly; :doc:`../scaling`
covers larger ones, and Dask.
"""

import tempfile
import tracemalloc
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from sknocnn import NonOverlappingCNNRegressor
from sknocnn.datasets import make_planted_cnn
from sknocnn.metrics import recovery_error

shape = {"n_kernels": 5, "kernel_size": 16, "activation": "relu"}
X, y, coef = make_planted_cnn(500_000, n_patches=8, noise=0.1, random_state=0, **shape)
peaks, errors = {}, []

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder) / "X.npy"
    np.save(path, X.astype(np.float32))
    X = np.load(path, mmap_mode="r")
    peaks["the file"] = X.nbytes

    tracemalloc.start()
    whole = NonOverlappingCNNRegressor(random_state=0, **shape).fit(X, y)
    peaks["fit"] = tracemalloc.get_traced_memory()[1]

    tracemalloc.reset_peak()
    stream = NonOverlappingCNNRegressor(random_state=0, **shape)
    ends = range(10_000, len(X) + 1, 10_000)
    for end in ends:
        stream.partial_fit(X[end - 10_000 : end], y[end - 10_000 : end])
        errors.append(recovery_error(coef, stream.coef_))
    peaks["partial_fit"] = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    del X

_, (left, right) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
bars = left.bar(
    list(peaks), np.array(list(peaks.values())) / 2**20, color=["0.7", "C1", "C0"]
)
left.bar_label(bars, fmt="%.0f")
left.set(ylabel="size, or peak allocation, in MiB", ymargin=0.1)
right.semilogx(ends, errors, label="partial_fit")
right.axhline(
    recovery_error(coef, whole.coef_), color="C1", ls="--", label="fit on all rows"
)
right.set(xlabel="rows seen", ylabel="kernel error", ylim=(0, None))
right.legend()
plt.show()
