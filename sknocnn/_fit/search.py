"""Find good kernels, and the terms that held-out loss supports, on a subsample."""

from collections.abc import Sequence
from itertools import chain
from weakref import WeakKeyDictionary

import numpy as np

from .._inference.score_test import Additions, p_values
from .._init.resizing import probe_kernels, turn
from .._model.network import Network
from .._model.terms import TERMS
from .._optim.objective import Source
from . import repair
from .arena import BRIEF_STEPS, Arena, Candidate
from .baseline import linear_models
from .judge import choose, record
from .starts import Starts
from .terms import with_fewer_terms, with_more_terms

NOISELESS = 1e-6  # Less than this is more often a flaw of the fit than noise.
_FALSE_ALARM = 1e-3
_IDENTIFIED = 0.7
_PROBES = 16
# The test is dear, and several stages ask it of one candidate.
_VERDICTS: WeakKeyDictionary[Candidate, bool] = WeakKeyDictionary()


def search(starts: Starts, given: Sequence[Network] = ()) -> Candidate:
    """Descend; if in doubt, repair; if still in doubt, add terms.

    `given` networks are tried before the starts.
    """
    field = first_fits(starts, given)
    if _is_teacher(field[-1]):
        field = [field[-1], *with_fewer_terms(field[-1])]
    else:
        field = _wider_field(starts, field)
    record(field)
    return choose(field)


def _wider_field(starts: Starts, field: list[Candidate]) -> list[Candidate]:
    arena, problem = starts.arena, starts.arena.problem
    linear = linear_models(arena)
    field = _repaired(field, min(model.held_out_loss for model in linear))
    if lacks_nothing(leader := choose([*linear, *field])):
        return [*linear, *field, *with_fewer_terms(leader)]
    if len(arena.sample) < len(problem.sample):  # More terms need more rows.
        arena = Arena(problem, problem.sample)
        linear = linear_models(arena)
        field = [c for c in field if c is leader or not c.network.is_plain] or field
        field = [candidate.continued(arena) for candidate in field]
    field = with_more_terms(field, linear, starts)
    return [*linear, *field, *as_plain(choose(field))]


def first_fits(starts: Starts, given: Sequence[Network]) -> list[Candidate]:
    """From the simplest up, until one is plainly the teacher."""
    arena, field = starts.arena, []
    for network in chain(given, starts):
        found = arena.descend(network, n_steps=BRIEF_STEPS)
        # A plain network that is worse than a constant has the wrong units.
        is_hopeless = (
            found.noise > arena.null_noise and arena.problem.settings.may_be_free
        )
        if not (found.descent.converged or is_hopeless):
            found = found.continued()
        found = repair.oriented(found)
        field += [found, *as_plain(found)]
        if _is_teacher(field[-1]):
            break
    return field


def as_plain(free: Candidate) -> list[Candidate]:
    """The nearest plain network, if it does as well as one with free weights."""
    arena = free.arena
    if free.network.is_plain or not arena.problem.settings.may_be_plain:
        return []
    network = repair.narrowed(free, arena.plain(free.network.kernels))
    if not arena.mean_loss(network) < free.noise + 1e-3:
        return []
    plain = repair.oriented(arena.descend(network, start=free.start))
    return [plain] if choose([free, plain]) is plain else []


def _repaired(field: list[Candidate], linear_loss: float) -> list[Candidate]:
    """Repair the best plain fit; unless that settles it, the best free one too."""
    ranked = sorted(field, key=lambda candidate: candidate.noise)
    plain = [c for c in ranked if c.network.is_plain][:1]
    free = [c for c in ranked if not c.network.is_plain]
    if plain:
        # Free weights may only have had more luck, so they count for half in its rival.
        best_loss = min([linear_loss, *(c.held_out_loss for c in free)])
        plain = [repair.repaired(plain[0], (best_loss * linear_loss) ** 0.5)]
        if lacks_nothing(plain[0]):
            return plain + free[1:]
    if free and (better := repair.repaired(free[0], linear_loss)) is not free[0]:
        return [*plain, better, *as_plain(better), *free[1:]]
    return plain + free


def _is_teacher(candidate: Candidate) -> bool:
    """Tests on the residual can miss a weak kernel. So a minimum that is not exact must
    have been reached twice, by the start and by descent, and must leave real noise."""
    if not candidate.arena.problem.settings.allows(candidate.network):
        return False
    is_credible = candidate.is_exact or (
        candidate.noise > NOISELESS and turn(candidate.start, candidate.network) < 0.5
    )
    return is_credible and lacks_nothing(candidate)


def lacks_nothing(candidate: Candidate) -> bool:
    arena, network = candidate.arena, candidate.network
    if repair.is_finished(candidate):
        is_forced = candidate.degrees_of_freedom > 0.8 * candidate.n_effective
        return network.is_plain or not is_forced
    if not (network.n_kernels and candidate.noise < arena.null_noise):
        return False
    if arena.is_scarce(network) or candidate.identification < _IDENTIFIED:
        return False
    if candidate not in _VERDICTS:
        probes = probe_kernels(network, _PROBES, arena.problem.generator(4))
        _VERDICTS[candidate] = not suspects(candidate, probes)
    return _VERDICTS[candidate]


def suspects(
    candidate: Candidate,
    probes: np.ndarray | None = None,
    all_rows: tuple[Source, np.ndarray] | None = None,
) -> list[str]:
    """What the residual leans on, most clearly first: terms, "free" or "kernels"."""
    arena, network = candidate.arena, candidate.network
    settings = arena.problem.settings
    wider = network.with_terms(settings.optional if settings.may_be_free else ())
    names = [n for n in TERMS if n in wider.weights and n not in network.weights]
    names += ["free"] * (network.is_plain and settings.may_be_free)
    names += ["kernels"] * (probes is not None)
    if not names:
        return []
    probing = None if probes is None else arena.network(probes, ["sum"])
    additions = Additions(network, tuple(names), probing)
    rng = arena.problem.generator(5)
    chances = p_values(additions, candidate.inverse, arena.rows, rng, all_rows)
    return sorted(
        (n for n in names if chances[n] < _FALSE_ALARM), key=chances.__getitem__
    )
