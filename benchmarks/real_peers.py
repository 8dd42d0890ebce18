"""What a practitioner would try on each kind of data, for `real_data.py` to score.

The kind of X and the loss choose the peers, never a set's name. All tuning happens
within the training rows.
"""

from functools import cache

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin, TransformerMixin, clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.cross_decomposition import PLSRegression
from sklearn.ensemble import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from sklearn.impute import SimpleImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import PoissonRegressor, RidgeClassifierCV, RidgeCV
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.multioutput import MultiOutputRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, SplineTransformer, StandardScaler
from sklearn.svm import SVC, SVR

ALPHAS = np.logspace(-6, 5, 34)


def search(model, grid, n_folds=3):
    return GridSearchCV(model, grid, cv=KFold(n_folds, shuffle=True, random_state=0))


def scaled(model):
    return make_pipeline(StandardScaler(), model)


def both_scaled(model):
    return TransformedTargetRegressor(scaled(model), transformer=StandardScaler())


def after(function, model, **arguments):
    return make_pipeline(FunctionTransformer(function, kw_args=arguments), model)


def as_steps(X, n_channels):
    """Rows as (steps, channels), whatever form they came in."""
    return X if isinstance(X, list) else X.reshape(len(X), -1, n_channels)


def flattened(X):
    return X.reshape(len(X), -1)


def doublings(limit):
    """1, 2, 4... below the limit."""
    return [2**power for power in range((limit - 1).bit_length())]


def summaries(X, n_channels):
    """Each channel's sum, mean, spread and extremes, and the row's length."""
    statistics = (np.sum, np.mean, np.std, np.min, np.max)
    return np.array(
        [
            np.concatenate([*(f(row, axis=0) for f in statistics), [len(row)]])
            for row in as_steps(X, n_channels)
        ]
    )


def window_peaks(X, n_channels):
    """Each channel's greatest and least mean over 1, 2, 4... steps, and over all."""
    totals = np.pad(as_steps(X, n_channels).cumsum(axis=1), [(0, 0), (1, 0), (0, 0)])
    n_steps = totals.shape[1] - 1
    spans = [*doublings(n_steps), n_steps]
    moving = [(totals[:, span:] - totals[:, :-span]) / span for span in spans]
    return np.hstack([f(means, axis=1) for means in moving for f in (np.max, np.min)])


def recent_means(X, n_channels, n_controls):
    """Channel means over 1, 2, 4... lags from either end, and then the controls."""
    lags, controls = np.hsplit(X, [X.shape[1] - n_controls])
    lags = as_steps(lags, n_channels)
    spans = doublings(lags.shape[1])
    windows = [lags, *(lags[:, :n] for n in spans), *(lags[:, -n:] for n in spans)]
    return np.hstack([*(window.mean(axis=1) for window in windows), controls])


class LagSplines(TransformerMixin, BaseEstimator):
    """A distributed-lag model's cross-basis: splines of value by splines of lag."""

    def __init__(self, n_channels, n_controls):
        self.n_channels = n_channels
        self.n_controls = n_controls

    def _split(self, X):
        lags, controls = np.hsplit(X, [X.shape[1] - self.n_controls])
        return lags.reshape(-1, self.n_channels), controls

    def fit(self, X, y=None):
        splines = SplineTransformer(4, degree=2, extrapolation="linear")
        self.values_ = splines.fit(self._split(X)[0])
        return self

    def transform(self, X):
        steps, controls = self._split(X)
        n_lags = len(steps) // len(X)
        values = self.values_.transform(steps).reshape(len(X), n_lags, -1)
        lags = SplineTransformer(4, degree=2).fit_transform(np.arange(n_lags)[:, None])
        return np.hstack([(lags.T @ values).reshape(len(X), -1), controls])


@cache
def compiled_minirocket():
    """sktime's MiniRocket, run once so that no timed fit pays for compiling it."""
    from sktime.transformations.rocket import MiniRocketMultivariate

    example = np.random.default_rng(0).normal(size=(3, 2, 20))
    MiniRocketMultivariate(random_state=0).fit_transform(example)
    return MiniRocketMultivariate


class MiniRocket(TransformerMixin, BaseEstimator):
    """MiniRocket (Dempster, Schmidt and Webb, 2021) on rows padded with the mean."""

    def __init__(self, n_channels):
        self.n_channels = n_channels

    def _panel(self, X):
        panel = np.zeros((len(X), self.n_channels, self.length_))
        for padded, row in zip(panel, as_steps(X, self.n_channels), strict=True):
            kept = row[: self.length_]
            padded[:, : len(kept)] = ((kept - self.mean_) / self.scale_).T
        return panel

    def fit(self, X, y=None):
        rows = as_steps(X, self.n_channels)
        scaler = StandardScaler().fit(np.concatenate(rows))
        self.mean_, self.scale_ = scaler.mean_, scaler.scale_
        self.length_ = max(9, *map(len, rows))  # its kernels span nine steps
        self.rocket_ = compiled_minirocket()(random_state=0).fit(self._panel(X))
        return self

    def transform(self, X):
        return np.asarray(self.rocket_.transform(self._panel(X)), dtype=float)


