"""`n_kernels="auto"`: add kernels while each pays for its parameters."""

import numpy as np

from . import repair
from .search import Search
from .settings import MAX_PARAMETERS
from .starts import Starts
from .workspace import EXACT, Candidate

MOST_KERNELS = 32
_PATIENCE = 2


def choose_kernel_count(starts: Starts, seed: int) -> tuple[Candidate, Starts]:
    """The best candidate over all counts, and the starts of its count."""
    base = starts.space

    def search(
        count: int, near: Candidate | None, repairs: bool
    ) -> tuple[Candidate, Starts]:
        space = base.for_kernels(count)
        fresh = Starts(space, starts.n_rows, seed)
        found = Search(space, seed, repairs, grows=False).run(fresh)
        if near is None or found.is_exact:
            return found, fresh
        rng = np.random.default_rng([seed, count])
        resized = repair.resized(space, near.network, count, rng)
        other = Search(space, seed, repairs=False, grows=False).run(fresh, resized)
        return min(found, other, key=_cost), fresh

    best = last = search(1, None, False)
    for count in range(2, MOST_KERNELS + 1):
        settings = base.settings
        needs = settings.n_parameters(settings.architecture or "weighted", count)
        is_over = (
            needs > min(MAX_PARAMETERS, base.n_rows) or settings.monitor.has_stopped
        )
        if is_over or best[0].is_exact or count > best[0].network.n_kernels + _PATIENCE:
            break
        last = search(count, last[0], False)
        best = min(best, last, key=lambda pair: _cost(pair[0]))

    # A spare kernel may only have been a way around a bad minimum of one fewer.
    while best[0].network.n_kernels > 1:
        fewer = search(best[0].network.n_kernels - 1, best[0], True)
        if _cost(fewer[0]) > _cost(best[0]):
            break
        best = fewer
    return best


def _cost(candidate: Candidate) -> float:
    """An information criterion; stiffer than Akaike's, as kernels are sought out."""
    fit = np.log(2 * candidate.loss + EXACT) if np.isfinite(candidate.loss) else np.inf
    size = 3 * candidate.ridge.degrees_of_freedom + candidate.network.kernels.size
    return float(candidate.n_rows * fit + size)
