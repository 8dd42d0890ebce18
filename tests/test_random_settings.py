"""Any legal mix of settings and small data gives a finite, consistent model."""

import os
import re
import traceback

import numpy as np
import pytest
from helpers import FUNCTIONS
from layouts import KINDS, LOSSES, TARGETS, Kind, estimator, total_of_shares
from numpy.testing import assert_allclose
from sklearn.base import is_classifier

SINGLE_PATCHES = [Kind((1,)), Kind((5,), {"kernel_size": 5})]


def random_rows(kind, n, rng, pick):
    shape = pick(np.positive, np.exp, np.round, np.sign, np.ones_like, np.positive)
    scale, first = pick(1, 1e4, 1e-4), pick(1, 1, 0)
    X = [scale * shape(row) for row in kind.draw(n, rng)]
    for row in X:
        row[..., 0] *= first
    return X if kind.is_bags else np.array(X)


def random_target(target, X, rng, pick):
    signal = np.array([np.abs(row).sum() for row in X])
    noise = rng.standard_cauchy(len(X))
    y = pick(signal, signal, 1.0 * (signal > signal.mean()), noise, np.ones(len(X)))
    if target not in LOSSES:
        ranks = y.argsort(kind="stable").argsort()
        labels = ranks * (2 if target == "binary" else 3) // len(X)
        return pick(labels, labels, np.where(ranks > 0, np.maximum(labels, 1), 0))
    y = {"poisson": pick(abs(y), abs(y).round()), "gamma": abs(y) + 1e-3}.get(target, y)
    return y * pick(1, 1e-8, 1e8)


def random_options(kind, target, pick):
    options = {
        "n_kernels": pick(0, 1, 3, 8, "auto"),
        "activation": pick(*FUNCTIONS),
        "architecture": pick("auto", "auto", "auto", "plain", "weighted", "positional"),
        "linear": pick("auto", "auto", True, False),
        "pooling": pick("auto", "auto", "sum", "mean", "max", ("mean", "max")),
        "alpha": pick("auto", "auto", 0, 5),
        "init": pick("tensor", "random"),
        "compute_hessian": pick(True, False),
    }
    if options["architecture"] == "plain":
        options |= {"linear": pick("auto", False), "pooling": pick("auto", "sum")}
    is_legal = {
        "plain": target != "multiclass" and "n_controls" not in kind.options,
        "positional": not kind.is_bags and options["pooling"] != "max",
    }
    if not (options["n_kernels"] and is_legal.get(options["architecture"], True)):
        options["architecture"] = "auto"
    if target == "quantile":
        options["quantile"] = pick(0.01, 0.5, 0.9)
    if target not in LOSSES:
        options["class_weight"] = pick(None, None, {0: 20})
    return options | kind.options


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("seed", [*range(40, 120), 140, 239, 669])
def test_random_settings(seed):
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    kind, target = pick(*KINDS.values(), *SINGLE_PATCHES), pick(*TARGETS)
    n = max(pick(1, 2, 5, 12, 40, 150), 1 if target in LOSSES else 3)
    X = random_rows(kind, n, rng, pick)
    y, weight = random_target(target, X, rng, pick), pick(None, rng.lognormal(0, 3, n))
    share = pick(0, 0, 0, 0.1, 0.7)
    holed = [np.where(rng.random(row.shape) < share, np.nan, row) for row in X]
    holed = holed if kind.is_bags else np.array(holed)
    options = random_options(kind, target, pick)
    model = estimator(target, warm_start=True, max_iter=30, **options)

    for train in (model.fit, pick(model.fit, model.partial_fit)):
        train(holed, y, sample_weight=weight)
        assert (model.coef_std_ >= 0).all()
        assert 1 <= model.n_iter_ <= 30
        has_hessian = model.compute_hessian and target != "quantile"
        if model.architecture_ != "linear":
            assert np.isfinite(model.hessian_min_eig_) == has_hessian
        raw = kind.raw(model, X)
        size = (
            np.abs(model.transform(X)).max(initial=0) + np.abs(model.intercept_).max()
        )
        size += np.abs(model.output_weights_).sum()
        assert_allclose(total_of_shares(model, X), raw, atol=1e-8 * size)
        if target in LOSSES:
            check_predictions(model, holed, y, weight, is_complete=not share)
        else:
            assert_allclose(model.decision_function(X), raw, atol=1e-8 * size)
            assert_allclose(model.predict_proba(holed).sum(axis=1), 1)


