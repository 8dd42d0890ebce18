"""What each position in a row does."""

from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes

from .._inspection.subject import count_rows, subject_of, take_rows
from .._typing import Array
from ..inspection import patch_contributions
from ._base import (
    Display,
    active_kernels,
    heat_map,
    label_patches,
    output_index,
    raw_scale,
    say_no_kernels,
)

_ABOVE, _BELOW = "#b2182b", "#2166ac"


class ContributionDisplay(Display):
    """Each patch's contribution to one prediction: bars, or a map for an image.

    Parameters
    ----------
    contributions : ndarray of shape (n_patches,) or (tiles down, tiles across)
        What each patch adds to `baseline`.
    baseline : float
        The raw prediction less all contributions.
    controls : float, default=0
        What the controls add.
    patch_names : list of str, default=None
        Labels for the bars.
    axis_name, raw_name : str, default="patch" and "prediction"
        What the patches run along, and what they add up to.

    Attributes
    ----------
    ax_ : Axes
        The axes.
    figure_ : Figure
        Their figure.
    """

    def __init__(
        self,
        contributions: Array,
        baseline: float,
        *,
        controls: float = 0.0,
        patch_names: list[str] | None = None,
        axis_name: str = "patch",
        raw_name: str = "prediction",
    ) -> None:
        self.contributions, self.baseline = contributions, baseline
        self.controls, self.patch_names = controls, patch_names
        self.axis_name, self.raw_name = axis_name, raw_name

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        *,
        sample: int = 0,
        target: Any = None,
        ax: Axes | None = None,
    ) -> Self:
        """Plot :func:`~sknocnn.inspection.patch_contributions` for one row of X.

        Parameters
        ----------
        estimator : estimator
            The fitted model, or a Pipeline that ends in it.
        X : array-like or list of array-likes
            Rows, as `estimator.predict` takes them.
        sample : int, default=0
            The position of the row to explain.
        target : class label, target index or quantile level, default=None
            The output to explain, if there are several. By default it is the likeliest
            class, or else the last.
        ax : Axes, default=None
            Where to draw.

        Returns
        -------
        ContributionDisplay
            The display.
        """
        subject, n_rows = subject_of(estimator), count_rows(X)
        if not -n_rows <= sample < n_rows:
            raise IndexError(f"sample={sample} is out of range: X has {n_rows} rows.")
        parts = patch_contributions(
            estimator, take_rows(X, np.array([sample % n_rows]))
        )
        patches, controls = parts.patches[0], parts.controls[0].sum(axis=0)
        baseline, names = parts.baseline, subject.names(X)
        if np.ndim(baseline):
            likeliest = np.argmax(baseline + controls + patches.sum(axis=0))
            usual = likeliest if subject.loss_name == "log_loss" else -1
            target = subject.outputs[usual] if target is None else target
            at = output_index(subject, target)
            patches, controls, baseline = patches[:, at], controls[at], baseline[at]
        grid = names.layout.grid
        return cls(
            patches.reshape(grid) if min(grid) > 1 else patches,
            baseline,
            controls=controls,
            patch_names=names.patches,
            axis_name=names.axis,
            raw_name=raw_scale(subject, target),
        ).plot(ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw the display on `ax`, or in a new figure, and return it."""
        ax, values = self._panel(ax), self.contributions
        if values.ndim == 2:
            heat_map(ax, values, "contribution")
            ax.set(xlabel="tile across", ylabel="tile down")
        else:
            ax.bar(
                range(len(values)), values, color=np.where(values > 0, _ABOVE, _BELOW)
            )
            ax.axhline(0, color="0.3", linewidth=0.8)
            ax.set_ylabel("contribution")
            label_patches(ax.xaxis, self.patch_names, self.axis_name)
        raw = self.baseline + self.controls + values.sum()
        start = f"baseline {self.baseline:.4g}"
        if self.controls:
            start += f", controls {self.controls:+.3g}"
        ax.set_title(f"{self.raw_name}: {raw:.4g}\n{start}", fontsize="medium")
        return self


class OutputWeightsDisplay(Display):
    """The output weight of each kernel at each position, and those of its poolings.

    Parameters
    ----------
    output_weights : ndarray of shape (n_patches, n_kernels)
        The weights.
    pooled : dict of ndarray of shape (n_kernels,), default=None
        Further columns, by their names.
    indices : ndarray of shape (n_kernels,), default=None
        The number of each kernel in the model.
    patch_names : list of str, default=None
        Labels for the positions.
    axis_name : str, default="patch"
        What they run along.

    Attributes
    ----------
    ax_ : Axes
        The axes.
    figure_ : Figure
        Their figure.
    """

    def __init__(
        self,
        output_weights: Array,
        *,
        pooled: dict[str, Array] | None = None,
        indices: Array | None = None,
        patch_names: list[str] | None = None,
        axis_name: str = "patch",
    ) -> None:
        self.output_weights, self.pooled, self.indices = output_weights, pooled, indices
        self.patch_names, self.axis_name = patch_names, axis_name

    @classmethod
    def from_estimator(
        cls, estimator: Any, *, target: Any = None, ax: Axes | None = None
    ) -> Self:
        """Plot the weights of the kernels that contribute to a fitted estimator.

        Parameters
        ----------
        estimator : estimator
            The fitted model, or a Pipeline that ends in it.
        target : class label, target index or quantile level, default=None
            The output to show, if there are several; by default, the last.
        ax : Axes, default=None
            Where to draw.

        Returns
        -------
        OutputWeightsDisplay
            The display.
        """
        subject = subject_of(estimator)
        model, names, kept = subject.estimator, subject.names(), active_kernels(subject)
        has_axis = subject.has_output_axis
        target = subject.outputs[-1] if has_axis and target is None else target
        title = raw_scale(subject, target)
        at = (kept, output_index(subject, target)) if has_axis else (kept,)
        pooled = {
            name: getattr(model, f"{name}_weights_")[at]
            for name in ("mean", "max")
            if np.any(getattr(model, f"{name}_weights_", 0))
        }
        is_ragged = names.layout.is_ragged
        display = cls(
            model.output_weights_[:, *at],
            pooled=pooled,
            indices=kept,
            patch_names=["sum"] if is_ragged else names.patches,
            axis_name="pooling" if is_ragged else names.axis,
        ).plot(ax)
        if has_axis and display.ax_ is not None:
            display.ax_.set_title(title)
        return display

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw the display on `ax`, or in a new figure, and return it."""
        ax, pooled = self._panel(ax), self.pooled or {}
        n_patches, n_kernels = self.output_weights.shape
        if not n_kernels:
            say_no_kernels(ax)
            return self
        heat_map(
            ax, np.vstack([self.output_weights, *pooled.values()]).T, "output weight"
        )
        ax.set(ylabel="kernel", aspect="auto")
        if self.indices is not None:
            label_patches(ax.yaxis, list(map(str, self.indices)), "kernel")
        names = self.patch_names or (
            list(map(str, range(n_patches))) if pooled else None
        )
        label_patches(ax.xaxis, names, self.axis_name)
        if pooled:
            ax.axvline(n_patches - 0.5, color="k")
            # The last patches' ticks make room.
            ticks = [int(t) for t in ax.get_xticks() if t <= 0.9 * (n_patches - 1)]
            labels = [label.get_text() for label in ax.get_xticklabels()][: len(ticks)]
            ax.set_xticks(
                [*ticks, *n_patches + np.arange(len(pooled))], [*labels, *pooled]
            )
        return self
