"""What a fit would predict for each row had it not seen it, by one Newton step.

For a ridge this is exact leave-one-out; see Rahnama Rad and Maleki (2020) for the rest.
"""

from typing import NamedTuple

import numpy as np

from .._model.network import Network
from .._optim.curvature import Inverse
from .._optim.objective import HeldRows
from .._typing import Array

_LEAST_SLACK = (
    1e-6  # 1 − leverage. Below it, the estimate would be rounding over itself.
)


class HeldOut(NamedTuple):
    raw: Array  # (n_rows, n_outputs)
    losses: Array
    variances: Array  # Of `raw`, over the noise; for the first output.


def estimate_held_out(
    network: Network, inverse: Inverse, rows: HeldRows, n_independent: Array
) -> HeldOut:
    """`inverse` is of the penalised curvature. Of a row that stands for several
    independent ones, only one is left out."""
    raw = rows.stack(network.predict)
    covariances = rows.stack(
        lambda batch: inverse.covariances(network.jacobian(network.forward(batch)))
    )
    share = (rows.shares / n_independent)[:, None, None]
    slack = np.eye(raw.shape[1]) - share * rows.loss.fisher(raw, rows.y) @ covariances
    is_known = np.linalg.det(slack) > _LEAST_SLACK ** raw.shape[1]
    slack[~is_known] = np.eye(raw.shape[1])
    covariances = covariances @ np.linalg.inv(slack)
    shift = share * covariances @ rows.loss.gradient(raw, rows.y)[:, :, None]
    # A row that is fitted by force has been learnt from no other.
    raw = np.where(is_known[:, None], raw + shift[:, :, 0], 0)
    losses = np.nan_to_num(rows.loss.deviance(raw, rows.y), nan=1e100, posinf=1e100)
    variances = np.where(is_known, covariances[:, 0, 0], 0) / rows.n_independent
    return HeldOut(raw, losses, np.maximum(variances, 0))


def held_out_noise(held_out: HeldOut, rows: HeldRows, shares: Array) -> float:
    """The dispersion at which intervals would have matched the held-out errors."""
    squares, counts = rows.loss.pearson(held_out.raw, rows.y)
    fisher = rows.loss.fisher(held_out.raw, rows.y)[:, 0, 0]
    scaled = squares / (1 + fisher * held_out.variances)
    return float(shares @ scaled / (shares @ counts + 1e-300))
