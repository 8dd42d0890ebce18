"""The default fit against a tuned linear model, on random ordinary problems.

    python benchmarks/ordinary.py [SUITE ...] [--count 300] [--each]

sknocnn gets the raw data and only `kernel_size`. Each problem is scored on 1,500 new
rows. The baselines get standardised data:

    regression       R², against RidgeCV
    gaps             the same with NaN in X; the baseline fills in column means
    bags             lists of unequal length; the baseline reads sum, mean and length
    classification   minus the log loss, against LogisticRegressionCV
"""

import argparse
import sys
import time
import warnings
from dataclasses import dataclass

import numpy as np
from joblib import Parallel, delayed
from ordinary_problems import SUITES, Shape, draw, shape_of
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import sknocnn

CHOICES = ("architecture_", "linear_", "pooling_")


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
    coverage: float  # of 95% intervals; NaN for the classifier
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


def baseline_for(suite, y):
    if suite == "classification":
        model = LogisticRegressionCV(
            l1_ratios=(0,),
            cv=min(5, np.bincount(y).min()),
            scoring="neg_log_loss",
            max_iter=1000,
            use_legacy_attributes=False,
        )
    else:
        model = RidgeCV(np.logspace(-4, 5, 28))
    first = {
        "gaps": SimpleImputer(keep_empty_features=True),
        "bags": FunctionTransformer(pooled),
    }
    return make_pipeline(first.get(suite), StandardScaler(), model)


def timed_fit(model, problem):
    start = time.perf_counter()
    model.fit(problem.X, problem.y)
    return time.perf_counter() - start


def score(suite, model, problem):
    if suite == "classification":
        probabilities = model.predict_proba(problem.X_test)
        return -log_loss(problem.y_test, probabilities, labels=model.classes_)
    return model.score(problem.X_test, problem.y_test)


def calibration(model, X, y):
    """The coverage of 95% intervals, and the median std over the true error."""
    mean, std = model.predict(X, return_std=True)
    if hasattr(model, "predict_interval"):
        low, high = model.predict_interval(X).T
    else:  # so that version 0.1 can be measured too
        low, high = mean - 1.96 * std, mean + 1.96 * std
    coverage = np.mean((low <= y) & (y <= high))
    return coverage, np.median(std) / root_mean_squared_error(y, mean)


def trial(suite, seed):
    """Fit sknocnn and the baseline to one problem, and score both."""
    problem = draw(suite, seed)
    classifies = suite == "classification"
    estimator = (
        sknocnn.NonOverlappingCNNClassifier
        if classifies
        else sknocnn.NonOverlappingCNNRegressor
    )
    ours = estimator(kernel_size=problem.kernel_size, random_state=0)
    seconds = timed_fit(ours, problem)
    coverage, std_ratio = (
        (np.nan, np.nan)
        if classifies
        else calibration(ours, problem.X_test, problem.y_test)
    )
    baseline = baseline_for(suite, problem.y)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        baseline_seconds = timed_fit(baseline, problem)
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
        choices={name: getattr(ours, name, None) for name in CHOICES},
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
    unit = "nats" if suite == "classification" else "R²"
    for margin in (0.05, 0.2):
        worse = seeds[gains < -margin]
        print_share(f"over {margin} {unit} below the baseline", worse, len(seeds))
    print(f"  gain: mean {gains.mean():+.3f}, median {np.median(gains):+.3f}")
    if suite != "classification":
        coverage, ratios = field(results, "coverage"), field(results, "std_ratio")
        # Negated, so that a NaN counts as a fault.
        print_share("median std over 3× the RMSE", seeds[~(ratios <= 3)], len(seeds))
        print_share("95% intervals cover under 80%", seeds[coverage < 0.8], len(seeds))
        print(f"  mean coverage {coverage.mean():.1%}")
    ours, theirs = field(results, "seconds"), field(results, "baseline_seconds")
    print(
        f"  fit time: median {np.median(ours):.2f} s, total {ours.sum():.0f} s; "
        f"{np.median(ours / theirs):.1f}× the baseline at the median, "
        f"{ours.sum() / theirs.sum():.1f}× in total"
    )
    for kind in ("target", "features"):
        print(f"\n  {kind:18} count   ours baseline    gain   worst  >0.05  >0.2")
        for name in np.unique(field(results, kind)):
            group = [result for result in results if getattr(result, kind) == name]
            gains = field(group, "gain")
            print(
                f"  {name:18} {len(group):5} {field(group, 'score').mean():6.3f} "
                f"{field(group, 'baseline').mean():8.3f} {gains.mean():+7.3f} "
                f"{gains.min():+7.3f} {sum(gains < -0.05):6} {sum(gains < -0.2):5}"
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
