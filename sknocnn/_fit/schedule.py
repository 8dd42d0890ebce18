"""How many rows each stage of a fit gets. Every size follows from that of a search."""

from typing import NamedTuple

from .limits import most_held_rows
from .settings import MOST_KERNELS, Settings

# Enough for a subsample to have the minima and the curvature of the whole set.
ROWS_A_PARAMETER = 10
_LEAST_ROWS = 1000
_SEARCHES = 3  # The moments get so many times a search's rows; the sample, twice that.
_ROOTS = 10  # The moments' least rows, over √n. The sample has three times as many.
_SAMPLE_VALUES = 6_000_000


class Schedule(NamedTuple):
    search: int  # To find the right minimum.
    moments: int  # For the tensor start, and the whitening.
    sample: int  # To compare models, and to come close to the minimum on all rows.


def search_rows(settings: Settings) -> int:
    count = MOST_KERNELS // 2 if settings.n_kernels is None else settings.n_kernels
    n_parameters = count * (settings.layout.patch_size + 2)
    least = _LEAST_ROWS * (1 if settings.n_kernels else _SEARCHES)
    return max(least, ROWS_A_PARAMETER * n_parameters)


def tolerance(settings: Settings, n_parameters: int, n_rows: float) -> float:
    """The share of the dispersion that may be left to gain on all rows.

    With many rows a parameter, a fixed share would be many standard errors.
    """
    n_values = n_rows * settings.loss.n_targets
    return settings.tol * min(1, ROWS_A_PARAMETER * n_parameters / n_values)


def affordable_rows(settings: Settings) -> int:
    """Beyond so many, whitening more rows costs more than further passes."""
    layout = settings.layout
    return _SAMPLE_VALUES // (layout.n_patches * layout.patch_size)


def plan(settings: Settings, n_rows: int, n_columns: int, least: int = 0) -> Schedule:
    """Every stage gets the `least` rows, if they can be held."""
    search, affordable = max(search_rows(settings), least), affordable_rows(settings)
    ample, growing = _SEARCHES * search_rows(settings), int(_ROOTS * n_rows**0.5)
    moments = max(min(max(ample, growing), affordable // 2), search)
    # With √n rows, one step to all n has the same error, in standard errors, for any n.
    sample = min(max(2 * ample, _SEARCHES * growing), affordable)
    # Its pairs of neighbours, which show a series, number its rows² / n.
    sample = max(sample, min(ample, _SEARCHES * affordable), _SEARCHES * growing // 2)
    if "columns" in settings.terms:  # A slope for each is judged on the sample too.
        sample = max(sample, _SEARCHES * n_columns)
    return Schedule(
        search, moments, min(max(sample, moments), most_held_rows(settings))
    )
