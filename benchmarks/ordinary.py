"""The default fit against a tuned linear model, on random ordinary problems.

    python benchmarks/ordinary.py [SUITE ...] [--count 300] [--each]

sknocnn gets the raw data and only `kernel_size`. Each problem is scored on 1,500 new
rows. The baselines get standardised data:

    regression       R², against RidgeCV
    gaps             the same with NaN in X; the baseline fills in column means
    gaps_at_random   those problems again; the baseline also reads which cells are NaN
    gaps_by_value    that baseline, with gaps that depend on the values
    bags             lists of unequal length; the baseline reads sum, mean and length
    classification   minus the log loss, against LogisticRegressionCV

The other suites hold rows as they are really collected. They mix losses, so the score
is the share of deviance explained, the baseline is the linear model for the loss, and
intervals are at 90%:

    series           overlapping windows, with noise that neighbours share
    replicates       several scans of each specimen, or rows made as by SMOTE
    groups           subjects with levels of their own, passed as `groups`
    weights          balanced classes, frequency tables, populations, weights by X or y
    few_labels       16 to 60 rows of classes
    rare_events      4 to 30 events, as flags or counts
    sorted_rows      independent rows, sorted by y, a column or the row's mean
"""

import argparse
import sys
import time
import warnings
from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple

import collected_problems
import numpy as np
import ordinary_problems
from joblib import Parallel, delayed
from ordinary_problems import Shape
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV, PoissonRegressor, RidgeCV
from sklearn.metrics import (
    d2_log_loss_score,
    d2_tweedie_score,
    log_loss,
    root_mean_squared_error,
)
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import sknocnn

CHOICES = ("architecture_", "linear_", "pooling_", "n_effective_")


class Suite(NamedTuple):
    source: ModuleType
    level: float  # of the intervals
    margins: tuple[float, float]  # below the baseline, at which problems are counted


SUITES = {
    **dict.fromkeys(
        ordinary_problems.SUITES, Suite(ordinary_problems, 0.95, (0.05, 0.2))
    ),
    **dict.fromkeys(
        collected_problems.SUITES, Suite(collected_problems, 0.9, (0.1, 0.3))
    ),
}


@dataclass(frozen=True)
class Result:
    seed: int
    shape: Shape
    features: str
    target: str
    detail: str
    score: float  # higher is better, in every suite
    baseline: float
    seconds: float
    baseline_seconds: float
    coverage: float  # of the intervals; NaN for the classifier
    std_ratio: float  # median return_std over the true RMSE; NaN for the classifier
    choices: dict

    @property
    def gain(self):
        return self.score - self.baseline

    def __str__(self):
        n_rows, n_patches, size = self.shape
        intervals = f"cover {self.coverage:.3f} std/rmse {self.std_ratio:5.2f} "
        return (
            f"{self.seed:5} {self.features:10} {self.target:17} "
            f"n={n_rows:<4} r={n_patches:<3} k={size:<2} "
            f"ours {self.score:6.3f} base {self.baseline:6.3f} gain {self.gain:+.3f} "
            f"{'' if np.isnan(self.coverage) else intervals}{self.seconds:6.2f} s "
            + " ".join(f"{name}={value}" for name, value in self.choices.items())
            + f" ({self.detail})"
        )


def pooled(bags):
    return np.array([[*bag.sum(axis=0), *bag.mean(axis=0), len(bag)] for bag in bags])


def shape_of(suite, seed):
    return SUITES[suite].source.shape_of(suite, seed)


def linear_peer(loss, y):
    if loss == "log_loss":
        return LogisticRegressionCV(
            l1_ratios=(0,),
            cv=min(5, np.bincount(y).min()),
            scoring="neg_log_loss",
            max_iter=1000,
            use_legacy_attributes=False,
        )
    if loss == "poisson":
        return GridSearchCV(
            PoissonRegressor(solver="newton-cholesky"),
            {"alpha": y.mean() * np.logspace(-3, 3, 7)},
            scoring="neg_mean_poisson_deviance",
        )
    return RidgeCV(np.logspace(-4, 5, 28))


