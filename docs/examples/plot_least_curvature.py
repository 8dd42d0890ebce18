"""
The least curvature, against sample size
========================================

Figure 1(a) of Zhong, Song and Dhillon (2017). At the true kernels, the smallest
eigenvalue of the Hessian rises to its population value as rows are added. For the
quadratic activation it is zero, because any rotation of the kernels fits as well.
"""

import matplotlib.pyplot as plt
import numpy as np

from sknocnn.datasets import make_planted_cnn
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
plt.show()
