"""Every way of calling sknocnn, timed beside a baseline from the same run.

python benchmarks/interfaces.py [--scale 1] [SECTION ...]
"""

import argparse
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from peers import torch_forward
from problems import gaussian, label, overlapping
from scipy import special
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from speed import seconds

from sknocnn import NonOverlappingCNNClassifier, NonOverlappingCNNRegressor, theory
from sknocnn.activations import ACTIVATIONS

SHAPE = {"n": 40_000, "k": 10, "r": 12, "t": 4, "noise": 0.1}
BATCHES = 8


def regressor(t=4, k=10, activation="relu", **options):
    return NonOverlappingCNNRegressor(t, k, activation, random_state=0, **options)


def section(title, baseline, cases):
    """Print each case's time, and its ratio to the baseline's."""
    seconds(baseline)  # The first runs of a process are slow.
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
            "ten times the rows": fit(n=10 * len(X)),
            "ten times the patches": fit(r=120),
            "a hundredth of the rows": fit(n=len(X) // 100),
            'n_kernels="auto"': partial(regressor("auto").fit, X, y),
            "Pipeline with StandardScaler": partial(pipeline.fit, X, y),
            "GridSearchCV, 10 fits": partial(search.fit, X, y),
            "tensor_init on all rows": partial(theory.tensor_init, X, y, 4, 10, "relu"),
            "empirical_hessian": partial(theory.empirical_hessian, coef, X, y, "relu"),
            "population_hessian": partial(theory.population_hessian, coef, 12, "relu"),
        },
    )


def stream(model, X, y):
    model = clone(model)
    options = {"classes": np.unique(y)} if is_classifier(model) else {}
    for batch in zip(*(np.array_split(a, BATCHES) for a in (X, y)), strict=True):
        model.partial_fit(*batch, **options)


def targets():
    """X, and a model and a y for each loss, all from one tanh teacher."""
    X, y, coef = gaussian(0, "tanh", **SHAPE)
    hidden = np.tanh(X.reshape(len(X), -1, coef.shape[1]) @ coef.T).sum(axis=1)
    raw, rng = hidden.sum(axis=1), np.random.default_rng(0)
    raw /= raw.std()
    amounts = {
        "squared_error": y,
        "poisson": rng.poisson(np.exp(1 + raw)),
        "gamma": rng.gamma(4, np.exp(raw) / 4),
        "huber": np.where(rng.random(len(y)) < 0.05, 9999, y),
        "quantile": y,
    }
    labels = {
        "two classes": rng.random(len(y)) < special.expit(3 * raw),
        "four classes": (hidden + rng.gumbel(size=hidden.shape)).argmax(axis=1),
    }
    classifier = NonOverlappingCNNClassifier(*coef.shape, random_state=0)
    return X, {
        loss: (regressor(activation="tanh", loss=loss), y)
        for loss, y in amounts.items()
    } | {name: (clone(classifier), y) for name, y in labels.items()}


def losses():
    X, problems = targets()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        np.save(path := Path(folder) / "X.npy", X)
        mapped, cases = np.load(path, mmap_mode="r"), {}
        for name, (model, y) in problems.items():
            cases[name] = partial(model.fit, X, y)
            cases[f"{name}, memory map"] = partial(model.fit, mapped, y)
            cases[f"{name}, {BATCHES} batches"] = partial(stream, model, X, y)
        section("fit, tanh, squared_error", cases.pop("squared_error"), cases)

    cases = {}
    del problems["quantile"]  # It has no interval.
    for name, (model, _) in problems.items():
        method = "predict_proba" if is_classifier(model) else "predict_interval"
        cases[f"{method}, {name}"] = partial(getattr(model, method), X)
    predict = partial(problems["squared_error"][0].predict, X)
    section(f"predict, tanh, {len(X):,} rows", predict, cases)


def noisy(y):
    noise = np.random.default_rng(2).standard_normal(len(y))
    return y + SHAPE["noise"] * y.std() * noise


def layouts():
    n, k, r, t, noise = SHAPE.values()
    n //= 4
    X, y, coef = gaussian(0, "relu", n, k, r, t, noise=noise)
    steps, rng = X.reshape(n, r, k), np.random.default_rng(0)
    sliding, total, _ = overlapping(0, "relu", n, t, (2 * r, k // 2), 2, 1)
    lengths = rng.permutation(np.resize([r // 2, r, r + r // 2, r], n))
    ends = np.cumsum(lengths)
    cells = rng.standard_normal((ends[-1], k))
    bags = np.split(cells, ends[:-1])
    sums = np.add.reduceat(label(cells[:, None], coef, "relu"), ends - lengths)
    gappy = np.where(rng.random(X.shape) < 0.01, np.nan, X)
    problems = {
        "table": (regressor(), X, y),
        "3-D": (regressor(k=1), steps, y),
        "3-D, patches overlap by half": (
            regressor(k=2, stride=1),
            sliding,
            noisy(total),
        ),
        "bags": (regressor(k=1), bags, noisy(sums)),
        "1% NaN": (regressor(), gappy, y),
    }
    cases = {name: partial(model.fit, X, y) for name, (model, X, y) in problems.items()}
    section(f"fit, relu, a table of {n:,} rows", cases.pop("table"), cases)
    cases = {
        name: partial(model.predict, X) for name, (model, X, _) in problems.items()
    }
    section("predict, relu, a table", cases.pop("table"), cases)


def mismatches():
    """Targets that no kernels of the model's activation can represent."""
    X, y, _ = gaussian(0, "relu", **SHAPE)
    model = regressor(12, 10, "tanh")
    spare = {"12 tanh kernels imitate them": partial(model.fit, X, y)}
    section("fit, 4 relu kernels", fit(), spare)

    X = X[: len(X) // 4]
    patches = X.reshape(len(X), -1, SHAPE["k"])
    clean = {
        "relu teacher": gaussian(0, "relu", **(SHAPE | {"n": len(X), "noise": 0}))[1],
        "sines": np.sin(2 * patches[:, :, 0] + patches[:, :, 1]).sum(axis=1),
    }
    for name, y in clean.items():
        section(
            f"fit, tanh, {len(X):,} noisy rows, {name}",
            partial(model.fit, X, noisy(y)),
            {"noiseless": partial(model.fit, X, y)},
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


def predicting():
    predictions("relu", 25 * SHAPE["n"])
    predictions("tanh", 25 * SHAPE["n"])
    predictions("relu", 1)


def imports():
    section(
        "import sklearn.neural_network",
        importing("sklearn.neural_network"),
        {"import sknocnn": importing("sknocnn")},
    )


def main():
    sections = fits, losses, layouts, mismatches, predicting, imports
    by_name = {function.__name__: function for function in sections}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=by_name, help=", ".join(by_name))
    parser.add_argument("--scale", type=float, default=1, help="multiplies the rows")
    arguments = parser.parse_args()
    SHAPE["n"] = round(arguments.scale * SHAPE["n"])
    for name in arguments.sections:
        by_name[name]()


if __name__ == "__main__":
    main()
