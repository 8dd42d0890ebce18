"""Everything that a fit learns of the data before it tries a model."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .._data.dependence import Suspects
from .._data.gaps import GapFiller, learn_gaps
from .._data.layout import Layout
from .._data.rows import ArrayRows
from .._data.sample import Sample
from .._data.sampling import draw_sample
from .._data.survey import Survey, take_survey
from .._data.training import Step, Training
from .._model.frame import Frame
from .._model.losses import Loss
from .._model.whitening import measure_frame
from .._optim.objective import PassingRows
from .._typing import Array
from .limits import for_rows, most_held_rows
from .results import Results
from .settings import Monitor, Settings

_SAMPLE_VALUES = 6_000_000
_AMPLE = 4
_GAP_ROWS = 600, 3000  # To learn the moments from, without gaps and with them.
_HELD_SAMPLES = 3
_TELLING_ROWS = 30
_ROWS_A_DIRECTION = 6
NO_WEIGHT = (
    "All sample weights are zero, so there is nothing to fit. Give at least one row a "
    "positive sample_weight."
)


class Drawn(NamedTuple):
    """What the first two passes give."""

    settings: Settings  # Within the limits for so many rows.
    rows: Training
    survey: Survey
    sample: Sample
    n_search_rows: int
    n_moment_rows: int


@dataclass(frozen=True)
class Problem:
    settings: Settings
    monitor: Monitor
    seed: int
    rows: Training  # With no gap.
    survey: Survey
    sample: Sample
    n_search_rows: int
    n_moment_rows: int
    frame: Frame
    loss: Loss
    gaps: GapFiller
    unfilled: Array  # The first rows of the sample, with any gaps that they had.
    results: Results
    suspects: Suspects | None = None  # Until the pilot has looked.

    @property
    def n_effective(self) -> float:
        return self.sample.total_worth.n_effective

    def all_rows(self, dtype: Any) -> PassingRows:
        rows, n_rows, weight = self.rows, self.survey.n_rows, self.survey.weight
        if self.sample.is_whole:
            rows, n_rows = Training(ArrayRows(self.sample.block)), len(self.sample)
            weight = self.sample.block.weights().sum()
        context = self.frame, self.loss, weight, n_rows, self.n_effective
        return PassingRows(rows, *context, dtype)

    def generator(self, *purpose: int) -> np.random.Generator:
        """A stream for each purpose, so that no decision sways another's draws."""
        return np.random.default_rng([self.seed, *purpose])


def draw(
    rows: Training,
    settings: Settings,
    monitor: Monitor,
    seed: int,
    n_moment_rows: int = 0,
) -> Drawn:
    monitor.begin("initialise")
    layout, survey = settings.layout, take_survey(rows, settings.layout)
    if survey is None:
        raise ValueError(NO_WEIGHT)
    settings.loss.check(survey.y_low.min(), survey.y_high.max())
    settings = for_rows(settings, survey.n_rows, monitor)
    affordable = _affordable(layout)
    # The start improves with more data, but stays a small part of the cost.
    n_rows, least = survey.n_rows, settings.search_rows
    growing = min(n_rows // 3, max(6500, int(30 * n_rows**0.5)), affordable // 2)
    n_moment_rows = max(n_moment_rows or growing, least)
    # A slope for each column is judged on the sample too.
    n_slopes = len(survey.low) * ("columns" in settings.required | settings.optional)
    # Where rows are long, further passes cost less than whitening more of them.
    size = max(min(6 * least, affordable), min(3 * least, _AMPLE * affordable))
    size = max(size, n_moment_rows, 3 * n_slopes)
    size = min(size, most_held_rows(settings))

    sample = draw_sample(rows, layout, survey, size, seed, settings.loss.takes_rates)
    # A target that few rows carry, such as a rare class, needs more of them.
    while not sample.is_whole and 2 * size < affordable and _is_sparse(sample, survey):
        size = least = n_moment_rows = min(4 * size, affordable)
        sample = draw_sample(
            rows, layout, survey, size, seed, settings.loss.takes_rates
        )
    if sample.clusters is not None and not sample.clusters.any():
        raise ValueError(
            "groups puts all rows that have weight in one group, so none is left to "
            "test a model on. Pass at least 2 groups, or leave groups at None."
        )
    return Drawn(settings, rows, survey, sample, least, n_moment_rows)


def prepare(
    drawn: Drawn, monitor: Monitor, seed: int, fill: Step | None = None
) -> Problem:
    """Gaps take their expected values, unless there is another way to `fill` them."""
    settings, rows, survey, sample, n_search_rows, n_moment_rows = drawn
    layout = settings.layout
    first = sample.first(_GAP_ROWS[survey.has_gaps])
    gaps = learn_gaps(first.block.X, first.capped_shares, layout)
    y, fill = sample.first(n_moment_rows).block.y, fill or gaps
    if survey.has_gaps:
        rows, sample = rows.then(fill), replace(sample, block=fill(sample.block))
        if not sample.is_whole and survey.n_rows < _HELD_SAMPLES * _affordable(layout):
            # Filling costs far more than a pass.
            rows = Training(ArrayRows(rows.collected()))

    measured = sample.first(n_moment_rows)
    shares, y_range = (
        measured.capped_shares,
        float(np.max(survey.y_high - survey.y_low)),
    )
    loss = settings.loss.null_fit(y, shares, y_range)
    if settings.alpha is None:
        loss = loss.smoothed(
            sample.block.y, sample.counts * sample.n_distinct / len(sample)
        )
    n_supported = len(sample) * len(loss.contrasts) // _ROWS_A_DIRECTION + 1
    frame = measure_frame(
        measured.block._replace(weight=shares), layout, survey, n_supported
    )
    return Problem(
        settings,
        monitor,
        seed,
        rows,
        survey,
        sample,
        n_search_rows,
        n_moment_rows,
        frame,
        loss,
        gaps,
        first.block.X,
        Results(),
    )


def _affordable(layout: Layout) -> int:
    return _SAMPLE_VALUES // (layout.n_patches * layout.patch_size)


def _is_sparse(sample: Sample, survey: Survey) -> bool:
    """Whether y varies, but with the variance of some output in few of these rows."""
    is_varying = survey.y_high > survey.y_low
    y = sample.block.y[:, is_varying] / (survey.y_high - survey.y_low)[is_varying]
    squares = (y - np.median(y, axis=0)) ** 2
    n_rows = squares.sum(axis=0) ** 2 / ((squares**2).sum(axis=0) + 1e-300)
    return bool((n_rows < _TELLING_ROWS).any())