def check_predictions(model, X, y, weight, is_complete):
    mean = model.predict(X)
    assert np.isfinite(mean).all()
    if model.loss != "quantile":
        low, high = model.predict_interval(X).T
        assert np.isfinite([model.predict(X, return_std=True)[1], low, high]).all()
        assert (low <= high).all()
    if model.loss == "squared_error" and model.architecture_ != "plain" and is_complete:
        errors = [y - mean, y - np.average(y, weights=weight)]
        ours, constant = np.average(np.square(errors), axis=1, weights=weight)
        assert ours <= 1.01 * constant + 1e-12 * np.mean(y**2)


# The full run is SKNOCNN_DRAWS=3000 pytest tests/test_random_settings.py -k any_input
N_DRAWS = int(os.environ.get("SKNOCNN_DRAWS", "60"))
CAUSES = "|".join(["X", "y", "groups", "partial_fit", *estimator("huber").get_params()])


def random_call(rng, pick):
    """A model, the arguments of its fit, and new rows like its own."""
    kind, target = pick(*KINDS.values(), *SINGLE_PATCHES), pick(*TARGETS)
    n = pick(1, 2, 3, 4, 6, 9, 12, 20, 50, 200)
    X = random_rows(kind, n + 20, rng, pick)
    y = random_target(target, X[:n], rng, pick)
    share = pick(0, 0, 0, 0.02, 0.2, 0.7)
    holed = [np.where(rng.random(row.shape) < share, np.nan, row) for row in X]
    X = holed if kind.is_bags else np.array(holed, pick(float, float, np.float32))
    options = pick({}, random_options(kind, target, pick)) | kind.options
    options |= pick({}, {}, {"architecture": pick("plain", "weighted", "positional")})
    if target in LOSSES and rng.random() < 0.2:
        y = np.column_stack([y, random_target(target, X[:n], rng, pick)])
    if target == "quantile":
        options["quantile"] = pick(0.02, 0.5, 0.9, [0.1, 0.5, 0.9])
    weight = pick(None, None, rng.lognormal(0, 2, n), rng.integers(0, 4, n))
    groups = pick(None, None, None, rng.integers(pick(1, 2, 5), size=n))
    if rng.random() < 0.15:
        options |= {"kernel_size": "auto", "stride": pick(None, None, 2)}
    return estimator(target, **options), (X[:n], y, weight, groups), X[n:]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "seed", sorted({*range(N_DRAWS), 123, 311, 767, 819, 1064, 1645})
)
def test_any_input_gives_sane_predictions_or_names_its_fault(seed):
    rng = np.random.default_rng([seed, 1])

    def pick(*options):
        return options[rng.integers(len(options))]

    model, (X, y, weight, groups), new = random_call(rng, pick)
    try:
        model.fit(X, y, weight, groups)
        if rng.random() < 0.2:
            model.partial_fit(X, y, sample_weight=weight)
    except ValueError as error:
        assert type(error) is ValueError
        assert traceback.extract_tb(error.__traceback__)[-1].line.startswith("raise")
        assert re.search(rf"\b({CAUSES})\b|sample_weight", str(error))
        return
    if is_classifier(model):
        assert_allclose(model.predict_proba(new).sum(axis=1), 1)
        assert np.isfinite(model.predict_log_proba(new)).all()
        return
    mean = model.predict(new).reshape(len(new), -1)
    assert np.isfinite(mean).all()
    # The plain network has no intercept or output weight with which to reach y.
    if model.architecture != "plain" or model.loss in ("poisson", "gamma"):
        size = np.abs(y.reshape(len(y), -1)).max(axis=0)
        assert (np.abs(mean) <= 1e3 * np.where(size > 0, size, 1)).all()
    if model.loss != "quantile":
        assert np.isfinite(model.predict_interval(new)).all()
