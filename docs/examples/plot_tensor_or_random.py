"""
Tensor start against random start
=================================

Safran and Shamir (2018) showed that descent on a relu network with as many orthonormal
kernels as features ends in a spurious minimum more often as the network grows.

To isolate the effect of the initialisation, the first two curves run SciPy's L-BFGS
from each start, without restarts. The third is the default fit, which does restart.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from sknocnn import NonOverlappingCNNRegressor
from sknocnn.datasets import make_planted_cnn
from sknocnn.metrics import recovery_error
from sknocnn.theory import tensor_init


def descend(start, X, y):
    def loss_and_gradient(flat):
        z = X @ flat.reshape(start.shape).T
        error = np.maximum(z, 0).sum(axis=1) - y
        return error @ error / 2, (((z > 0) * error[:, None]).T @ X).ravel()

    result = minimize(loss_and_gradient, start.ravel(), jac=True, method="L-BFGS-B")
    return result.x.reshape(start.shape)


def successes(size, seed):
    X, y, coef = make_planted_cnn(
        20_000,
        n_kernels=size,
        kernel_size=size,
        n_patches=1,
        activation="relu",
        condition_number=1,
        random_state=seed,
    )
    random = np.random.default_rng([seed, 1]).standard_normal(coef.shape) / size**0.5
    tensor = tensor_init(X, y, size, size, "relu")
    fits = [descend(start, X[:4000], y[:4000]) for start in (random, tensor)]
    model = NonOverlappingCNNRegressor(size, size, "relu", random_state=seed)
    return [recovery_error(coef, fit) < 0.01 for fit in (*fits, model.fit(X, y).coef_)]


sizes = [3, 6, 9, 12, 15]
with threadpool_limits(1):  # These products are too small to gain from threads.
    rates = np.array([[successes(size, seed) for seed in range(10)] for size in sizes])

_, ax = plt.subplots(figsize=(7, 4), layout="constrained")
labels = ["random start, descent only", "tensor start, descent only", "default fit"]
for rate, label, style in zip(
    rates.mean(axis=1).T, labels, ["o-", "s-", "x--"], strict=True
):
    ax.plot(sizes, 100 * rate, style, label=label)
ax.set(xlabel="kernels, and features", ylabel="recovered, % of ten runs")
ax.set(xticks=sizes, ylim=(-5, 105))
ax.legend()
plt.show()
