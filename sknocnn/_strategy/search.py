"""Find a good minimum, and the simplest architecture that fits, on a subsample."""

from dataclasses import replace

import numpy as np

from .._network import Network
from .._typing import Architecture, Array
from ..metrics import match_kernels
from . import repair
from .comparison import beats
from .diagnostics import depends_on_position, lacks_fit
from .effort import Effort
from .settings import ROWS_A_PARAMETER
from .starts import Starts
from .workspace import Candidate, Workspace

_ORDER: tuple[Architecture, ...] = ("plain", "weighted", "positional")


class Search:
    """Keeps the best candidate of each architecture, and repairs while in doubt."""

    def __init__(
        self, space: Workspace, seed: int, repairs: bool = True, grows: bool = True
    ) -> None:
        """Without `grows` it keeps to the rows of `space`, so that losses compare."""
        self.space, self.settings = space, space.settings
        self.best: dict[Architecture, Candidate] = {}
        self._seed, self._repairs, self._grows = seed, repairs, grows
        self._efforts: dict[Architecture, Effort] = {}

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
                # Converging too many parameters first makes a worse positional start.
                is_thin = self.space.rows_a_parameter("weighted") < 2
                self._offer(starts("weighted"), brief=is_thin or not settings.is_narrow)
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

    def _effort(self, name: Architecture) -> Effort:
        if name not in self._efforts:
            # A stream each, so that plain, which depends on offsets, sways no other.
            rng = np.random.default_rng([self._seed, 2 + _ORDER.index(name)])
            self._efforts[name] = Effort(rng)
        return self._efforts[name]

    def _leader(self) -> Candidate:
        """The simplest architecture that no richer one clearly beats."""
        names = [name for name in _ORDER if name in self.best]
        leader, *richer = (self.best[n] for n in names if self.space.allows(n))
        for other in richer:
            if beats(self.space, other, leader):
                leader = other
        return leader

    def _contenders(self) -> list[Architecture]:
        name = self._leader().architecture
        if (
            name != "plain"
            and "plain" in self.best
            and self.space.is_scarce("weighted")
        ):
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
        if self.space.is_whole and self.space.is_scarce("positional"):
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
        if held is None and self.space.is_scarce(name) and found.noise > 1e-3:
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
        size = min(size, len(self.space.sample))
        if self._grows and size > 1.5 * len(self.space.raw.y):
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
        if self.space.is_scarce(name) or not np.isfinite(leader.noise):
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
        may_repair = self._repairs and not self.settings.monitor.has_stopped
        return may_repair and self._effort(name).has_patience(
            self.space, self.best[name]
        )

    def _repair(self, name: Architecture) -> bool:
        space, effort = self.space, self._effort(name)
        before = space.work
        network = repair.next_try(space, self.best[name], effort.rounds, effort.rng)
        improved = self._offer(network)
        effort.record(improved, space.work - before)
        return improved


def _stayed_near_start(candidate: Candidate) -> bool:
    def unit(network: Network) -> Array:
        kernels = network.kernels[:, : len(candidate.frame.centre)] + 1e-30
        return kernels / np.linalg.norm(kernels, axis=1, keepdims=True)

    _, distances = match_kernels(unit(candidate.network), unit(candidate.start))
    return bool(distances.max() < 0.5)
