"""The better model: the simplest whose held-out loss the best does not clearly beat."""

from collections.abc import Sequence

import numpy as np

from .._model.network import Network
from .arena import EXACT, Candidate
from .settings import architecture

# In standard errors: a linear model is owed one, and identified kernels this many.
# Between flexible fits, the lower estimate wins.
_MARGIN = 1.5
_FEW_ROWS = 20  # With so few, the error is itself in doubt, and the margin doubles.


def choose(field: Sequence[Candidate]) -> Candidate:
    """All candidates are of one arena. The result is one that the settings allow."""
    problem = field[0].arena.problem
    field = [c for c in field if problem.settings.allows(c.network)] or field
    if len(field) == 1:
        return field[0]
    best = min(field, key=lambda candidate: candidate.held_out_loss)
    ranked = sorted(field, key=lambda c: (_complexity(c.network), c.held_out_loss))
    # A model that is worse than a simpler one is no compromise.
    least = np.minimum.accumulate([candidate.held_out_loss for candidate in ranked])
    front = (
        c for c, loss in zip(ranked, least, strict=True) if c.held_out_loss <= loss
    )
    return next(candidate for candidate in front if not beats(best, candidate))


def beats(richer: Candidate, simpler: Candidate) -> bool:
    return _is_clear(simpler, *_gain(richer, simpler))


def beats_on_all_rows(richer: Candidate, simpler: Candidate) -> bool:
    """With many rows a parameter, held-out loss follows from training loss."""
    local, n_rows = richer.descent.local, richer.n_effective
    noise = local.noise(richer.degrees_of_freedom, n_rows)
    optimism = noise * (richer.degrees_of_freedom - simpler.degrees_of_freedom) / n_rows
    fall = simpler.descent.local.loss - local.loss
    gain, error = fall - optimism, np.sqrt(2 * noise * max(fall, optimism, 0) / n_rows)
    is_clear = _is_clear(simpler, gain, error)
    richer.arena.problem.monitor.note(
        f"On all rows, {_name(richer.network)} gains {gain:.3g} ± {error:.2g} on "
        f"{_name(simpler.network)}: {'kept' if is_clear else 'dropped'}."
    )
    return is_clear


def report(field: Sequence[Candidate], winner: Candidate) -> None:
    problem, unit = winner.arena.problem, winner.arena.problem.loss.unit
    if not problem.monitor.is_watching:
        return
    problem.monitor.note(f"Held-out loss on {len(winner.arena.sample)} rows:")
    for candidate in sorted(field, key=lambda c: _complexity(c.network)):
        gain, error = _gain(candidate, winner)
        verdict = f"{-unit * gain:+.3g} ± {unit * error:.2g}, "
        if candidate is winner:
            verdict = "chosen: the simplest that the best does not clearly beat"
        elif not problem.settings.allows(candidate.network):
            verdict += "ruled out by the parameters"
        else:
            verdict += "not clearly better" if gain > 0 else "worse"
        problem.monitor.note(
            f"  {_name(candidate.network):44} {unit * candidate.held_out_loss:10.4g}  "
            + verdict
        )


def _gain(richer: Candidate, simpler: Candidate) -> tuple[float, float]:
    """The mean over rows of the fall in held-out loss, and its standard error.

    That is judged from the rows below the mean, so that no model is spared by the size
    of its own worst errors.
    """
    sample = richer.arena.sample
    gains = simpler.held_out.losses - richer.held_out.losses
    mean = float(sample.tempered_shares @ gains)
    squares = 2 * np.minimum(gains - mean, 0) ** 2
    variance = (sample.tempered_shares**2 / sample.n_effective) @ squares
    return mean, float(np.sqrt(variance))


def _is_clear(simpler: Candidate, gain: float, error: float) -> bool:
    margin = _MARGIN * simpler.identification**2 if simpler.network.n_kernels else 1
    return gain > margin * (1 + _FEW_ROWS / simpler.n_effective) * error + EXACT


def _complexity(network: Network) -> tuple[int, ...]:
    """Among linear models, the ridge on all columns is the one to beat."""
    is_shared = "shared" in network.weights
    return network.n_kernels, not network.is_plain, len(network.weights), is_shared


def _name(network: Network) -> str:
    terms = ", ".join(name for name in network.weights if name != "intercept")
    count = f"{network.n_kernels} " if network.n_kernels else ""
    return f"{count}{architecture(network)} ({terms or 'constant'})"
