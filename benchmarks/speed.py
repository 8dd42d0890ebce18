"""The race to the same kernel error, against networks written by hand.

    python benchmarks/speed.py [--seeds 3] [--shapes 0] [--scale 1] [WORKLOAD ...]

The shapes beyond the paper's are drawn at random; `--shapes` is their seed. The finish
line is a worst relative error of 1e-6 without noise, and 1.1 times the error of maximum
likelihood started at the truth with it. Peers minimise the same loss, and are stopped
the moment they cross the line. sknocnn is timed for its whole fit, and must cross too.
"""

import argparse
import time
from typing import NamedTuple
from unittest import mock

import numpy as np
import speed_device
from peers import PEERS, time_to_line
from reference import maximum_likelihood_from

from sknocnn import NonOverlappingCNNRegressor
from sknocnn._data.rows import ArrayRows
from sknocnn.datasets import make_planted_cnn
from sknocnn.metrics import recovery_error


class Workload(NamedTuple):
    n: int
    k: int
    r: int
    t: int
    activation: str
    noise: float
    loss: str = "squared_error"


PAPER = Workload(1_000, 5, 2, 2, "squared_relu", 0)
KINDS = {
    "relu": ("relu", 0),
    "tanh": ("tanh", 0),
    "relu-noisy": ("relu", 0.1),
    "tanh-noisy": ("tanh", 0.1),
    "poisson": ("tanh", 0, "poisson"),
}
FITS = {
    "same work": {"architecture": "plain", "compute_hessian": False},
    "default": {},
}
# A peer is dropped at this many times our same-work time, held between two bounds in
# seconds, or once it is behind the fastest peer so far. Neither can raise a ratio.
GIVE_UP, SOONEST, LATEST = 30, 1, 8


def draw_workloads(seed, scale=1):
    rng, workloads = np.random.default_rng(seed), {"paper": PAPER}
    for name, kind in KINDS.items():
        n = 500 * round(scale * np.exp(rng.uniform(*np.log([30_000, 200_000]))) / 500)
        k = rng.integers(10, 25, endpoint=True)
        # The paper's model has no output weight, so a long sum gives absurd counts.
        ranges = ((2, 2), (4, 3)) if name == "poisson" else ((4, 3), (16, 10))
        r, t = rng.integers(*ranges, endpoint=True)
        workloads[name] = Workload(n, int(k), int(r), int(t), *kind)
    return workloads


def seconds(function, *args):
    """The median of three runs, or of as many as start within 1.5 seconds."""
    times = []
    while len(times) < 3 and sum(times) < 1.5:
        start = time.perf_counter()
        function(*args)
        times.append(time.perf_counter() - start)
    return np.median(times)


def count_passes(model, X, y):
    """How often the fit reads X, the check and the draw of the subsample included.

    Where the subsample is all of X, steps on that copy are not counted.
    """
    with mock.patch.object(
        ArrayRows, "reduce", autospec=True, side_effect=ArrayRows.reduce
    ) as spy:
        model.fit(X, y)
    read = (call.args[0].data.X for call in spy.call_args_list)
    return sum(part.size for part in read if np.may_share_memory(part, X)) / X.size


def planted(workload, seed):
    """X, y, the true kernels and the finish line."""
    n, k, r, t, activation, noise, loss = workload
    X, y, truth = make_planted_cnn(
        n,
        n_kernels=t,
        kernel_size=k,
        n_patches=r,
        activation=activation,
        noise=noise,
        random_state=seed,
    )
    if loss == "poisson":
        y = np.random.default_rng([seed, 2]).poisson(np.exp(y)).astype(float)
    elif not noise:
        return X, y, truth, 1e-6
    best = maximum_likelihood_from(truth, X, y, activation, loss)
    return X, y, truth, 1.1 * recovery_error(truth, best)


def race(workload, seed):
    _, k, r, t, activation, _, loss = workload
    X, y, truth, line = planted(workload, seed)
    times, passes = {"one read of X": seconds(np.dot, X, np.ones(k * r))}, {}
    for name, options in FITS.items():
        model = NonOverlappingCNNRegressor(
            t, k, activation, loss=loss, random_state=seed, **options
        )
        passes[name] = count_passes(model, X, y)
        error = recovery_error(truth, model.coef_)
        times[name] = seconds(model.fit, X, y) if error <= line else np.inf
        if error > line:
            print(f"\n{name} ended at {error / line:.3g}× the line on seed {seed}")

    start = np.random.default_rng([seed, 1]).standard_normal(truth.shape) / np.sqrt(k)
    problem = start, activation, loss, truth, line
    limit = np.clip(GIVE_UP * times["same work"], SOONEST, LATEST)
    for name, variants in PEERS.items():
        time_to_line(variants[0], X[:1000], y[:1000], *problem, 0.02)  # Warms up.
        times[name] = np.inf
        for peer in variants:
            times[name] = min(times[name], time_to_line(peer, X, y, *problem, limit))
            limit = min(limit, times[name])
    times["fastest peer"] = min(times[name] for name in PEERS)
    # If no peer finished, the time at which they were dropped bounds the ratio.
    return times, passes, {name: limit / times[name] for name in FITS}


def median(records):
    return {key: np.median([record[key] for record in records]) for key in records[0]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["paper", *KINDS])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--shapes", type=int, default=0)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the rows")
    parser.add_argument("--device", help="race on this device instead, such as cuda")
    arguments = parser.parse_args()
    if arguments.device:
        return speed_device.main(arguments.device, arguments.seeds)
    workloads, leads = draw_workloads(arguments.shapes, arguments.scale), []
    for name in arguments.workloads:
        runs = [race(workloads[name], seed) for seed in range(arguments.seeds)]
        times, passes, ratios = map(median, zip(*runs, strict=True))
        print(f"\n{name} {workloads[name]}, median of {arguments.seeds} seeds")
        bound = "at least " if times["fastest peer"] == np.inf else ""
        for label, value in times.items():
            line = f"{1e3 * value:9.2f} ms" if value < np.inf else "  dropped"
            if label in FITS:
                line += (
                    f"   {bound}{ratios[label]:5.2f}× the fastest peer's speed, "
                    f"{passes[label]:.0f} passes, "
                    f"{value / times['one read of X']:.0f} reads"
                )
            print(f"  {label:20}{line}", flush=True)
        if name != "paper":
            leads.append(ratios)
    if leads:
        print("\nbeyond the paper's size")
        for label in FITS:
            ratios = [lead[label] for lead in leads]
            mean = np.prod(ratios) ** (1 / len(ratios))
            print(f"  {label:20}geometric mean {mean:.1f}×, least {min(ratios):.1f}×")


if __name__ == "__main__":
    main()
