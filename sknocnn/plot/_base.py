"""What the displays share."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from .._typing import Array

DIVERGING = "RdBu_r"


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
    reach = np.abs(values).max() or 1
    image = ax.imshow(values, cmap=DIVERGING, vmin=-reach, vmax=reach)
    ax.figure.colorbar(image, ax=ax, label=label)
    ax.locator_params(integer=True, min_n_ticks=1)
