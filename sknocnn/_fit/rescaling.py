"""A robust loss's width, and the weights of several targets, follow a fit's errors."""

from dataclasses import replace

from .._model.losses import Loss, RegressionLoss
from .descents import refitted
from .search import Search

_MOST_ROUNDS = 12
# In the logarithm of the errors' spread: what calls for a descent, and for a search.
_NEAR, _FAR = 0.25, 0.7


def rescaled(search: Search) -> Search:
    """With the loss that the chosen model's held-out errors call for."""
    for _ in range(_MOST_ROUNDS):
        problem, trial, data = search.problem, search.chosen, search.chosen.data
        loss, shares = data.loss, data.sample.judged_shares
        # A fixed ridge has one meaning only while the targets count alike.
        has_weights = loss.n_targets > 1 and not problem.settings.alpha
        if not (isinstance(loss, RegressionLoss) and (loss.has_width or has_weights)):
            break
        raw, y = trial.held_out.raw, data.rows.y
        used = max(trial.degrees_of_freedom / loss.n_targets, 1) / problem.n_effective
        wanted = loss.rescaled(y - raw, shares, used)
        wanted = wanted.reweighted(raw, y, shares) if has_weights else wanted
        if loss.distance(wanted) < _NEAR:
            break
        problem = replace(problem, loss=wanted)
        winner = refitted(problem, trial, replace(data, loss=wanted))
        search = replace(search, problem=problem, winner=winner)
    return search


def is_far(first: Loss, second: Loss) -> bool:
    """Whether a search might end elsewhere under the second."""
    if isinstance(first, RegressionLoss) and isinstance(second, RegressionLoss):
        return first.distance(second) > _FAR
    return False
