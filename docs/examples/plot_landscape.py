"""
What the paper proves
=====================

The risk is strongly convex around the true kernels. With enough rows the tensor
initialisation lies in that region, and from there gradient descent with a fixed step
converges at a linear rate.

The left panel shows two squared_relu kernels of two features each. A point is shaded if
the population Hessian is positive definite when the nearer kernel is moved there and
the other keeps its true value. That is only a slice of a four-dimensional space, so the
middle panel checks the Hessian at the initialisations themselves, where both kernels
differ from the true ones.
"""

import matplotlib.pyplot as plt
import numpy as np

from sknocnn import NonOverlappingCNNRegressor, theory
from sknocnn.datasets import make_planted_cnn
from sknocnn.metrics import match_kernels

ACTIVATION, N_PATCHES = "squared_relu", 2
X, y, truth = make_planted_cnn(
    250_000, kernel_size=2, n_patches=N_PATCHES, activation=ACTIVATION, random_state=0
)


def least_curvature(coef):
    hessian = theory.population_hessian(coef, N_PATCHES, ACTIVATION, true_coef=truth)
    return np.linalg.eigvalsh(hessian)[0]


def with_nearer_moved(*point):
    coef = truth.copy()
    coef[np.linalg.norm(truth - point, axis=1).argmin()] = point
    return coef


def tensor_start(n, draw):
    rows = slice(draw * n, (draw + 1) * n)
    start = theory.tensor_init(X[rows], y[rows], 2, 2, ACTIVATION)
    return start[match_kernels(truth, start)[0]]


sizes = [40, 400, 4000, 25_000]
starts = np.array([[tensor_start(n, draw) for draw in range(10)] for n in sizes])
curvatures = np.array([[least_curvature(start) for start in row] for row in starts])

# Of the starts from 400 rows in the convex region, follow the one nearest its edge.
draw = np.where(curvatures[1] > 0, curvatures[1], np.inf).argmin()
rows = slice(400 * draw, 400 * (draw + 1))
model = NonOverlappingCNNRegressor(
    2, 2, ACTIVATION, architecture="plain", solver="gd", alpha=0, init=starts[1, draw]
)
path = model.fit(X[rows], y[rows]).coef_path_
risks = [theory.population_risk(c, truth, N_PATCHES, ACTIVATION) for c in path[:200:4]]

_, (plane, landing, descent) = plt.subplots(
    1, 3, figsize=(12, 4.2), width_ratios=[1.4, 1, 1], layout="constrained"
)
across, up = np.linspace(-2.6, 1.6, 32), np.linspace(-1.8, 0.3, 18)
least = [[least_curvature(with_nearer_moved(a, b)) for a in across] for b in up]
plane.contourf(across, up, least, levels=[0, np.inf], colors="#d5e8f5")
colours = plt.cm.autumn(np.linspace(0.8, 0, len(sizes)))
for n, row, least, colour in zip(sizes, starts, curvatures, colours, strict=True):
    plane.plot(*row.reshape(-1, 2).T, ".", color=colour, label=f"start, n = {n:,}")
    landing.plot(np.full(len(least), n), least, ".", color=colour)
plane.plot(path[..., 0], path[..., 1], "k", linewidth=1.5)[0].set_label("path")
plane.plot(*truth.T, "k+", markersize=10, label="truth")
plane.set(title="The convex region", xlabel="first entry", ylabel="second entry")
plane.legend(fontsize="small", loc="lower center")

landing.axhspan(0, curvatures.max() + 1, color="#d5e8f5")
landing.axhline(least_curvature(truth), color="k", linestyle=":", label="at the truth")
landing.set(title="The start lands inside", xscale="log", xlabel="rows")
landing.set(ylabel="least eigenvalue of the Hessian")
landing.legend(loc="lower right")

descent.semilogy(4 * np.arange(len(risks)), risks, "k")
descent.set(title="Descent from 400 rows", xlabel="step", ylabel="population risk")
plt.show()
