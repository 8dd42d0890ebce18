"""The stages of a fit, in order.

draw ─ choose the window ─ prepare ─ search ─ all rows ─ conclude
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from .._data.training import Training
from .._inference.fitted import Model
from .._inference.wild import gain_from_fills, ignored
from .conclusion import Fit, concluded
from .faint import finished
from .paper import by_fixed_steps, leaves_choices
from .problem import Drawn, draw, prepare
from .results import as_lines, merged
from .settings import Monitor, Settings
from .stages import searched
from .window import best_window


def fit_rows(
    rows: Training,
    settings: Settings,
    monitor: Monitor,
    seed: int,
    earlier: Model | None,
) -> Fit:
    """Fit from scratch, or with an `earlier` model as the first start."""
    drawn = draw(rows, settings, monitor, seed)
    if settings.windows:
        fit = _with_best_window(drawn)
    else:
        fit = (_best_reading if drawn.has_wild_cells else _fit)(drawn, earlier)
    if monitor.is_watching:
        count, results = fit.model.n_effective, fit.search_results
        monitor.note(f"The rows are worth {count:,.0f} independent ones.")
        for line in as_lines(results) if results else ():
            monitor.note(line)
    return fit


def _with_best_window(drawn: Drawn) -> Fit:
    choice = best_window(drawn.without(drawn.wild) if drawn.has_wild_cells else drawn)
    if choice.search is None or drawn.has_wild_cells:
        again = draw(drawn.rows, choice.settings, drawn.monitor, drawn.seed)
        fit = (_best_reading if again.has_wild_cells else _fit)(again, None)
    else:
        fit = concluded(*finished(choice.search))
    results = merged([fit.search_results or {}, *choice.others])
    return replace(fit, search_results=results)


def _best_reading(drawn: Drawn, earlier: Model | None) -> Fit:
    """Read wild cells as missing: all, those that y seems to ignore, or none."""
    wild, monitor = drawn.wild, drawn.monitor
    readings = {"all": drawn.without(wild), "no": drawn}
    fits = {"all": _fit(readings["all"], earlier)}
    some = ignored(wild, fits["all"].model, drawn.sample.block)
    if some.occur_in(drawn.survey) and not np.array_equal(some.bounds, wild.bounds):
        readings["some"] = drawn.without(some)
    for name, reading in readings.items():
        if not (name in fits or monitor.has_stopped):
            with suppress(ValueError):  # Values that overflow are no signal.
                fits[name] = _fit(reading, earlier)
    losses = {
        name: fit.held_out_loss + gain_from_fills(fit.model, readings[name].sample)
        for name, fit in fits.items()
    }
    best = min(losses, key=losses.__getitem__)
    monitor.note(f"Held-out loss is least with {best} wild cells read as missing.")
    return fits[best]


def _fit(drawn: Drawn, earlier: Model | None) -> Fit:
    problem = prepare(drawn)
    if problem.settings.fixed_step is not None:
        # The default solver settles whatever was left on "auto".
        is_open = leaves_choices(problem.settings)
        pilot = finished(searched(problem, earlier)) if is_open else None
        return by_fixed_steps(problem, earlier, pilot)
    return concluded(*finished(searched(problem, earlier)))
