"""Sums over rows that are no longer held, from which any network's loss follows.

The sums are of features that span more than the network can reach in one step: its
Jacobian, fixed random kernels, and the columns. Another network is written in those
features on synthetic rows, which are then moved until their moments are the true ones.
So the synthetic rows need only cover the patches, and no fit can tell them from real.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from .._data.survey import varies
from .._device import beside, placement
from .._inference.fitted import Model
from .._linalg import jittered_cholesky, solve
from .._model.batch import Batch
from .._model.jacobian import Jacobian, factored_jacobian
from .._model.losses import Fisher, Loss, Quantile
from .._model.network import Network
from .._optim.by_outputs import by_outputs, is_by_outputs
from .._optim.curvature import Curvature, from_rows
from .._optim.objective import Chunk, Quadratic, Source
from .._typing import Array
from .levels import stretched
from .replay import expected, replayed

_PROBES = 32
_GAPS = 0.1
_MOST_COLUMNS = 256  # Beyond it, only a network with a linear term pays for them.
_LEAST_ROWS, _ROWS_A_FEATURE = 600, 4
# Where the synthetic rows barely vary beside the true, they do not judge.
_RIDGE = 1e-6


class Sketch(NamedTuple):
    """Means over the rows, for one network's `features`."""

    gram: Array
    gradient: Array  # Of the user's loss, by each feature's weight in each output.
    errors: Any = 0.0  # For quantiles: each feature times each error, in y's units.

    def mixed(self, other: "Sketch", share: float) -> "Sketch":
        return Sketch(*(a + share * (b - a) for a, b in zip(self, other, strict=True)))


def features(network: Network, batch: Batch) -> Array:
    """Shaped (n_rows, n_features). The Jacobian comes first, and a constant last."""
    frame, groups, xp = network.frame, batch.groups, batch.xp
    probes = np.random.default_rng(0).standard_normal((_PROBES, frame.size))
    probes[:, :-1] /= np.sqrt(max(frame.size - 1, 1))
    hidden = xp.tanh(batch.project(1.5 * probes))
    parts = [network.first_jacobian(batch), groups.sum(hidden).T]
    if "mean" in frame.layout.poolings:
        parts.append(groups.mean(hidden).T)
    if "columns" not in network.weights and len(frame.columns.index) <= _MOST_COLUMNS:
        parts.append(batch.columns)
    return xp.concat([*parts, xp.ones((len(batch), 1), **placement(batch.X))], axis=1)


def take_sketch(network: Network, source: Source) -> Sketch:
    width = network.width + len(network.parameters) + _PROBES
    return Sketch(*source.reduce(partial(_sums, network, source.loss), width))


def _sums(network: Network, loss: Loss, chunk: Chunk) -> tuple[Any, ...]:
    batch, y, shares = chunk
    roots, raw = batch.xp.sqrt(shares)[:, None], network.predict(batch)
    lines = features(network, batch) * roots
    gradient, errors = loss.gradient(raw, y) * beside(loss.unit / loss.scale, y), 0.0
    if isinstance(loss, Quantile):
        errors = lines.T @ (roots * (y - raw) * beside(loss.scale, y))
    return lines.T @ lines, lines.T @ (roots * gradient), errors


