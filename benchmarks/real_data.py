"""Held-out scores and fit times on real sets, beside the usual peers.

    python benchmarks/real_data.py FOLDER [NAME ...] [--no-peers]

Each .npz in FOLDER holds X, y, kernel_size and fold: the test fold of each row, or -1
for a row that always trains. It may also hold stride, n_controls and loss, where
"log_loss" means the classifier. With lengths, X is all rows' steps stacked.

sknocnn gets the raw data and those parameters only. A score is the mean over folds of
R², of Poisson D² or of accuracy.
"""

import argparse
import sys
import time
import warnings
from collections import Counter
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from real_peers import peers
from sklearn.base import clone, is_regressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import accuracy_score, d2_tweedie_score, r2_score
from sklearn.model_selection import PredefinedSplit

import sknocnn

TIE = 0.02
PARAMETERS = ("kernel_size", "stride", "n_controls", "loss")
MEASURES = {
    "poisson": ("D²", partial(d2_tweedie_score, power=1)),
    "log_loss": ("accuracy", accuracy_score),
}


class RealSet(NamedTuple):
    X: np.ndarray | list
    y: np.ndarray
    fold: np.ndarray
    parameters: dict

    @property
    def measure(self):
        """The score's name and its function."""
        return MEASURES.get(self.parameters.get("loss"), ("R²", r2_score))

    def rows(self, indices):
        if isinstance(self.X, list):
            return [self.X[index] for index in indices], self.y[indices]
        return self.X[indices], self.y[indices]


class Fold(NamedTuple):
    model: object
    score: float
    seconds: float
    test: np.ndarray


def load(path):
    with np.load(path) as data:
        parameters = {name: data[name].item() for name in PARAMETERS if name in data}
        X, y = data["X"].astype(float), data["y"]
        if "lengths" in data:
            X = np.split(X, np.cumsum(data["lengths"])[:-1])
        if parameters.get("loss") != "log_loss":
            y = y.astype(float)
        return RealSet(X, y, data["fold"], parameters)


def our_model(parameters):
    if parameters.get("loss") == "log_loss":
        rest = {name: value for name, value in parameters.items() if name != "loss"}
        return sknocnn.NonOverlappingCNNClassifier(**rest, random_state=0)
    return sknocnn.NonOverlappingCNNRegressor(**parameters, random_state=0)


def cross_validate(model, data):
    _, measure = data.measure
    folds = []
    for train, test in PredefinedSplit(data.fold).split():
        fitted, training = clone(model), data.rows(train)
        start = time.perf_counter()
        fitted.fit(*training)
        seconds = time.perf_counter() - start
        X, y = data.rows(test)
        folds.append(Fold(fitted, measure(y, fitted.predict(X)), seconds, test))
    return folds


def means(folds):
    """Mean score and mean seconds a fit."""
    return np.mean([(fold.score, fold.seconds) for fold in folds], axis=0)


def covered(model, X, y):
    low, high = model.predict_interval(X).swapaxes(0, 1)
    return (low <= y) & (y <= high)


def choice(model):
    """The architecture and the other terms that a fit kept, in words."""
    terms = [model.architecture_]
    if model.linear_ and model.architecture_ != "linear":
        terms.append("linear")
    return "+".join([*terms, *model.pooling_])


def print_line(name, data, score, seconds, note):
    line = f"  {name:26} {data.measure[0]} {score:6.3f} {seconds:7.2f} s   {note}"
    print(line.rstrip(), flush=True)


def run_ours(data):
    """Print and return our score and seconds; NaN if the fit raised."""
    try:
        folds = cross_validate(our_model(data.parameters), data)
    except Exception as error:  # one set must not end a long run
        print(f"  {'sknocnn':26} raised {error!r:.200}", flush=True)
        return np.nan, np.nan
    note = ""
    if is_regressor(folds[0].model):
        hits = [covered(fold.model, *data.rows(fold.test)) for fold in folds]
        note = f"95% intervals cover {np.concatenate(hits).mean():.1%}"
    print_line("sknocnn", data, *means(folds), note)
    print("    by fold:", ", ".join(f"{f.score:.3f} {choice(f.model)}" for f in folds))
    return means(folds)


def run_peers(data, our_seconds):
    """Print every peer, and return the best one's score and name."""
    scores = []
    for name, model in peers(data.X, data.y, **data.parameters).items():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            score, seconds = means(cross_validate(model, data))
        note = "" if np.isnan(our_seconds) else f"{seconds / our_seconds:.3f}× our time"
        print_line(name, data, score, seconds, note)
        scores.append((score, name))
    return max(scores)


def verdict(ours, best):
    if abs(ours - best) < TIE:
        return "tie"
    return "win" if ours > best else "loss"


def summarise(ours, best_peers):
    print(f"\nagainst the best peer on each set; a gap under {TIE} is a tie")
    tally = Counter()
    for name, (best, peer) in best_peers.items():
        outcome = verdict(ours[name], best)
        tally[outcome] += 1
        print(f"  {name:16} {ours[name]:6.3f}  {outcome:4}  {best:6.3f} {peer}")
    print(f"wins {tally['win']}, ties {tally['tie']}, losses {tally['loss']}")


def describe(data):
    if isinstance(data.X, list):
        lengths = [len(bag) for bag in data.X]
        row = f"{min(lengths)} to {max(lengths)} steps × {data.X[0].shape[1]}"
    else:
        row = " × ".join(map(str, data.X.shape[1:]))
    settings = ", ".join(f"{name}={value}" for name, value in data.parameters.items())
    return f"{len(data.y)} rows of {row}; {settings}"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: every set")
    parser.add_argument("--no-peers", action="store_true", help="fit sknocnn only")
    options = parser.parse_intermixed_args()
    paths = {path.stem: path for path in sorted(options.folder.glob("*.npz"))}
    if not paths:
        parser.error(f"no .npz files in {options.folder}")
    if not set(options.names) <= set(paths):
        parser.error(f"the sets in {options.folder} are {', '.join(paths)}")

    ours, best_peers = {}, {}
    for name in options.names or paths:
        data = load(paths[name])
        print(f"\n{name}: {describe(data)}", flush=True)
        ours[name], seconds = run_ours(data)
        if not options.no_peers:
            best_peers[name] = run_peers(data, seconds)
    if best_peers:
        summarise(ours, best_peers)
    sys.exit(1 if np.isnan(list(ours.values())).any() else 0)


if __name__ == "__main__":
    main()
