"""How long to go on repairing."""

from dataclasses import dataclass

import numpy as np

from .workspace import Candidate, Workspace


@dataclass
class Effort:
    """What has been spent on one architecture."""

    rng: np.random.Generator
    rounds: int = 0
    stalls: int = 0  # Rounds since the last clear gain.
    work: float = 0.0

    def record(self, improved: bool, work: float) -> None:
        self.rounds += 1
        self.stalls = 0 if improved else self.stalls + 1
        self.work += work

    def has_patience(self, space: Workspace, best: Candidate) -> bool:
        """A small residual hints at an exact fit nearby, which is worth more effort."""
        name, is_determined = best.architecture, best.is_determined
        # Near interpolation, a lower residual is more often overfitting than truth.
        least_rows = 1.2 if name == "plain" else 2
        if not best.noise < 0.9 or space.rows_a_parameter(name) < least_rows:
            return False
        is_promising = best.noise < (0.02 if is_determined else 1e-3)
        if not space.is_scarce(name):
            stalls, work = (6, 15.0) if is_promising else (2, 3.0 * is_determined)
        elif is_promising or (is_determined and name == "plain" and best.noise < 0.2):
            stalls, work = 40, 2.0  # Each try is cheap, and seldom succeeds.
        else:
            stalls, work = 2, 0.2 * (space.settings.is_narrow and is_determined)
        if not is_promising:  # Nor start what would run far over.
            work -= 10 * space.step_cost(2 * len(best.ridge.determined))
        return self.stalls < stalls and self.work < work
