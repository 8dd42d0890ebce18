"""Find a good minimum, and the simplest architecture that fits, on a subsample."""

from dataclasses import dataclass, replace

import numpy as np

from .._network import Network
from .._typing import Architecture, Array
from ..metrics import match_kernels
from . import repair
from .diagnostics import (
    depends_on_position,
    earns_its_parameters,
    is_scaler_artefact,
    lacks_fit,
)
from .settings import ROWS_A_PARAMETER
from .starts import Starts
from .workspace import Candidate, Workspace

_ORDER: tuple[Architecture, ...] = ("plain", "weighted", "positional")


@dataclass
class _Effort:
    """What has been spent on repairing one architecture."""

    rng: np.random.Generator
    rounds: int = 0
    stalls: int = 0  # Rounds since the last clear gain.
    work: float = 0.0


class Search:
    """Keeps the best candidate of each architecture, and repairs while in doubt."""

    def __init__(
        self, space: Workspace, seed: int, repairs: bool = True, grows: bool = True
    ) -> None:
        self.space, self.settings = space, space.settings
        self.best: dict[Architecture, Candidate] = {}
        self._seed, self._repairs, self._grows = seed, repairs, grows
        self._efforts: dict[Architecture, _Effort] = {}

    def run(self, starts: Starts, earlier: Network | None = None) -> Candidate:
        """`earlier` is a network to start from, in place of its architecture's own."""
        settings = self.settings
        if earlier is not None and self.space.allows(earlier.architecture):
            self._offer(earlier)
        # Outside the paper's t <= k, plain is only tried if weighted points to it.
        elif settings.architecture == "plain" or (
            self.space.allows("plain") and settings.is_narrow
        ):
            self._offer(starts("plain"))
        if "plain" in self.best and self._is_settled():
            return self._leader()
        if settings.architecture != "plain" and "positional" not in self.best:
            if "weighted" not in self.best:
                self._offer(starts("weighted"), brief=self._is_overparameterised())
            self._spread("weighted")
        elif "positional" in self.best:
            self._spread("positional")
        while not self._is_settled():
            due = [name for name in self._contenders() if self._has_patience(name)]
            if not due:
                break
            for name in due:
                if not self._leader().is_exact and self._repair(name):
                    self._spread(name)
        return self._leader()

    def _effort(self, name: Architecture) -> _Effort:
        if name not in self._efforts:
            # A stream each, so that plain, which depends on offsets, sways no other.
            rng = np.random.default_rng([self._seed, 2 + _ORDER.index(name)])
            self._efforts[name] = _Effort(rng)
        return self._efforts[name]

    def _rows_a_parameter(self, name: Architecture) -> float:
        return self.space.n_rows / self.settings.n_parameters(name)

    def _is_scarce(self, name: Architecture) -> bool:
        """Whether there are too few rows for tests on the residual to have power."""
        return self._rows_a_parameter(name) < 0.7 * ROWS_A_PARAMETER

    def _is_overparameterised(self) -> bool:
        return not self.settings.is_narrow or self._rows_a_parameter("weighted") < 2

    def _is_determined(self, candidate: Candidate) -> bool:
        """Whether the data, not the ridge, fix most parameters, as with a teacher."""
        ridge = candidate.ridge
        return ridge.degrees_of_freedom > 0.7 * len(ridge.determined)

    def _leader(self) -> Candidate:
        """The simplest architecture that no richer one clearly beats."""
        names = [name for name in _ORDER if name in self.best]
        leader, *richer = (self.best[n] for n in names if self.space.allows(n))
        for other in richer:
            if self._beats(other, leader):
                leader = other
        return leader

    def _beats(self, richer: Candidate, simpler: Candidate) -> bool:
        if simpler.is_exact:
            return False
        # With few rows, failing to refute the simpler model is no support for it.
        if simpler.architecture == "plain":
            is_doubtful = simpler.noise > 0.2 or not self._is_determined(simpler)
            if self._is_scarce("plain") and is_doubtful:
                return True
        elif self._is_scarce("positional"):
            return earns_its_parameters(richer, simpler, standard_score=0)
        is_artefact = is_scaler_artefact(self.space, richer, simpler)
        return not is_artefact and earns_its_parameters(richer, simpler)

    def _contenders(self) -> list[Architecture]:
        name = self._leader().architecture
        if name != "plain" and "plain" in self.best and self._is_scarce("weighted"):
            # With few rows, spare parameters fit well at the wrong kernels.
            return ["plain", name]
        return [name]

    def _offer(
        self, network: Network, like: Candidate | None = None, brief: bool = False
    ) -> bool:
        """Descend, flip kernels while that helps, and keep the best. True if better."""
        space, name = self.space, network.architecture
        candidate = space.descend(network, like.ridge if like else None, brief)
        while not (brief or candidate.is_exact) and candidate.noise < 0.5:
            flipped = repair.reoriented(space, candidate.network)
            if flipped is None:
                break
            trial = space.descend(flipped, candidate.ridge)
            if not trial.noise < 0.9 * candidate.noise:
                break
            candidate = replace(trial, start=candidate.start)
        held = self.best.get(name)
        if held is None:
            self.best[name] = (
                replace(candidate, start=like.start) if like else candidate
            )
            return True
        if candidate.noise < held.noise:
            self.best[name] = replace(candidate, start=held.start)
        return candidate.noise < held.noise * (0.95 - min(0.3, 30 / space.n_rows))

    def _spread(self, name: Architecture) -> None:
        """Hand an architecture's gain to its neighbours."""
        found, settings = self.best[name], self.settings
        if name == "positional":
            self._simplify(found, "weighted")
        elif name == "weighted":
            self._simplify(found, "plain")
            if self.space.allows("positional") and self._may_be_positional(found):
                self._grow(ROWS_A_PARAMETER * settings.n_parameters("positional"))
                found = self.best["weighted"]
                self._offer(replace(found.network, architecture="positional"), found)
                self._spread("positional")

    def _may_be_positional(self, weighted: Candidate) -> bool:
        if self.settings.architecture == "positional":
            return True
        if self._leader().is_exact:
            return False
        # On correlated patches the test is weak, so a small set is simply fitted.
        if self.space.is_whole and self._is_scarce("positional"):
            return self._leader() is weighted
        rng = self._effort("positional").rng
        return depends_on_position(self.space, weighted.network, rng) or lacks_fit(
            self.space, weighted, rng
        )

    def _simplify(self, found: Candidate, name: Architecture) -> None:
        """Try the nearest simpler network, if it starts out well enough to matter."""
        held = self.best.get(name)
        if not self.space.allows(name) or (held and held.noise <= found.noise):
            return
        if held is None and self._is_scarce(name) and found.noise > 1e-3:
            return
        network = repair.simplified(self.space, found.network, name)
        if held is None:
            bar = 1.2 * found.loss + 1e-6
        else:
            bar = (1.5 if name == "plain" else 0.8) * held.loss
        if self.space.loss(network) > bar:
            return
        if self._offer(network, found) and name != "plain":
            self._simplify(self.best[name], "plain")

    def _grow(self, size: int) -> None:
        """Move to more rows, on which all candidates must then be judged afresh."""
        if self._grows and min(size, len(self.space.sample)) > 1.5 * len(
            self.space.raw.y
        ):
            self.space = self.space.derive(size)
            for name, held in self.best.items():
                moved = self.space.descend(held.network, held.ridge, brief=True)
                self.best[name] = replace(moved, start=held.start)

    def _is_settled(self) -> bool:
        """Whether the leader shows no sign of a bad minimum or too simple a model."""
        leader = self._leader()
        name = leader.architecture
        if leader.is_exact:
            return True
        if self._is_scarce(name) or not np.isfinite(leader.noise):
            return False
        effort = self._effort(name)
        # Tests on the residual can miss a weak kernel. So the minimum must also have
        # been reached twice: by moments and by descent, or by further descents.
        if not (effort.stalls >= 2 or _stayed_near_start(leader)):
            return False
        is_untested = "weighted" not in self.best and self.space.allows("positional")
        if is_untested and depends_on_position(self.space, leader.network, effort.rng):
            return False
        return not lacks_fit(self.space, leader, effort.rng)

    def _has_patience(self, name: Architecture) -> bool:
        """A small residual hints at an exact fit nearby, which is worth more effort."""
        held, effort = self.best[name], self._effort(name)
        if not self._repairs or self.settings.monitor.has_stopped:
            return False
        # Near interpolation, a lower residual is more often overfitting than truth.
        least_rows = 1.2 if name == "plain" else 2
        if not held.noise < 0.9 or self._rows_a_parameter(name) < least_rows:
            return False
        is_narrow, is_determined = self.settings.is_narrow, self._is_determined(held)
        is_promising = held.noise < (0.02 if is_determined else 1e-3)
        if not self._is_scarce(name):
            stalls, work = (6, 15.0) if is_promising else (2, 3.0 * is_determined)
        elif is_promising or (is_determined and name == "plain" and held.noise < 0.2):
            stalls, work = 40, 2.0
        else:
            stalls, work = 2, 0.2 * (is_narrow and is_determined)
        if not is_promising:  # Nor start what would run far over.
            work -= 10 * self.space.step_cost(2 * len(held.ridge.determined))
        return effort.stalls < stalls and effort.work < work

    def _repair(self, name: Architecture) -> bool:
        space, effort = self.space, self._effort(name)
        before = space.work
        improved = self._offer(
            repair.next_try(space, self.best[name], effort.rounds, effort.rng)
        )
        effort.rounds += 1
        effort.stalls = 0 if improved else effort.stalls + 1
        effort.work += space.work - before
        return improved


def _stayed_near_start(candidate: Candidate) -> bool:
    def unit(network: Network) -> Array:
        kernels = network.kernels[:, : len(candidate.frame.centre)] + 1e-30
        return kernels / np.linalg.norm(kernels, axis=1, keepdims=True)

    _, distances = match_kernels(unit(candidate.network), unit(candidate.start))
    return bool(distances.max() < 0.5)
