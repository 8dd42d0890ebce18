"""Everything that a fit learns of the data before it tries a model."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._data.gaps import GapFiller, learn_gaps
from .._data.rows import ArrayRows
from .._data.sample import Sample, Worth
from .._data.sampling import draw_sample
from .._data.survey import Survey, take_survey
from .._data.training import Step, Training
from .._data.wild import WildCells, wild_cells
from .._model.frame import Frame
from .._model.losses import Loss
from .._model.network import Network, PlainNetwork, blank_network
from .._model.whitening import gap_features, measure_frame
from .._optim.objective import PassingRows
from .._optim.penalty import Penalty, make_penalty
from .._typing import Array
from .held import Held
from .limits import check_rows
from .schedule import ROWS_A_PARAMETER, Schedule, affordable_rows, plan
from .settings import Monitor, Settings

_GAP_ROWS = 600, 3000  # To learn the moments from, without gaps and with them.
_HELD_SAMPLES = 3
_TELLING_ROWS = 30
_ROWS_A_DIRECTION = 6
_PLAIN_LEVEL = (
    1e-2  # Without free weights, a kernel's size is not the ridge's to guess.
)
NO_WEIGHT = (
    "All sample weights are zero, so there is nothing to fit. Give at least one row a "
    "positive sample_weight."
)


@dataclass(frozen=True)
class Drawn:
    """What the first passes give."""

    settings: Settings
    monitor: Monitor
    seed: int
    rows: Training
    survey: Survey
    sample: Sample
    schedule: Schedule
    wild: WildCells

    @property
    def has_wild_cells(self) -> bool:
        return self.wild.occur_in(self.survey)

    def without(self, cells: WildCells, least: int = 0) -> "Drawn":
        """Drawn again, with these cells read as missing."""
        return draw(
            self.rows.then(cells), self.settings, self.monitor, self.seed, least
        )

    def through(self, step: Step) -> tuple[Training, Sample]:
        """The rows and the sample after a step, which may cost far more than a pass."""
        sample = replace(self.sample, block=step(self.sample.block))
        rows = self.rows.then(step)
        is_small = self.survey.n_rows < _HELD_SAMPLES * affordable_rows(self.settings)
        return replace(rows, is_held=is_small), sample

    def frame_of(self, sample: Sample) -> Frame:
        """Its gaps are filled."""
        layout, measured = self.settings.layout, sample.first(self.schedule.moments)
        n_equations = len(sample) * len(self.settings.loss.contrasts)
        block = measured.block._replace(weight=measured.capped_shares)
        n_supported = n_equations // _ROWS_A_DIRECTION + 1
        frame = measure_frame(block, layout, self.survey, n_supported)
        if (missing := sample.block.missing) is None:
            return frame
        features = gap_features(missing, sample.capped_shares, layout.kinds)
        return replace(frame, gaps=features)


@dataclass(frozen=True)
class Problem(Drawn):
    """Its rows have no gap."""

    frame: Frame
    loss: Loss
    gaps: GapFiller
    unfilled: Drawn

    @property
    def n_effective(self) -> float:
        return self.sample.total_worth.n_effective

    @cached_property
    def compared(self) -> Held:
        """The whole sample, on which models are compared."""
        return Held(self.sample, self.frame, self.loss, self.settings.n_kernels or 1)

    @cached_property
    def searched(self) -> Held:
        """The part of it on which kernels are sought."""
        return self._part(self.schedule.search)

    def held_for(self, network: Network) -> Held:
        """The least part that shows the minima and the curvature of this network."""
        size = ROWS_A_PARAMETER * len(network.parameters) // self.loss.n_targets
        is_more = len(self.sample.first(size)) > len(self.searched.sample)
        return self._part(size) if is_more else self.searched

    def _part(self, size: int) -> Held:
        part, whole = self.sample.first(size), self.compared
        return whole if part is self.sample else replace(whole, sample=part)

    def all_rows(self, dtype: Any) -> PassingRows:
        if self.sample.is_whole:
            return self.sample_rows(dtype)
        totals = self.survey.weight, self.survey.n_rows, self.n_effective
        return PassingRows(self.rows, self.frame, self.loss, *totals, dtype)

    def sample_rows(self, dtype: Any) -> PassingRows:
        """For a single pass, which would not repay whitening them."""
        block, worth = self.sample.block, self.sample.worth
        totals = block.weights().sum(), len(block.y), worth.n_effective
        return PassingRows(
            Training(ArrayRows(block)), self.frame, self.loss, *totals, dtype
        )

    def network(self, kernels: Array, terms: Iterable[str]) -> Network:
        activation, n_outputs = self.settings.activation, len(self.loss.contrasts)
        return blank_network(self.frame, activation, kernels, terms, n_outputs)

    def plain(self, kernels: Array) -> Network:
        """The paper's network. If homogeneous, its kernels take y's units later."""
        frame, loss = self.frame, self.loss
        network = self.network(kernels @ frame.bias_free.T @ frame.bias_free, ["sum"])
        weight = 1 if network.activation.degree else 1 / (frame.sum_gain * loss.scale)
        weights = {
            "sum": np.ones((len(kernels), 1)) * weight,
            "intercept": -np.reshape(loss.offset, (1, 1)) / loss.scale,
        }
        return PlainNetwork(frame, network.activation, network.kernels, weights)

    def penalty(self, network: Network, noise: float | None = None) -> Penalty:
        """A first one, for the `noise` of all targets together. A fixed `alpha` stands
        beside each target's weighted sum of errors."""
        n_targets = self.loss.n_targets
        if (alpha := self.settings.alpha) is not None:
            alpha *= self.n_effective / (self.survey.weight * n_targets)
            return make_penalty(network, alpha, 0)
        noise = self.loss.known_dispersion if noise is None else noise
        penalty = make_penalty(network, None, noise / n_targets)
        return replace(penalty, level=_PLAIN_LEVEL) if network.is_plain else penalty

    def most_steps(self, wanted: int) -> int:
        return 0 if self.monitor.has_stopped else min(wanted, self.settings.max_iter)

    def generator(self, purpose: str, *numbers: int) -> np.random.Generator:
        """A stream for each purpose, so that no decision sways another's draws."""
        return np.random.default_rng([self.seed, *purpose.encode(), *numbers])


