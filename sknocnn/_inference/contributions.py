"""The raw prediction, split exactly among a row's patches and controls."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._data.gaps import by_row
from .._data.groups import Groups
from .._data.layout import Layout
from .._data.rows import Block
from .._model.formula import Formula
from .._model.losses import Loss
from .._typing import Array
from .prediction import Predictor, incomplete_rows


class Means(NamedTuple):
    """Over the training rows."""

    features: Array  # One for each of the layout's `linear_features`.
    peaks: Array  # (n_kernels,): of each kernel's largest value.
    patches: Array  # (n_patches, n_outputs): of the kernels' part; a bag's in all.
    missing: Array  # As in a block.


class Parts(NamedTuple):
    patches: Array  # (n_patches in the block, n_outputs)
    controls: Array  # (n_rows, n_controls, n_outputs)


@dataclass(frozen=True)
class Attribution:
    """With `padding`, a last patch counts even if only the linear term reads it."""

    formula: Formula
    means: Means
    padding: bool
    loss: Loss

    @cached_property
    def layout(self) -> Layout:
        own = self.formula.layout
        padded = replace(own, padding=self.padding)
        return own if padded.grid == own.grid else padded

    @property
    def baseline(self) -> Array:
        weights, means = self.formula.weights, self.means
        pooled = means.peaks @ weights.max_weights + means.patches.sum(axis=0)
        linear = means.features @ weights.linear + means.missing @ weights.gaps
        return weights.intercept + linear + pooled

    def parts(self, X: Array, is_gap: Array | bool = False) -> Parts:
        """Of complete rows, some of whose cells may have been gaps."""
        own, layout = self.formula.layout, self.layout
        hidden, groups = self.formula.hidden(X)
        kernels = _kernel_parts(self.formula, hidden, groups, self.means.peaks)
        # A position's usual part is split among the patches that share it.
        usual = np.tile(self.means.patches, (len(kernels) // own.n_patches, 1))
        kernels -= usual / _each(groups, groups.lengths // own.n_patches)[:, None]
        if layout is not own:
            grid = kernels.reshape(len(X), *own.grid, -1)
            spare = [(0, a - b) for a, b in zip(layout.grid, own.grid, strict=True)]
            kernels = np.pad(grid, [(0, 0), *spare, (0, 0)]).reshape(-1, grid.shape[3])
        patches, controls = self._linear_parts(X, is_gap)
        return Parts(kernels + patches, controls)

    def over_gaps(self, predictor: Predictor, X: Array) -> Parts:
        """The mean over the same completions of a row as its prediction takes."""
        has_gaps = np.zeros(len(X), bool)
        has_gaps[incomplete_rows(self.layout, X)] = True
        with np.errstate(invalid="ignore"):
            parts = self.parts(X)
        if has_gaps.any():
            found = predictor.gaps.completions(X[has_gaps])
            draws = [
                self.parts(each, found.is_gap) for each in found.draws(self.layout)
            ]
            lines = _each(self.layout.groups(X), has_gaps)
            patches, controls = (np.array(part) for part in zip(*draws, strict=True))
            excess = self._excess(patches, controls, self.layout.groups(X[has_gaps]))
            parts.patches[lines] = patches.mean(axis=0) + excess
            parts.controls[has_gaps] = controls.mean(axis=0)
        return parts

    def _excess(self, patches: Array, controls: Array, groups: Groups) -> Array:
        """What the link adds to the mean over draws, split as the patches vary."""
        totals = groups.sum(patches.swapaxes(1, 2)).swapaxes(1, 2)
        raws = totals + controls.sum(axis=2) + self.baseline
        excess = self.loss.averaged(raws) - raws.mean(axis=0)
        variances = patches.var(axis=0).sum(axis=1) + 1e-100
        return (groups.spread(excess.T / groups.sum(variances)) * variances).T

    def _linear_parts(self, X: Array, is_gap: Array | bool) -> Parts:
        """A cell's share goes evenly to the patches that read it, or else to all."""
        layout, (*_, linear, _, by_gap) = self.layout, self.formula.weights
        features = layout.linear_features(X) - self.means.features
        index, groups = layout.linear_columns["controls"], layout.groups(X)
        controls = features[:, index, None] * linear[index]
        patches = np.zeros((layout.n_patches_in(X), linear.shape[1]))
        if not (linear.any() or by_gap.any()):
            return Parts(patches, controls)

        cells, steps = layout.cells(X)
        size, places = cells.shape[1], sources(layout, X)
        n_readers = np.bincount(places[places >= 0], minlength=cells.size)
        n_readers = np.maximum(n_readers, 1).reshape(cells.shape)
        deviations = cells - self.means.features[:size]
        gaps = is_gap - self.means.missing / _each(steps, steps.lengths)[:, None]
        for output, slopes in enumerate(linear.T):
            by_cell = deviations * layout.cell_slopes(slopes, steps)
            by_cell += gaps * by_gap[:, output]
            patches[:, output] = np.append(by_cell / n_readers, 0)[places].sum(axis=1)
        missing = by_row(gaps, steps)
        controls += missing[:, index, None] * by_gap[index]
        rest = features @ linear + missing @ by_gap
        rest -= controls.sum(axis=1) + groups.sum(patches.T).T
        return Parts(patches + groups.spread(rest.T / groups.lengths).T, controls)


