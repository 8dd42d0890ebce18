"""How often the planted kernels come back, outside the paper's theorem.

    python benchmarks/recovery.py [--seeds 24] [--first-seed 0] [--default-only] [TEXT]

TEXT keeps the rows whose name contains it. Success is a worst relative error under
1e-6; with noise, within 1.1 times that of least squares started at the truth.
"""

import argparse
import time
import warnings
from functools import partial

import numpy as np
from problems import (
    PATCHES,
    gaussian,
    nearly_parallel,
    one_short_kernel,
    other_patches,
    overlapping,
    safran_shamir,
    signed_teacher,
)
from reference import least_squares_from
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.parallel import Parallel, delayed

from sknocnn import NonOverlappingCNNRegressor
from sknocnn.metrics import recovery_error

THREE = ("relu", "squared_relu", "tanh")
SHAPE = {"k": 12, "r": 6, "t": 4}
COLUMNS = {
    "default": {},
    "plain, alpha=0": {"architecture": "plain", "alpha": 0},
    'init="random"': {"init": "random"},
    "paper's algorithm": {
        "solver": "gd",
        "architecture": "plain",
        "alpha": 0,
        "max_iter": 3000,
    },
}
# Fixed steps on 100,000 rows take minutes, so the bare algorithm gets the first few.
BARE_ROWS = 10_000
OVERLAPS = {
    "signals": {"shape": (32,), "kernel_size": 8, "stride": 1},
    "signals, half": {"shape": (32,), "kernel_size": 8, "stride": 4},
    "sequences": {"shape": (16, 3), "kernel_size": 4, "stride": 1},
    "images": {"shape": (8, 8, 1), "kernel_size": (3, 3), "stride": (1, 1)},
}


def sorted_by_y(seed, activation, **options):
    X, y, coef = gaussian(seed, activation, **options)
    order = np.argsort(y)
    return X[order], y[order], coef


def table():
    """Each row's name, its problem, and the activations that take turns."""
    for k in (6, 10, 15, 20):
        yield (
            f"Safran-Shamir, t=k={k}",
            partial(safran_shamir, n=100_000, k=k),
            ["relu"],
        )
    for share in (3, 2, 1.5, 1.3, 1.2):
        problem = partial(gaussian, n=int(share * 48), **SHAPE)
        for name in THREE:
            yield f"{share} rows a parameter, {name}", problem, [name]
    problem = partial(gaussian, n=120, k=20, r=4, t=5)
    yield "1.2 rows for each of 100, relu", problem, ["relu"]
    for kind in PATCHES:
        problem = partial(other_patches, n=5000, k=16, r=4, t=4, kind=kind)
        yield f"{kind} patches", problem, THREE
    yield "signed weights, biases", partial(signed_teacher, n=5000, **SHAPE), THREE
    problem = partial(gaussian, n=5000, condition_number=10, **SHAPE)
    yield "condition number 10", problem, THREE
    for noise in (0.1, 0.3):
        for order, make in (("shuffled", gaussian), ("sorted", sorted_by_y)):
            problem = partial(make, n=10_000, noise=noise, **SHAPE)
            yield f"noise {noise:.0%}, {order}", problem, THREE
    for kind, geometry in OVERLAPS.items():
        problem = partial(overlapping, n=5000, t=3, **geometry)
        yield f"overlapping {kind}", problem, THREE
    for angle in (0.03, 0.01):
        problem = partial(nearly_parallel, n=5000, k=4, r=4, t=2, angle=angle)
        yield f"kernels {angle} radians apart", problem, THREE
    problem = partial(one_short_kernel, n=5000, norm=0.01, **SHAPE)
    yield "one kernel of norm 0.01", problem, THREE
    for t, k in ((16, 8), (6, 2)):
        problem = partial(gaussian, n=5000, k=k, r=4, t=t)
        yield f"more kernels than features, t={t}, k={k}", problem, ["relu"]


def regressor(problem, coef, activation, **options):
    """With the three main parameters set, and the stride if the problem has one."""
    size = problem.keywords.get("kernel_size", coef.shape[1])
    stride = problem.keywords.get("stride")
    return NonOverlappingCNNRegressor(
        len(coef), size, activation, stride=stride, **options
    )


def trial(problem, activation, seed, columns):
    """Each column's success, and the default fit's seconds."""
    X, y, coef = problem(seed, activation)
    line = 1e-6
    if problem.keywords.get("noise"):
        line = 1.1 * recovery_error(coef, least_squares_from(coef, X, y, activation))
    successes, seconds = [], []
    for options in map(COLUMNS.get, columns):
        is_bare = options.get("solver") == "gd"
        rows = slice(BARE_ROWS if is_bare else None)
        model = regressor(problem, coef, activation, random_state=seed, **options)
        start = time.perf_counter()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            try:
                error = recovery_error(coef, model.fit(X[rows], y[rows]).coef_)
            except ValueError as problem_with_step:
                if "diverged" not in str(problem_with_step):
                    raise
                error = np.inf
        successes.append(error < line)
        seconds.append(time.perf_counter() - start)
    return *successes, seconds[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", default="")
    parser.add_argument("--seeds", type=int, default=24)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument(
        "--columns", type=int, default=len(COLUMNS), help="the first few"
    )
    parser.add_argument("--default-only", dest="columns", action="store_const", const=1)
    arguments = parser.parse_args()
    columns = list(COLUMNS)[: arguments.columns]
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    print(
        f"{'':40}{'runs':>5}", *(f"{name:>18}" for name in columns), "  default's time"
    )
    for name, problem, activations in table():
        if arguments.text in name:
            results = np.array(
                Parallel(arguments.jobs)(
                    delayed(trial)(
                        problem, activations[seed % len(activations)], seed, columns
                    )
                    for seed in seeds
                )
            )
            rates = (f"{rate:18.0%}" for rate in results[:, :-1].mean(axis=0))
            median = np.median(results[:, -1])
            print(f"{name:40}{len(results):5}", *rates, f"{median:14.2f} s", flush=True)


if __name__ == "__main__":
    main()
