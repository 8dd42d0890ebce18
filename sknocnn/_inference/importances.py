"""What inspection needs of the training rows: means, and the columns' importances."""

from typing import NamedTuple

import numpy as np

from .._data.gaps import by_row
from .._data.layout import Layout
from .._data.rows import Block, join, unlabelled
from .._data.sample import Sample
from .._model.formula import Formula
from .._model.losses import Loss
from .._typing import Array
from .contributions import Means, measure_means, peak_shares, summed_parts
from .fitted import Model

# The fewest and the most rows to read, and between those the most activations.
_FOR_MEANS = 200, 2000, 2_000_000
_FOR_IMPORTANCES = 50, 300, 500_000
_BLOCK_ELEMENTS = 50_000
_DRAWN_ROWS = 1000


class Summary(NamedTuple):
    means: Means
    importances: Array  # One for each column of the layout's cells; they sum to 1.


def summarise_rows(model: Model, sample: Sample | None) -> Summary:
    """Without a sample, rows are drawn from the moments that the model holds."""
    formula = model.formula
    block = unlabelled(_drawn_rows(model)) if sample is None else sample.block
    n_patches = np.mean(formula.layout.groups(block.X[:100]).lengths)

    def first(least: int, most: int, work: float) -> Block:
        count = np.clip(work // (n_patches * max(len(formula.coef), 1)), least, most)
        part = block.take(slice(int(count)))
        return part._replace(weight=part.weights() / part.weights().sum())

    least, most, work = _FOR_IMPORTANCES
    few = first(least, most, work / formula.layout.patch_size)
    few = _with_rare_rows(formula.layout, few, block)
    means = measure_means(formula, first(*_FOR_MEANS))
    return Summary(means, _importances(formula, model.loss, few))


def _with_rare_rows(layout: Layout, few: Block, block: Block) -> Block:
    """For each column that the `few` rows hold constant, add a row in which it moves,
    with the weight of all such rows."""
    seen = layout.cells(few.X).values
    if not len(still := np.flatnonzero((seen == seen[0]).all(axis=0))):
        return few
    cells, lines = layout.cells(block.X)
    moves = by_row(cells[:, still] != seen[0, still], lines) > 0
    shares = block.weights() @ moves / block.weights().sum()
    rows, firsts = np.unique(moves.argmax(axis=0)[shares > 0], return_index=True)
    kept = np.argsort(-(shares := shares[shares > 0][firsts]))[: len(few.y)]
    return join(few, block.take(rows[kept])._replace(weight=shares[kept]))


def _importances(formula: Formula, loss: Loss, block: Block) -> Array:
    """The mean squared change in the raw prediction, if a column is another row's."""
    X, shares = block.X, block.weights()
    layout, linear = formula.layout, formula.weights.linear
    cells = layout.cells(X)
    values, size = cells.values.astype(float), cells.values.shape[1]
    steps = np.roll(values, len(values) // 2, axis=0) - values
    moves = layout.from_cells(cells._replace(values=steps))
    changes = layout.linear_features(moves).T[:, :, None] * linear[:, None]
    if layout.is_ragged:
        changes = changes[:size] + changes[size:-1]
    else:
        shares = shares * np.roll(shares, len(shares) // 2)
    if formula.poolings:
        changes += _kernel_changes(formula, X, moves)
    if block.missing is not None:
        gaps = np.roll(block.missing, len(X) // 2, axis=0) - 1.0 * block.missing
        changes += gaps.T[:, :, None] * formula.weights.gaps[:, None]
    changes /= loss.scale  # Each target counts in its own spread.
    changes /= np.abs(changes).max() or 1  # The squares could overflow.
    squares = np.einsum("cno,cno,n->c", changes, changes, shares)
    return squares / squares.sum() if squares.sum() > 0 else np.full(size, 1 / size)


def _kernel_changes(formula: Formula, X: Array, moves: Array) -> Array:
    """Shaped (n_columns, n_rows, n_outputs). Each peak is held at its patch."""
    layout, coef, by_peak = formula.layout, formula.coef, formula.weights.max_weights
    z, groups = formula.projected(X)
    hidden, steps = formula.activation.function(z), layout.extract(moves).values.T
    at_peak = peak_shares(hidden, groups) if by_peak.any() else None
    # The last line takes the padding.
    changes = np.zeros((len(layout.kinds) + 1, len(X), by_peak.shape[1]))
    width = max(_BLOCK_ELEMENTS // z.size, 1)
    for start in range(0, layout.patch_size, width):
        part = slice(start, start + width)
        moved = coef.T[part, :, None] * steps[part, None] + z
        moved = formula.activation.function(moved) - hidden
        parts = summed_parts(formula, moved, groups)
        if at_peak is not None:
            parts = parts + (moved * at_peak).swapaxes(1, 2) @ by_peak
        by_position = groups.by_position(parts.swapaxes(1, 2))
        np.add.at(changes, layout.entries.T[part], by_position.swapaxes(1, 3))
    return changes[:-1]


def _drawn_rows(model: Model) -> Array:
    frame, rng = model.network.frame, np.random.default_rng(0)
    lines = model.gaps.moments.draw(_DRAWN_ROWS, rng)
    if not frame.layout.is_ragged:
        return lines
    return _drawn_bags(frame.layout, lines, frame.columns.centre[-1], rng)


def _drawn_bags(
    layout: Layout, lines: Array, mean_length: float, rng: np.random.Generator
) -> Array:
    """A line holds a step, and then the mean of the other steps in its bag."""
    steps, levels = np.split(lines, 2, axis=1)
    deviations = steps - levels - (steps - levels).mean(axis=0)
    levels = levels + steps.mean(axis=0) - levels.mean(axis=0)
    levels = levels[: max(int(100 * len(lines) / mean_length), 20)]
    lengths = np.maximum(mean_length + rng.random(len(levels)), layout.tile[1])
    bags = (
        level + deviations[rng.integers(len(lines), size=int(length))]
        for level, length in zip(levels, lengths, strict=True)
    )
    return np.fromiter(bags, object, len(levels))