def fitted_baseline(suite, problem):
    X, y, weight = problem.X, problem.y, problem.weight
    if problem.detail == "frequencies":  # Its folds need the people, not the table.
        people = np.random.default_rng(0).permutation(np.arange(len(y)).repeat(weight))
        X, y, weight = X[people], y[people], None
    first = {
        "gaps": SimpleImputer(keep_empty_features=True),
        **dict.fromkeys(
            ("gaps_at_random", "gaps_by_value"),
            SimpleImputer(keep_empty_features=True, add_indicator=True),
        ),
        "bags": FunctionTransformer(pooled),
    }
    model = make_pipeline(
        first.get(suite), StandardScaler(), linear_peer(problem.loss, y)
    )
    options = {}
    if weight is not None:
        options[f"{model.steps[-1][0]}__sample_weight"] = weight / weight.mean()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return model.fit(X, y, **options)


def fitted_model(problem):
    options = {"kernel_size": problem.kernel_size, "random_state": 0}
    if problem.loss == "log_loss":
        model = sknocnn.NonOverlappingCNNClassifier(**options)
    else:
        model = sknocnn.NonOverlappingCNNRegressor(**options, loss=problem.loss)
    groups = {} if problem.groups is None else {"groups": problem.groups}
    return model.fit(problem.X, problem.y, problem.weight, **groups)


def timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def score(suite, model, problem):
    X, y, weight = problem.X_test, problem.y_test, problem.weight_test
    if problem.loss != "log_loss":
        power = int(problem.loss == "poisson")
        return d2_tweedie_score(y, model.predict(X), sample_weight=weight, power=power)
    chances, labels = model.predict_proba(X), model.classes_
    if suite == "classification":
        return -log_loss(y, chances, labels=labels)
    return d2_log_loss_score(y, chances, sample_weight=weight, labels=labels)


def calibration(model, problem, level):
    """The coverage of the intervals, and the median std over the true error."""
    if problem.loss == "log_loss":
        return np.nan, np.nan
    X, y, weight = problem.X_test, problem.y_test, problem.weight_test
    mean, std = model.predict(X, return_std=True)
    low, high = model.predict_interval(X, level).T
    coverage = np.average((low <= y) & (y <= high), weights=weight)
    error = root_mean_squared_error(y, mean, sample_weight=weight)
    return coverage, np.median(std) / error


def trial(suite, seed):
    """Fit sknocnn and the baseline to one problem, and score both."""
    problem = SUITES[suite].source.draw(suite, seed)
    ours, seconds = timed(fitted_model, problem)
    baseline, baseline_seconds = timed(fitted_baseline, suite, problem)
    coverage, std_ratio = calibration(ours, problem, SUITES[suite].level)
    return Result(
        seed=seed,
        shape=problem.shape,
        features=problem.features,
        target=problem.target,
        detail=problem.detail,
        score=score(suite, ours, problem),
        baseline=score(suite, baseline, problem),
        seconds=seconds,
        baseline_seconds=baseline_seconds,
        coverage=coverage,
        std_ratio=std_ratio,
        choices={name: getattr(ours, name) for name in CHOICES},
    )


def attempt(suite, seed):
    """Seed, result or None, and what went wrong: one error must not end a long run."""
    with warnings.catch_warnings(record=True) as caught:
        try:
            result = trial(suite, seed)
        except Exception as error:
            return seed, None, repr(error)
    return seed, result, repr(caught[0].message) if caught else None


def field(results, name):
    return np.array([getattr(result, name) for result in results])


def print_share(label, seeds, total):
    listed = " ".join(map(str, seeds[:12])) + " ..." * (len(seeds) > 12)
    line = f"  {label:36} {len(seeds):4} {len(seeds) / total:6.1%}"
    print(f"{line}   seeds {listed}" if len(seeds) else line)


