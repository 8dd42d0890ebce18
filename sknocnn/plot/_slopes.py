"""Which cells of a row matter, and which way."""

import re
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes

from .._estimators.storage import load_gaps
from .._inspection.names import Names
from .._inspection.subject import subject_of
from .._typing import Array
from ..inspection import mean_slopes
from ._base import DIVERGING, Display, label_patches, output_index, raw_scale

_MOST_POINTS = 12  # Fewer cells are drawn as points, with error bars.
_MOST_DOTS = 600


class SlopeDisplay(Display):
    """The mean slope of the prediction by each cell.

    One channel is a curve with its 95% band. Several are a map of step by channel, per
    standard deviation of each channel, with a dot where the slope is clearly not zero.

    Parameters
    ----------
    slopes, std : ndarray of shape (n_channels, n_steps)
        The slopes, and their standard errors.
    steps, channels : list, default=None
        Labels for each axis. Steps whose labels are numbers are drawn at those.
    axis_name, unit : str, default="step" and "slope"
        What the steps run along, and what is drawn.

    Attributes
    ----------
    ax_ : Axes
        The panel.
    figure_ : Figure
        Its figure.
    """

    def __init__(
        self,
        slopes: Array,
        std: Array,
        *,
        steps: list[Any] | None = None,
        channels: list[str] | None = None,
        axis_name: str = "step",
        unit: str = "slope",
    ) -> None:
        self.slopes, self.std, self.steps, self.channels = slopes, std, steps, channels
        self.axis_name, self.unit = axis_name, unit

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, *, target: Any = None, ax: Axes | None = None
    ) -> Self:
        """Plot :func:`~sknocnn.inspection.mean_slopes`, less covariates and controls.

        Parameters
        ----------
        estimator : estimator
            The fitted model, or a Pipeline that ends in it.
        X : array-like or list of array-likes
            The rows to average over, as `estimator.predict` takes them.
        target : class label, target index or quantile level, default=None
            The output to show, if there are several; by default, the first.
        ax : Axes, default=None
            Where to draw.

        Returns
        -------
        SlopeDisplay
            The display.
        """
        subject, found = subject_of(estimator), mean_slopes(estimator, X)
        names, both = subject.names(X), np.array([found.slopes, found.std])
        if subject.has_output_axis:
            target = subject.outputs[0] if target is None else target
            both = both[..., output_index(subject, target)]
        columns = np.array(list(names.channels.values()))
        both = both.reshape(2, -1)[:, columns]
        unit = f"slope of {raw_scale(subject, target)}"
        if len(columns) > 1:
            variances = load_gaps(subject.estimator._state).moments.variance[columns]
            both *= np.sqrt(variances.mean(axis=1, keepdims=True))
            unit += ",\nper standard deviation"
        both, labels = _arranged(names, both)
        return cls(*both, **labels, unit=unit).plot(ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw the display on `ax`, or in a new figure, and return it."""
        height = 4 if len(self.slopes) == 1 else min(2 + len(self.slopes) / 3, 6)
        panel = self._panel(ax, (7, height))
        (self._curve if len(self.slopes) == 1 else self._map)(panel)
        return self

    def _curve(self, panel: Axes) -> None:
        (slopes,), (margin,) = self.slopes, 1.96 * self.std
        places = _as_numbers(self.steps)
        if places is None:
            places = np.arange(len(slopes))
            label_patches(panel.xaxis, self._step_names, self.axis_name)
        if len(slopes) <= _MOST_POINTS or self.axis_name == "channel":
            panel.errorbar(places, slopes, margin, fmt="o", ms=4, capsize=2)
            panel.margins(x=0.5 / len(slopes))
        else:
            panel.plot(places, slopes)
            panel.fill_between(
                places, slopes - margin, slopes + margin, alpha=0.2, lw=0
            )
        panel.axhline(0, color="0.7", linewidth=0.8, zorder=0)
        panel.set(xlabel=self.axis_name, ylabel=self.unit)

    def _map(self, panel: Axes) -> None:
        reach = np.abs(self.slopes).max() or 1
        style: Any = {"cmap": DIVERGING, "vmin": -reach, "vmax": reach}
        image = panel.imshow(
            self.slopes,
            aspect="auto" if self.channels else "equal",
            interpolation="nearest",
            **style,
        )
        self.figure_.colorbar(image, ax=panel, label=self.unit)
        if self.slopes.size <= _MOST_DOTS:
            down, across = np.nonzero(np.abs(self.slopes) > 1.96 * self.std)
            panel.plot(across, down, "o", ms=3.5, color="k", mec="w", mew=0.5)
        label_patches(panel.xaxis, self._step_names, self.axis_name)
        label_patches(panel.yaxis, self.channels, "")

    @property
    def _step_names(self) -> list[str] | None:
        return self.steps and list(map(str, self.steps))


def _arranged(names: Names, both: Array) -> tuple[Array, dict[str, Any]]:
    """The slopes and their errors as they are drawn, and the labels for that."""
    layout, channels = names.layout, list(names.channels)
    if layout.is_ragged:
        return both.swapaxes(1, 2), {"steps": channels, "axis_name": "channel"}
    if len(channels) > 1 and layout.is_table and layout.image[2] == 1:
        steps = names.patches if both.shape[2] == layout.n_patches else None
        return both, {"steps": steps, "channels": channels, "axis_name": names.axis}
    if layout.image[0] > 1:  # An image, with its channels side by side.
        pictures = both.reshape(2, len(channels), *layout.image[:2]).swapaxes(1, 2)
        return pictures.reshape(2, layout.image[0], -1), {"axis_name": ""}
    if not layout.is_table:
        return both, {"channels": channels}
    labels = names.labels and names.labels[: both.shape[2]]
    title = next(filter(None, names.levels), "column")
    return both, {"steps": labels, "axis_name": str(title)}


def _as_numbers(labels: list[Any] | None) -> Array | None:
    """If each holds one number, such as "850" or "nm_850", and they run one way."""
    found = [re.findall(r"\d+\.?\d*", str(label)) for label in labels or ()]
    if len(found) <= _MOST_POINTS or any(len(each) != 1 for each in found):
        return None
    numbers = np.array(found, float)[:, 0]
    return numbers if abs(np.sign(np.diff(numbers)).sum()) == len(found) - 1 else None