@dataclass(frozen=True)
class SketchedPast:
    """The rows that `model` was fitted to, as synthetic rows `X` with true moments."""

    model: Model
    X: Array
    lines: Array  # The features of X.
    sketch: Sketch

    def batch(self, network: Network) -> Batch:
        return _batch(network, self.X)

    def local(self, network: Network, loss: Loss, batch: Batch) -> Quadratic:
        """The past's loss at `network`. `batch` is X, in that network's frame."""
        run, count = network.forward(batch), len(self.X)
        jacobian, known = factored_jacobian(network, run), None
        if self._is_own(network) and network.n_outputs == 1:
            step = network.parameters - self.model.network.parameters
            known = np.column_stack([step, np.eye(len(step))])
        tangents = jacobian.tangents.reshape(-1, count).T
        changes = np.hstack([run.raw - self._raw(loss), tangents, jacobian.features])
        (change, moved), (along, turns) = (
            _unstacked(values, jacobian) for values in self._moved(changes, known)
        )
        rise, cotangent, fisher = self._rise(loss, change)
        pull = self.sketch.gradient * (loss.scale / loss.unit)
        gradient = (moved.pulled(cotangent[None]) + turns.pulled(pull[None]))[0]
        past, shares = self.model.local, np.full(count, 1 / count)
        value = past.loss * self.model.loss.unit / loss.unit
        curvature: Curvature
        if is_by_outputs(network, loss, count, is_once=True):
            curvature = by_outputs(moved, fisher, shares)
        else:
            curvature = from_rows(fisher.weighted(shares).rooted(moved.dense()))
        value = max(value + rise + np.vdot(pull, along), 0.0)
        return with_loss(past, value)._replace(gradient=gradient, curvature=curvature)

    def carried(
        self, network: Network, loss: Loss, errors: Array | None = None
    ) -> tuple[Sketch, Array | None]:
        """The sketch of the same rows for another network, and their `errors` then."""
        batch = self.batch(network)
        lines, n_outputs = features(network, batch), network.n_outputs
        change, known = network.predict(batch) - self._raw(loss), None
        if self._is_own(network):
            known = np.eye(self.lines.shape[1], n_outputs + lines.shape[1], n_outputs)
            if n_outputs == 1:
                step = network.parameters - self.model.network.parameters
                known[: len(step), 0] = step
        moved, weights = self._moved(np.hstack([change, lines]), known)
        change, lines = np.split(moved, [n_outputs], axis=1)
        cotangent = self._rise(loss, change)[1] * (loss.unit / loss.scale)
        gradient = weights[:, n_outputs:].T @ self.sketch.gradient
        sketch = Sketch(lines.T @ lines / len(lines), gradient + lines.T @ cotangent)
        if errors is None:
            return sketch, None

        mean = errors.mean(axis=0)
        products = self.sketch.errors
        change = loss.scale * change
        if not np.ndim(products):  # Unless they are known, errors follow no feature.
            products = np.outer(self.sketch.gram[-1], mean)
        products = weights.T @ products
        squares = np.mean(errors**2, axis=0) + np.mean(change**2, axis=0)
        squares -= 2 * loss.scale * products.diagonal()
        products = products[n_outputs:] - lines.T @ change / len(lines)
        mean -= change.mean(axis=0)
        errors = stretched(errors, mean, squares - mean**2)
        return sketch._replace(errors=products), errors

    def _is_own(self, network: Network) -> bool:
        return network.frame is self.model.network.frame

    def _moved(self, values: Array, known: Array | None) -> tuple[Array, Array]:
        """Functions of X on the moved rows, and their weights on the features.

        The `known` weights on the first features stand where X cannot tell otherwise.
        """
        projector, shift = self._transport
        if known is None:
            weights = projector @ values
        else:
            weights = projector @ (values - self.lines[:, : len(known)] @ known)
            weights[: len(known)] += known
        return values + shift @ weights, weights

    @cached_property
    def _transport(self) -> tuple[Array, Array]:
        """What regresses on the features, and what gives them the true moments."""
        root = np.sqrt(len(self.X))
        squares = self.sketch.gram.diagonal() + (self.lines**2).mean(axis=0)
        scale = np.sqrt(np.where(squares > 1e-24 * squares.max(), squares, 1))[::-1]
        # In reverse, so that the mean is matched first, and then the plainest features.
        lines = self.lines[:, ::-1] / (scale * root)
        gram = self.sketch.gram[::-1, ::-1] / np.outer(scale, scale)
        axes, triangle = np.linalg.qr(lines)
        axes *= np.copysign(1, triangle.diagonal())
        shift = axes @ jittered_cholesky(gram, 1e-13).T - lines
        factor = jittered_cholesky(triangle.T @ triangle + _RIDGE * gram, 1e-10)
        projector = solve(factor, lines.T) / (scale * root)[:, None]
        return projector[::-1].copy(), (shift * (scale * root))[:, ::-1].copy()

    @cached_property
    def _own_raw(self) -> tuple[Array, Array]:
        """The model's raw predictions in the user's units: on X, and on X moved."""
        network, loss = self.model.network, self.model.loss
        raw = network.predict(self.batch(network))
        both = raw, self._moved(raw, None)[0]
        return loss.offset + loss.scale * both[0], loss.offset + loss.scale * both[1]

    def _raw(self, loss: Loss) -> Array:
        return (self._own_raw[0] - loss.offset) / loss.scale

    def _rise(self, loss: Loss, change: Array) -> tuple[float, Array, Fisher]:
        """The loss beyond its linear part, as raw predictions change; each row's share
        of its gradient; and their Fisher matrices."""
        count = len(change)
        if _has_even_fisher(loss):
            fisher = loss.fisher(change, change)
            cotangent = fisher.times(change) / count
            return float(np.vdot(cotangent, change)) / 2, cotangent, fisher
        own = self._own_raw[1]
        y = loss.standardise(expected(self.model, own @ loss.contrasts))
        start = (own - loss.offset) / loss.scale
        raw = start + change
        rise = np.mean(loss.deviance(raw, y) - loss.deviance(start, y))
        return float(rise), loss.gradient(raw, y) / count, loss.fisher(raw, y)


