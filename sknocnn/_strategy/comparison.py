"""Whether a richer architecture is better than a simpler one."""

import numpy as np

from .diagnostics import STANDARD_SCORE, chi_squared_limit
from .workspace import EXACT, Candidate, Workspace

_SCALER_MARGIN = 6


def beats(space: Workspace, richer: Candidate, simpler: Candidate) -> bool:
    """The verdict on two fits to the rows of `space`."""
    if simpler.is_exact:
        return False
    # With few rows, failing to refute the simpler model is no support for it.
    if simpler.architecture == "plain":
        is_doubtful = simpler.noise > 0.2 or not simpler.is_determined
        if space.is_scarce("plain") and is_doubtful:
            return True
    elif space.is_scarce("positional"):
        return _earns_its_parameters(richer, simpler, standard_score=0)
    return clearly_beats(space, richer, simpler)


def clearly_beats(space: Workspace, richer: Candidate, simpler: Candidate) -> bool:
    """The verdict on two fits to plenty of rows."""
    is_artefact = _is_scaler_artefact(space, richer, simpler)
    return not is_artefact and _earns_its_parameters(richer, simpler)


def _earns_its_parameters(
    richer: Candidate, simpler: Candidate, standard_score: float = STANDARD_SCORE
) -> bool:
    """Whether `richer` fits better than its extra freedom would by chance."""
    if simpler.is_exact or richer.is_exact:
        return not simpler.is_exact
    extra = richer.ridge.degrees_of_freedom - simpler.ridge.degrees_of_freedom
    extra = max(extra, 1.0)
    # The noise estimates have already paid for the mean of the chi-squared.
    gain = richer.n_rows * np.log((simpler.noise + EXACT) / (richer.noise + EXACT))
    return bool(gain > chi_squared_limit(extra, standard_score) - extra)


def _is_scaler_artefact(
    space: Workspace, positional: Candidate, simpler: Candidate
) -> bool:
    """Whether positions differ by no more than scaling each column would make them.

    A StandardScaler gives every column its own sample mean and spread. That alone
    sets the positions apart, by about 1/n of y's variance if patches are independent.
    """
    n_patches = space.settings.layout.n_patches
    shared = (space.statistics.pooled_spread / n_patches) ** 2
    independence = (1 - shared) * n_patches / max(n_patches - 1, 1)
    limit = _SCALER_MARGIN * independence / space.sample.n_total
    is_close = simpler.noise - positional.noise < limit
    return (
        is_close and not positional.is_exact and positional.architecture == "positional"
    )
