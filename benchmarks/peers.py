"""The paper's network as a user would write it by hand, stopped at a finish line.

Each peer takes (X, y, start, activation, loss, clock), and calls `clock.check(kernels)`
after every step. That call is not timed, and it ends the run once the line is crossed.
"""

import time
from contextlib import suppress

import jax
import numpy as np
import torch
from reference import RESIDUALS
from scipy import linalg, optimize

from sknocnn.metrics import recovery_error

jax.config.update("jax_enable_x64", True)

TORCH = {
    "relu": torch.relu,
    "squared_relu": lambda z: torch.relu(z) ** 2,
    "tanh": torch.tanh,
}
JAX = {
    "relu": jax.nn.relu,
    "squared_relu": lambda z: jax.nn.relu(z) ** 2,
    "tanh": jax.numpy.tanh,
}
# Each takes the library, the raw prediction and y.
LOSSES = {
    "squared_error": lambda xp, raw, y: ((raw - y) ** 2).mean(),
    "poisson": lambda xp, raw, y: (xp.exp(raw) - y * raw).mean(),
}


class Stop(Exception):
    """The peer has crossed the line, or can no longer be the fastest."""


class Clock:
    def __init__(self, truth, line, limit):
        self.truth, self.line, self.limit = truth, line, limit
        self.crossed_at = np.inf
        self.restart()

    def restart(self):
        self.origin = time.perf_counter()

    def check(self, kernels):
        now = time.perf_counter()
        kernels = np.asarray(kernels).reshape(self.truth.shape)
        if not np.isfinite(kernels).all() or now - self.origin > self.limit:
            raise Stop
        if self._may_have_crossed(kernels) and (
            recovery_error(self.truth, kernels) <= self.line
        ):
            self.crossed_at = now - self.origin
            raise Stop
        self.origin += time.perf_counter() - now

    def _may_have_crossed(self, kernels):
        # A light first test, so that checking does not empty the peer's caches.
        distance = np.linalg.norm(self.truth[:, None] - kernels, axis=2).min(axis=1)
        return (distance <= self.line * np.linalg.norm(self.truth, axis=1)).all()


def time_to_line(peer, X, y, start, activation, loss, truth, line, limit):
    """Seconds to cross the line; infinite if the peer did not within `limit`."""
    clock = Clock(truth, line, limit)
    with suppress(Stop):
        peer(X, y, start, activation, loss, clock)
    return clock.crossed_at


def torch_forward(X, kernels, activation):
    patches = X.reshape(len(X), -1, kernels.shape[1])
    return TORCH[activation](patches @ kernels.T).sum(dim=(1, 2))


def adam(n_steps, learning_rate):
    def peer(X, y, start, activation, loss, clock):
        X, y = torch.from_numpy(X).float(), torch.from_numpy(y).float()
        kernels = torch.tensor(start, dtype=torch.float32, requires_grad=True)
        optimiser = torch.optim.Adam([kernels], lr=learning_rate)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, n_steps)
        clock.restart()
        for step in range(n_steps):
            # The rows are in random order already, so a batch is a free slice.
            first = step * 500 % len(X)
            batch = slice(first, first + 500)
            optimiser.zero_grad()
            raw = torch_forward(X[batch], kernels, activation)
            LOSSES[loss](torch, raw, y[batch]).backward()
            optimiser.step()
            schedule.step()
            clock.check(kernels.detach().numpy())

    return peer


def torch_lbfgs(X, y, start, activation, loss, clock):
    X, y = torch.from_numpy(X), torch.from_numpy(y)
    kernels = torch.tensor(start, requires_grad=True)
    optimiser = torch.optim.LBFGS(
        [kernels],
        max_iter=2000,
        tolerance_grad=1e-14,
        tolerance_change=1e-20,
        line_search_fn="strong_wolfe",
    )

    def closure():
        clock.check(kernels.detach().numpy())
        optimiser.zero_grad()
        value = LOSSES[loss](torch, torch_forward(X, kernels, activation), y)
        value.backward()
        return value

    clock.restart()
    optimiser.step(closure)


def jax_lbfgs(X, y, start, activation, loss, clock):
    def mean_loss(flat, patches, y):
        hidden = JAX[activation](patches @ flat.reshape(start.shape).T)
        return LOSSES[loss](jax.numpy, hidden.sum(axis=(1, 2)), y)

    data = jax.device_put((X.reshape(len(X), -1, start.shape[1]), y))
    compiled = jax.jit(jax.value_and_grad(mean_loss))
    jax.block_until_ready(compiled(start.ravel(), *data))

    def objective(flat):
        clock.check(flat)
        value, gradient = compiled(flat, *data)
        return float(value), np.asarray(gradient)

    clock.restart()
    options = {"maxiter": 2000, "ftol": 0, "gtol": 1e-14}
    optimize.minimize(
        objective, start.ravel(), jac=True, method="L-BFGS-B", options=options
    )


def scipy_least_squares(X, y, start, activation, loss, clock):
    residuals, jacobian = RESIDUALS[loss](X, y, start.shape, activation)
    # MINPACK is the quicker on small problems, and the trust region on large ones.
    method = "lm" if X.size < 100_000 else "trf"
    if method == "trf" and 2 * _seconds_to_factorise(len(X), start.size) > clock.limit:
        raise Stop  # No random start is two steps from the line.

    def watched(flat):
        clock.check(flat)
        return residuals(flat)

    clock.restart()
    optimize.least_squares(
        watched, start.ravel(), jacobian, method=method, xtol=1e-14, ftol=1e-14
    )


def _seconds_to_factorise(n_rows, n_parameters):
    """A trust-region step's SVD cannot be interrupted, so time a tenth of one."""
    part = np.random.default_rng(0).random((n_rows // 10, n_parameters))
    start = time.perf_counter()
    linalg.svd(part, full_matrices=False)
    return 10 * (time.perf_counter() - start)


PEERS = {
    "PyTorch Adam": [
        adam(n_steps, rate)
        for n_steps in (500, 2000, 8000)
        for rate in (0.1, 0.03, 0.01)
    ],
    "PyTorch L-BFGS": [torch_lbfgs],
    "JAX L-BFGS-B": [jax_lbfgs],
    "SciPy least_squares": [scipy_least_squares],
}
