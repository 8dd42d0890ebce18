"""Seeded problems whose rows are not a plain random sample, for `ordinary.py`.

The features and targets are those of `ordinary_problems.py`. The test rows are always
new: a later stretch of the series, other specimens, other subjects.
"""

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from ordinary_problems import (
    FEATURES,
    LEAST_IN_CLASS,
    N_TEST,
    TARGETS,
    Pool,
    Problem,
    Shape,
    columns,
    in_any_units,
    labelled,
    log_uniform,
    pick,
    standardised,
    whole_log_uniform,
)
from scipy.signal import lfilter
from scipy.spatial.distance import cdist
from sklearn.utils.class_weight import compute_sample_weight

N_RARE_TEST = 20_000


def autoregressive(rng, memory, shape):
    """Stationary along the first axis, with unit variance."""
    shocks = rng.normal(size=shape)
    shocks[1:] *= np.sqrt(1 - memory**2)
    return lfilter([1], [1, -memory], shocks, axis=0)


def signal_of(rng, values, target):
    pool = Pool(np.ones(values.shape[:2], bool))
    return standardised(TARGETS[target](rng, standardised(values, (0, 1)), pool))


def drawn(rng, shape, n_test=N_TEST):
    """Values for all rows, the names of their kind and target, and the signal."""
    features, target = pick(rng, FEATURES), pick(rng, TARGETS)
    values = FEATURES[features](rng, (shape.n_rows + n_test, *shape[1:]))
    return values, features, target, signal_of(rng, values, target)


def observed(rng, signal, noise, n_rows):
    """y under a random loss, and that loss. `noise` is on the scale of the signal."""
    loss = rng.choice(["squared_error", "poisson", "log_loss"], p=[0.6, 0.15, 0.25])
    total = standardised(signal + noise)
    if loss == "poisson":
        return rng.poisson(log_uniform(rng, 2, 50) * np.exp(np.tanh(total / 2))), loss
    if loss == "log_loss":
        return 1 * (total > np.quantile(total[:n_rows], rng.uniform(0.3, 0.7))), loss
    return (total + rng.normal(0, 10)) * log_uniform(rng, 1e-2, 1e3), loss


def split(rng, values, y, shape, *words, weight=None, **rest):
    """The first rows train. `words` are the features, the target and the detail."""
    X, n_rows = columns(in_any_units(rng, values, by_column=False)), shape.n_rows
    if weight is not None:
        rest |= {"weight": weight[:n_rows], "weight_test": weight[n_rows:]}
    parts = X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:]
    return Problem(*parts, shape.kernel_size, shape, *words, **rest)


def with_rows(problem, index):
    return replace(problem, X=problem.X[index], y=problem.y[index])


def series(rng, shape):
    """Overlapping windows of slow channels, under noise that is slow too."""
    n_rows, n_patches, size = shape
    step, spacing = pick(rng, [1, 1, 1, 2, 4]), 10
    # The test rows are spread thinly, so that they are worth their number.
    starts = step * np.r_[:n_rows, n_rows + 200 + spacing * np.arange(N_TEST)]
    length = starts[-1] + n_patches
    memory, noise_memory = 1 - log_uniform(rng, 0.02, 0.6, 2)
    channels = autoregressive(rng, memory, (length, size))
    features = pick(rng, ["gaussian", "daily cycle", "skewed"])
    if features == "daily cycle":
        hours = 2 * np.pi * np.arange(length)[:, None] / 24
        channels += np.sin(hours + rng.uniform(0, 6, size))
    elif features == "skewed":
        channels = np.exp(0.6 * channels)
    values = sliding_window_view(channels, n_patches, axis=0)[starts].swapaxes(1, 2)
    target, level = pick(rng, TARGETS), log_uniform(rng, 0.2, 1.5)
    noise = level * autoregressive(rng, noise_memory, length)[starts]
    y, loss = observed(rng, signal_of(rng, values, target), noise, n_rows)
    detail = f"step {step}, memory {memory:.2f}, noise {level:.2f} {noise_memory:.2f}"
    return split(rng, values, y, shape, features, target, detail, loss=loss)


