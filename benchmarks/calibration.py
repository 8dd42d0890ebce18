"""Whether intervals cover, and `n_kernels="auto"` counts right, under 10% noise.

Then, for Poisson, gamma and logistic teachers: how often the kernels' error is within
1.1 times that of maximum likelihood started at the truth, and whether intervals cover.

python benchmarks/calibration.py [gaussian] [links]
"""

import sys
from functools import partial

import numpy as np
from problems import gaussian, signed_teacher
from scipy import optimize, special
from sklearn.utils.parallel import Parallel, delayed

from sknocnn import NonOverlappingCNNClassifier, NonOverlappingCNNRegressor
from sknocnn.metrics import match_kernels

ACTIVATIONS = ("relu", "squared_relu", "tanh", "sigmoid", "softplus")
TEACHERS = {"plain": gaussian, "signed": signed_teacher}
N_TRAIN, N_TEST = 5000, 1000
# For each: how y is drawn from the raw prediction, then the loss and its derivative.
LINKS = {
    "poisson": (
        lambda rng, raw: rng.poisson(np.exp(raw)),
        lambda raw, y: (np.exp(raw) - y * raw, np.exp(raw) - y),
    ),
    "gamma": (
        lambda rng, raw: rng.gamma(4, np.exp(raw) / 4),
        lambda raw, y: (raw + y * np.exp(-raw), 1 - y * np.exp(-raw)),
    ),
    "logistic": (
        lambda rng, raw: rng.random(len(raw)) < special.expit(raw),
        lambda raw, y: (np.logaddexp(0, raw) - y * raw, special.expit(raw) - y),
    ),
}


def noisy(teacher, seed, activation, t):
    X, y, coef = teacher(seed, activation, N_TRAIN + N_TEST, 10, 4, t)
    noise = np.random.default_rng([seed, 2]).standard_normal(len(y))
    return X, y + 0.1 * y.std() * noise, coef


def coverage(teacher, activation, seed):
    X, y, coef = noisy(teacher, seed, activation, 3)
    model = NonOverlappingCNNRegressor(3, 10, activation, random_state=seed)
    model.fit(X[:N_TRAIN], y[:N_TRAIN])
    index, _ = match_kernels(coef, model.coef_)
    mean, std = model.predict(X[N_TRAIN:], return_std=True)
    return (
        np.mean(np.abs(model.coef_[index] - coef) < 1.96 * model.coef_std_[index]),
        np.mean(np.abs(y[N_TRAIN:] - mean) < 1.96 * std),
    )


def counts_right(teacher, activation, seed):
    count = 1 + seed % 6
    X, y, _ = noisy(teacher, seed, activation, count)
    model = NonOverlappingCNNRegressor("auto", 10, activation, random_state=seed)
    return model.fit(X[:N_TRAIN], y[:N_TRAIN]).n_kernels_ == count


def linked_teacher(link, seed, n=N_TRAIN, signed=False):
    """Two tanh kernels on four patches give the raw prediction."""
    X, raw, coef = gaussian(seed, "tanh", n, 6, 4, 2)
    if signed:
        X, raw, coef = signed_teacher(seed, "tanh", n, 6, 4, 2)
        raw = 0.7 * (raw - raw.mean()) + 0.5
    return X, LINKS[link][0](np.random.default_rng([seed, 2]), raw), coef


def maximum_likelihood(link, X, y, coef, signed=False):
    """The kernels, from a start at the truth. If `signed`, the rest is free too."""
    patches, count = X.reshape(len(X), -1, coef.shape[1]), len(coef)

    def loss(parameters):
        kernels, bias, weights, intercept = np.split(
            parameters, coef.size + count * np.arange(3)
        )
        hidden = np.tanh(patches @ kernels.reshape(coef.shape).T + bias)
        values, slope = LINKS[link][1](hidden.sum(axis=1) @ weights + intercept, y)
        inner = (slope[:, None, None] * (1 - hidden**2) * weights).reshape(-1, count)
        rest = np.r_[inner.sum(axis=0), slope @ hidden.sum(axis=1), slope.sum()]
        by_kernels = inner.T @ patches.reshape(len(inner), -1)
        return values.mean(), np.r_[by_kernels.ravel(), signed * rest] / len(y)

    start = np.r_[coef.ravel(), np.zeros(count), np.full(count, 0.7**signed), 0]
    found = optimize.minimize(loss, start, jac=True, method="BFGS").x
    return found[: coef.size].reshape(coef.shape)


def under_a_link(link, signed, seed):
    """The last figure is the share of new y in their intervals; for classes, the mean
    chance that was given to the likelier class, less the share that fell in it."""
    X, y, coef = linked_teacher(link, seed, N_TRAIN + N_TEST, signed)
    (X, new_X), (y, new_y) = np.split(X, [N_TRAIN]), np.split(y, [N_TRAIN])
    if link == "logistic":
        model = NonOverlappingCNNClassifier(*coef.shape, random_state=seed).fit(X, y)
        new = model.predict_proba(new_X).max(axis=1).mean() - model.score(new_X, new_y)
    else:
        model = NonOverlappingCNNRegressor(*coef.shape, loss=link, random_state=seed)
        low, high = model.fit(X, y).predict_interval(new_X).T
        new = np.mean((low <= new_y) & (new_y <= high))
    index, _ = match_kernels(coef, model.coef_)
    error = model.coef_[index] - coef
    best = maximum_likelihood(link, X, y, coef, signed) - coef
    return (
        np.linalg.norm(error) < 1.1 * np.linalg.norm(best),
        np.mean(np.abs(error) < 1.96 * model.coef_std_[index]),
        new,
    )


def mean_over_seeds(function, n_seeds):
    results = Parallel(2)(delayed(function)(seed) for seed in range(n_seeds))
    return np.mean(results, axis=0)


def gaussian_table():
    print(f"{'':24}{'coef_std_':>12}{'return_std':>12}{'true count':>12}")
    for name, teacher in TEACHERS.items():
        for activation in ACTIVATIONS:
            rates = (
                *mean_over_seeds(partial(coverage, teacher, activation), 100),
                mean_over_seeds(partial(counts_right, teacher, activation), 30),
            )
            cells = "".join(f"{rate:12.1%}" for rate in rates)
            print(f"{name + ', ' + activation:24}{cells}", flush=True)


def links_table():
    print(f"{'':24}{'within 1.1x':>12}{'coef_std_':>12}{'new rows':>12}")
    for name in TEACHERS:
        for link in LINKS:
            rates = mean_over_seeds(partial(under_a_link, link, name == "signed"), 30)
            cells = "".join(f"{rate:12.1%}" for rate in rates)
            print(f"{name + ', ' + link:24}{cells}", flush=True)


if __name__ == "__main__":
    tables = {"gaussian": gaussian_table, "links": links_table}
    for name in sys.argv[1:] or tables:
        tables[name]()
