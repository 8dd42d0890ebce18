"""The race to the same kernel error on one accelerator, against PyTorch's Adam.

    python benchmarks/speed.py --device cuda [--seeds 3]

The data are single precision, and on the device before any clock starts. The finish
line is 1.1 times the error of least squares started at the truth. sknocnn is timed for
its whole fit, and must end past the line. Adam runs in eager mode, with its fused step,
from a random start. It gets the best of a grid of settings, in hindsight, and is timed
only up to the step that first crossed.
"""

import os
import time
from itertools import product
from unittest import mock

import numpy as np
import torch
from sklearn import config_context
from threadpoolctl import threadpool_limits

from sknocnn import NonOverlappingCNNRegressor
from sknocnn._optim.objective import PassingRows
from sknocnn.datasets import make_planted_cnn
from sknocnn.metrics import recovery_error

# n, k, r, t, activation
WORKLOADS = [
    (1_000_000, 16, 8, 5, "tanh"),
    (16_000_000, 16, 8, 5, "relu"),
    (4_000_000, 25, 16, 10, "relu"),
    (1_000_000, 32, 16, 12, "tanh"),
]
NOISE = 0.1
FITS = {
    "same work": {"architecture": "plain", "compute_hessian": False},
    "default": {},
}
STEPS, BATCHES, RATES = (250, 500, 1000, 2000, 4000), (65536, 8192), (0.1, 0.03, 0.01)
THREADS = (1, 2, 4, 8, 16)
SLOW = 2  # Seconds.
CHUNK = 100_000


def forward(X, kernels, activation):
    patches = X.reshape(len(X), -1, kernels.shape[1])
    return getattr(torch, activation)(patches @ kernels.T).sum(dim=(1, 2))


def planted(workload, seed, device):
    n, k, r, t, activation = workload
    truth = make_planted_cnn(1, n_kernels=t, kernel_size=k, random_state=seed)[2]
    options = {"device": device, "generator": torch.Generator(device).manual_seed(seed)}
    X, kernels = torch.randn(n, r * k, **options), torch.tensor(truth, device=device)
    y = torch.cat([forward(x.double(), kernels, activation) for x in X.split(CHUNK)])
    return X, (y + NOISE * torch.randn(n, **options)).float(), truth


def least_squares_from(truth, X, y, activation):
    """Gauss-Newton in double precision, which shares no code with sknocnn."""
    kernels = torch.tensor(truth, device=X.device)
    for _ in range(3):
        gram = gradient = 0
        for rows, target in zip(X.split(CHUNK), y.split(CHUNK), strict=True):
            patches = rows.double().reshape(len(rows), -1, kernels.shape[1])
            z = (patches @ kernels.T).requires_grad_()
            predicted = getattr(torch, activation)(z).sum(dim=(1, 2))
            (slope,) = torch.autograd.grad(predicted.sum(), z)
            jacobian = (slope.mT @ patches).flatten(1)
            gram += jacobian.T @ jacobian
            gradient += jacobian.T @ (predicted.detach() - target)
        kernels -= torch.linalg.solve(gram, gradient).reshape(kernels.shape)
    return kernels.cpu().numpy()


def timed(X, function, *args):
    """Reading a value waits for the device to finish."""
    X[0, 0].item()
    start = time.perf_counter()
    function(*args)
    X[0, 0].item()
    return time.perf_counter() - start


