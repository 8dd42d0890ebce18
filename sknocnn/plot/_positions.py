"""What each position in a row does."""

from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from sklearn.utils.validation import check_is_fitted

from .._estimators.attributes import user_formula
from .._estimators.input import query_rows
from .._typing import Array
from ._base import Display, heat_map

_ABOVE, _BELOW = "#b2182b", "#2166ac"


class ContributionDisplay(Display):
    """Each patch's contribution to one prediction: bars, or a map for an image.

    Parameters
    ----------
    contributions : ndarray of shape (n_patches,) or (tiles down, tiles across)
        What each patch adds to `baseline`.
    baseline : float
        The prediction less the sum of the contributions.

    Attributes
    ----------
    ax_ : Axes
        The axes.
    figure_ : Figure
        Their figure.
    """

    def __init__(self, contributions: Array, baseline: float) -> None:
        self.contributions, self.baseline = contributions, baseline

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, *, sample: int = 0, ax: Axes | None = None
    ) -> Self:
        """Plot the contributions to the prediction for one row of X.

        Parameters
        ----------
        estimator : NonOverlappingCNNRegressor
            The fitted model.
        X : array-like of shape (n_samples, n_features)
            With several rows, each patch is shown against its own mean over X, and the
            baseline is the mean prediction. With one row, it is the intercept.
        sample : int, default=0
            The position of the row to explain.
        ax : Axes, default=None
            Where to draw.

        Returns
        -------
        ContributionDisplay
            The display.
        """
        check_is_fitted(estimator)
        formula = user_formula(estimator)
        layout, weights = formula.layout, formula.weights.output_weights[..., 0]

        def patch_shares(X: Array) -> Array:
            hidden = formula.hidden(X)[0].reshape(-1, len(X), layout.n_patches)
            slopes = layout.extract(X * estimator.linear_coef_).values.sum(axis=1)
            return np.einsum("jni,ij->ni", hidden, weights) + slopes.reshape(len(X), -1)

        rows = query_rows(estimator, X)
        shares = np.asarray(rows.concatenate(patch_shares, layout.n_patches))
        usual = shares.mean(axis=0) * (len(shares) > 1)
        contributions, grid = shares[sample] - usual, layout.grid
        if min(grid) > 1:
            contributions = contributions.reshape(grid)
        return cls(contributions, estimator.intercept_ + usual.sum()).plot(ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : Axes, default=None
            Where to draw.

        Returns
        -------
        ContributionDisplay
            This display.
        """
        ax, values = self._panel(ax), self.contributions
        if values.ndim == 2:
            heat_map(ax, values, "contribution")
            ax.set(xlabel="tile across", ylabel="tile down")
        else:
            ax.bar(
                range(len(values)), values, color=np.where(values > 0, _ABOVE, _BELOW)
            )
            ax.axhline(0, color="0.3", linewidth=0.8)
            ax.set(xlabel="patch", ylabel="contribution")
            ax.locator_params(axis="x", integer=True)
        prediction = self.baseline + values.sum()
        ax.set_title(
            f"prediction {prediction:.4g}, from a baseline of {self.baseline:.4g}"
        )
        return self


class OutputWeightsDisplay(Display):
    """The output weight of each kernel at each position.

    Parameters
    ----------
    output_weights : ndarray of shape (n_patches, n_kernels)
        The weights.

    Attributes
    ----------
    ax_ : Axes
        The axes.
    figure_ : Figure
        Their figure.
    """

    def __init__(self, output_weights: Array) -> None:
        self.output_weights = output_weights

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Axes | None = None) -> Self:
        """Plot the output weights of a fitted estimator.

        Parameters
        ----------
        estimator : NonOverlappingCNNRegressor
            The fitted model.
        ax : Axes, default=None
            Where to draw.

        Returns
        -------
        OutputWeightsDisplay
            The display.
        """
        check_is_fitted(estimator)
        return cls(estimator.output_weights_).plot(ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : Axes, default=None
            Where to draw.

        Returns
        -------
        OutputWeightsDisplay
            This display.
        """
        ax = self._panel(ax)
        heat_map(ax, self.output_weights.T, "output weight")
        ax.set(xlabel="patch", ylabel="kernel", aspect="auto")
        return self