def replicates(rng, shape):
    """Several scans of each specimen, or rows interpolated as SMOTE does."""
    shape = shape._replace(n_rows=max(shape.n_rows // 4, 30))
    values, features, target, signal = drawn(rng, shape)
    noise = log_uniform(rng, 0.2, 1.5) * rng.normal(size=len(signal))
    y, loss = observed(rng, signal, noise, shape.n_rows)
    problem = split(rng, values, y, shape, features, target, "", loss=loss)
    if loss == "log_loss" and rng.random() < 0.5:
        return _interpolated(rng, problem)
    most, jitter = rng.integers(2, 7), log_uniform(rng, 0.002, 0.1)
    scans = rng.integers(pick(rng, [1, most]), most + 1, shape.n_rows)
    index, order = np.repeat(np.arange(shape.n_rows), scans), "in order"
    if rng.random() < 0.6:
        index, order = rng.permutation(index), "shuffled"
    X = problem.X[index]
    X = X + jitter * X.std(axis=0) * rng.normal(size=X.shape)
    detail = f"{most} scans {order}, jitter {jitter:.3f}"
    return replace(problem, X=X, y=problem.y[index], detail=detail)


def _interpolated(rng, problem):
    """Most of class 1 is dropped, and made up again between near neighbours."""
    own = np.flatnonzero(problem.y)
    kept = own[: max(len(own) // rng.integers(2, 6), 6)]
    few, count = problem.X[kept], len(own) - len(kept)
    neighbours = cdist(*[standardised(few)] * 2).argsort(axis=1)[:, 1:6]
    first = rng.integers(len(few), size=count)
    second = neighbours[first, rng.integers(5, size=count)]
    made = few[first] + rng.random((count, 1)) * (few[second] - few[first])
    real = with_rows(problem, np.setdiff1d(np.arange(len(problem.y)), own[len(kept) :]))
    X, y = np.r_[real.X, made], np.r_[real.y, np.ones(count, int)]
    return replace(problem, X=X, y=y, detail=f"{count} rows made from {len(few)}")


def groups(rng, shape):
    """Each subject has a level of its own, in X and in y. `fit` is told the subject."""
    features, target = pick(rng, FEATURES), pick(rng, TARGETS)
    n_groups = whole_log_uniform(rng, 10, shape.n_rows // 3)
    sizes = rng.dirichlet(np.full(n_groups, 3))
    subject = np.r_[
        rng.choice(n_groups, shape.n_rows, p=sizes), n_groups + np.arange(N_TEST)
    ]
    n_all, share = len(subject), rng.uniform(0.2, 0.9)
    both = FEATURES[features](rng, (2 * n_all, *shape[1:]))
    values = share**0.5 * both[n_all:][subject] + (1 - share) ** 0.5 * both[:n_all]
    noise = rng.normal(size=n_all)[subject] + rng.normal(0, 0.5, n_all)
    noise *= log_uniform(rng, 0.2, 1.2)
    y, loss = observed(rng, signal_of(rng, values, target), noise, shape.n_rows)
    words = features, target, f"{n_groups} subjects, with {share:.0%} of X"
    return split(rng, values, y, shape, *words, loss=loss, groups=subject[: shape[0]])


def weights(rng, shape):
    """The test rows are weighted by the same rule, where it is one of X or y."""
    kind = pick(rng, ["balanced", "frequencies", "populations", "by y", "by X"])
    if kind == "frequencies":
        return _frequency_table(rng, shape)
    values, features, target, signal = drawn(rng, shape, 4 * N_TEST)
    words = features, target, kind
    if kind == "balanced":
        n_events = max(shape.n_rows * log_uniform(rng, 0.01, 0.15), 8)
        y = _events(rng, signal, n_events, shape.n_rows, "log_loss")
        parts = np.split(y, [shape.n_rows])
        weight = np.concatenate([compute_sample_weight("balanced", p) for p in parts])
        return split(rng, values, y, shape, *words, weight=weight, loss="log_loss")
    y = signal + log_uniform(rng, 0.1, 1.5) * rng.normal(size=len(signal))
    if kind == "populations":
        weight = rng.lognormal(9, rng.uniform(0.3, 1.5), shape.n_rows).round()
        weight = np.r_[weight, np.ones(4 * N_TEST)]
    else:
        key = y if kind == "by y" else values.mean(axis=(1, 2))
        is_heavy = key > np.quantile(key, rng.uniform(0.7, 0.95))
        weight = np.where(is_heavy, log_uniform(rng, 3, 30), 1)
    return split(rng, values, y, shape, *words, weight=weight)


def _frequency_table(rng, shape):
    """A row for each pattern of a few flags and each outcome, with its count."""
    shape = Shape(5 * shape.n_rows, rng.integers(2, 5), rng.integers(1, 3))
    values = 1.0 * (rng.random((shape.n_rows + 4 * N_TEST, *shape[1:])) < 0.4)
    target = pick(rng, TARGETS)
    n_events = shape.n_rows * log_uniform(rng, 0.05, 0.5)
    y = _events(rng, signal_of(rng, values, target), n_events, shape.n_rows, "log_loss")
    people = split(rng, values, y, shape, "binary", target, "frequencies")
    table, counts = np.unique(np.c_[people.X, people.y], axis=0, return_counts=True)
    X, y = table[:, :-1], table[:, -1].astype(int)
    return replace(people, X=X, y=y, weight=counts, loss="log_loss")


def _events(rng, signal, expected, n_rows, loss):
    """Counts or flags, of which about `expected` fall in the training rows."""
    rates = np.exp(rng.uniform(0.5, 2) * signal.clip(-3, 3))
    rates *= expected / n_rows / rates.mean()
    while True:
        y = rng.poisson(rates)
        if np.count_nonzero(y[:n_rows]) >= LEAST_IN_CLASS:
            return y if loss == "poisson" else y.clip(max=1)


def few_labels(rng, shape):
    shape = shape._replace(n_rows=whole_log_uniform(rng, 16, 60))
    values, features, target, _ = drawn(rng, shape)
    y, detail = labelled(rng, lambda: signal_of(rng, values, target), shape.n_rows)
    return split(rng, values, y, shape, features, target, detail, loss="log_loss")


def rare_events(rng, shape):
    """A handful of events. Sometimes one huge cell is what marks them."""
    shape = shape._replace(n_rows=max(shape.n_rows, 300))
    values, features, target, signal = drawn(rng, shape, N_RARE_TEST)
    loss, expected = pick(rng, ["poisson", "log_loss"]), log_uniform(rng, 4, 30)
    y, detail = _events(rng, signal, expected, shape.n_rows, loss), "faint"
    if loss == "log_loss" and rng.random() < 0.4:
        is_marked, detail = (y > 0) & (rng.random(len(y)) < 0.9), "marked by a cell"
        size = log_uniform(rng, 30, 1000) * values[:, :, 0].std()
        values[is_marked, 0, 0] += size * rng.uniform(1, 4, is_marked.sum())
    detail += f", {y[: shape.n_rows].sum()} events"
    return split(rng, values, y, shape, features, target, detail, loss=loss)


def sorted_rows(rng, shape):
    """Independent rows, which a table has in the order of y or of a column."""
    values, features, target, signal = drawn(rng, shape)
    noise = log_uniform(rng, 0.05, 1.5) * rng.normal(size=len(signal))
    y, loss = observed(rng, signal, noise, shape.n_rows)
    key = pick(rng, ["y", "y", "a column", "the row's mean"])
    problem = split(rng, values, y, shape, features, target, f"by {key}", loss=loss)
    keys = {"y": problem.y, "a column": problem.X[:, 0]}.get(
        key, problem.X.mean(axis=1)
    )
    return with_rows(problem, np.argsort(keys, kind="stable"))


SUITES = {
    f.__name__: f
    for f in (series, replicates, groups, weights, few_labels, rare_events, sorted_rows)
}


def _start(suite, seed):
    rng = np.random.default_rng([10 + list(SUITES).index(suite), seed])
    ranges = (150, 2000), (2, 24), (1, 6)
    return rng, Shape(*(whole_log_uniform(rng, *ends) for ends in ranges))


def shape_of(suite, seed):
    """The shape from which `draw` starts."""
    return _start(suite, seed)[1]


def draw(suite, seed):
    """The problem with this seed in one of `SUITES`."""
    return SUITES[suite](*_start(suite, seed))
