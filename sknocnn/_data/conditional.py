"""The Gaussian of a line's gaps, given the rest of the line.

With Λ the precision matrix and x the line's deviations, zero in its gaps g, the gaps
have the mean −Λ_gg⁻¹ (Λ x)_g and the covariance Λ_gg⁻¹. So the work follows the gaps.
"""

from typing import NamedTuple

import numpy as np

from .._typing import Array
from .gaussian import Gaussian

_VALUES_AT_ONCE = 500_000
_STIFF, _FEW = 1e3, 4
_FAR = 4  # In standard deviations.


class Conditional(NamedTuple):
    """In each column's `unit`, Λ = base · I + axes · diag(values − base) · axesᵀ.

    The base is 1, or 0 if the axes span all columns that vary. A constant has no unit.
    """

    mean: Array
    spread: Array
    unit: Array
    axes: Array  # (n_columns, rank)
    values: Array
    base: float

    @classmethod
    def of(cls, moments: Gaussian) -> "Conditional":
        unit = np.sqrt(moments.own_variance)
        varying = np.flatnonzero(unit)
        factors = moments.factors[:, varying] / unit[varying]
        # Taken from I, nearly exact constraints would drown the rest in rounding.
        is_stiff = np.abs(factors).max(initial=0) > _STIFF
        is_full = bool(is_stiff) and len(varying) <= _FEW * len(factors)
        _, sizes, directions = np.linalg.svd(factors, full_matrices=is_full)
        sizes = np.pad(sizes, (0, len(directions) - len(sizes)))
        axes = np.zeros((len(unit), len(sizes)))
        axes[varying] = directions.T
        base = float(len(sizes) < len(varying))
        spread = np.sqrt(moments.variance)
        return cls(moments.mean, spread, unit, axes, 1 / (1 + sizes**2), base)

    @property
    def spreads(self) -> Array:
        """Of each column that varies, given all the others."""
        precisions = self.base + self.axes**2 @ (self.values - self.base)
        return self.unit[self.unit > 0] / np.sqrt(precisions[self.unit > 0])

    def pulls(self, noise: Array) -> Array:
        """Lines of covariance Λ, from standard normal ones."""
        along = noise @ self.axes * (np.sqrt(self.values) - self.base)
        return self.base * noise + along @ self.axes.T

    def of_gaps(
        self, lines: Array, gaps: tuple[Array, Array], pulls: Array
    ) -> tuple[Array, Array, Array]:
        """Each gap's mean and spread, and its deviation for each of its `pulls`.

        `gaps` are lines and columns, in C order. `pulls` is (n_gaps, n_draws).
        """
        incomplete, starts, counts = np.unique(
            gaps[0], return_index=True, return_counts=True
        )
        owners = np.repeat(np.arange(len(counts)), counts)
        deviations = lines[incomplete]
        deviations -= self.mean
        deviations[owners, gaps[1]] = 0
        scales = np.divide(1, self.unit, 0 * self.unit, where=self.unit > 0)
        scores = deviations @ (scales[:, None] * self.axes * (self.base - self.values))

        found = np.empty((len(pulls), 1 + pulls.shape[1]))
        variances = np.empty(len(pulls))
        for count in np.unique(counts):
            alike = np.flatnonzero(counts == count)
            n_values = len(alike) * count * (len(self.values) + found.shape[1])
            for part in np.array_split(alike, 1 + n_values // _VALUES_AT_ONCE):
                index = starts[part, None] + np.arange(count)
                axes = self.axes[gaps[1][index]]
                given = np.dstack([axes @ scores[part, :, None], pulls[index]])
                is_constant = self.unit[gaps[1][index]] == 0
                found[index], variances[index] = self._solved(axes, is_constant, given)
        unit = self.unit[gaps[1]]
        found *= unit[:, None]
        means = self.mean[gaps[1]] + self._bounded(
            found[:, 0], deviations, owners, gaps[1]
        )
        return means, unit * np.sqrt(variances), found[:, 1:]

    def _bounded(
        self, fills: Array, lines: Array, owners: Array, columns: Array
    ) -> Array:
        """A line may break a constraint that held by chance in training. Its fills are
        still not much further out than its furthest value. All are deviations."""
        far = np.flatnonzero(np.abs(fills) > _FAR * self.spread[columns])
        scores = np.abs(lines[owners[far]]) / np.where(self.spread, self.spread, np.inf)
        reach = self.spread[columns[far]] * (_FAR + scores.max(axis=1))
        fills[far] = np.clip(fills[far], -reach, reach)
        return fills

    def _solved(
        self, axes: Array, is_constant: Array, given: Array
    ) -> tuple[Array, Array]:
        """Λ_gg⁻¹ @ given, and that inverse's diagonal, for lines with as many gaps."""
        count, rank = axes.shape[1:]
        if count <= rank or not self.base:
            own = np.maximum(is_constant, self.base)[:, None] * np.eye(count)
            shared = axes * (self.values - self.base) @ axes.swapaxes(1, 2)
            inverse = np.linalg.inv(own + shared)
            return inverse @ given, np.abs(np.einsum("ngg->ng", inverse))
        # Woodbury's identity, since the gaps outnumber the axes.
        roots = axes * np.sqrt(1 - self.values)
        back = roots.swapaxes(1, 2)
        gains = roots @ np.linalg.inv((1 + 1e-14) * np.eye(rank) - back @ roots)
        variances = 1 + np.abs(np.einsum("ngq,ngq->ng", gains, roots))
        return given + gains @ (back @ given), variances
