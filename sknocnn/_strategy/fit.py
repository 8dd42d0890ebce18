"""The stages of a fit, in order."""

from dataclasses import dataclass, replace

from .._curvature import exact_curvature
from .._data.rows import Rows
from .._model import Model, coefficients, importance
from .._network import Network
from .._typing import Array
from .finish import finish
from .kernel_count import choose_kernel_count
from .paper import fixed_step_descent
from .search import Search
from .settings import Settings
from .starts import Starts
from .subsample import affordable_rows, prepare
from .upgrade import upgraded
from .workspace import Candidate, Workspace


@dataclass(frozen=True)
class Fit:
    model: Model
    losses: list[float]
    converged: bool
    init_coef: Array


def fit_rows(
    rows: Rows, settings: Settings, seed: int, earlier: Network | None = None
) -> Fit:
    """Fit from scratch, or from an `earlier` network in the user's units."""
    starts = prepare(rows, settings, seed)
    if settings.fixed_step is None:
        found, starts = _minimum(starts, rows, seed, earlier)
        return _conclude(found, starts.space, rows)

    architecture, alpha = settings.architecture, settings.alpha
    if architecture is None or alpha is None or settings.counts_kernels:
        # The default solver settles whatever was left on "auto".
        pilot, starts = _minimum(starts, rows, seed, earlier)
        architecture, alpha = pilot.architecture, pilot.ridge.alpha
    if earlier is not None and earlier.architecture == architecture:
        start = starts.space.from_user(earlier)
    else:
        start = starts.unscaled(architecture)
    found = fixed_step_descent(start, alpha, starts.space, rows)
    return _conclude(found, starts.space, rows)


def _minimum(
    starts: Starts, rows: Rows, seed: int, earlier: Network | None, retry: bool = True
) -> tuple[Candidate, Starts]:
    """Search on the subsample, and finish on all rows."""
    space, settings = starts.space, starts.space.settings
    settings.monitor.begin("search")
    if settings.counts_kernels:
        rough, starts = choose_kernel_count(starts, seed)
        space = starts.space
    else:
        warm = None if earlier is None else space.from_user(earlier)
        rough = Search(space, seed).run(starts, warm)
    if rough.noise > 0.9 and not isinstance(settings.init, str):
        # Given kernels that explain nothing may be dead, and descent cannot wake them.
        fresh = prepare(rows, replace(settings, init="tensor"), seed)
        return _minimum(fresh, rows, seed, None)
    found = upgraded(finish(rough, space, rows), space, rows, seed)

    # A faint signal, or one in rare rows, can escape a small subsample altogether.
    was_blind = rough.noise > 0.9 or found.noise > 4 * rough.noise + 1e-8
    more = min(10 * len(space.raw.y), affordable_rows(settings), len(rows))
    may_retry = retry and not settings.monitor.has_stopped
    if not (was_blind and may_retry and more > 2 * len(space.raw.y)):
        return found, starts
    again = _minimum(prepare(rows, settings, seed, more), rows, seed, earlier, False)
    return min(
        (found, starts), again, key=lambda p: p[0].noise * p[0].frame.y_scale ** 2
    )


def _conclude(found: Candidate, space: Workspace, rows: Rows) -> Fit:
    network, frame, sample = found.network, found.frame, space.sample
    local, bend = found.descent.local, None
    if not local.is_finite:
        raise ValueError(
            f"The loss of the {found.architecture} architecture overflows on these "
            'data. Rescale X and y, or use architecture="auto".'
        )
    if space.settings.compute_hessian:
        space.settings.monitor.begin("Hessian")
        local, bend = exact_curvature(network, frame, sample.all_of(rows))
    block = space.block(network)
    model = Model(
        network,
        frame,
        found.ridge,
        local,
        sample.n_total,
        sample.total_weight,
        importance(network, block.X, block.weight),
        bend,
    )
    start = coefficients(found.start, space.frame(found.start), model.order)
    losses = [*found.descent.losses[:-1], local.loss]
    return Fit(model, losses, found.descent.converged, start.coef)