def adam(X, y, start, activation, settings, stop, path=None):
    n_steps, size, rate = settings
    kernels = torch.tensor(start, dtype=X.dtype, device=X.device, requires_grad=True)
    optimiser = torch.optim.Adam([kernels], lr=rate, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, n_steps)
    for step in range(stop):
        # The rows are in random order already, so a batch is a free slice.
        first = step % (len(X) // size) * size
        batch = slice(first, first + size)
        optimiser.zero_grad()
        error = forward(X[batch], kernels, activation) - y[batch]
        (error**2).mean().backward()
        optimiser.step()
        schedule.step()
        if path is not None:
            path.append(kernels.detach().clone())


def first_crossing(path, truth, line):
    path = torch.stack(path).double().cpu().numpy()
    distances = np.linalg.norm(truth[:, None] - path[:, None], axis=3).min(axis=2)
    is_near = (distances <= line * np.linalg.norm(truth, axis=1)).all(axis=1)
    steps = np.flatnonzero(is_near)
    return next((i + 1 for i in steps if recovery_error(truth, path[i]) <= line), None)


def best_adam(X, y, truth, activation, line, seed):
    """Its time and settings; infinite if no run crossed the line."""
    start = np.random.default_rng([seed, 1]).standard_normal(truth.shape)
    problem, best = (X, y, start / np.sqrt(truth.shape[1]), activation), (np.inf, None)
    most = max(STEPS)
    for settings in product(STEPS, BATCHES, RATES):
        adam(*problem, settings, min(settings[0], most), path := [])
        if stop := first_crossing(path, truth, line):
            times = [timed(X, adam, *problem, settings, stop) for _ in range(3)]
            best = min(best, (np.median(times), settings))
            most = min(most, int(1.25 * stop))  # Steps cost about the same in all.
    return best


def estimator(workload, seed, options):
    _, k, _, t, activation = workload
    return NonOverlappingCNNRegressor(t, k, activation, random_state=seed, **options)


def timed_fit(model, X, y):
    """The seconds of a fit, and of each pass of its solver over all rows."""
    passes, reduce = [], PassingRows.reduce

    def watched(*args, **options):
        start = time.perf_counter()
        result = reduce(*args, **options)
        passes.append(time.perf_counter() - start)
        return result

    with mock.patch.object(PassingRows, "reduce", watched):
        return timed(X, model.fit, X, y), passes


def typical_fit(model, X, y):
    """The median of three after one to warm up; but a slow fit is run only once."""
    if (first := timed_fit(model, X, y))[0] > SLOW:
        return first
    return sorted(timed_fit(model, X, y) for _ in range(3))[1]


def race(workload, seed, device):
    X, y, truth = planted(workload, seed, device)
    line = 1.1 * recovery_error(truth, least_squares_from(truth, X, y, workload[-1]))
    peer, settings = best_adam(X, y, truth, workload[-1], line, seed)
    times, report = [peer], f"  seed {seed}: Adam {peer:.3f} s {settings}"
    for name, options in FITS.items():
        model = estimator(workload, seed, options)
        with config_context(array_api_dispatch=True):
            seconds, passes = typical_fit(model, X, y)
        error = recovery_error(truth, model.coef_.cpu().numpy())
        times.append(seconds if error <= line else np.inf)
        report += (
            f"; {name} {seconds:.3f} s, {sum(passes):.3f} s in {len(passes)} passes, "
            f"error {error / line:.2f} of the line"
        )
    print(report, flush=True)
    return times


def on_the_host(workload, device):
    """The same data as NumPy arrays, by the number of threads."""
    X, y = (array.cpu().numpy() for array in planted(workload, 0, device)[:2])
    print(f"\nNumPy on the host, {workload}, same work")
    for count in (n for n in THREADS if n <= os.cpu_count()):
        model = estimator(workload, 0, FITS["same work"])
        with threadpool_limits(count):
            seconds, passes = typical_fit(model, X, y)
        each = np.median(passes)
        print(f"  {count:2} threads: {each:.3f} s a pass, {seconds:.2f} s a fit")


def main(device, n_seeds):
    os.environ["SCIPY_ARRAY_API"] = "1"  # For scikit-learn; SciPy sees no tensor here.
    on_the_host(WORKLOADS[2], device)
    for workload in WORKLOADS:
        print(f"\n{workload}", flush=True)
        times = np.array([race(workload, seed, device) for seed in range(n_seeds)])
        peer, *own = np.median(times, axis=0)
        print(f"  median: Adam {peer:.3f} s")
        for name, seconds in zip(FITS, own, strict=True):
            print(f"  {name:12}{seconds:.3f} s, {peer / seconds:.2f}× Adam's speed")
