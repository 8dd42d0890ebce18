"""Seeded problems of the kinds that people bring, for `ordinary.py` to score.

Nothing here is planted to suit the model. Values are (rows, patches, size) until
`draw` flattens them or cuts them into bags.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit

SUITES = (
    "regression",
    "gaps",
    "bags",
    "classification",
    "gaps_by_value",
    "gaps_at_random",
)
N_TEST = 1500
LEAST_IN_CLASS = 3


class Shape(NamedTuple):
    n_rows: int  # in training
    n_patches: int  # for bags, the most that one may hold
    kernel_size: int  # features a patch

    @property
    def n_cells(self):
        return self.n_rows * self.n_patches * self.kernel_size


@dataclass(frozen=True)
class Problem:
    X: np.ndarray | list
    y: np.ndarray
    X_test: np.ndarray | list
    y_test: np.ndarray
    kernel_size: int  # as the estimator takes it: one step, for bags
    shape: Shape
    features: str
    target: str
    detail: str  # the noise, gaps, pooling or classes, in words
    loss: str = "squared_error"  # "log_loss" means the classifier
    weight: np.ndarray | None = None
    weight_test: np.ndarray | None = None
    groups: np.ndarray | None = None


def log_uniform(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def whole_log_uniform(rng, low, high):
    return int(log_uniform(rng, low, high + 1))


def pick(rng, options):
    return list(options)[rng.integers(len(options))]


def standardised(values, axis=0):
    std = values.std(axis, keepdims=True)
    return (values - values.mean(axis, keepdims=True)) / np.where(std > 1e-12, std, 1)


def smooth_curve(rng, length):
    position = np.linspace(0, np.pi, length)
    orders = np.arange(rng.integers(2, 7))
    return rng.normal(size=len(orders)) @ np.cos(np.outer(orders, position))


# Features: (rng, shape of the values) -> values


def continuous(rng, shape):
    return pick(
        rng,
        [
            lambda: rng.normal(size=shape),
            lambda: rng.uniform(-1, 1, shape),
            lambda: rng.laplace(size=shape),
            lambda: rng.lognormal(0, 0.6, shape),
        ],
    )()


def correlated(rng, shape):
    """Channels that share factors, and drift slowly from one patch to the next."""
    size = shape[2]
    memory = 1 - log_uniform(rng, 0.01, 0.7)
    shocks = rng.normal(size=shape)
    shocks[:, 1:] *= np.sqrt(1 - memory**2)
    strengths = np.arange(1, size + 1) ** -rng.uniform(0.3, 1.5)
    mixing = strengths[:, None] * rng.normal(size=(size, size))
    return standardised(lfilter([1], [1, -memory], shocks, axis=1) @ mixing, (0, 1))


def gaussian(rng, shape):
    return correlated(rng, shape) if rng.random() < 0.5 else rng.normal(size=shape)


def binary(rng, shape):
    return (gaussian(rng, shape) > rng.uniform(-0.5, 1.8, shape[2])).astype(float)


def count(rng, shape):
    rates = log_uniform(rng, 0.1, 30, shape[2])
    overdispersion = np.exp(rng.uniform(0, 0.7) * gaussian(rng, shape))
    return rng.poisson(rates * overdispersion).astype(float)


def spectrum(rng, shape):
    """Mixtures of a few absorbers, with scatter, a baseline and faint sensor noise."""
    n_rows, n_columns = shape[0], shape[1] * shape[2]
    n_absorbers = rng.integers(3, 16)
    wavelength = np.linspace(0, 1, n_columns)
    bands = (n_absorbers, 3, 1)
    widths = np.maximum(log_uniform(rng, 0.01, 0.25, bands), 1 / n_columns)
    distance = (wavelength - rng.random(bands)) / widths
    absorbers = (log_uniform(rng, 0.1, 1, bands) * np.exp(-(distance**2) / 2)).sum(1)
    values = rng.lognormal(0, 0.3, (n_rows, n_absorbers)) @ absorbers
    values *= rng.lognormal(0, rng.uniform(0, 0.2), (n_rows, 1))
    values += rng.normal(0, rng.uniform(0, 0.3), (n_rows, 2)) @ [
        np.ones(n_columns),
        wavelength,
    ]
    values += rng.normal(0, log_uniform(rng, 1e-4, 3e-2), values.shape)
    return values.reshape(shape)


FEATURES = {f.__name__: f for f in (continuous, correlated, binary, count, spectrum)}


def in_any_units(rng, values, by_column):
    """Give one unit and offset to all, to each channel or, sometimes, each column."""
    shapes = [(), values.shape[2:], values.shape[1:] if by_column else ()]
    shape = shapes[rng.choice(3, p=[0.45, 0.4, 0.15])]
    offset = rng.normal(size=shape) * log_uniform(rng, 0.1, 300, shape)
    if rng.random() < 0.4:
        offset = 0
    return (values + offset) * log_uniform(rng, 1e-3, 1e4, shape)


# Targets: (rng, values, pool) -> one number a row. `pool` reduces (rows, patches).


class Pool(NamedTuple):
    present: np.ndarray  # (rows, patches); False beyond the end of a bag
    average: bool = False

    def total(self, responses):
        divisor = self.present.sum(axis=1) if self.average else 1
        return responses.sum(axis=1, where=self.present) / divisor

    def peak(self, responses):
        return responses.max(axis=1, where=self.present, initial=-np.inf)


CURVES = (
    np.tanh,
    np.abs,
    np.square,
    lambda z: np.maximum(z, 0),
    lambda z: np.sin(1.5 * z),
    lambda z: np.exp(-(z**2)),
    lambda z: expit(4 * z),
    lambda z: np.logaddexp(0, 2 * z),
)


def projection(rng, values):
    """One channel, or a mix of all, standardised: (rows, patches)."""
    size = values.shape[2]
    single = rng.random() < 0.3
    direction = np.eye(size)[rng.integers(size)] if single else rng.normal(size=size)
    return standardised(values @ direction, (0, 1))


def response(rng, values):
    z = rng.uniform(0.5, 1.5) * projection(rng, values) + rng.normal(0, 0.5)
    # Unclipped, the square of a rare count would be most of the target's variance.
    return standardised(pick(rng, CURVES)(z.clip(-5, 5)), (0, 1))


def responses(rng, values):
    return [rng.normal() * response(rng, values) for _ in range(rng.integers(1, 5))]


def columns(values):
    return values.reshape(len(values), -1)


def linear_dense(rng, values, pool):
    return columns(values) @ rng.normal(size=values[0].size)


def linear_sparse(rng, values, pool):
    n_columns = values[0].size
    used = rng.choice(n_columns, min(n_columns, rng.integers(1, 9)), replace=False)
    return columns(values)[:, used] @ rng.normal(size=len(used))


def linear_smooth(rng, values, pool):
    return columns(values) @ smooth_curve(rng, values[0].size)


def linear_shared(rng, values, pool):
    return pool.total(projection(rng, values) + rng.normal(0, 0.5))


def additive(rng, values, pool):
    return pool.total(sum(responses(rng, values)) + rng.normal(0, 0.5))


def additive_weighted(rng, values, pool):
    n_patches = values.shape[1]
    smooth = rng.random() < 0.6
    return sum(
        each @ (smooth_curve(rng, n_patches) if smooth else rng.normal(size=n_patches))
        for each in responses(rng, values)
    )


def interacting(rng, values, pool):
    """Products within a patch, between neighbours or between totals, and a trend."""
    first, second = projection(rng, values), projection(rng, values)
    product = pick(
        rng,
        [
            pool.total(first * second),
            pool.total(first * np.roll(second * pool.present, 1, axis=1)),
            standardised(pool.total(first)) * standardised(pool.total(second)),
        ],
    )
    trend = linear_shared(rng, values, pool)
    return standardised(product) + rng.uniform(0, 1.5) * standardised(trend)


def peaked(rng, values, pool):
    peak = pool.peak(pick(rng, [projection, response])(rng, values))
    rest = additive(rng, values, pool)
    return standardised(peak) + pick(rng, [0, 0.5]) * standardised(rest)


def empty(rng, values, pool):
    return np.zeros(len(values))


BAG_TARGETS = {
    f.__name__: f for f in (linear_shared, additive, interacting, peaked, empty)
}
TARGETS = BAG_TARGETS | {
    f.__name__: f
    for f in (linear_dense, linear_sparse, linear_smooth, additive_weighted)
}


def noisy(rng, signal):
    """A regression target in any units, and its noise in words."""
    level = log_uniform(rng, 0.02, 2)
    heavy = rng.random() < 0.2
    noise = (
        rng.standard_t(3, len(signal)) / np.sqrt(3)
        if heavy
        else rng.normal(size=len(signal))
    )
    offset = rng.normal() * log_uniform(rng, 0.1, 100)
    y = (signal + level * noise + offset) * log_uniform(rng, 1e-3, 1e5)
    return y, f"noise {level:.2f}" + " heavy" * heavy


def labelled(rng, draw_signal, n_rows):
    """Labels from a softmax of up to three signals, and the classes in words."""
    n_classes = 2 if rng.random() < 0.55 else min(rng.integers(3, 8), n_rows // 6)
    n_signals = min(n_classes - 1, rng.integers(1, 4))
    signals = np.column_stack([draw_signal() for _ in range(n_signals)])
    logits = signals @ rng.normal(size=(n_signals, n_classes))
    logits = standardised(logits - logits.mean(axis=1, keepdims=True), (0, 1))
    logits = log_uniform(rng, 0.5, 8) * logits + rng.normal(0, 0.7, n_classes)
    while True:
        y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
        # The baseline cross-validates, so it needs a few rows of every class.
        if np.bincount(y[:n_rows], minlength=n_classes).min() >= LEAST_IN_CLASS:
            return y, f"{n_classes} classes"
        logits *= 0.9


def with_gaps(rng, values):
    """Values with NaN in cells, patches or runs of one channel, and that in words."""
    n_rows, n_patches, size = values.shape
    share = log_uniform(rng, 0.01, 0.3)
    pattern = pick(rng, ["cells", "patches", "runs"])
    if pattern == "cells":
        missing = rng.random(values.shape) < share
    elif pattern == "patches":
        missing = rng.random((n_rows, n_patches, 1)) < share
    else:
        length = -(-n_patches // 3)
        start = rng.integers(n_patches - length + 1, size=(n_rows, 1, size))
        elapsed = np.arange(n_patches)[:, None] - start
        failed = rng.random(start.shape) < share * n_patches / length
        missing = failed & (elapsed >= 0) & (elapsed < length)
    return np.where(missing, np.nan, values), f"{share:.0%} gaps in {pattern}"


def with_telling_gaps(rng, values):
    """The same, where the values themselves decide which are missing."""
    share = log_uniform(rng, 0.03, 0.4)
    pattern = pick(rng, ["a detection limit", "one sensor", "outages", "endings"])
    scores = standardised(values, 0)
    noisy_scores = scores + 0.5 * rng.standard_normal(values.shape)
    if pattern == "a detection limit":
        missing = scores < np.quantile(scores, share, axis=(0, 1))
    elif pattern == "one sensor":
        missing = noisy_scores > np.quantile(noisy_scores, 1 - share)
        missing[:, :, 1:] = False
    elif pattern == "outages":
        missing = noisy_scores[:, :, :1] < np.quantile(noisy_scores[:, :, 0], share)
    else:
        is_last = noisy_scores[:, :, :1] > np.quantile(
            noisy_scores[:, :, 0], 1 - 2 * share / values.shape[1]
        )
        missing = is_last.cumsum(axis=1) > 0
    return np.where(missing, np.nan, values), f"{missing.mean():.0%} gaps by {pattern}"


def _start(suite, seed):
    suite = "gaps" if suite == "gaps_at_random" else suite
    rng = np.random.default_rng([SUITES.index(suite), seed])
    return rng, Shape(
        whole_log_uniform(rng, 20, 5000),
        whole_log_uniform(rng, 2 if suite == "bags" else 1, 100),
        whole_log_uniform(rng, 1, 50),
    )


def shape_of(suite, seed):
    """The shape that `draw` would give, without the cost of drawing."""
    return _start(suite, seed)[1]


def draw(suite, seed):
    """The problem with this seed in one of `SUITES`."""
    rng, shape = _start(suite, seed)
    n_rows, n_patches, size = shape
    n_all = n_rows + N_TEST
    bags = suite == "bags"
    features = pick(rng, FEATURES)
    target = pick(rng, BAG_TARGETS if bags else TARGETS)
    details = []

    if bags and features == "spectrum":
        # A bag has no positions, so each member is a whole spectrum.
        values = spectrum(rng, (n_all * n_patches, 1, size))
        values = values.reshape(n_all, n_patches, size)
    else:
        values = FEATURES[features](rng, (n_all, n_patches, size))

    pool = Pool(np.ones((n_all, n_patches), bool))
    if bags:
        shortest = rng.integers(1, n_patches // 2 + 1)
        lengths = rng.integers(shortest, n_patches + 1, n_all)
        pool = Pool(np.arange(n_patches) < lengths[:, None], rng.random() < 0.4)
        details.append("averaged" if pool.average else "summed")

    unitless = standardised(values, (0, 1))

    def draw_signal():
        return standardised(TARGETS[target](rng, unitless, pool))

    if suite == "classification":
        y, detail = labelled(rng, draw_signal, n_rows)
    else:
        y, detail = noisy(rng, draw_signal())
    details.append(detail)

    # Flags and counts usually come as they are.
    if features not in ("binary", "count") or rng.random() < 0.4:
        values = in_any_units(rng, values, by_column=not bags)
    if suite.startswith("gaps"):
        holed = with_telling_gaps if suite == "gaps_by_value" else with_gaps
        values, detail = holed(rng, values)
        details.append(detail)

    if bags:
        X = [row[:length] for row, length in zip(values, lengths, strict=True)]
    else:
        X = columns(values)
    return Problem(
        X=X[:n_rows],
        y=y[:n_rows],
        X_test=X[n_rows:],
        y_test=y[n_rows:],
        kernel_size=1 if bags else size,
        shape=shape,
        features=features,
        target=target,
        detail=", ".join(details),
        loss="log_loss" if suite == "classification" else "squared_error",
    )
