"""Least squares on the paper's model by SciPy, which shares no solver with sknocnn."""

import numpy as np
from scipy import optimize

from sknocnn.activations import get_activation


def kernel_residuals(X, y, shape, activation):
    """The residuals and their Jacobian, as functions of the flattened kernels."""
    activation = get_activation(activation)
    patches = X.reshape(len(X), -1, shape[1])

    def preactivations(flat):
        z = patches.reshape(-1, shape[1]) @ flat.reshape(shape).T
        return z.reshape(len(X), -1, shape[0])

    def residuals(flat):
        return np.einsum("nij->n", activation.function(preactivations(flat))) - y

    def jacobian(flat):
        slope = activation.derivative(preactivations(flat))
        return (slope.swapaxes(1, 2) @ patches).reshape(len(X), -1)

    return residuals, jacobian


def least_squares_from(coef, X, y, activation):
    """The least-squares kernels nearest to `coef`: the best that noise allows."""
    residuals, jacobian = kernel_residuals(X, y, coef.shape, activation)
    result = optimize.least_squares(
        residuals, coef.ravel(), jacobian, ftol=1e-8, max_nfev=15
    )
    return result.x.reshape(coef.shape)