def draw(
    rows: Training, settings: Settings, monitor: Monitor, seed: int, least: int = 0
) -> Drawn:
    """Survey the rows, and draw a sample that has the `least` number of them."""
    monitor.begin("initialise")
    layout, survey = settings.layout, take_survey(rows, settings.layout)
    if survey is None:
        raise ValueError(NO_WEIGHT)
    settings.loss.check(survey.y_low.min(), survey.y_high.max())
    check_rows(settings, survey.n_rows)
    affordable, kind = affordable_rows(settings), settings.loss
    while True:
        schedule = plan(settings, survey.n_rows, len(survey.low), least)
        size = schedule.sample
        sample = draw_sample(
            rows, layout, survey, size, seed, kind.takes_rates, kind.has_labels
        )
        if sample.is_whole or 2 * size > affordable or not _is_sparse(sample, survey):
            break
        # A target that few rows carry, such as a rare class, needs more of them.
        least = min(4 * size, affordable)
    if sample.clusters is not None and not sample.clusters.any():
        raise ValueError(
            "groups puts all rows that have weight in one group, so none is left to "
            "test a model on. Pass at least 2 groups, or leave groups at None."
        )
    wild = wild_cells(sample.block.X, layout)
    return Drawn(settings, monitor, seed, rows, survey, sample, schedule, wild)


def prepare(drawn: Drawn) -> Problem:
    """Gaps take their expected values."""
    settings, survey, schedule = drawn.settings, drawn.survey, drawn.schedule
    first = drawn.sample.first(_GAP_ROWS[survey.has_gaps])
    gaps = learn_gaps(first.block.X, first.capped_shares, settings.layout)
    rows, sample = drawn.rows, drawn.sample
    if survey.has_gaps:
        rows, sample = drawn.through(gaps)
    if not sample.is_simple:  # Kish's count will do until there are errors to go by.
        worth = Worth(1 / float(sample.capped_shares**2 @ (1 / sample.counts)))
        sample = replace(sample, worth=worth)

    measured, y_range = sample.first(schedule.moments), survey.y_high - survey.y_low
    loss = settings.loss.null_fit(measured.block.y, measured.capped_shares, y_range)
    if settings.alpha is None:
        loss = loss.smoothed(sample.block.y, sample.counts * sample.expansion)
    filled: dict[str, Any] = vars(drawn) | {"rows": rows, "sample": sample}
    frame = drawn.frame_of(sample)
    return Problem(**filled, frame=frame, loss=loss, gaps=gaps, unfilled=drawn)


def _is_sparse(sample: Sample, survey: Survey) -> bool:
    """Whether y varies, but with the variance of some output in few of these rows."""
    is_varying = survey.y_high > survey.y_low
    y = sample.block.y[:, is_varying] / (survey.y_high - survey.y_low)[is_varying]
    squares = (y - np.median(y, axis=0)) ** 2
    n_rows = squares.sum(axis=0) ** 2 / ((squares**2).sum(axis=0) + 1e-300)
    return bool((n_rows < _TELLING_ROWS).any())
