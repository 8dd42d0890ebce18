"""Every way of calling sknocnn, timed beside a baseline from the same run.

python benchmarks/interfaces.py
"""

import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import torch
from peers import torch_forward
from problems import gaussian
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from speed import seconds

from sknocnn import NonOverlappingCNNRegressor, theory
from sknocnn.activations import ACTIVATIONS

SHAPE = {"n": 40_000, "k": 10, "r": 12, "t": 4, "noise": 0.1}


def regressor(t=4, k=10, activation="relu", **options):
    return NonOverlappingCNNRegressor(t, k, activation, random_state=0, **options)


def section(title, baseline, cases):
    """Print each case's time, and its ratio to the baseline's."""
    base = seconds(baseline)
    print(f"\n{title:44}{1e3 * base:10.3f} ms")
    for name, function in cases.items():
        time = seconds(function)
        print(f"  {name:42}{1e3 * time:10.3f} ms {time / base:7.2f}×", flush=True)


def fit(activation="relu", options=None, **shape):
    X, y, coef = gaussian(0, activation, **(SHAPE | shape))
    return partial(regressor(*coef.shape, activation, **(options or {})).fit, X, y)


def fits():
    X, y, coef = gaussian(0, "relu", **SHAPE)
    held = {
        "float32": X.astype(np.float32),
        "Fortran order": np.asfortranarray(X),
        "DataFrame": pd.DataFrame(X),
    }
    pipeline = make_pipeline(StandardScaler(), regressor())
    search = GridSearchCV(regressor(), {"n_kernels": [3, 4, 5]}, cv=3)
    section(
        f"fit, relu, {list(SHAPE.values())}",
        fit(),
        {name: partial(regressor().fit, data, y) for name, data in held.items()}
        | {name: fit(name) for name in ACTIVATIONS if name != "relu"}
        | {
            name: fit(options={"architecture": name})
            for name in ("plain", "weighted", "positional")
        }
        | {
            "ten times the rows": fit(n=400_000),
            "ten times the patches": fit(r=120),
            "a hundredth of the rows": fit(n=400),
            "only kernel_size set": partial(regressor(12, 10, "tanh").fit, X, y),
            'n_kernels="auto"': partial(regressor("auto").fit, X, y),
            "Pipeline with StandardScaler": partial(pipeline.fit, X, y),
            "GridSearchCV, 10 fits": partial(search.fit, X, y),
            "tensor_init on all rows": partial(theory.tensor_init, X, y, 4, 10, "relu"),
            "empirical_hessian": partial(theory.empirical_hessian, coef, X, y, "relu"),
            "population_hessian": partial(theory.population_hessian, coef, 12, "relu"),
        },
    )


def predictions(activation, n_rows):
    model = fit(activation)()
    X = np.random.default_rng(0).standard_normal((n_rows, model.n_features_in_))
    single, frame = X.astype(np.float32), pd.DataFrame(X)

    def in_torch(X):
        kernels = torch.from_numpy(model.coef_.astype(X.dtype))
        return partial(torch_forward, torch.from_numpy(X), kernels, activation)

    section(
        f"PyTorch forward, {activation}, {n_rows:,} rows",
        in_torch(X),
        {
            "predict": partial(model.predict, X),
            "PyTorch, float32": in_torch(single),
            "predict, float32": partial(model.predict, single),
            "predict, DataFrame": partial(model.predict, frame),
            "transform": partial(model.transform, X),
            "return_std": partial(model.predict, X, return_std=True),
        },
    )


def importing(module):
    return partial(
        subprocess.run, [sys.executable, "-c", f"import {module}"], check=True
    )


if __name__ == "__main__":
    fits()
    predictions("relu", 1_000_000)
    predictions("tanh", 1_000_000)
    predictions("relu", 1)
    section(
        "import sklearn.neural_network",
        importing("sklearn.neural_network"),
        {"import sknocnn": importing("sknocnn")},
    )
