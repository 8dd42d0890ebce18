"""How large a fit may be. Past a limit, it is refused before any work."""

from dataclasses import replace

from .._model.terms import POSITIONS
from .settings import Monitor, Settings

MAX_PATCH_SIZE = 5000  # Whitening holds a few matrices of this side, of 200 MB each.
MAX_PARAMETERS = 64_000
MAX_DENSE = 5000  # The output weights, and all of a stream, have a dense curvature.
MAX_SLOPES = 8000  # So have the slopes, by parameters or by rows.
MAX_HELD_VALUES = 250_000_000
_LEAST_ROWS_A_PARAMETER = 3  # With fewer, a sample's curvature cannot lead all rows.


def check_size(settings: Settings, dense_for: str = "") -> None:
    """By the parameters alone. `dense_for` names a use that needs a dense Hessian."""
    layout, count = settings.layout, _n_kernels(settings)
    if layout.patch_size > MAX_PATCH_SIZE:
        raise ValueError(
            f"A patch of {layout.patch_size:,} features is past the limit of "
            f"{MAX_PATCH_SIZE:,}. Set a smaller kernel_size: None is the whole row."
        )
    size, most = _n_parameters(settings), MAX_DENSE if dense_for else MAX_PARAMETERS
    if size > most:
        raise ValueError(
            f"{count} kernels on patches of {layout.patch_size} features make {size:,} "
            f"parameters, past the limit of {most:,}"
            + (f" for {dense_for}" if dense_for else "")
            + ". Lower n_kernels or kernel_size."
        )
    if (n_weights := _n_weights(settings)) > MAX_DENSE:
        is_positional = set(POSITIONS) & settings.required
        raise ValueError(
            f"{count} kernels on {layout.n_patches} patches have {n_weights:,} output "
            f"weights, past the limit of {MAX_DENSE:,}. Lower n_kernels"
            + (', or use architecture="weighted".' if is_positional else ".")
        )


def most_held_rows(settings: Settings) -> int:
    """How many rows a sample may have, with their patches and hidden values."""
    layout = settings.layout
    each = layout.patch_size + _n_kernels(settings) * len(settings.loss.contrasts)
    return MAX_HELD_VALUES // (layout.n_patches * each)


def for_rows(settings: Settings, n_rows: int, monitor: Monitor) -> Settings:
    """The limits that the rows bear on. Past theirs, optional slopes are dropped."""
    most, n_outputs = most_held_rows(settings), len(settings.loss.contrasts)
    wanted = _LEAST_ROWS_A_PARAMETER * _n_parameters(settings) // n_outputs + 1
    if min(n_rows, wanted) > most:
        raise ValueError(
            f"This model must hold {min(n_rows, wanted):,} rows in memory, past the "
            f"limit of {most:,} for rows of {settings.layout.n_patches:,} patches. "
            "Lower n_kernels or kernel_size, raise stride, or use fewer rows."
        )
    n_equations = n_rows * n_outputs
    n_slopes = len(settings.layout.linear_columns["columns"]) * n_outputs
    is_small = n_slopes <= MAX_SLOPES or (
        n_equations <= MAX_SLOPES and n_equations * n_slopes <= MAX_HELD_VALUES // 2
    )
    if is_small or "columns" not in settings.terms:
        return settings
    cause = (
        f"{n_slopes:,} slopes on {n_rows:,} rows are past the limit of {MAX_SLOPES:,}"
    )
    if "columns" in settings.required or settings.n_kernels == 0:
        raise ValueError(f"{cause}. Set linear=False, or use fewer columns.")
    monitor.note(f"{cause}, so columns get no slope of their own.")
    return replace(settings, optional=settings.optional - {"columns"})


def _n_kernels(settings: Settings) -> int:
    return 1 if settings.n_kernels is None else settings.n_kernels


def _n_weights(settings: Settings) -> int:
    each = settings.layout.n_patches if set(POSITIONS) & settings.required else 1
    return _n_kernels(settings) * each * len(settings.loss.contrasts)


def _n_parameters(settings: Settings) -> int:
    count = _n_kernels(settings)
    free = (count + _n_weights(settings)) * settings.may_be_free
    return count * settings.layout.patch_size + free
