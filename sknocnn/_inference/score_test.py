"""Whether a fit's residual leans on features that it lacks: a cheap test of whether a
richer model is worth fitting. The null distribution comes from flipping signs."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from .._device import to_numpy
from .._model.batch import Pass
from .._model.jacobian import factored_jacobian
from .._model.losses import Loss
from .._model.network import Network
from .._model.terms import TERMS
from .._optim.curvature import Inverse
from .._optim.objective import Chunk, HeldRows, Source
from .._typing import Array

_FLIPS = 48
_KEPT_VALUES = 4_000_000  # A larger Jacobian is computed twice, and never held whole.


@dataclass(frozen=True)
class Additions:
    """Names of terms; "free", for a plain network's biases, weights and intercept; and
    "kernels", for the sums of `probes`."""

    names: tuple[str, ...]
    probes: Network | None = None

    def scores(self, run: Pass, cotangents: Array) -> list[Array]:
        """Each addition's features times `cotangents`, a line for each row."""
        return [self._score(name, run, cotangents) for name in self.names]

    def of_residual(self, run: Pass, chunk: Chunk, loss: Loss) -> list[Array]:
        """A chunk's part of the scores that are `Observed`."""
        cotangent = chunk.shares[:, None] * loss.gradient(run.raw, chunk.y)
        return [score.astype(float) for score in self.scores(run, cotangent)]

    def of_rows(self, network: Network, rows: Source) -> list[Array]:
        """All of them, by a pass of their own."""
        return list(
            rows.reduce(partial(self._of_chunk, network, rows.loss), network.width)
        )

    def _of_chunk(self, network: Network, loss: Loss, chunk: Chunk) -> list[Array]:
        return self.of_residual(network.forward(chunk.batch), chunk, loss)

    def _score(self, name: str, run: Pass, cotangents: Array) -> Array:
        batch, total = run.batch, TERMS["sum"]
        if name == "kernels":
            assert self.probes is not None
            return total.vjp(self.probes.hidden(batch), batch, cotangents)
        if name == "free":
            parts = [
                total.vjp(values, batch, cotangents)
                for values in (run.hidden, run.slope)
            ]
            return np.vstack([*parts, to_numpy(batch.xp.sum(cotangents, axis=0))])
        return TERMS[name].vjp(run.hidden, batch, cotangents)


class Observed(NamedTuple):
    """On more rows than those that give the null distribution."""

    additions: Additions
    scores: list[Array]
    gradient: Array  # Of the penalised loss.
    n_effective: float
    noise: float


def p_values(
    network: Network,
    additions: Additions,
    inverse: Inverse,
    rows: HeldRows,
    rng: np.random.Generator,
    observed: Observed | None = None,
) -> dict[str, float]:
    """`inverse` is of the penalised curvature on `rows`. Their own residual is tested,
    unless another was `observed`."""
    loss, parts = rows.loss, []
    leanings = np.zeros((_FLIPS + 1, len(network.parameters)))
    for batch, y, shares in rows.chunks:
        run = network.forward(batch)
        signs = rng.choice([-1.0, 1.0], (len(y), _FLIPS + 1)).T[:, :, None]
        signs[0] = observed is None
        flipped = signs * (shares[:, None] * loss.gradient(run.raw, y))
        jacobian = factored_jacobian(network, run)
        is_kept = jacobian.tangents.size * len(rows.chunks) < _KEPT_VALUES
        fisher = loss.fisher(run.raw, y).weighted(shares)
        parts.append((run, flipped, jacobian if is_kept else None, fisher))
        leanings += jacobian.pulled(flipped)
    if observed is not None:
        leanings[0] = observed.gradient
    steps = inverse.solve(leanings.T).T

    # What a step of descent could fit is taken out first.
    left = []
    for run, flipped, kept, fisher in parts:
        fitted = (kept or factored_jacobian(network, run)).times(steps)
        cotangents = (flipped - fisher.times(fitted)).transpose(1, 2, 0)
        left.append(additions.scores(run, cotangents.reshape(len(cotangents), -1)))
    scores = [
        np.sum(chunks, axis=0).reshape(-1, _FLIPS + 1)
        for chunks in zip(*left, strict=True)
    ]

    # The residual lost as much to the fit as the flips have now lost again.
    n_values = rows.n_effective * loss.n_targets
    inflation = 1 / max(1 - inverse.determined().sum() / n_values, 0.02)
    if observed is not None:
        # These rows tell only roughly what the step will do to the scores.
        step_size = observed.gradient @ steps[0] / (observed.noise + 1e-300)
        inflation *= rows.n_effective / observed.n_effective + step_size
        for score, total in zip(scores, observed.scores, strict=True):
            score[:, 0] += total.ravel()
    return dict(zip(additions.names, _chances(scores, inflation), strict=True))


def _chances(scores: list[Array], inflation: float) -> Iterable[float]:
    """Of so large a sum of squares, by a chi-squared with the flips' two moments."""
    for score in scores:
        squares = score.astype(float) ** 2
        variances = squares[:, 1:].mean(axis=1, keepdims=True)
        # Features that descent explains entirely leave only rounding.
        sizes = (squares / (variances + 1e-2 * variances.mean() + 1e-300)).sum(axis=0)
        mean, variance = sizes[1:].mean() + 1e-300, sizes[1:].var() + 1e-300
        count = np.clip(2 * mean**2 / variance, 1, len(score))
        yield float(
            special.fdtrc(count, count * _FLIPS / 4, sizes[0] / mean / inflation)
        )
