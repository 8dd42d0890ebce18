"""What a trial's residual says that it lacks."""

from .._inference.score_test import Additions, Observed, p_values
from .._model.network import Network
from .._model.terms import TERMS
from .._typing import Array
from .problem import Problem
from .trial import Trial

N_PROBES = 16  # Further kernels that are offered to the residual.
_FALSE_ALARM = 1e-3


def additions(problem: Problem, network: Network, probes: Array | None) -> Additions:
    """All that the settings would let it have besides, and any `probes`."""
    settings = problem.settings
    wider = network.with_terms(settings.optional if settings.may_be_free else ())
    names = [n for n in TERMS if n in wider.weights and n not in network.weights]
    if network.is_plain and settings.may_be_free:
        names.append("free")
    if probes is None:
        return Additions(tuple(names))
    return Additions((*names, "kernels"), problem.network(probes, ["sum"]))


def lacking(
    problem: Problem, trial: Trial, offered: Additions, observed: Observed | None = None
) -> list[str]:
    """The additions that the residual leans on, most clearly first.

    Any other would free a plain network too, so that alone comes before them.
    """
    rng, rows = problem.generator("signs"), trial.data.rows
    chances = p_values(trial.network, offered, trial.inverse, rows, rng, observed)
    names = [name for name, chance in chances.items() if chance < _FALSE_ALARM]
    return sorted(names, key=lambda name: (name != "free", chances[name]))