def _unstacked(values: Array, like: Jacobian) -> tuple[Array, Jacobian]:
    """Columns of raw predictions, of tangents and of features, taken apart again."""
    n_outputs, shape = like.loadings.shape[2], like.tangents.shape[:3]
    raw, tangents, rest = np.split(values, np.cumsum([n_outputs, np.prod(shape)]), 1)
    return raw, Jacobian(tangents.T.reshape(*shape, len(values)), like.loadings, rest)


def sketched_past(
    model: Model, sketch: Sketch | None, real: Array, rng: np.random.Generator
) -> SketchedPast:
    """Without a sketch, the model's own curvature stands for its first features.

    The `real` rows of a new batch join the synthetic ones. Else a network could fit
    them by a change that no synthetic row shows, and the past would not object.
    """
    network, loss, size = model.network, model.loss, len(model.network.parameters)
    n_features = size + _PROBES + min(len(network.frame.columns.index), _MOST_COLUMNS)
    n_features = n_features if sketch is None else len(sketch.gram)
    count = max(_LEAST_ROWS, _ROWS_A_FEATURE * n_features)
    X = np.concatenate(
        [replayed(model, count, rng), _held_constant(model, real[: count // 2])]
    )
    lines = features(network, _batch(network, X))
    if sketch is None:
        gradient = np.zeros((lines.shape[1], network.n_outputs))
        sketch = Sketch(lines[:count].T @ lines[:count] / count, gradient)
        if _has_even_fisher(loss) and size and network.n_outputs == 1:
            curvature = model.local.curvature
            dense = curvature.dense().astype(float)
            gram = dense / loss.fisher(X, X).weights[0, 0]
            # What balances the ridge, as far as a gradient of these rows could.
            ridge = model.penalty.strengths / model.n_effective
            step = curvature.inverse(ridge).solve(ridge * network.parameters)
            gradient = -(dense @ step)[:, None] * loss.unit / loss.scale
            own = SketchedPast(model, X, lines[:, :size], Sketch(gram, gradient))
            sketch = own.carried(network, loss)[0]
    return SketchedPast(model, X, lines, sketch)


def _batch(network: Network, X: Array) -> Batch:
    """Some cells count as missing, so that these rows cover a gap term too."""
    frame, missing = network.frame, None
    if frame.gaps.size:
        missing = np.random.default_rng(0).random((len(X), len(frame.gaps))) < _GAPS
    return Batch(frame, X, missing=missing)


def _held_constant(model: Model, X: Array) -> Array:
    """With the past's constants: what a kernel does along those cannot have hurt it."""
    layout, survey = model.gaps.layout, model.survey
    cells = layout.cells(X)
    is_constant = ~varies(survey.low, survey.high) & np.isfinite(survey.low)
    values = np.where(is_constant, survey.low, cells.values)
    return layout.from_cells(cells._replace(values=values))


def with_loss(local: Quadratic, loss: float) -> Quadratic:
    """The dispersion keeps its ratio to the loss."""
    ratio = local.dispersion / local.loss if local.loss > 1e-20 else 2
    return local._replace(loss=loss, dispersion=ratio * loss)


def _has_even_fisher(loss: Loss) -> bool:
    return loss.is_quadratic or loss.has_width