def measure_means(formula: Formula, block: Block) -> Means:
    """The block's gaps are filled, and its weights sum to 1."""
    layout = formula.layout
    weights = formula.weights
    X = block.X
    shares = block.weights()
    features = shares @ layout.linear_features(X)
    missing = 0.0 * layout.kinds if block.missing is None else shares @ block.missing
    peaks = np.zeros(len(formula.coef))
    patches = np.zeros((layout.n_patches, len(weights.intercept)))
    if formula.poolings:
        hidden, groups = formula.hidden(X)
        if weights.max_weights.any():
            peaks = groups.max(hidden) @ shares
        parts = _kernel_parts(formula, hidden, groups, peaks)
        patches = np.tensordot(groups.by_position(parts.T), shares, (1, 0)).T
    return Means(features, peaks, patches, missing)


def sources(layout: Layout, X: Array) -> Array:
    """Each entry of each patch, as a place in the flattened cells; -1 is padding."""
    cells = layout.cells(X)
    numbers = np.arange(1.0, cells.values.size + 1).reshape(cells.values.shape)
    numbered = layout.from_cells(cells._replace(values=numbers))
    return layout.extract(numbered).values.astype(int) - 1


def summed_parts(formula: Formula, hidden: Array, groups: Groups) -> Array:
    """What each patch adds to the sums and means: (..., n_patches, n_outputs).

    `hidden` is (..., n_kernels, n_patches), for all patches in the block.
    """
    by_position, by_mean = formula.weights[:2]
    hidden = hidden.swapaxes(-1, -2)
    *leading, n_equations, n_kernels = hidden.shape
    n_positions = len(by_position)
    rows = hidden.reshape(*leading, n_equations // n_positions, n_positions, n_kernels)
    parts = (rows.swapaxes(-2, -3) @ by_position).swapaxes(-2, -3)
    parts = parts.reshape(*leading, n_equations, by_position.shape[2])
    if by_mean.any():
        parts += hidden @ by_mean / _each(groups, groups.lengths)[:, None]
    return parts


def peak_shares(hidden: Array, groups: Groups) -> Array:
    """1 where a kernel peaks in its row, shared among ties, and 0 elsewhere."""
    is_peak = 1.0 * (hidden == groups.spread(groups.max(hidden)))
    return is_peak / groups.spread(groups.sum(is_peak))


def _kernel_parts(
    formula: Formula, hidden: Array, groups: Groups, usual_peaks: Array
) -> Array:
    parts = summed_parts(formula, hidden, groups)
    if formula.weights.max_weights.any():
        # Only the excess is the patch's doing: a usual peak would occur anyway.
        excess = peak_shares(hidden, groups) * (hidden - usual_peaks[:, None])
        parts = parts + excess.T @ formula.weights.max_weights
    return parts


def _each(groups: Groups, values: Array | int) -> Array:
    """Give each patch its row's value."""
    return np.repeat(np.broadcast_to(values, groups.n_rows), groups.lengths)
