"""A quick ranking of windows, by a ridge on the pooled values of random kernels."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import fft

from .._data.layout import Layout
from .._data.rows import ArrayRows, unlabelled
from .._data.survey import varies
from .._inference.ridge_path import Ridge, best_ridge
from .._model.frame import position_shapes
from .._typing import Array
from .held import Held
from .problem import Problem
from .settings import Settings

_KERNELS = 64, 512  # The fewest and the most.
_FEATURES = 20_000  # Between those, the rows times the kernels.
_N_COSINES = 3
_PATCHES, _LEAST_ROWS = 1000, 50  # To scale the kernels by.
_ALPHAS = np.logspace(-3, 5, 9)
_GAINS = 0.2, 1.5
_MOST_VALUES = 10_000_000  # Of patches, or of activations, for a window that overlaps.


class Screened(NamedTuple):
    settings: Settings
    n_kernels: int
    error: float  # The share of the working target that is left on held-out rows.
    losses: Array  # Of each held-out row.


def screened(problem: Problem) -> list[Screened]:
    """The settings' windows that suit the sample, best first."""
    data, X = problem.compared, problem.sample.block.X
    target, found = data.target, []
    fixed = data.rows.stack(lambda b: np.column_stack([b.controls, np.ones(len(b))]))
    count = int(np.clip(_FEATURES // len(X), *_KERNELS))

    def ridge_on(features: Array) -> Ridge:
        rest = fixed, target.values, target.shares, data.sample
        return best_ridge(features, *rest, _ALPHAS)

    for settings in _suitable(problem.settings.windows, X):
        pooled = _pooled(settings.layout, X, count, problem.generator("screen"))
        ridges = map(ridge_on, _feature_sets(settings.layout, pooled))
        best = min(ridges, key=lambda ridge: _error(ridge.errors, data))
        losses = data.loss.deviance(target.values - best.errors, data.rows.y)
        found.append(Screened(settings, count, _error(best.errors, data), losses))
    return sorted(found, key=lambda each: each.error)


def _error(errors: Array, data: Held) -> float:
    return float(np.sum(data.sample.judged_shares @ errors**2))


def _suitable(windows: tuple[Settings, ...], X: Array) -> list[Settings]:
    """The first is always, so that there is one."""

    def suits(settings: Settings) -> bool:
        layout = settings.layout
        if layout.is_ragged and layout.tile[1] > min(map(len, X)):
            return False
        n_values = layout.n_patches_in(X) * max(layout.patch_size, _KERNELS[0])
        is_finest = max(layout.stride) == 1 < max(layout.tile) // 4
        return not (is_finest and n_values > _MOST_VALUES)

    return [windows[0], *filter(suits, windows[1:])]


def _pooled(layout: Layout, X: Array, count: int, rng: np.random.Generator) -> Array:
    """Each random kernel's sum, mean, peak and slow trends: (n_rows, kinds, count)."""
    first = X[: max(_PATCHES * len(X) // layout.n_patches_in(X), _LEAST_ROWS)]
    some = layout.extract(first).values
    some = some[:: len(some) // _PATCHES + 1]
    centre, is_varying = some.mean(axis=0), varies(some.min(axis=0), some.max(axis=0))
    kernels = _random_kernels(layout, count, rng)
    kernels /= np.where(is_varying, some.std(axis=0), np.inf)
    kernels /= ((some - centre) @ kernels.T).std(axis=0)[:, None] + 1e-300
    kernels *= np.geomspace(*_GAINS, num=count)[:, None]
    biases = rng.standard_normal(count) - kernels @ centre
    cosines = position_shapes(layout.grid)["trend"][:, :_N_COSINES].astype(np.float32)

    def pool(X: Array) -> Array:
        patches, groups = layout.extract(X)
        z = kernels @ patches.T
        z += biases[:, None]
        hidden = np.tanh(z, dtype=np.float32)
        poolings = groups.sum(hidden), groups.mean(hidden), groups.max(hidden)
        trends = groups.by_position(hidden) @ cosines
        return np.dstack([*poolings, trends]).transpose(1, 2, 0)

    width = layout.n_patches * max(count, layout.patch_size)
    shape = 3 + cosines.shape[1], count
    return ArrayRows(unlabelled(X)).concatenate(pool, shape, width)


def _feature_sets(layout: Layout, pooled: Array) -> Iterator[Array]:
    """The sums; those with the peaks; and those with the trends."""
    sums, means, peaks, *trends = map(_standardised, pooled.swapaxes(0, 1))
    sums = np.hstack([sums, means]) if layout.is_ragged else sums
    yield sums
    if "max" in layout.poolings:
        yield np.hstack([sums, peaks])
    if trends:
        yield np.hstack([sums, *trends])


def _random_kernels(layout: Layout, count: int, rng: np.random.Generator) -> Array:
    """Along the steps they range from white noise to nearly constant."""
    kernels = rng.standard_normal((count, layout.patch_size))
    size = layout.patch_size - layout.n_covariates
    spectra = kernels[:, :size].reshape(count, *layout.tile, -1)
    frequencies = 1 + np.hypot(*np.indices(layout.tile))[:, :, None]
    spectra = spectra / frequencies ** rng.integers(3, size=(count, 1, 1, 1))
    kernels[:, :size] = fft.idctn(spectra, axes=(1, 2), norm="ortho").reshape(-1, size)
    return kernels


def _standardised(features: Array) -> Array:
    deviations = features - features.mean(axis=0, dtype=float)
    spreads = deviations.std(axis=0)
    return deviations / (spreads + 1e-3 * spreads.mean() + 1e-300)
