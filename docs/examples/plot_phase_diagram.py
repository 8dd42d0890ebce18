"""
How many rows does recovery take?
=================================

With fewer rows than parameters, many sets of kernels fit exactly, and recovery is
impossible. The diagram shows how soon after that line the fit succeeds, for three relu
kernels on four patches, without noise.
"""

import matplotlib.pyplot as plt
import numpy as np

from sknocnn import NonOverlappingCNNRegressor
from sknocnn.datasets import make_planted_cnn
from sknocnn.metrics import recovery_error


def is_recovered(n_rows, kernel_size, seed):
    shape = {"n_kernels": 3, "kernel_size": kernel_size, "activation": "relu"}
    X, y, coef = make_planted_cnn(n_rows, n_patches=4, random_state=seed, **shape)
    model = NonOverlappingCNNRegressor(architecture="plain", random_state=seed, **shape)
    return recovery_error(coef, model.fit(X, y).coef_) < 1e-6


parameters, rows = np.arange(12, 49, 9), np.arange(10, 81, 10)
rates = [
    [np.mean([is_recovered(n, p // 3, seed) for seed in range(5)]) for p in parameters]
    for n in rows
]

figure, ax = plt.subplots(figsize=(7, 4.5), layout="constrained")
mesh = ax.pcolormesh(
    parameters, rows, 100 * np.array(rates), cmap="Blues", vmin=0, vmax=100
)
figure.colorbar(mesh, label="recovered, % of five runs")
for ratio, style in ((1, "-"), (2, "--")):
    label = f"rows = {ratio} × parameters"
    ax.axline((12, 12 * ratio), slope=ratio, color="C1", linestyle=style, label=label)
ax.set(xlabel="parameters", ylabel="rows", xticks=parameters, yticks=rows)
ax.legend(loc="upper left")
plt.show()
