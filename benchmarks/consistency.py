"""Whether the tensor start's error falls as n^(-1/2), as the paper proves.

    python benchmarks/consistency.py [--seeds 8] [--most-rows 1280000]

Each cell is the geometric mean over seeds of `tensor_init`'s worst relative error. The
slope is that of log error against log n.
"""

import argparse

import numpy as np
from problems import gaussian

from sknocnn.metrics import recovery_error
from sknocnn.theory import tensor_init

ACTIVATIONS = (
    "relu",
    "leaky_relu",
    "squared_relu",
    "softplus",
    "sigmoid",
    "tanh",
    "erf",
)


def start_errors(activation, sizes, seeds):
    """For each number of rows, at the size of the paper's experiments."""

    def error(n, seed):
        X, y, coef = gaussian(seed, activation, n, k=5, r=2, t=2)
        return recovery_error(coef, tensor_init(X, y, 2, 5, activation))

    return np.exp(np.log([[error(n, seed) for seed in seeds] for n in sizes]).mean(1))


def slope(sizes, errors):
    return np.polyfit(np.log(sizes), np.log(errors), 1)[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--most-rows", type=int, default=1_280_000)
    arguments = parser.parse_args()
    sizes = [arguments.most_rows // 4**power for power in reversed(range(5))]
    print(f"{'':14}", *(f"{n:10,}" for n in sizes), "   slope")
    for name in ACTIVATIONS:
        errors = start_errors(name, sizes, range(arguments.seeds))
        cells = (f"{error:10.4f}" for error in errors)
        print(f"{name:14}", *cells, f"{slope(sizes, errors):8.2f}", flush=True)


if __name__ == "__main__":
    main()
