"""How large a fit may be. Past a limit, it is refused before any work."""

from .._model.terms import POSITIONS
from .settings import Settings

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
    n_weights = _n_weights(settings) // (1 if dense_for else settings.loss.n_targets)
    if n_weights > MAX_DENSE:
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


def check_rows(settings: Settings, n_rows: int) -> None:
    """The limits that the rows bear on."""
    most, n_outputs = most_held_rows(settings), len(settings.loss.contrasts)
    wanted = _LEAST_ROWS_A_PARAMETER * _n_parameters(settings) // n_outputs + 1
    if min(n_rows, wanted) > most:
        raise ValueError(
            f"This model must hold {min(n_rows, wanted):,} rows in memory, past the "
            f"limit of {most:,} for rows of {settings.layout.n_patches:,} patches. "
            "Lower n_kernels or kernel_size, raise stride, or use fewer rows."
        )
    if "columns" in settings.terms:
        _check_slopes(len(settings.layout.linear_columns["columns"]), n_rows, n_outputs)


def _check_slopes(n_columns: int, n_rows: int, n_outputs: int) -> None:
    """Their curvature is held for each output, or else by rows."""
    n_equations = n_rows * n_outputs
    if n_equations < n_columns:
        side, n_values = n_equations, n_equations * n_columns * n_outputs
    else:
        side, n_values = n_columns, n_outputs * n_columns**2
    if side > MAX_SLOPES or 2 * n_values > MAX_HELD_VALUES:
        each = f" in each of {n_outputs} outputs" * (n_outputs > 1)
        raise ValueError(
            f"The linear term would have {n_columns:,} slopes{each}, on {n_rows:,} "
            f"rows. That is past its limit: a matrix of side {MAX_SLOPES:,}, or "
            f"{MAX_HELD_VALUES // 2:,} values in all. Set linear=False, or use fewer "
            "columns."
        )


def _n_kernels(settings: Settings) -> int:
    return 1 if settings.n_kernels is None else settings.n_kernels


def _n_weights(settings: Settings) -> int:
    each = settings.layout.n_patches if set(POSITIONS) & settings.required else 1
    return _n_kernels(settings) * each * len(settings.loss.contrasts)


def _n_parameters(settings: Settings) -> int:
    count = _n_kernels(settings)
    free = (count + _n_weights(settings)) * settings.may_be_free
    return count * settings.layout.patch_size + free
