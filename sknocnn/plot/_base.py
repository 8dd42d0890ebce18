"""What the displays share."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis, YAxis
from matplotlib.ticker import MaxNLocator

from .._estimators.storage import load_model
from .._inspection.subject import Subject
from .._typing import Array

DIVERGING = "RdBu_r"
_MOST_TICKS = 12
_NOTHING = 1e-6  # Of the variance of the kernels' shares.


class Display:
    ax_: Axes | None
    axes_: Array

    def _panel(self, ax: Axes | None, size: tuple[float, float] = (6.4, 4)) -> Axes:
        if ax is None:
            ax = plt.subplots(figsize=size, layout="constrained")[1]
        self.ax_, self.figure_ = ax, ax.figure
        return ax

    def _grid(
        self, ax: Any, shape: tuple[int, int], cell: tuple[float, float]
    ) -> Array:
        """Panels in a new figure, in the place of one Axes, or as the caller gave."""
        if np.ndim(ax):
            if np.size(ax) != shape[0] * shape[1]:
                raise ValueError(
                    f"Expected {shape[0]} × {shape[1]} axes, got {np.size(ax)}."
                )
            self.ax_, self.axes_ = None, np.reshape(ax, shape)
            self.figure_ = self.axes_[0, 0].figure
            return self.axes_
        frame = self._panel(ax, (1 + cell[0] * shape[1], 0.7 + cell[1] * shape[0]))
        frame.set_axis_off()
        spec = frame.get_subplotspec()
        if spec is None:
            raise ValueError("ax must be a subplot, or an array of axes.")
        self.axes_ = spec.subgridspec(*shape).subplots(squeeze=False)
        return self.axes_


def heat_map(ax: Axes, values: Array, label: str) -> None:
    reach = np.abs(values).max(initial=0) or 1
    image = ax.imshow(values, cmap=DIVERGING, vmin=-reach, vmax=reach)
    ax.figure.colorbar(image, ax=ax, label=label)
    ax.locator_params(integer=True, min_n_ticks=1)


def label_patches(axis: Axis, names: Sequence[str] | None, title: str) -> None:
    """Put ticks on patches 0, 1, …, as many as their names leave room for."""
    axis.set_label_text(title)
    if names is None:
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        return
    room = _MOST_TICKS if isinstance(axis, YAxis) else 30 // (1 + max(map(len, names)))
    step = -(-len(names) // np.clip(room, 2, _MOST_TICKS))
    axis.set_ticks(range(0, len(names), step), names[::step])


def active_kernels(subject: Subject) -> Array:
    """The numbers of the kernels whose share of the prediction varies."""
    model = load_model(subject.estimator._state)
    variances = model.importance[model.order]
    return np.flatnonzero(variances > _NOTHING * variances.sum())


def say_no_kernels(ax: Axes) -> None:
    ax.set_axis_off()
    message = "No kernel contributes: the model is linear."
    ax.text(0.5, 0.5, message, ha="center", va="center", transform=ax.transAxes)


def output_index(subject: Subject, target: Any) -> int:
    if target not in (outputs := subject.outputs):
        known = f"one of {outputs}" if outputs else "None"
        raise ValueError(f"target must be {known} for this model, got {target!r}.")
    return outputs.index(target)


def raw_scale(subject: Subject, target: Any = None) -> str:
    """What the raw prediction is. Two classes have just one, that of the second."""
    classes = list(getattr(subject.estimator, "classes_", ()))
    index = None if target is None else output_index(subject, target)
    if len(classes) == 2:
        if index == 0:
            raise ValueError(
                f"With two classes, the display shows the log odds of {classes[1]}. "
                "Leave target at None."
            )
        return f"log odds of {classes[1]}"
    if classes:
        return "logit" if index is None else f"logit of {target}"
    name = "log " * (subject.loss_name in ("poisson", "gamma")) + "prediction"
    if index is None:
        return name
    is_level = isinstance(subject.outputs[index], float)
    return f"{name} of {'quantile' if is_level else 'target'} {target}"