def report(suite, results):
    seeds, gains = field(results, "seed"), field(results, "gain")
    margins = SUITES[suite].margins
    for margin in margins:
        worse = seeds[gains < -margin]
        print_share(f"over {margin} below the baseline", worse, len(seeds))
    print(f"  gain: mean {gains.mean():+.3f}, median {np.median(gains):+.3f}")
    if curved := [r for r in results if not r.target.startswith(("linear", "empty"))]:
        print(f"  mean gain if the truth is curved {field(curved, 'gain').mean():+.3f}")
    if bounded := [r for r in results if not np.isnan(r.coverage)]:
        own, coverage = field(bounded, "seed"), field(bounded, "coverage")
        is_wide = ~(field(bounded, "std_ratio") <= 3)  # A NaN counts as a fault.
        print_share("median std over 3× the RMSE", own[is_wide], len(own))
        print_share("intervals cover under 80%", own[coverage < 0.8], len(own))
        print(f"  {SUITES[suite].level:.0%} intervals cover {coverage.mean():.1%}")
    ours, theirs = field(results, "seconds"), field(results, "baseline_seconds")
    print(
        f"  fit time: median {np.median(ours):.2f} s, total {ours.sum():.0f} s; "
        f"{np.median(ours / theirs):.1f}× the baseline at the median, "
        f"{ours.sum() / theirs.sum():.1f}× in total"
    )
    for kind in ("target", "features"):
        limits = "".join(f"{f'>{margin}':>7}" for margin in margins)
        print(f"\n  {kind:18} count   ours baseline    gain   worst{limits}")
        for name in np.unique(field(results, kind)):
            group = [result for result in results if getattr(result, kind) == name]
            gains = field(group, "gain")
            print(
                f"  {name:18} {len(group):5} {field(group, 'score').mean():6.3f} "
                f"{field(group, 'baseline').mean():8.3f} {gains.mean():+7.3f} "
                f"{gains.min():+7.3f}"
                + "".join(f"{sum(gains < -margin):7}" for margin in margins)
            )


def run(suite, options):
    """Print one suite's report, and return whether every fit ended without an error."""
    seeds = [
        seed
        for seed in range(options.first_seed, options.first_seed + options.count)
        if shape_of(suite, seed).n_cells <= options.most_cells
    ]
    print(f"{suite}: {len(seeds)} problems, {options.count - len(seeds)} skipped")
    results, raised, warned = [], [], []
    parallel = Parallel(options.jobs, return_as="generator_unordered")
    for seed, result, fault in parallel(delayed(attempt)(suite, s) for s in seeds):
        if result is None:
            raised.append(seed)
            print(f"{seed:5} raised {fault:.200}", flush=True)
            continue
        results.append(result)
        if fault:
            warned.append(seed)
        if options.each:
            print(f"{result} warned {fault:.100}" if fault else result, flush=True)
    if seeds:
        print_share("raised (left out of the rest)", sorted(raised), len(seeds))
        print_share("warned", sorted(warned), len(seeds))
    if results:
        report(suite, sorted(results, key=lambda result: result.seed))
    print()
    return not raised


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help="default: regression")
    add("--first-seed", type=int, default=0)
    add("--count", type=int, default=300, help="seeds a suite, skipped ones included")
    add("--jobs", type=int, default=1, help="problems fitted at once")
    add(
        "--most-cells",
        type=float,
        default=np.inf,
        help="skip problems whose training rows × columns exceed this",
    )
    add("--each", action="store_true", help="print each problem as it finishes")
    options = parser.parse_args()
    if not set(options.suites) <= set(SUITES):
        parser.error(f"the suites are {', '.join(SUITES)}")
    finished = [run(suite, options) for suite in options.suites or ["regression"]]
    sys.exit(0 if all(finished) else 1)


if __name__ == "__main__":
    main()
