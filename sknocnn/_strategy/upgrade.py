"""Whether all rows support a richer architecture than the subsample could show."""

from dataclasses import replace

import numpy as np

from .._data.rows import ArrayRows, Rows
from .._linalg import jittered_cholesky, solve
from .._network import Network
from .._objective import ExactObjective, mean_gradient
from .comparison import clearly_beats
from .diagnostics import chi_squared_limit, depends_on_position, with_free_outputs
from .finish import finish, pass_precision
from .workspace import EXACT, Candidate, Workspace


def upgraded(
    candidate: Candidate, space: Workspace, rows: Rows, seed: int
) -> Candidate:
    """The candidate, or a richer one that fits all rows clearly better."""
    settings = space.settings
    is_open = settings.architecture is None and candidate.architecture != "positional"
    if not is_open or space.is_whole or candidate.noise < 100 * EXACT:
        return candidate
    rows = space.sample.all_of(rows)
    richer = _called_for(candidate, space, rows, np.random.default_rng([seed, 9]))
    if richer is None:
        return candidate
    trial = finish(space.descend(richer, candidate.ridge, brief=True), space, rows)
    if not clearly_beats(space, trial, candidate):
        return candidate
    return upgraded(replace(trial, start=candidate.start), space, rows, seed)


def _called_for(
    candidate: Candidate, space: Workspace, rows: Rows, rng: np.random.Generator
) -> Network | None:
    """Score tests, from one gradient over all rows and the subsample's curvature."""
    weighted, frame = candidate.network, space.frames[True]
    if candidate.architecture == "plain":
        weighted = with_free_outputs(space, weighted)
    positional = replace(weighted, architecture="positional")
    dtype = pass_precision(replace(candidate, frame=frame), space.settings)
    _, gradient = mean_gradient(positional, frame, rows, dtype)
    size = len(weighted.parameters())

    if candidate.architecture == "plain":
        sampled = ArrayRows(space.block(weighted))
        local = ExactObjective(weighted, sampled, 0).evaluate(weighted.parameters())
        newton = solve(jittered_cholesky(local.curvature), gradient[:size])
        statistic = candidate.n_rows * (gradient[:size] @ newton) / candidate.noise
        freed = size - candidate.network.kernels.size
        if statistic > chi_squared_limit(freed + 0.05 * size):
            return weighted
    score = gradient[size:].reshape(weighted.deviations.shape) / weighted.gain
    score *= np.sqrt(candidate.n_rows)
    if space.settings.allows("positional") and depends_on_position(
        space, weighted, rng, score
    ):
        return positional
    return None