class AveragedMLP(RegressorMixin, BaseEstimator):
    """Five starts of a small L-BFGS network, at a cross-validated penalty."""

    def fit(self, X, y):
        mlp = MLPRegressor(
            hidden_layer_sizes=(32,), solver="lbfgs", max_iter=400, random_state=0
        )
        tuned = search(mlp, {"alpha": [0.01, 0.1, 1, 10]}).set_params(refit=False)
        mlp.set_params(**tuned.fit(X, y).best_params_)
        self.starts_ = [
            clone(mlp).set_params(random_state=seed).fit(X, y) for seed in range(5)
        ]
        return self

    def predict(self, X):
        return np.mean([start.predict(X) for start in self.starts_], axis=0)


def kernel_ridge(n_columns):
    grid = {
        "alpha": np.logspace(-7, 0, 8),
        "gamma": np.logspace(-3, 0.5, 8) / n_columns,
    }
    return both_scaled(search(KernelRidge(kernel="rbf"), grid, n_folds=5))


def is_spectrum(X):
    """Whether neighbouring columns are nearly the same, as along a smooth curve."""
    values = StandardScaler().fit_transform(X)
    return X.shape[1] > 2 and np.median((values[:, 1:] * values[:, :-1]).mean(0)) > 0.95


def table_peers(X):
    n_rows, n_columns = X.shape
    most = min(n_columns, n_rows // 3)
    components = [n for n in (1, 2, 3, 4, 6, 8, 11, 15, 20, 25) if n <= most]
    mlp_grid = {"hidden_layer_sizes": [(32,), (128,)], "alpha": [0.001, 0.1, 1, 10]}
    mlp = search(MLPRegressor(learning_rate_init=3e-3, random_state=0), mlp_grid)
    models = {
        "RidgeCV": scaled(RidgeCV(ALPHAS)),
        # Scaling amplifies the columns that hold only noise.
        "RidgeCV, unscaled": RidgeCV(ALPHAS),
        "PLS": search(PLSRegression(), {"n_components": components}, n_folds=5),
        "boosting": HistGradientBoostingRegressor(random_state=0),
        "KernelRidge, grid of 64": kernel_ridge(n_columns),
        "MLP, L-BFGS, mean of 5": both_scaled(AveragedMLP()),
    }
    if is_spectrum(X):
        # The usual first step in chemometrics: a derivative removes the baseline.
        models["KernelRidge on slopes"] = after(np.diff, kernel_ridge(n_columns))
    else:
        models["MLP, Adam, grid of 8"] = both_scaled(after(np.float32, mlp))
    return models


def count_peers(n_channels, n_controls):
    glm = scaled(
        search(
            PoissonRegressor(solver="newton-cholesky"), {"alpha": np.logspace(-3, 2, 6)}
        )
    )
    boosting = HistGradientBoostingRegressor(
        loss="poisson", learning_rate=0.03, max_iter=300, max_depth=4, random_state=0
    )
    layout = {"n_channels": n_channels, "n_controls": n_controls}
    return {
        "Poisson GLM": glm,
        "lag-spline Poisson GLM": make_pipeline(LagSplines(**layout), glm),
        "boosting": boosting,
        "boosting on lag means": after(recent_means, boosting, **layout),
    }


def feature_peers(classifies):
    """Boosting, a forest and an SVM, for any table of features."""
    if classifies:
        boosting, forest = HistGradientBoostingClassifier, ExtraTreesClassifier
        svm = scaled(search(SVC(), {"C": [1, 10, 100]}))
    else:
        boosting, forest = HistGradientBoostingRegressor, ExtraTreesRegressor
        svm = both_scaled(search(SVR(), {"C": [1, 10, 100]}))
    return {
        "boosting": boosting(random_state=0),
        "forest": forest(200, random_state=0),
        "SVM": svm,
    }


def sequence_peers(n_channels, classifies, equal_lengths):
    """A list does not say whether its order matters, so both readings get peers."""
    readings = {"summaries": summaries}
    if equal_lengths:
        readings["window peaks"] = window_peaks
    compiled_minirocket()
    ridge = (RidgeClassifierCV if classifies else RidgeCV)(np.logspace(-3, 5, 17))
    models = {
        f"{name} on {reading}": after(function, model, n_channels=n_channels)
        for reading, function in readings.items()
        for name, model in feature_peers(classifies).items()
    }
    if equal_lengths:
        models["ridge on all cells"] = after(flattened, scaled(ridge))
    return models | {"MiniRocket": make_pipeline(MiniRocket(n_channels), scaled(ridge))}


def peers(X, y, kernel_size, stride=None, n_controls=0, loss="squared_error"):
    """Unfitted models by name, which take X as it is."""
    classifies = loss == "log_loss"
    if y.ndim > 1:
        ridge = make_pipeline(SimpleImputer(), scaled(RidgeCV(ALPHAS)))
        boosting = MultiOutputRegressor(HistGradientBoostingRegressor(random_state=0))
        return {
            "RidgeCV": after(flattened, ridge),
            "boosting": after(flattened, boosting),
        }
    if kernel_size == "auto":
        return {
            name: after(flattened, model)
            for name, model in table_peers(flattened(X)).items()
        }
    if isinstance(X, list) or X.ndim == 3:
        return sequence_peers(X[0].shape[1], classifies, not isinstance(X, list))
    if stride is not None:
        # Windows that slide over a table move by whole steps of interleaved channels.
        n_channels = np.gcd.reduce([stride, kernel_size, X.shape[1]])
        return sequence_peers(n_channels, classifies, equal_lengths=True)
    if classifies:
        return feature_peers(classifies)
    if loss == "poisson":
        return count_peers(kernel_size, n_controls)
    return table_peers(X)
