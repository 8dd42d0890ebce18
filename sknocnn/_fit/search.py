"""Find good kernels, and the terms that held-out loss supports, on a subsample."""

from collections.abc import Sequence

import numpy as np

from .._inference.score_test import Additions, p_values
from .._init.resizing import probe_kernels, unit_rows
from .._model.network import Network
from .._model.terms import TERMS
from .._optim.objective import Source
from ..metrics import match_kernels
from . import repair
from .arena import BRIEF_STEPS, Arena, Candidate
from .baseline import linear_models
from .selection import choose, report
from .starts import Starts
from .terms import with_more_terms

_FALSE_ALARM = 1e-3
_IDENTIFIED = 0.7
_PROBES = 16


def search(starts: Starts, given: Sequence[Network] = ()) -> Candidate:
    """`given` networks are tried before the starts."""
    arena, problem = starts.arena, starts.arena.problem
    field = first_fits(starts, given)
    if field and _is_teacher(field[-1]):
        report(field, field[-1])
        return field[-1]

    linear = linear_models(arena)
    field = _repaired(field, min(model.held_out_loss for model in linear))
    leader = choose([*linear, *field])
    if not (leader.network.n_kernels and _lacks_nothing(leader)):
        if len(arena.sample) < len(problem.sample):  # More terms need more rows.
            arena = Arena(problem, problem.sample)
            linear = linear_models(arena)
            field = [c.continued(arena) for c in field if c is leader or _may_grow(c)]
        field = with_more_terms(field, linear, starts)
        leader = choose([*linear, *field])
    report([*linear, *field], leader)
    return leader


def first_fits(starts: Starts, given: Sequence[Network]) -> list[Candidate]:
    """From the simplest up, until one is plainly the teacher."""
    arena, settings = starts.arena, starts.arena.problem.settings
    makers = [lambda network=network: network for network in given]
    # Outside the paper's t <= k, plain is only tried if free weights point to it.
    is_narrow = starts.n_kernels <= settings.layout.patch_size
    if settings.may_be_plain and (is_narrow or not settings.may_be_free):
        makers.append(starts.plain)
    if settings.may_be_free:
        makers.append(lambda: starts.free(settings.first_terms, arena.target))
    field: list[Candidate] = []
    for make in makers:
        found = arena.descend(make(), n_steps=BRIEF_STEPS)
        # A plain network that is worse than a constant has the wrong units.
        if not (found.descent.converged or (found.noise > 1 and settings.may_be_free)):
            found = found.continued()
        field.append(repair.oriented(found))
        if not field[-1].network.is_plain:
            field += as_plain(field[-1])
        if _is_teacher(field[-1]):
            break
    return field


def as_plain(free: Candidate) -> list[Candidate]:
    """The nearest plain network, if it starts out well enough to matter."""
    arena = free.arena
    if not arena.problem.settings.may_be_plain:
        return []
    network = repair.narrowed(free, arena.plain(free.network.kernels))
    if not arena.mean_loss(network) < free.noise + 1e-3:
        return []
    plain = repair.oriented(arena.descend(network, start=free.start))
    return [plain] if choose([free, plain]) is plain else []


def _repaired(field: list[Candidate], linear_loss: float) -> list[Candidate]:
    """The best plain fit, and the best with free weights, after repairs."""
    plain = [c for c in field if c.network.is_plain]
    free = [c for c in field if not c.network.is_plain]
    best = [min(kind, key=lambda c: c.noise) for kind in (plain, free) if kind]
    result: list[Candidate] = []
    for candidate in best:
        # Plain has free weights for a rival too, unless there are few rows to fit them.
        rival = linear_loss
        if candidate is not best[-1] and choose(best) is not candidate:
            rival = min(rival, best[-1].held_out_loss)
        if not (result and _lacks_nothing(result[0])):
            better = repair.repaired(candidate, rival)
            is_new = better is not candidate and not better.network.is_plain
            result += [better, *(as_plain(better) if is_new else [])]
    return result + [c for c in free if c not in best]


def _may_grow(candidate: Candidate) -> bool:
    return not (
        candidate.network.is_plain and candidate.arena.problem.settings.may_be_free
    )


def _is_teacher(candidate: Candidate) -> bool:
    """Tests on the residual can miss a weak kernel. So the minimum must also have been
    reached twice: by the start, and by descent."""
    if not candidate.arena.problem.settings.allows(candidate.network):
        return False
    ends = [
        unit_rows(n.kernels[:, :-1] + 1e-30)
        for n in (candidate.network, candidate.start)
    ]
    has_stayed = candidate.is_exact or (
        ends[0].size > 0
        and np.isfinite(ends).all()
        and match_kernels(*ends)[1].max() < 0.5
    )
    return has_stayed and _lacks_nothing(candidate)


def _lacks_nothing(candidate: Candidate) -> bool:
    if candidate.is_exact:
        return (
            candidate.network.is_plain
            or candidate.degrees_of_freedom < 0.8 * candidate.n_independent
        )
    if (
        candidate.arena.is_scarce(candidate.network)
        or candidate.identification < _IDENTIFIED
    ):
        return False
    rng = candidate.arena.problem.generator(4)
    return not suspects(candidate, probe_kernels(candidate.network, _PROBES, rng))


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
