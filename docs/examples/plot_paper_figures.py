"""
The paper's two experiments
===========================

Figure 1 of Zhong, Song and Dhillon (2017): the loss is strongly convex near the true
kernels, and so gradient descent converges linearly.
"""

# %%
# The least curvature, against sample size
# ----------------------------------------
# At the true kernels, the smallest eigenvalue of the Hessian rises to its population
# value as rows are added. For the quadratic activation it is zero, because any rotation
# of the kernels fits as well.
import matplotlib.pyplot as plt
import numpy as np

from sknocnn import NonOverlappingCNNRegressor
from sknocnn.datasets import make_planted_cnn
from sknocnn.plot import ConvergenceDisplay
from sknocnn.theory import empirical_hessian, population_hessian

sizes = np.geomspace(20, 20_000, 10).astype(int)
_, (top, bottom) = plt.subplots(
    2, sharex=True, height_ratios=[3, 1], figsize=(7, 5), layout="constrained"
)
for index, activation in enumerate(["squared_relu", "relu", "sigmoid", "quadratic"]):
    X, y, coef = make_planted_cnn(200_000, activation=activation, random_state=0)
    least = [
        np.median(
            [
                np.linalg.eigvalsh(
                    empirical_hessian(coef, X[rows], y[rows], activation)
                )[0]
                for rows in np.arange(10 * n).reshape(10, n)
            ]
        )
        for n in sizes
    ]
    population = np.linalg.eigvalsh(population_hessian(coef, 2, activation))[0]
    print(f"{activation:13} population value {abs(population):.4f}")
    ax = bottom if activation == "quadratic" else top
    ax.plot(sizes, least, "o-", color=f"C{index}", label=activation)
    ax.axhline(population, color=f"C{index}", linestyle="--", linewidth=1)

top.set(xscale="log", yscale="log", ylabel="smallest eigenvalue")
top.set_title("Median of ten samples; dashed lines are the population values")
bottom.set(xlabel="rows", ylim=(-1e-12, 1e-12))
top.legend(loc="center right", bbox_to_anchor=(1, 0.4))
bottom.legend(loc="upper right")

# %%
# Linear convergence
# ------------------
# Gradient descent runs from random starts with a fixed step of 0.01, on 1,000 rows with
# the squared relu. After an irregular first phase, each loss falls along a straight
# line on this log scale. The lines are parallel, since their slope is set by the
# smallest eigenvalue of the Hessian at the true kernels.
X, y, _ = make_planted_cnn(1000, activation="squared_relu", random_state=0)
model = NonOverlappingCNNRegressor(
    2,
    5,
    "squared_relu",
    architecture="plain",
    alpha=0,
    init="random",
    solver="gd",
    learning_rate=0.01,
)

_, ax = plt.subplots(figsize=(7, 4.5), layout="constrained")
for seed in range(5):
    model.set_params(random_state=seed).fit(X, y)
    ConvergenceDisplay.from_estimator(model, ax=ax, label=f"start {seed}")

steps = np.arange(model.n_iter_ // 2)
rate = (1 - 0.01 * model.hessian_min_eig_) ** 2
ax.plot(steps, 1e-8 * rate**steps, "k--", label="slope from hessian_min_eig_")
ax.legend()
plt.show()
