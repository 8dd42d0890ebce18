"""Whether a fit's residual leans on features that it lacks: a cheap test of whether a
richer model is worth fitting. The null distribution comes from flipping signs."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from .._model.losses import Loss
from .._model.network import Network, Pass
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

    network: Network
    names: tuple[str, ...]
    probes: Network | None = None

    def scores(self, run: Pass, cotangents: Array) -> list[Array]:
        """Each addition's features times `cotangents`, a line for each row."""
        return [self._score(name, run, cotangents) for name in self.names]

    def _score(self, name: str, run: Pass, cotangents: Array) -> Array:
        batch, total = run.batch, TERMS["sum"]
        if name == "kernels":
            assert self.probes is not None
            return total.vjp(self.probes.hidden(batch), batch, cotangents)
        if name == "free":
            parts = [total.vjp(values, batch, cotangents) for values in run[1:3]]
            return np.vstack([*parts, cotangents.sum(axis=0)])
        return TERMS[name].vjp(run.hidden, batch, cotangents)


def p_values(
    additions: Additions,
    inverse: Inverse,
    rows: HeldRows,
    rng: np.random.Generator,
    all_rows: tuple[Source, Array] | None = None,
) -> dict[str, float]:
    """`inverse` is of the penalised curvature on `rows`. With `all_rows`, and the
    loss's gradient on them, those are tested; `rows` give the null distribution."""
    network, loss = additions.network, rows.loss
    parts, leanings = [], 0.0
    for batch, y, shares in rows.chunks:
        run = network.forward(batch)
        signs = rng.choice([-1.0, 1.0], (len(y), 1, _FLIPS + 1))
        signs[..., 0] = all_rows is None
        flipped = (shares[:, None] * loss.gradient(run.raw, y))[:, :, None] * signs
        lines = network.jacobian(run).reshape(run.raw.size, -1)
        leanings += lines.T @ flipped.reshape(len(lines), -1).astype(lines.dtype)
        kept = lines if lines.shape[1] * rows.n_rows < _KEPT_VALUES else None
        parts.append(
            (run, flipped, kept, shares[:, None, None] * loss.fisher(run.raw, y))
        )
    assert isinstance(leanings, np.ndarray)
    if all_rows is not None:
        leanings[:, 0] = all_rows[1]
    steps = inverse.solve(leanings)

    # What a step of descent could fit is taken out first.
    left = []
    for run, flipped, kept, fisher in parts:
        lines = (
            network.jacobian(run).reshape(run.raw.size, -1) if kept is None else kept
        )
        fitted = (lines @ steps.astype(lines.dtype)).reshape(flipped.shape)
        cotangents = (flipped - fisher @ fitted).reshape(len(flipped), -1)
        left.append(additions.scores(run, cotangents))
    scores = [sum(chunks).reshape(-1, _FLIPS + 1) for chunks in zip(*left, strict=True)]

    # The residual lost as much to the fit as the flips have now lost again.
    inflation = 1 / max(1 - inverse.determined().sum() / rows.n_effective, 0.02)
    if all_rows is not None:
        source = all_rows[0]
        inflation *= rows.n_effective / source.n_effective
        totals = source.reduce(partial(_all_scores, additions, loss), network.width)
        for score, total in zip(scores, totals, strict=True):
            score[:, 0] += total.ravel()
    return dict(zip(additions.names, _chances(scores, inflation), strict=True))


def _all_scores(additions: Additions, loss: Loss, chunk: Chunk) -> tuple[Array, ...]:
    run = additions.network.forward(chunk.batch)
    cotangent = chunk.shares[:, None] * loss.gradient(run.raw, chunk.y)
    return tuple(score.astype(float) for score in additions.scores(run, cotangent))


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
