"""The best fits of the paper's model, by solvers that share nothing with sknocnn's."""

import numpy as np
from scipy import optimize, special

from sknocnn.activations import get_activation

BLOCK = 2000
# For each loss: the mean of y given the raw prediction, and its derivative.
MEANS = {"squared_error": (np.positive, np.ones_like), "poisson": (np.exp, np.exp)}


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


def poisson_residuals(X, y, shape, activation):
    """As `kernel_residuals`, but their squares add up to the Poisson deviance."""
    raw, raw_jacobian = kernel_residuals(X, 0, shape, activation)

    def from_mean(mean):
        deviance = 2 * np.maximum(special.kl_div(y, mean), 0)
        return np.sign(mean - y) * np.sqrt(deviance)

    def jacobian(flat):
        mean = np.exp(raw(flat))
        values = from_mean(mean)
        slope = np.divide(mean - y, values, out=np.sqrt(mean), where=abs(values) > 1e-4)
        return slope[:, None] * raw_jacobian(flat)

    return lambda flat: from_mean(np.exp(raw(flat))), jacobian


RESIDUALS = {"squared_error": kernel_residuals, "poisson": poisson_residuals}


def maximum_likelihood_from(coef, X, y, activation, loss="squared_error"):
    """Fisher scoring from the true `coef`, in blocks, for many rows.

    The minimum is then so near that the information at `coef` serves for every step.
    """
    mean, slope = MEANS[loss]
    cuts = [slice(i, i + BLOCK) for i in range(0, len(X), BLOCK)]
    blocks = [(*kernel_residuals(X[c], 0, coef.shape, activation), y[c]) for c in cuts]
    flat, information = coef.ravel(), 0
    for raw, jacobian, _ in blocks:
        lines = np.sqrt(slope(raw(flat)))[:, None] * jacobian(flat)
        information += lines.T @ lines
    for i in range(15):
        gradient = sum((mean(raw(flat)) - y) @ jac(flat) for raw, jac, y in blocks)
        # Later steps shrink, since whole ones bounce about a minimum that is on a kink.
        step = np.linalg.solve(information, gradient) / max(i - 1, 1)
        flat = flat - step
        if np.linalg.norm(step) < 0.01 * np.linalg.norm(flat - coef.ravel()):
            break
    return flat.reshape(coef.shape)
