"""What a fit would predict for each row had it not seen it, by one Newton step.

For a ridge this is exact leave-one-out; see Rahnama Rad and Maleki (2020) for the rest.
"""

from typing import NamedTuple

import numpy as np

from .._model.network import Network
from .._optim.curvature import Inverse
from .._optim.objective import Chunk, HeldRows
from .._typing import Array

_LEAST_SLACK = (
    1e-6  # 1 − leverage. Below it, the estimate would be rounding over itself.
)


class HeldOut(NamedTuple):
    raw: Array  # (n_rows, n_outputs)
    losses: Array
    variances: Array  # Of `raw`, over the noise; for the first output.


def estimate_held_out(
    network: Network,
    inverse: Inverse,
    gradient: Array,
    rows: HeldRows,
    n_effective: Array,
    optimism: float = 1.0,
) -> HeldOut:
    """`inverse` and `gradient` are of the penalised loss. Of a row that stands for
    several independent ones, only one is left out.

    A row also helped to find the minimum and to tune the penalty, which one step cannot
    undo. So its influence is taken to be `optimism` times what the step shows.
    """
    # A row of high leverage magnifies whatever the descent left undone.
    step = -inverse.solve(gradient)

    def linearised(chunk: Chunk) -> tuple[list[Array]]:
        run = network.forward(chunk.batch)
        jacobian, fisher = network.jacobian(run), rows.loss.fisher(run.raw, chunk.y)
        own = inverse.own_covariances(jacobian, chunk.shares[:, None, None] * fisher)
        return ([np.dstack([run.raw, jacobian @ step, own])],)

    stacked = np.concatenate(rows.reduce(linearised)[0])
    raw, move, covariances = stacked[:, :, 0], stacked[:, :, 1:2], stacked[:, :, 2:]
    share, fisher = (
        (rows.shares / n_effective)[:, None, None],
        rows.loss.fisher(raw, rows.y),
    )
    slack = np.eye(raw.shape[1]) - share * fisher @ covariances
    is_known = np.linalg.det(slack) > _LEAST_SLACK ** raw.shape[1]
    slack[~is_known] = np.eye(raw.shape[1])
    covariances = optimism * covariances @ np.linalg.inv(slack)
    slope = rows.loss.gradient(raw, rows.y)[:, :, None] + fisher @ move
    shift = share * covariances @ slope
    # Short of its minimum, a fit is given no credit for the step, but bears its cost.
    # A row that is fitted by force has been learnt from no other.
    ends = [
        np.where(is_known[:, None], raw + s[:, :, 0], 0) for s in (shift, shift + move)
    ]
    raw = max(ends, key=lambda end: rows.shares @ _losses(rows, end))
    variances = np.where(is_known, covariances[:, 0, 0], 0) / rows.n_effective
    return HeldOut(raw, _losses(rows, raw), np.maximum(variances, 0))


def _losses(rows: HeldRows, raw: Array) -> Array:
    return np.nan_to_num(rows.loss.deviance(raw, rows.y), nan=1e100, posinf=1e100)


def held_out_noise(held_out: HeldOut, rows: HeldRows, shares: Array) -> float:
    """The dispersion at which intervals would have matched the held-out errors."""
    squares, counts = rows.loss.pearson(held_out.raw, rows.y)
    fisher = rows.loss.fisher(held_out.raw, rows.y)[:, 0, 0]
    scaled = squares / (1 + fisher * held_out.variances)
    return float(shares @ scaled / (shares @ counts + 1e-300))
