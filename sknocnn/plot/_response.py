"""What each variable does to the prediction."""

from typing import Any, Self

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from sklearn.utils import Bunch

from .._estimators.storage import load_model
from .._inspection.subject import Subject, subject_of
from .._typing import Array
from ..inspection import response_curve
from ._base import DIVERGING, Display, label_patches, output_index, raw_scale

_MOST_VARIABLES = 6
_MOST_IN_A_LEGEND, _ORDERED = 10, "viridis"  # More curves take colours in order.
_MOST_IN_A_ROW = 3
_MOST_POINTS = 10  # Fewer values are drawn as points, with error bars.
_TIED = 100  # A variance inflation factor.
_RUG_TICKS = 200


class ResponseDisplay(Display):
    """Each variable's effect with its 95% band, and its parts by patch.

    The rug marks quantiles of the data. The surface shows which lags, hours or bands
    the effect comes from: each of its columns adds up to the curve above it.

    Parameters
    ----------
    curves : list of Bunch
        Results of :func:`~sknocnn.inspection.response_curve`.
    surface : bool, default=False
        Whether to draw the surface beneath each curve.
    class_names : list of str, default=None
        Labels for the last axis of curves that have one for the class or target.
    patch_names : list of str, default=None
        Labels for the patches.
    axis_name, raw_name : str, default="patch" and "prediction"
        What the patches run along, and what the variables change.

    Attributes
    ----------
    axes_ : ndarray of Axes
        The panels; with surfaces, curves are in the first row and those in the second.
    ax_ : Axes or None
        The Axes whose place the panels took; None if an array of axes was given.
    figure_ : Figure
        Their figure.
    """

    def __init__(
        self,
        curves: list[Bunch],
        *,
        surface: bool = False,
        class_names: list[str] | None = None,
        patch_names: list[str] | None = None,
        axis_name: str = "patch",
        raw_name: str = "prediction",
    ) -> None:
        self.curves, self.surface, self.class_names = curves, surface, class_names
        self.patch_names, self.axis_name = patch_names, axis_name
        self.raw_name = raw_name

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        variables: Any = None,
        *,
        surface: bool | None = None,
        target: Any = None,
        ax: Any = None,
    ) -> Self:
        """Plot :func:`~sknocnn.inspection.response_curve` for some variables.

        Parameters
        ----------
        estimator : estimator
            The fitted model, or a Pipeline that ends in it.
        X : array-like or list of array-likes
            The rows to average over, as `estimator.predict` takes them.
        variables : str, int or list of them, default=None
            Names, or positions within the patch. By default, those that the kernels
            read; of more than six, the six most important.
        surface : bool, default=None
            Whether to draw each effect by patch too. By default it is drawn if rows
            have several positions, and each panel has one curve.
        target : class label, target index or quantile level, default=None
            The output to show, if there are several; by default, all.
        ax : Axes or array of Axes, default=None
            Where to draw. One Axes is divided into panels.

        Returns
        -------
        ResponseDisplay
            The display.
        """
        subject = subject_of(estimator)
        names, raw_name = subject.names(X), raw_scale(subject, target)
        if variables is None:
            importances = subject.summary.importances
            sizes = np.array([importances[v.columns].sum() for v in names.variables])
            chosen = np.sort(np.argsort(-sizes, kind="stable")[:_MOST_VARIABLES])
            variables = [names.variables[index].name for index in chosen]
        elif np.isscalar(variables) or isinstance(variables, tuple):
            variables = [variables]
        if not len(variables):
            raise ValueError("variables is empty. Name at least one, or pass None.")
        if any(map(names.is_unnamed, variables)) and _are_tied(subject):
            raise ValueError(
                "The entries of a patch never vary apart in these data, as in a "
                "spectrum, so a curve for one of them would describe rows that cannot "
                "occur. Use SlopeDisplay to see which columns matter, and which way."
            )
        curves = [response_curve(estimator, X, variable) for variable in variables]

        class_names = None
        if curves[0].effect.ndim > 1 and target is None:
            class_names = list(map(str, subject.outputs))
        elif curves[0].effect.ndim > 1:
            for curve in curves:
                for key in ("effect", "std", "by_patch"):
                    curve[key] = curve[key][..., output_index(subject, target)]
        if surface is None:
            has_room = not np.ndim(ax) or np.size(ax) == 2 * len(curves)
            surface = names.layout.n_patches > 1 and not class_names and has_room
        return cls(
            curves,
            surface=surface,
            class_names=class_names,
            patch_names=names.patches,
            axis_name=names.axis,
            raw_name=raw_name,
        ).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the display on `ax`, or in a new figure, and return it."""
        count = len(self.curves)
        if self.surface and self.curves[0].effect.ndim > 1:
            raise ValueError(
                "A surface shows one class or target. Name it with target."
            )
        n_rows = -(-count // _MOST_IN_A_ROW)
        shape = (2, count) if self.surface else (n_rows, -(-count // n_rows))
        if np.ndim(ax) and not self.surface and np.size(ax) >= count:
            shape = (1, np.size(ax))
        panels = self._grid(ax, shape, (2.2 + 2.6 / shape[1], 2.5))
        for panel, curve in zip(panels.flat, self.curves, strict=False):
            self._curve(panel, curve)
            if not np.ndim(ax) and panel is not panels[0, 0]:
                panel.sharey(panels[0, 0])
        for panel in panels[: 1 if self.surface else None, 0]:
            panel.set_ylabel(f"change in {self.raw_name}")
        if self.class_names and len(self.class_names) <= _MOST_IN_A_LEGEND:
            beside = panels[0, min(count, shape[1]) - 1]
            beside.legend(loc="upper left", bbox_to_anchor=(1, 1))
        elif self.class_names:
            self._colour_key(panels, self.class_names)
        if self.surface:
            self._surfaces(panels)
        else:
            for panel in panels.flat[count:]:
                panel.set_axis_off()
        return self

    def _colour_key(self, panels: Array, names: list[str]) -> None:
        colours = ScalarMappable(Normalize(0, len(names) - 1), _ORDERED)
        bar = self.figure_.colorbar(colours, ax=panels.ravel().tolist())
        label_patches(bar.ax.yaxis, names, "")

    def _curve(self, panel: Axes, curve: Bunch) -> None:
        values = curve["values"]
        effects, margins = (
            np.reshape(part, (len(values), -1)).T
            for part in (curve.effect, 1.96 * curve.std)
        )
        labels = self.class_names or [""] * len(effects)
        if len(effects) > _MOST_IN_A_LEGEND:
            panel.set_prop_cycle(
                color=colormaps[_ORDERED](np.linspace(0, 1, len(effects)))
            )
        for effect, margin, label in zip(effects, margins, labels, strict=True):
            if len(values) <= _MOST_POINTS:
                panel.errorbar(values, effect, margin, fmt="o:", ms=4, label=label)
                continue
            (line,) = panel.plot(values, effect, label=label)
            band = values, effect - margin, effect + margin
            panel.fill_between(*band, color=line.get_color(), alpha=0.2, linewidth=0)
        panel.axhline(0, color="0.7", linewidth=0.8, zorder=0)
        if len(curve.observed):
            levels = (np.arange(_RUG_TICKS) + 0.5) / _RUG_TICKS
            rug = np.quantile(curve.observed, levels, method="nearest")
            rug = rug[(values.min() <= rug) & (rug <= values.max())]
            foot = panel.get_xaxis_transform()
            panel.vlines(rug, 0, 0.04, "k", transform=foot, linewidth=0.5, alpha=0.4)
        panel.margins(y=0.1)
        panel.set_xlabel(curve.name)

    def _surfaces(self, panels: Any) -> None:
        reach = max(np.abs(curve.by_patch).max() for curve in self.curves) or 1
        for (above, panel), curve in zip(panels.T, self.curves, strict=True):
            order = np.argsort(curve["values"])
            surface = curve.by_patch[order].T
            mesh = panel.pcolormesh(
                _edges(curve["values"][order]),
                np.arange(len(surface) + 1) - 0.5,
                surface,
                cmap=DIVERGING,
                vmin=-reach,
                vmax=reach,
            )
            limits = panel.get_xlim()
            panel.sharex(above)
            panel.set(xlabel=curve.name, xlim=limits)
            above.set_xlabel("")
            title = self.axis_name if panel is panels[1, 0] else ""
            label_patches(panel.yaxis, self.patch_names, title)
        label = f"change, by {self.axis_name}"
        self.figure_.colorbar(mesh, ax=panels[1, -1], label=label)


def _are_tied(subject: Subject) -> bool:
    """Whether the rest of its patch explains nearly all of a typical entry."""
    frame = load_model(subject.estimator._state).network.frame
    inflations = (frame.loadings**2).sum(axis=0) * (frame.basis**2).sum(axis=1)
    return bool(np.median(inflations) > _TIED)


def _edges(values: Any) -> Any:
    steps = np.diff(values) if len(values) > 1 else np.ones(1)
    inner = (values[1:] + values[:-1]) / 2
    return np.r_[values[0] - steps[0] / 2, inner, values[-1] + steps[-1] / 2]
