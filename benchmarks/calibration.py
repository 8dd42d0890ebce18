"""Whether intervals cover, and `n_kernels="auto"` counts right, under 10% noise.

Then, for Poisson, gamma and logistic teachers: how often the kernels' error is within
1.1 times that of maximum likelihood started at the truth, and whether intervals cover.

Last, how often 90% intervals cover in each tenth of the true noise, where that varies.

python benchmarks/calibration.py [gaussian] [links] [uneven]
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

# The noise's spread, from the standardised signal and from X; and the loss.
UNEVEN = {
    "even": (lambda f, X: np.full(len(f), 0.3), "squared_error"),
    "prediction": (lambda f, X: 0.3 * np.exp(0.45 * f), "squared_error"),
    "size of the prediction": (lambda f, X: 0.1 + 0.3 * np.abs(f), "squared_error"),
    "one column": (lambda f, X: 0.3 * np.exp(0.45 * X[:, 4]), "squared_error"),
    "sign of a column": (lambda f, X: np.where(X[:, 0] > 0, 0.8, 0.2), "squared_error"),
    "a variable's mean": (
        lambda f, X: 0.3 * np.exp(1.3 * X[:, ::3].mean(axis=1)),
        "squared_error",
    ),
    "a bag's length": (
        lambda f, X: 0.05 * np.array([len(bag) for bag in X]),
        "squared_error",
    ),
    "prediction, Huber": (lambda f, X: 0.3 * np.exp(0.45 * f), "huber"),
    "one column, gamma": (lambda f, X: 0.2 * np.exp(0.45 * X[:, 4]), "gamma"),
    "one column, counts": (
        lambda f, X: np.sqrt(1 + 9 * np.exp(1.3 * X[:, 4])),
        "poisson",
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


def uneven_problem(name, seed, n):
    """A model, X, y and the true spread, of which one tanh kernel gives the signal."""
    rng, (function, loss) = np.random.default_rng([seed, 3]), UNEVEN[name]
    is_bags = "bag" in name
    lengths = rng.integers(2, 40, n) if is_bags else np.full(n, 8)
    steps, ends = rng.standard_normal((lengths.sum(), 3)), np.cumsum(lengths)
    X = np.split(steps, ends[:-1]) if is_bags else steps.reshape(n, -1)
    signal = np.add.reduceat(np.tanh(steps @ [1, -0.7, 0.3]), ends - lengths)
    spread, mean = function(signal / signal.std(), X), 200 * np.exp(signal / 4)
    if loss == "gamma":
        y = rng.gamma(spread**-2, mean * spread**2)
    elif loss == "poisson":
        y = rng.negative_binomial(mean / (spread**2 - 1), spread**-2)
    else:
        y = signal / 1.5 + spread * rng.standard_normal(n)
    options = {"kernel_size": 1 if is_bags else 3, "loss": loss, "random_state": seed}
    return NonOverlappingCNNRegressor(**options), X, y, spread


def by_tenth(model, X, y, spread):
    low, high = model.predict_interval(X, 0.9).T
    is_in = ((low <= y) & (y <= high))[np.argsort(spread, kind="stable")]
    return np.array([tenth.mean() for tenth in np.array_split(is_in, 10)])


def under_uneven_noise(name, seed):
    model, X, y, spread = uneven_problem(name, seed, 22_000)
    model.fit(X[:2000], y[:2000])
    return by_tenth(model, X[2000:], y[2000:], spread[2000:])


def uneven_table():
    print(f"{'2,000 rows, 20 seeds':24}{'quietest to noisiest tenth':^60}  any seed")
    for name in UNEVEN:
        jobs = (delayed(under_uneven_noise)(name, seed) for seed in range(100, 120))
        rates = np.array(Parallel(2)(jobs))
        cells = "".join(f"{rate:6.1%}" for rate in rates.mean(axis=0))
        print(f"{name:24}{cells}  {rates.min():.1%} to {rates.max():.1%}", flush=True)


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
    tables = {"gaussian": gaussian_table, "links": links_table, "uneven": uneven_table}
    for name in sys.argv[1:] or tables:
        tables[name]()
