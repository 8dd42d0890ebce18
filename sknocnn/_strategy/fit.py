"""The stages of a fit, in order."""

from dataclasses import dataclass, replace

import numpy as np

from .._curvature import exact_curvature
from .._data.rows import ArrayRows, Rows
from .._data.sampling import draw_sample
from .._frame import measure
from .._model import Model, coefficients, importance
from .._network import Network
from .._typing import Array
from .finish import finish
from .kernel_count import choose_kernel_count
from .paper import fixed_step_descent
from .search import Search
from .settings import MAX_PARAMETERS, ROWS_A_PARAMETER, Settings
from .starts import Starts
from .upgrade import upgraded
from .workspace import Candidate, Workspace

_SAMPLE_ELEMENTS = 6_000_000
_PLANNED_KERNELS = 16  # The subsample is sized for this many when they are counted.


@dataclass(frozen=True)
class Fit:
    model: Model
    losses: list[float]
    converged: bool
    init_coef: Array


def search_rows(settings: Settings) -> int:
    """How many rows it takes to find the right minimum."""
    count = _PLANNED_KERNELS if settings.counts_kernels else settings.n_kernels
    size = min(settings.n_parameters("weighted", count), MAX_PARAMETERS)
    return max(3000 if settings.counts_kernels else 1000, ROWS_A_PARAMETER * size)


def prepare(
    rows: Rows, settings: Settings, seed: int, all_moments: bool = False
) -> Starts:
    """Draw the subsample and set up the frames, ready to give starts."""
    settings.monitor.begin("initialise")
    layout, n_search = settings.layout, search_rows(settings)
    affordable = _SAMPLE_ELEMENTS // (layout.n_patches * layout.patch_size)
    # The start improves with more data, but stays a small part of the cost.
    n_moments = min(len(rows) // 3, int(30 * len(rows) ** 0.5), affordable // 2)
    size = max(min(max(4000, 6 * n_search, n_moments), affordable), 3 * n_search)
    if all_moments:
        size = n_moments = len(rows)
    sample = draw_sample(rows, size, np.random.default_rng(seed))

    first = sample.first(n_search)
    statistics = measure(first, layout)
    frames = {bias: statistics.frame(bias) for bias in (False, True)}
    if len(first.y) < len(sample) or not sample.is_whole:
        rest = ArrayRows(sample.block) if sample.is_whole else rows
        frames = {bias: frame.completed(rest) for bias, frame in frames.items()}
    space = Workspace(sample, n_search, statistics, frames, settings)
    return Starts(space, max(n_moments, len(first.y)), seed)


def fit_rows(
    rows: Rows, settings: Settings, seed: int, earlier: Network | None = None
) -> Fit:
    """Fit from scratch, or from an `earlier` network in the user's units."""
    starts = prepare(rows, settings, seed)
    space = starts.space
    warm = None if earlier is None else space.from_user(earlier)
    is_decided = None not in (settings.architecture, settings.alpha)
    if settings.fixed_step is None or settings.counts_kernels or not is_decided:
        settings.monitor.begin("search")
        if settings.counts_kernels:
            found, starts = choose_kernel_count(starts, seed)
            space = starts.space
        else:
            found = Search(space, seed).run(starts, warm)
        found = upgraded(finish(found, space, rows), space, rows, seed)
        architecture, alpha = found.architecture, found.ridge.alpha
    else:
        architecture, alpha = settings.architecture or "plain", settings.alpha or 0.0

    if settings.fixed_step is not None:
        # Whatever was left on "auto" has been settled by the default solver above.
        if warm is None or warm.architecture != architecture:
            warm = starts.unscaled(architecture)
        found = fixed_step_descent(warm, alpha, space, rows)
    return _conclude(found, space, rows)


def _conclude(found: Candidate, space: Workspace, rows: Rows) -> Fit:
    network, frame, sample = found.network, found.frame, space.sample
    local, bend = found.descent.local, None
    if not np.isfinite(local.loss + local.curvature.trace()):
        raise ValueError(
            f"The loss of the {found.architecture} architecture overflows on these "
            'data. Rescale X and y, or use architecture="auto".'
        )
    if space.settings.compute_hessian:
        space.settings.monitor.begin("Hessian")
        source = ArrayRows(sample.block) if sample.is_whole else rows
        local, bend = exact_curvature(network, frame, source)
    block = space.block(network)
    model = Model(
        network,
        frame,
        replace(found.ridge),
        local,
        sample.n_total,
        sample.total_weight,
        importance(network, block.X, block.weight),
        bend,
    )
    start = coefficients(found.start, space.frame(found.start), model.order)
    losses = [*found.descent.losses[:-1], local.loss]
    return Fit(model, losses, found.descent.converged, start.coef)
