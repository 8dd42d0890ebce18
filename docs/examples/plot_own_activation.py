"""
Your own activation, and what its ρ predicts
============================================

An :class:`~sknocnn.Activation` is defined by a function and its first two derivatives.
The paper's constant ρ predicts, before any fit, how well the kernels can be recovered:
a small ρ means a flat loss, and so a large kernel error for the same noise.
"""

# %%
# The family z·sigmoid(βz) runs from nearly linear, at small β, to nearly relu.
import matplotlib.pyplot as plt
import numpy as np
from scipy.special import expit

from sknocnn import Activation, NonOverlappingCNNRegressor
from sknocnn.datasets import make_planted_cnn
from sknocnn.metrics import recovery_error
from sknocnn.theory import rho


def swish(beta):
    def function(z):
        return z * expit(beta * z)

    def derivative(z):
        gate = expit(beta * z)
        return gate * (1 + beta * z * (1 - gate))

    def second_derivative(z):
        gate = expit(beta * z)
        return beta * gate * (1 - gate) * (2 + beta * z * (1 - 2 * gate))

    return Activation(f"β = {beta}", function, derivative, second_derivative)


def fit(activation, seed):
    shape = {"n_kernels": 3, "kernel_size": 6, "activation": activation}
    X, y, coef = make_planted_cnn(
        10_000, n_patches=4, condition_number=1, noise=0.02, random_state=seed, **shape
    )
    model = NonOverlappingCNNRegressor(random_state=seed, **shape).fit(X, y)
    return model.hessian_min_eig_, recovery_error(coef, model.coef_)


activations = [swish(beta) for beta in (0.5, 1, 2, 4, 8)]
rhos = np.array([rho(activation) for activation in activations])
curvatures, errors = np.median(
    [[fit(activation, seed) for seed in range(5)] for activation in activations], axis=1
).T

_, (shapes, middle, right) = plt.subplots(1, 3, figsize=(10, 3.4), layout="constrained")
z = np.linspace(-3, 3, 200)
for index, activation in enumerate(activations):
    shapes.plot(z, activation.function(z), label=activation.name)
    middle.loglog(rhos[index], curvatures[index], "o")
    right.loglog(rhos[index], errors[index], "o")
middle.plot(rhos, 4 * rhos, "k--", linewidth=1, label="patches × ρ")
shapes.set(xlabel="z", ylabel="φ(z)")
middle.set(xlabel="ρ", ylabel="hessian_min_eig_")
right.set(xlabel="ρ", ylabel="kernel error at 2% noise")
shapes.legend()
middle.legend()
plt.show()
