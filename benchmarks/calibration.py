"""Whether intervals cover, and `n_kernels="auto"` counts right, under 10% noise.

python benchmarks/calibration.py
"""

from functools import partial

import numpy as np
from problems import gaussian, signed_teacher
from sklearn.utils.parallel import Parallel, delayed

from sknocnn import NonOverlappingCNNRegressor
from sknocnn.metrics import match_kernels

ACTIVATIONS = ("relu", "squared_relu", "tanh", "sigmoid", "softplus")
TEACHERS = {"plain": gaussian, "signed": signed_teacher}
N_TRAIN, N_TEST = 5000, 1000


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


def mean_over_seeds(function, n_seeds):
    results = Parallel(2)(delayed(function)(seed) for seed in range(n_seeds))
    return np.mean(results, axis=0)


if __name__ == "__main__":
    print(f"{'':24}{'coef_std_':>12}{'return_std':>12}{'true count':>12}")
    for name, teacher in TEACHERS.items():
        for activation in ACTIVATIONS:
            rates = (
                *mean_over_seeds(partial(coverage, teacher, activation), 100),
                mean_over_seeds(partial(counts_right, teacher, activation), 30),
            )
            cells = "".join(f"{rate:12.1%}" for rate in rates)
            print(f"{name + ', ' + activation:24}{cells}", flush=True)
