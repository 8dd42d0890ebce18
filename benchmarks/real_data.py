"""Cross-validated R² and fit time on real sets, beside scikit-learn's peers.

    python benchmarks/real_data.py FOLDER

Each .npz in FOLDER holds X, y, kernel_size, and fold (the test fold of each row).
sknocnn gets the raw data and only `kernel_size`. The peers get standardised data.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sknocnn import NonOverlappingCNNRegressor


def peers(n_features):
    def search(model, grid):
        return GridSearchCV(model, grid, cv=KFold(3, shuffle=True, random_state=0))

    mlp_grid = {
        "hidden_layer_sizes": [(32,), (128,)],
        "alpha": [0.001, 0.1, 1, 10],
    }
    kernel_grid = [
        {"kernel": ["linear"]},
        {
            "kernel": ["rbf"],
            "alpha": [1e-4, 1e-2, 0.1, 1],
            "gamma": np.array([0.03, 0.2, 1]) / n_features,
        },
    ]
    models = {
        "RidgeCV": RidgeCV(np.logspace(-6, 4, 21)),
        "boosting": HistGradientBoostingRegressor(random_state=0),
        "MLP, grid of 8": search(
            MLPRegressor(learning_rate_init=3e-3, random_state=0), mlp_grid
        ),
        "KernelRidge, grid of 13": search(KernelRidge(), kernel_grid),
    }
    return {
        name: TransformedTargetRegressor(
            make_pipeline(StandardScaler(), model), transformer=StandardScaler()
        )
        for name, model in models.items()
    }


def cross_validate(model, X, y, fold):
    """Mean R², mean seconds a fit, and the coverage of 95% intervals if it has any."""
    scores, seconds, covered = [], [], []
    for test in (fold == number for number in np.unique(fold)):
        start = time.perf_counter()
        model.fit(X[~test], y[~test])
        seconds.append(time.perf_counter() - start)
        scores.append(model.score(X[test], y[test]))
        if isinstance(model, NonOverlappingCNNRegressor):
            mean, std = model.predict(X[test], return_std=True)
            covered.extend(np.abs(y[test] - mean) < 1.96 * std)
    return np.mean(scores), np.mean(seconds), np.mean(covered) if covered else None


def main(folder):
    paths = sorted(Path(folder).glob("*.npz"))
    if not paths:
        sys.exit(f"No .npz files in {folder}.")
    scores = {}
    for path in paths:
        data = np.load(path)
        X, y, fold, size = (
            data["X"].astype(float),
            data["y"].astype(float),
            data["fold"],
            int(data["kernel_size"]),
        )
        print(f"\n{path.stem}: {len(X)} rows, {X.shape[1] // size} patches of {size}")
        ours = NonOverlappingCNNRegressor(kernel_size=size, random_state=0)
        for name, model in {"sknocnn": ours, **peers(X.shape[1])}.items():
            with warnings.catch_warnings():
                if model is not ours:
                    warnings.simplefilter("ignore", ConvergenceWarning)
                score, seconds, coverage = cross_validate(model, X, y, fold)
            scores.setdefault(name, []).append(score)
            if model is ours:
                our_seconds, note = seconds, f"95% intervals cover {coverage:.1%}"
            else:
                note = f"{seconds / our_seconds:.2f}× our time"
            print(f"  {name:24} R² {score:6.3f} {seconds:7.2f} s   {note}", flush=True)

    scores["best peer on each set"] = np.max(list(scores.values())[1:], axis=0)
    print("\nmean over the sets")
    for name, values in scores.items():
        print(f"  {name:24} R² {np.mean(values):6.3f}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
