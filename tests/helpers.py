"""Data, and independent statements of the model, that several test files use."""

from copy import deepcopy

import numpy as np
from problems import gaussian
from scipy import special
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sknocnn import NonOverlappingCNNClassifier, NonOverlappingCNNRegressor

# Written apart from the package's own, to be checked against.
FUNCTIONS = {
    "relu": lambda z: np.where(z > 0, z, 0),
    "leaky_relu": lambda z: np.where(z > 0, z, 0.01 * z),
    "squared_relu": lambda z: np.where(z > 0, z * z, 0),
    "sigmoid": special.expit,
    "tanh": np.tanh,
    "erf": special.erf,
    "softplus": lambda z: np.logaddexp(0, z),
    "quadratic": lambda z: z * z,
}
IDENTIFIABLE = [name for name in FUNCTIONS if name != "quadratic"]
ARCHITECTURES = ["plain", "weighted", "positional"]


def regressor(*args, **options):
    return NonOverlappingCNNRegressor(*args, **{"random_state": 0, **options})


def classifier(*args, **options):
    return NonOverlappingCNNClassifier(*args, **{"random_state": 0, **options})


def ridge():
    return make_pipeline(StandardScaler(), RidgeCV(np.logspace(-4, 5, 28)))


def coverage(model, X, y, level=0.95):
    low, high = model.predict_interval(X, level).T
    return np.mean((low <= y) & (y <= high))


def signal(X):
    """One tanh kernel on patches of three features; about unit spread on four."""
    return np.tanh(X.reshape(len(X), -1, 3) @ [1, -0.7, 0.3]).sum(axis=1) / 1.5


def planted(n=2000, activation="relu", seed=0, k=6, r=4, t=3, **options):
    return gaussian(seed, activation, n, k, r, t, **options)


def forward(patches, coef, activation, bias=0.0, weights=1.0, intercept=0.0):
    hidden = FUNCTIONS[activation](patches @ coef.T + bias)
    return intercept + (weights * hidden).sum(axis=(1, 2))


def formula(model, patches, coef=None, rows=None):
    """The documented raw prediction, from public attributes alone.

    `rows` are the columns of X, where they are not just the patches side by side.
    """
    coef = model.coef_ if coef is None else coef
    hidden = FUNCTIONS[model.activation](patches @ coef.T + model.kernel_bias_)
    raw = model.intercept_ + np.tensordot(hidden, model.output_weights_, 2)
    raw = raw + hidden.max(axis=1) @ model.max_weights_
    if model.linear_coef_.any():
        rows = patches if rows is None else np.asarray(rows)
        raw = raw + rows.reshape(len(rows), -1) @ model.linear_coef_
    return raw


def teacher(architecture, activation, n=3000, seed=0, noise=0.0, k=6, r=4, t=3):
    """Planted data of any architecture, with symmetries fixed as in `coef_`."""
    X, y, coef = planted(n, activation, seed, k, r, t)
    rng = np.random.default_rng([seed, 1])
    if architecture != "plain":
        weights = np.ones((r, t))
        if architecture == "positional":
            weights += 0.5 * rng.standard_normal((r, t))
        if activation in ("tanh", "erf", "sigmoid"):
            weights *= np.sign(weights.mean(axis=0)) * np.linspace(0.7, 1.5, t)
        else:
            weights *= (-1) ** np.arange(t) / np.sqrt((weights**2).mean(axis=0))
        bias = rng.uniform(-0.5, 0.5, t)
        y = forward(X.reshape(n, r, k), coef, activation, bias, weights, 2.0)
    return X, y + noise * y.std() * rng.standard_normal(n), coef


def demand(n=400, seed=0, r=6):
    """A noisy target that adds up over windows, and that no network gives exactly."""
    rng = np.random.default_rng(seed)
    patches = rng.standard_normal((n, 1, 3)) + 0.7 * rng.standard_normal((n, r, 3))
    each = np.exp(-(patches[..., 0] ** 2)) + 0.2 * np.abs(patches[..., 1])
    y = 50 + each @ np.linspace(1, 3, r)
    return patches.reshape(n, -1), y + 0.2 * y.std() * rng.standard_normal(n)


def finite_difference_gradient(function, point, step=1e-6):
    shifts = step * np.eye(len(point))
    return np.array([function(point + s) - function(point - s) for s in shifts]) / (
        2 * step
    )


def finite_difference_hessian(function, point, step=1e-4):
    def gradient(at):
        return finite_difference_gradient(function, at, step)

    return finite_difference_gradient(gradient, point, step)


def fitted_state(model):
    """A deep copy, so that damage done in place shows too."""
    names = [name for name in vars(model) if name.endswith("_") or name == "_state"]
    return deepcopy({name: getattr(model, name) for name in names})


def weather(n, r, seed=0):
    """The manual's days of `r` hours. Demand rises on both sides of 18 degrees."""
    rng = np.random.default_rng(seed)
    temperature = rng.normal(rng.normal(18, 6, (n, 1)), 3, (n, r))
    wind = rng.gamma(2, 2, (n, r))
    y = (abs(temperature - 18) + 0.3 * wind).sum(axis=1) + rng.normal(0, 5, n)
    return np.stack([temperature, wind], axis=2).reshape(n, -1), y
