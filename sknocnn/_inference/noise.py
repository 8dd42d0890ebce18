"""Noise that follows X: dispersion(row) = dispersion · exp(Σ curve(variable)).

The curves are piecewise linear. They are added one by one, for as long as each clearly
lowers the held-out loss of the errors' sizes a, which is a / fit + log fit.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from .._data.layout import Layout
from .._data.rows import Block
from .._data.sample import Sample
from .._data.survey import varies
from .._device import beside, cast, contiguous, like, namespace, to_numpy
from .._typing import Array

_MOST_CURVES = 5
_CHANCE = 20  # Under even noise, one fit in so many tries a curve.
_OUTLYING = 3  # In standard deviations of a variable.
_STIFFNESS = 0.1  # In rows, against a rise of 1 over the length of a curve.
_N_STEPS = 8


class Curve(NamedTuple):
    """It is level beyond its knots."""

    target: int
    variable: int
    knots: Array
    values: Array


class _Fitted(NamedTuple):
    heights: Array  # At the knots of all curves.
    logs: Array  # Of each row's size.
    losses: Array  # Of each row, held out.


def variables(
    layout: Layout, block: Block, user_raw: Array, is_trained: Array
) -> Array:
    """What the noise may follow: the raw predictions, each entry's mean and spread over
    the patches, the linear term's features, and the count of gaps that are not open."""
    patches, groups = layout.extract(block.X)
    xp, entries = namespace(patches), contiguous(patches.T)
    means = groups.mean(entries)
    spreads = xp.sqrt(groups.mean((entries - groups.spread(means)) ** 2))
    n_gaps = 0 * user_raw[:, :1]
    if block.missing is not None:
        is_counted = np.resize(is_trained, (len(layout.kinds), 1))
        n_gaps = cast(block.missing) @ like(is_counted, n_gaps)
    linear = layout.linear_features(block.X)
    return xp.concat([user_raw, means.T, spreads.T, linear, n_gaps], axis=1)


def factors(curves: Sequence[Curve], values: Array, n_targets: int) -> Array:
    """On each row's dispersion, from the `variables`: (n_rows, n_targets)."""
    logs = np.zeros((values.shape[0], n_targets))
    for target, variable, knots, heights in curves:
        logs[:, target] += np.interp(to_numpy(values[:, variable]), knots, heights)
    return beside(np.exp(logs), values)


def fit_curves(
    values: Array,
    usual: Array,
    squares: Array,
    weights: Array,
    power: int,
    sample: Sample,
    is_clear: Callable[[Array], bool],
) -> tuple[Curve, ...]:
    """From the `variables` and the squared errors, as factors on each `usual` square.

    The sizes are the errors to a `power`: at 1, outliers sway them less.
    """
    shapes, found = _shapes(values), []
    for target, (own, weight) in enumerate(zip(squares.T, weights.T, strict=True)):
        if not 0 < weight @ own < np.inf:
            continue
        weight = weight * sample.worth.n_effective / weight.sum()
        sizes = own ** (power / 2)
        sizes /= np.average(sizes, weights=weight)
        curves = [
            Curve(target, variable, knots, 2 / power * heights)
            for variable, knots, heights in _selected(
                values, shapes, sizes, weight, sample, is_clear
            )
        ]
        if curves:
            each = factors(curves, values, squares.shape[1])[:, target]
            level = np.log(weight @ (own / each) / (weight.sum() * usual[target]))
            found += [curves[0]._replace(values=curves[0].values + level), *curves[1:]]
    return tuple(found)


def _shapes(values: Array) -> Array:
    """A line and a V in each variable, of unit length: (2, n_rows, n_variables)."""
    shapes = np.empty((2, *values.shape), np.float32)
    deviations = values - values.mean(axis=0)
    spreads = np.sqrt(np.einsum("nv,nv->v", deviations, deviations) / len(values))
    deviations /= np.where(
        varies(values.min(axis=0), values.max(axis=0)), spreads, np.inf
    )
    np.abs(np.clip(deviations, -_OUTLYING, _OUTLYING, out=shapes[0]), out=shapes[1])
    shapes -= shapes.mean(axis=1, keepdims=True)
    return shapes / np.sqrt(np.einsum("snv,snv->sv", shapes, shapes) + 1e-6)[:, None]


def _selected(
    values: Array,
    shapes: Array,
    sizes: Array,
    weight: Array,
    sample: Sample,
    is_clear: Callable[[Array], bool],
) -> Iterator[tuple[int, Array, Array]]:
    """Each curve's variable, knots and logarithms."""
    chosen: dict[int, Array] = {}
    logs, losses, heights = np.zeros(len(sizes)), sizes, []
    while len(chosen) < _MOST_CURVES:
        left = weight * (sizes * np.exp(-logs) - 1)
        scores = ((left.astype(np.float32) @ shapes) ** 2).sum(axis=0)
        scores *= len(left) / (np.sum(sample.cluster_sums(left) ** 2) + 1e-300)
        scores[list(chosen)] = 0
        if not scores[best := int(scores.argmax())] > 2 * np.log(_CHANCE * len(scores)):
            break
        options = [chosen | {best: k} for k in _knots(values[:, best], weight.sum())]
        fits = [
            (_fitted(values, each, sizes, weight, sample), each) for each in options
        ]
        fit, tried = min(fits, key=lambda pair: weight @ pair[0].losses)
        if not is_clear(losses - fit.losses):
            break
        chosen, (fitted, logs, losses) = tried, fit
        heights = np.split(fitted, np.cumsum([len(k) for k in chosen.values()])[:-1])
    return zip(chosen, chosen.values(), heights, strict=True)


def _knots(values: Array, n_rows: float) -> Iterator[Array]:
    """For a line, and for two curves: at quantiles of evenly spaced normal scores."""
    reach, most = np.log10(n_rows) / 1.8, min(round(n_rows ** (1 / 3) / 2.2), 8)
    for count in (0, 1 + 2 * (most // 3), 1 + 2 * most):
        levels = special.ndtr(reach * (2 * np.arange(count) + 1 - count) / (count or 1))
        yield np.unique(np.quantile(values, np.r_[0, levels, 1]))


def _fitted(
    values: Array, knots: dict[int, Array], sizes: Array, weight: Array, sample: Sample
) -> _Fitted:
    """By Fisher scoring."""
    units = [np.eye(len(own)) for own in knots.values()]
    hats = [
        np.interp(values[:, variable], own, unit)
        for (variable, own), each in zip(knots.items(), units, strict=True)
        for unit in each
    ]
    design = np.array(hats)
    steps = linalg.block_diag(*(np.diff(u) * np.sqrt(len(u) - 1) for u in units))
    penalty = _STIFFNESS * steps @ steps.T + 1e-6 * np.eye(len(design))
    inverse = np.linalg.inv(design * weight @ design.T + penalty)
    heights = np.zeros(len(design))
    for _ in range(_N_STEPS):
        left = weight * (sizes * np.exp(-heights @ design) - 1)
        heights += np.clip(inverse @ (design @ left - penalty @ heights), -1, 1)
    pulls, logs = design * left, heights @ design
    if sample.clusters is not None:
        pulls = np.array([sample.cluster_sums(p)[sample.clusters] for p in pulls])
    held_out = logs - np.einsum("pn,pn->n", inverse @ design, pulls)
    return _Fitted(heights, logs, sizes * np.exp(-held_out) + held_out)
