"""How the descent went, and where it ended."""

from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes

from .._estimators.storage import load_model
from .._inference.hessian import hessian_spectrum
from .._inspection.subject import subject_of
from .._typing import Array
from ._base import Display

_SQUARED = "half the mean squared error"


class ConvergenceDisplay(Display):
    """The loss after each step, on a log scale.

    Parameters
    ----------
    loss_curve : list of float
        The losses.
    loss_name : str, default="half the mean squared error"
        The label of their axis.

    Attributes
    ----------
    line_ : Line2D
        The curve.
    ax_ : Axes
        The axes.
    figure_ : Figure
        Their figure.
    """

    def __init__(self, loss_curve: list[float], *, loss_name: str = _SQUARED) -> None:
        self.loss_curve, self.loss_name = loss_curve, loss_name

    @classmethod
    def from_estimator(
        cls, estimator: Any, *, ax: Axes | None = None, **style: Any
    ) -> Self:
        """Plot the loss curve of a fitted estimator.

        Parameters
        ----------
        estimator : estimator
            The fitted model, or a Pipeline that ends in it.
        ax : Axes, default=None
            Where to draw.
        **style : dict
            Passed to Matplotlib's `plot`.

        Returns
        -------
        ConvergenceDisplay
            The display.
        """
        subject = subject_of(estimator)
        name = _SQUARED
        if subject.loss_name != "squared_error":
            name = f"half the mean deviance ({subject.loss_name.replace('_', ' ')})"
        return cls(subject.estimator.loss_curve_, loss_name=name).plot(ax, **style)

    def plot(self, ax: Axes | None = None, **style: Any) -> Self:
        """Draw the display, with `style` for Matplotlib's `plot`, and return it."""
        ax, losses = self._panel(ax), self.loss_curve
        style = {"marker": "o" if len(losses) < 50 else "", **style}
        (self.line_,) = ax.plot(range(1, len(losses) + 1), losses, **style)
        if max(losses, default=0) > 0:
            ax.set_yscale("log", nonpositive="mask")
        ax.set(xlabel="step", ylabel=self.loss_name)
        ax.locator_params(axis="x", integer=True)
        return self


class HessianSpectrumDisplay(Display):
    """The eigenvalues of the Hessian whose smallest is `hessian_min_eig_`.

    Sizes are on a log scale. Those that are negative, or zero to rounding, are marked.

    Parameters
    ----------
    eigenvalues : ndarray
        In rising order.

    Attributes
    ----------
    ax_ : Axes
        The axes.
    figure_ : Figure
        Their figure.
    """

    def __init__(self, eigenvalues: Array) -> None:
        self.eigenvalues = eigenvalues

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Axes | None = None) -> Self:
        """Plot the spectrum at the kernels of a fitted estimator.

        Parameters
        ----------
        estimator : estimator
            A model fitted with `compute_hessian=True`, or a Pipeline that ends in it.
        ax : Axes, default=None
            Where to draw.

        Returns
        -------
        HessianSpectrumDisplay
            The display.
        """
        model = load_model(subject_of(estimator).estimator._state)
        if not model.network.n_kernels:
            raise ValueError("There is no Hessian to show: the model has no kernels.")
        if model.hessian is None or not np.isfinite(model.hessian).all():
            raise ValueError(
                "There is no Hessian to show: fit with compute_hessian=True, a loss "
                "other than the quantile loss, and at most 2,500 kernel entries."
            )
        return cls(hessian_spectrum(model)).plot(ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw the display on `ax`, or in a new figure, and return it."""
        ax, values = self._panel(ax), self.eigenvalues
        rounding = 1e-14 * np.abs(values).max() + 1e-300
        for label, marker, colour, shown in (
            ("positive", "o", "C0", values > rounding),
            ("zero to rounding", "x", "0.4", np.abs(values) <= rounding),
            ("negative", "v", "C3", values < -rounding),
        ):
            if shown.any():
                sizes = np.maximum(np.abs(values[shown]), rounding)
                ax.semilogy(
                    np.flatnonzero(shown), sizes, marker, color=colour, label=label
                )
        ax.set(xlabel="rank", ylabel="size of eigenvalue")
        ax.set_title(f"smallest eigenvalue {values[0]:.3g}")
        ax.locator_params(axis="x", integer=True)
        ax.legend()
        return self
