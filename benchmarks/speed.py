"""The race to the same kernel error, against networks written by hand.

    python benchmarks/speed.py [--seeds 3] [WORKLOAD ...]

The finish line is a worst relative error of 1e-6 without noise, and 1.1 times the
error of least squares started at the truth with it. Peers are stopped the moment they
cross it. sknocnn is timed for its whole fit, and must end past the line.
"""

import argparse
import time
from unittest import mock

import numpy as np
import speed_device
from peers import PEERS, time_to_line
from reference import least_squares_from

from sknocnn import NonOverlappingCNNRegressor
from sknocnn._data.rows import ArrayRows
from sknocnn.datasets import make_planted_cnn
from sknocnn.metrics import recovery_error

# n, k, r, t, activation, noise
WORKLOADS = {
    "paper": (1_000, 5, 2, 2, "squared_relu", 0),
    "mid": (50_000, 16, 8, 5, "relu", 0),
    "mid-noisy": (50_000, 16, 8, 5, "tanh", 0.1),
    "large": (200_000, 25, 16, 10, "relu", 0.1),
}
FITS = {
    "same work": {"architecture": "plain", "compute_hessian": False},
    "default": {},
}
# A peer is dropped at this many times our same-work time (but not before 1 s), or
# once it has taken half as long again as the fastest peer so far.
GIVE_UP = 20


def seconds(function, *args):
    """The median of three runs."""
    times = []
    for _ in range(3):
        start = time.perf_counter()
        function(*args)
        times.append(time.perf_counter() - start)
    return np.median(times)


def count_passes(model, X, y):
    """How often the fit goes over all of X, drawing the subsample included."""
    with mock.patch.object(
        ArrayRows, "reduce", autospec=True, side_effect=ArrayRows.reduce
    ) as spy:
        model.fit(X, y)
    return sum(
        call.args[0].data.X.shape[:1] == (len(X),) and call.args[0].data.X.size > 0
        for call in spy.call_args_list
    )


def race(workload, seed):
    n, k, r, t, activation, noise = workload
    X, y, truth = make_planted_cnn(
        n,
        n_kernels=t,
        kernel_size=k,
        n_patches=r,
        activation=activation,
        noise=noise,
        random_state=seed,
    )
    line = 1e-6
    if noise:
        line = 1.1 * recovery_error(truth, least_squares_from(truth, X, y, activation))
    times, passes = {"one read of X": seconds(np.dot, X, np.ones(k * r))}, {}
    for name, options in FITS.items():
        model = NonOverlappingCNNRegressor(
            t, k, activation, random_state=seed, **options
        )
        passes[name] = count_passes(model, X, y)
        has_crossed = recovery_error(truth, model.coef_) <= line
        times[name] = seconds(model.fit, X, y) if has_crossed else np.inf

    start = np.random.default_rng([seed, 1]).standard_normal(truth.shape) / np.sqrt(k)
    limit = max(1, min(GIVE_UP * times["same work"], 60))
    for name, variants in PEERS.items():
        limit = min(limit, 1.5 * min(times.get(peer, np.inf) for peer in PEERS))
        times[name] = np.inf
        for peer in variants:
            arguments = peer, X, y, start, activation, truth, line
            time_to_line(*arguments, limit=0.02)  # Warms up.
            times[name] = min(
                times[name], time_to_line(*arguments, min(limit, times[name]))
            )
    times["fastest peer"] = min(times[name] for name in PEERS)
    # If no peer finished, the time at which they were dropped bounds the ratio.
    fastest = min(times["fastest peer"], limit)
    return times, passes, {name: fastest / times[name] for name in FITS}


def median(records):
    return {key: np.median([record[key] for record in records]) for key in records[0]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--device", help="race on this device instead, such as cuda")
    arguments = parser.parse_args()
    if arguments.device:
        return speed_device.main(arguments.device, arguments.seeds)
    leads = []
    for name in arguments.workloads:
        runs = [race(WORKLOADS[name], seed) for seed in range(arguments.seeds)]
        times, passes, ratios = map(median, zip(*runs, strict=True))
        print(f"\n{name} {WORKLOADS[name]}, median of {arguments.seeds} seeds")
        for label, value in times.items():
            line = f"{1e3 * value:9.2f} ms" if value < np.inf else "  dropped"
            if label in FITS:
                line += (
                    f"   {ratios[label]:5.2f}× the fastest peer's speed, "
                    f"{passes[label]:.0f} passes, "
                    f"{value / times['one read of X']:.0f} reads"
                )
            print(f"  {label:20}{line}", flush=True)
        if name != "paper":
            leads.append(ratios["same work"])
    if leads:
        mean = np.exp(np.mean(np.log(leads)))
        print(f"\nsame work, geometric mean beyond the paper's size: {mean:.1f}×")


if __name__ == "__main__":
    main()
