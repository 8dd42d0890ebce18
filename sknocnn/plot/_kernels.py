"""What the kernels are."""

from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from .._estimators.storage import load_model
from .._inspection.subject import subject_of
from .._typing import Array
from ..metrics import match_kernels
from ._base import DIVERGING, Display, active_kernels, label_patches, say_no_kernels

_MOST_NAMES = 16


class KernelDisplay(Display):
    """The kernels with their uncertainty, beside the true ones if those are known.

    A 1-D kernel is drawn with 95% intervals, and with a hollow marker where the data
    do not identify the entry. A 2-D kernel is an image, its channels side by side,
    above an image of its standard errors that is grey where they are infinite. A kernel
    over several steps and channels is such a map of step by channel.

    Spare kernels share their work, so that none is determined alone. To read such a
    model, use :class:`ResponseDisplay`.

    Parameters
    ----------
    coef, coef_std : ndarray of shape (n_kernels, patch_size)
        The kernels, and their standard errors.
    true_coef : ndarray of shape (n_kernels, patch_size), default=None
        The true kernel for each row of `coef`; NaN where there is none.
    image_shape : (height, width, channels), default=None
        Draws the kernels as images. Entries past it, the covariates, are left out.
    entry_names : list of str, default=None
        Labels for the entries of a 1-D kernel, or for the channels of a map.
    indices : ndarray of shape (n_kernels,), default=None
        The number of each kernel in the model.
    unit : str, default="weight"
        The label of the weights' axis.

    Attributes
    ----------
    axes_ : ndarray of Axes
        The panels.
    ax_ : Axes or None
        The Axes whose place the panels took; None if an array of axes was given.
    figure_ : Figure
        Their figure.
    """

    def __init__(
        self,
        coef: Array,
        coef_std: Array,
        *,
        true_coef: Array | None = None,
        image_shape: tuple[int, int, int] | None = None,
        entry_names: list[str] | None = None,
        indices: Array | None = None,
        unit: str = "weight",
    ) -> None:
        self.coef, self.coef_std, self.true_coef = coef, coef_std, true_coef
        self.image_shape, self.entry_names = image_shape, entry_names
        self.indices = np.arange(len(coef)) if indices is None else indices
        self.unit = unit

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        *,
        true_coef: ArrayLike | None = None,
        entry_names: list[str] | None = None,
        standardize: bool = False,
        ax: Any = None,
    ) -> Self:
        """Plot the kernels of a fitted estimator, if they contribute to it.

        Parameters
        ----------
        estimator : estimator
            The fitted model, or a Pipeline that ends in it.
        true_coef : array-like of shape (n_true, patch_size), default=None
            The true kernels, in any order.
        entry_names : list of str, default=None
            Labels for the entries of a 1-D kernel; by default, from the columns' names.
        standardize : bool, default=False
            Whether to show weights per standard deviation of each entry in training.
        ax : Axes or array of Axes, default=None
            Where to draw. One Axes is divided into panels.

        Returns
        -------
        KernelDisplay
            The display.
        """
        subject = subject_of(estimator)
        estimator = subject.estimator
        names = subject.names()
        kept = active_kernels(subject)
        coef, layout, matched = estimator.coef_[kept], names.layout, None
        spreads: Array | float = 1.0
        if standardize:
            loadings = load_model(estimator._state).network.frame.loadings
            spreads = np.linalg.norm(loadings, axis=0)
        if true_coef is not None and len(kept):
            truth = np.asarray(true_coef, dtype=float)
            index, _ = match_kernels(truth, coef)
            matched = np.full_like(coef, np.nan)
            matched[index[index < len(coef)]] = truth[index < len(coef)] * spreads
        is_map = layout.tile[0] == 1 < min(layout.tile[1], layout.image[2])
        is_image = is_map or (min(layout.tile) > 1 and names.entries is None)
        if entry_names is None:
            entry_names = list(names.channels) if is_map else names.entries
        errors = estimator.coef_std_[kept]
        return cls(
            coef * spreads,
            errors * np.where(np.isinf(errors), 1, spreads),
            true_coef=matched,
            image_shape=(*layout.tile, layout.image[2]) if is_image else None,
            entry_names=entry_names,
            indices=kept,
            unit="weight per standard deviation" if standardize else "weight",
        ).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the display on `ax`, or in a new figure, and return it."""
        if not len(self.coef):
            panels = self._grid(ax, (1, max(np.size(ax), 1)), (5, 1))
            for panel in panels.flat:
                panel.set_axis_off()
            say_no_kernels(panels[0, 0])
            return self
        if self.image_shape is not None:
            self._images(ax, self.image_shape)
            return self
        count = len(self.coef)
        n_rows = -(-count // 4)
        shape = (n_rows, -(-count // n_rows))
        if np.ndim(ax) and np.size(ax) >= count:
            shape = (1, np.size(ax))
        panels = self._grid(ax, shape, (2.5 + 2.5 / shape[1], 2.7)).ravel()
        for index, panel in enumerate(panels[:count]):
            self._profile(panel, index)
        for panel in panels[count:]:
            panel.set_axis_off()
        panels[0].set_ylabel(self.unit)
        keys: dict[str, Any] = {}
        for panel in panels[:count]:
            handles, labels = panel.get_legend_handles_labels()
            keys |= dict(zip(labels, handles, strict=True))
        beside = panels[min(count, shape[1]) - 1]
        beside.legend(keys.values(), keys, loc="upper left", bbox_to_anchor=(1, 1))
        return self

    def _profile(self, panel: Axes, index: int) -> None:
        kernel, margin = self.coef[index], 1.96 * self.coef_std[index]
        entries, known = np.arange(len(kernel)), np.isfinite(margin)
        panel.axhline(0, color="0.8", linewidth=0.8)
        if known.any():
            points = entries[known], kernel[known], margin[known]
            panel.errorbar(*points, fmt="o", ms=4, capsize=2, label="fit, 95% interval")
        if not known.all():
            free = entries[~known], kernel[~known]
            panel.plot(*free, "o", color="0.4", mfc="none", label="not identified")
        if self.true_coef is not None:
            panel.plot(self.true_coef[index], "x", color="C3", ms=8, label="truth")
        panel.set_title(f"kernel {self.indices[index]}")
        if self.entry_names is None:
            panel.set_xlabel("entry of the patch")
            panel.locator_params(axis="x", integer=True)
        else:
            shown = slice(None, None, -(-len(entries) // _MOST_NAMES))
            names = self.entry_names[shown]
            is_crowded = len(names) * (1 + max(map(len, names))) > 36
            slant: Any = {"rotation": 40, "ha": "right"} if is_crowded else {}
            panel.set_xticks(entries[shown], names, **slant)
            panel.set_xlim(-0.5, len(entries) - 0.5)

    def _images(self, ax: Any, shape: tuple[int, int, int]) -> None:
        height, width, channels = shape

        is_map = height == 1

        def pictures(rows: Array) -> Array:
            tiles = rows[:, : height * width * channels].reshape(-1, *shape)
            lines = channels if is_map else height
            return np.ma.masked_invalid(
                tiles.swapaxes(2, 3).reshape(len(rows), lines, -1)
            )

        layers = {"fit": pictures(self.coef)}
        if self.true_coef is not None:
            layers["truth"] = pictures(self.true_coef)
        reach = max(np.abs(layer).max() for layer in layers.values())
        errors = layers["standard error"] = pictures(self.coef_std)
        if is_map:  # Maps are wide, so each kernel gets a row.
            cell = 3.5, 0.5 + 0.15 * min(channels, _MOST_NAMES)
            panels = self._grid(ax, (len(self.coef), len(layers)), cell).T
        else:
            cell = 1.4 * min(width * channels / height, 3), 1.5
            panels = self._grid(ax, (len(layers), len(self.coef)), cell)
        for row, (name, layer) in zip(panels, layers.items(), strict=True):
            style = {"cmap": DIVERGING, "vmin": -reach, "vmax": reach}
            if layer is errors:
                style = {
                    "cmap": "viridis",
                    "vmin": 0,
                    "vmax": np.ma.filled(layer, 0).max() or 1,
                }
            for panel, picture in zip(row, layer, strict=True):
                image = panel.imshow(
                    picture, aspect="auto" if is_map else None, **style
                )
                panel.set(xticks=[], yticks=[], facecolor="0.7")
                edges = np.arange(width, picture.shape[1], width) - 0.5
                panel.vlines(edges, -0.5, height - 0.5, "k")
            (row[0].set_title if is_map else row[0].set_ylabel)(name)
            self.figure_.colorbar(
                image, ax=row, shrink=0.8, aspect=10 * (1 + is_map * len(row) // 2)
            )
            if is_map:
                label_patches(row[-1].xaxis, None, "step")
        for index, panel in zip(self.indices, panels[0], strict=True):
            if is_map:
                label_patches(panel.yaxis, self.entry_names, f"kernel {index}")
            else:
                panel.set_title(f"kernel {index}")
