"""The subsample and the frames that a fit works with."""

from dataclasses import replace

import numpy as np

from .._data.rows import Rows
from .._data.sampling import draw_sample
from .._frame import measure
from .settings import MAX_PARAMETERS, ROWS_A_PARAMETER, Settings
from .starts import Starts
from .workspace import Workspace

_SAMPLE_ELEMENTS = 6_000_000
_PLANNED_KERNELS = 16  # The subsample is sized for this many when they are counted.


def search_rows(settings: Settings) -> int:
    """How many rows it takes to find the right minimum."""
    count = _PLANNED_KERNELS if settings.counts_kernels else settings.n_kernels
    size = min(settings.n_parameters("weighted", count), MAX_PARAMETERS)
    return max(3000 if settings.counts_kernels else 1000, ROWS_A_PARAMETER * size)


def affordable_rows(settings: Settings) -> int:
    """How many rows a subsample may hold without a good reason."""
    return _SAMPLE_ELEMENTS // (settings.layout.n_patches * settings.layout.patch_size)


def prepare(
    rows: Rows, settings: Settings, seed: int, n_search: int = 0, n_moments: int = 0
) -> Starts:
    """Draw the subsample and set up the frames, ready to give starts.

    The rows for the search and for the moments are chosen here, unless given.
    """
    settings.monitor.begin("initialise")
    affordable, least = affordable_rows(settings), search_rows(settings)
    n_search = n_search or least
    # The start improves with more data, but stays a small part of the cost.
    growing = max(6500, int(30 * len(rows) ** 0.5))
    n_moments = n_moments or min(len(rows) // 3, growing, affordable // 2)
    size = max(min(6 * n_search, affordable), 3 * least, n_moments)
    sample = draw_sample(rows, size, np.random.default_rng(seed))

    first = sample.first(n_search)
    statistics = measure(first, settings.layout)
    if not np.ptp(first.y):  # A target that is nearly always the same still has units.
        statistics = replace(statistics, y_spread=sample.y_range / len(first.y) ** 0.5)
    frames = {bias: statistics.frame(bias) for bias in (False, True)}
    if len(first.y) < len(sample) or not sample.is_whole:
        rest = sample.all_of(rows)
        frames = {bias: frame.completed(rest) for bias, frame in frames.items()}
    space = Workspace(sample, n_search, statistics, frames, settings)
    return Starts(space, max(n_moments, len(first.y)), seed)
