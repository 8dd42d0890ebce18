"""What a fit would predict for rows that it had not seen, by one Newton step.

With J the Jacobian of the rows that are left out together, W their weighted Fisher
matrix, g their weighted gradient and C = J H⁻¹ Jᵀ, their raw predictions move by
C (I − W C)⁻¹ g. For a ridge that is exact; see Rahnama Rad and Maleki (2020) for the
rest.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from .._data.sample import Sample, Worth
from .._data.threads import map_reduce
from .._model.batch import Batch
from .._model.jacobian import Jacobian, factored_jacobian
from .._model.losses import Fisher, RegressionLoss
from .._model.network import Network
from .._optim.by_outputs import ArrowInverse
from .._optim.curvature import Inverse
from .._optim.objective import Form, HeldRows
from .._optim.products import DENSE_SIDE
from .._typing import Array

_LEAST_SLACK = 1e-6  # 1 − leverage. Below it, the estimate is rounding over itself.
_VALUES_AT_ONCE = 600_000
_LONGEST_CLUSTER = 1000  # In raw predictions, where no dense matrix is affordable.


class HeldOut(NamedTuple):
    raw: Array  # (n_rows, n_outputs)
    losses: Array
    variances: Array  # Of `raw`, over the noise.


def estimate_held_out(
    network: Network,
    inverse: Inverse,
    gradient: Array,
    rows: HeldRows,
    sample: Sample,
    optimism: float = 1.0,
) -> HeldOut:
    """`inverse` and `gradient` are of the penalised loss on `rows`, which hold the
    `sample`. Of a row that stands for several observations, only one is left out.

    A row also helped to find the minimum and to tune the penalty, which one step cannot
    undo. So its influence is taken to be `optimism` times what the step shows.
    """
    # A row of high leverage magnifies whatever the descent left undone.
    step, left_out = -inverse.solve(gradient), sample.shares / sample.counts
    found = np.empty((4, len(sample), network.n_outputs))

    def leave_out(stack: tuple[Array, Batch]) -> None:
        index, run = stack[0].ravel(), network.forward(stack[1])
        y, shares, shape = rows.y[index], left_out[index], stack[0].shape
        fisher = rows.loss.fisher(run.raw, y)
        if isinstance(arrow := inverse.summary, ArrowInverse):
            factors = factored_jacobian(network, run, arrow.matrix.slack)
            move = factors.times(step[None])[0]
            influence = partial(_by_outputs, arrow, factors)
        else:
            move = (jacobian := network.jacobian(run)) @ step
            influence = partial(_by_jacobian, inverse, jacobian)
        slopes = shares[:, None] * (rows.loss.gradient(run.raw, y) + fisher.times(move))
        effects = influence(fisher.weighted(shares), slopes.reshape(*shape, -1))
        found[:, index] = run.raw, move, *np.reshape(effects, (2, *move.shape))

    map_reduce(
        leave_out, list(_stacks(network, inverse, rows, sample)), lambda *_: None
    )
    raw, move, shift, variances = found
    # Short of its minimum, a fit is given no credit for the step, but bears its cost.
    # A row that is fitted by force has been learnt from no other.
    ends = [np.nan_to_num(raw + optimism * shift + extra) for extra in (0, move)]
    raw = max(ends, key=lambda end: rows.shares @ _losses(rows, end))
    variances = optimism * np.fmax(variances, 0) / rows.n_effective
    return HeldOut(raw, _losses(rows, raw), variances)


def _stacks(
    network: Network, inverse: Inverse, rows: HeldRows, sample: Sample
) -> Iterator[tuple[Array, Batch]]:
    """Clusters of one size: their rows' indices, (n_clusters, size), and those rows."""
    if sample.clusters is None:
        end = 0
        for batch, _, _ in rows.chunks:
            yield np.arange(end, end := end + len(batch))[:, None], batch
        return
    size, n_outputs = len(network.parameters), network.n_outputs
    form = Form(
        network, rows.loss, rows.n_rows, isinstance(inverse.summary, ArrowInverse)
    )
    is_cut = size > DENSE_SIDE and not form.is_by_outputs
    longest = max(_LONGEST_CLUSTER // n_outputs, 1) if is_cut else None
    most_rows = _VALUES_AT_ONCE // form.width
    for index in sample.stacks(most_rows, longest):
        block = sample.block.take(index.ravel())
        yield index, Batch(network.frame, block.X, rows.dtype, block.missing)


def _by_jacobian(
    inverse: Inverse, jacobian: Array, fisher: Fisher, slopes: Array
) -> tuple[Array, Array]:
    """How far each raw prediction moves without its cluster, and its variance then.

    `slopes` is (n_clusters, size, n_outputs). NaN marks the rows that the others do not
    determine.
    """
    parts = (part.reshape(*slopes.shape, -1) for part in (jacobian, fisher.dense()))
    is_short = slopes[0].size <= jacobian.shape[2]
    jacobian, weights = parts
    return (_by_rows if is_short else _by_parameters)(
        inverse, jacobian, weights, slopes
    )


def _by_rows(
    inverse: Inverse, jacobian: Array, weights: Array, slopes: Array
) -> tuple[Array, Array]:
    """Through (I − W C)⁻¹."""
    count, size, n_outputs = slopes.shape
    identity = np.eye(size * n_outputs)
    weights = weights[:, :, :, None] * np.eye(size)[:, None, :, None]
    weights = weights.reshape(count, *identity.shape)
    lines = jacobian.reshape(count, len(identity), -1)
    covariances = inverse.own_covariances(lines, weights)
    gains = np.linalg.inv((1 + 1e-12) * identity - weights @ covariances)
    own = np.einsum("naa->na", gains).reshape(slopes.shape).mean(axis=2, keepdims=True)
    known = np.where((own > 0) & (own < 1 / _LEAST_SLACK), 1, np.nan)
    covariances = covariances @ gains
    shifts = covariances @ slopes.reshape(count, -1, 1)
    variances = np.einsum("naa->na", covariances).reshape(slopes.shape)
    return known * shifts.reshape(slopes.shape), known * variances


def _by_parameters(
    inverse: Inverse, jacobian: Array, weights: Array, slopes: Array
) -> tuple[Array, Array]:
    """The same through (H − Jᵀ W J)⁻¹, for clusters with more rows than parameters."""
    shape = len(jacobian), -1, jacobian.shape[-1]
    lines, identity = jacobian.reshape(shape), np.eye(shape[-1])
    whole = inverse.solve(identity)
    removed = lines.swapaxes(1, 2) @ (weights @ jacobian).reshape(shape)
    images = lines @ np.linalg.solve((1 + 1e-12) * identity - whole @ removed, whole)
    shifts = images @ (lines.swapaxes(1, 2) @ slopes.reshape(len(lines), -1, 1))
    return shifts[:, :, 0], np.einsum("nap,nap->na", images, lines)


def _by_outputs(
    inverse: ArrowInverse, jacobian: Jacobian, fisher: Fisher, slopes: Array
) -> tuple[Array, Array]:
    """The same for an arrow. Each output's own weights move exactly. The kernels move
    along their gradient, as far as is best once the weights have followed."""
    contrasts, shape = inverse.matrix.contrasts, (-1, *slopes.shape[:2])
    own, shared = (
        part.reshape(len(part), *shape[1:], part.shape[2])
        for part in inverse.whitened(jacobian)
    )
    weights = fisher.diagonal.T.reshape(shape)
    slopes = np.moveaxis(slopes @ contrasts, 2, 0)
    follow, variances = _own_gains(own, weights)
    shifts = follow(slopes)
    pulls = (slopes + weights * shifts).astype(shared.dtype)
    direction = np.einsum("bns,bnsp->np", pulls, shared)
    moves = np.einsum("np,bnsp->bns", direction, shared).astype(float)
    followed = moves + follow(weights * moves)
    lost = np.einsum("bns,bns->n", weights * moves, followed)
    slack = 1 - lost / ((direction.astype(float) ** 2).sum(axis=1) + 1e-300)
    gains = np.where(slack > _LEAST_SLACK, 1 / slack, np.nan)[:, None]
    shifts += gains * followed
    variances += np.einsum("bnsp,bnsp->bns", shared, shared) * gains
    shifts, variances = np.moveaxis(shifts, 0, 2), np.moveaxis(variances, 0, 2)
    return shifts @ contrasts.T, variances @ contrasts.T**2


def _own_gains(lines: Array, weights: Array) -> tuple[Callable[[Array], Array], Array]:
    """The product with C (I − W C)⁻¹, where C = lines · linesᵀ, and its diagonal."""
    size, rank = lines.shape[-2:]
    if size == 1:
        own = np.einsum("bnsf,bnsf->bns", lines, lines).astype(float)
        slack = 1 - weights * own
        own = own / np.where(slack > _LEAST_SLACK, slack, np.nan)
        return partial(np.multiply, own.copy()), own
    lines, back = lines.astype(float), lines.swapaxes(2, 3).astype(float)
    if size <= rank:
        covariances = lines @ back
        slack = (1 + 1e-12) * np.eye(size) - covariances * weights[:, :, None]
        left, right = np.linalg.inv(slack), covariances
    else:
        slack = (1 + 1e-12) * np.eye(rank) - back * weights[:, :, None] @ lines
        left, right = lines @ np.linalg.inv(slack), back
    diagonal = np.einsum("bnsf,bnfs->bns", left, right)
    return lambda values: (left @ (right @ values[..., None]))[..., 0], diagonal


def measure_worth(
    network: Network, inverse: Inverse, rows: HeldRows, sample: Sample
) -> Worth:
    """How many independent rows would leave these predictions as unsure as they are.

    With s a row's share of the weight, e its error, r its held-out error and c its own
    entry of C, the row's noise adds v = s² c e r to the variance of the predictions.
    Then n_separate = Σ (v / s) / Σ v, and the design effect is Σ s e (r − e) / Σ v.
    """
    if not len(network.parameters):  # A plain network on rows of zeros.
        return sample.worth
    no_gradient = np.zeros(len(network.parameters))
    held_out = estimate_held_out(network, inverse, no_gradient, rows, sample)
    raw = rows.stack(network.predict)
    errors, shifts = rows.loss.gradient(raw, rows.y), held_out.raw - raw
    held_errors = errors + rows.loss.fisher(raw, rows.y).times(shifts)
    covariances = rows.stack(
        lambda batch: inverse.row_covariances(network, network.forward(batch))
    )
    each = sample.shares / sample.counts
    own = sample.shares * np.einsum("na,nab,nb->n", errors, covariances, held_errors)
    capped, total = sample.capped_shares / sample.counts, each @ own
    # A label's noise follows from its chance, so its weight is no inverse variance.
    parts = sample.capped_shares if sample.has_labels else np.abs(own) + 1e-300
    n_separate = float(1 / np.average(capped, weights=parts))
    n_separate = min(n_separate, sample.most_worth)
    if sample.clusters is None:
        return Worth(n_separate)
    # At the most, each cluster is worth one row.
    terms = sample.capped_shares / np.sqrt(sample.counts)
    effect = most = np.sum(sample.cluster_sums(terms) ** 2) / (terms @ terms)
    if total > 0 and not sample.are_copies:
        effect = np.clip(sample.shares @ (errors * shifts).sum(axis=1) / total, 1, most)
    return Worth(n_separate, float(min(effect, n_separate) - 1))


def _losses(rows: HeldRows, raw: Array) -> Array:
    return np.nan_to_num(rows.loss.deviance(raw, rows.y), nan=1e100, posinf=1e100)


def held_out_noise(
    loss: RegressionLoss, held_out: HeldOut, y: Array, shares: Array
) -> Array:
    """Each target's dispersion, at which intervals would have matched its errors."""
    squares, counts = loss.pearson(held_out.raw, y)
    scaled = squares / (1 + loss.fisher(held_out.raw, y).weights * held_out.variances)
    return shares @ scaled / (shares @ counts + 1e-300)
