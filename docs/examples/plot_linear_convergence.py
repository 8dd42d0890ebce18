"""
Gradient descent converges linearly
===================================

Figure 1(b) of Zhong, Song and Dhillon (2017): fixed steps of 0.01 from random starts,
on 1,000 rows with the squared relu. Each run wanders for a while, and then falls along
a straight line on this log scale. The lines are parallel, since the least curvature at
the truth sets their slope.
"""

import matplotlib.pyplot as plt
import numpy as np

from sknocnn import NonOverlappingCNNRegressor
from sknocnn.datasets import make_planted_cnn
from sknocnn.plot import ConvergenceDisplay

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
