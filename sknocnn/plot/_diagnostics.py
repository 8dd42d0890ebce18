"""How the descent went, and where it ended."""

from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from sklearn.utils.validation import check_is_fitted

from .._estimators.storage import load_model
from .._inference.hessian import hessian_spectrum
from .._typing import Array
from ._base import Display


class ConvergenceDisplay(Display):
    """The loss after each step, on a log scale.

    Parameters
    ----------
    loss_curve : list of float
        The losses.

    Attributes
    ----------
    line_ : Line2D
        The curve.
    ax_ : Axes
        The axes.
    figure_ : Figure
        Their figure.
    """

    def __init__(self, loss_curve: list[float]) -> None:
        self.loss_curve = loss_curve

    @classmethod
    def from_estimator(
        cls, estimator: Any, *, ax: Axes | None = None, **style: Any
    ) -> Self:
        """Plot the loss curve of a fitted estimator.

        Parameters
        ----------
        estimator : NonOverlappingCNNRegressor
            The fitted model.
        ax : Axes, default=None
            Where to draw.
        **style : dict
            Passed to Matplotlib's `plot`.

        Returns
        -------
        ConvergenceDisplay
            The display.
        """
        check_is_fitted(estimator)
        return cls(estimator.loss_curve_).plot(ax, **style)

    def plot(self, ax: Axes | None = None, **style: Any) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : Axes, default=None
            Where to draw.
        **style : dict
            Passed to Matplotlib's `plot`.

        Returns
        -------
        ConvergenceDisplay
            This display.
        """
        ax, losses = self._panel(ax), self.loss_curve
        style = {"marker": "o" if len(losses) < 50 else "", **style}
        (self.line_,) = ax.plot(range(1, len(losses) + 1), losses, **style)
        if max(losses) > 0:
            ax.set_yscale("log", nonpositive="mask")
        ax.set(xlabel="step", ylabel="half the mean squared error")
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
        estimator : NonOverlappingCNNRegressor
            A model fitted with `compute_hessian=True`.
        ax : Axes, default=None
            Where to draw.

        Returns
        -------
        HessianSpectrumDisplay
            The display.
        """
        check_is_fitted(estimator)
        model = load_model(estimator._state)
        if model.hessian is None:
            raise ValueError(
                "There is no Hessian to show: fit with compute_hessian=True."
            )
        return cls(hessian_spectrum(model)).plot(ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : Axes, default=None
            Where to draw.

        Returns
        -------
        HessianSpectrumDisplay
            This display.
        """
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
