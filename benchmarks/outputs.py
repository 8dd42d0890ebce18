"""Many targets and many classes, beside few.

python benchmarks/outputs.py [FILE]

FILE is a set as for real_data.py, with several targets. Run it with another checkout on
PYTHONPATH to time that one's classes.
"""

import sys

import numpy as np
from problems import gaussian
from real_data import load, our_model
from sklearn.metrics import r2_score
from speed import seconds

from sknocnn import NonOverlappingCNNClassifier, NonOverlappingCNNRegressor


def classes():
    print("1,000 × 24, classes that differ in their means")
    times = {}
    for count in (5, 10, 20, 40):
        rng = np.random.default_rng(count)
        y = rng.integers(count, size=4000)
        X = rng.normal(rng.normal(0, 0.5, (count, 24))[y])
        model = NonOverlappingCNNClassifier(kernel_size=4, random_state=0)
        times[count] = seconds(model.fit, X[:1000], y[:1000])
        print(
            f"  {count:2} classes {times[count]:6.2f} s {times[count] / times[5]:5.1f}×"
            f"  accuracy {model.score(X[1000:], y[1000:]):.3f}",
            flush=True,
        )


def shared_kernels(seed):
    """R² against the clean targets: together, and apart."""
    rng = np.random.default_rng([seed, 1])
    X, _, coef = gaussian(seed, "tanh", 2250, 6, 4, 3)
    clean = np.tanh(X.reshape(-1, 4, 6) @ coef.T).sum(axis=1) @ rng.normal(size=(3, 20))
    y = rng.normal(clean, 0.7 * clean.std(axis=0))[:250]
    model = NonOverlappingCNNRegressor(kernel_size=6, random_state=seed)
    together = model.fit(X[:250], y).predict(X[250:])
    apart = np.transpose([model.fit(X[:250], own).predict(X[250:]) for own in y.T])
    return [r2_score(clean[250:], each) for each in (together, apart)]


def real_targets(path):
    data = load(path)
    model, (X, y) = our_model(data.parameters), data.rows(np.flatnonzero(data.fold < 0))
    each = [seconds(model.fit, X, own) for own in y.T]
    whole = seconds(model.fit, X, y)
    print(
        f"{len(each)} targets: {whole:.2f} s, {whole / np.mean(each):.1f}× the mean of "
        f"one, which takes {min(each):.2f} to {max(each):.2f} s"
    )


if __name__ == "__main__":
    classes()
    together, apart = np.mean([shared_kernels(seed) for seed in range(5)], axis=0)
    print(f"20 targets on 250 rows: R² {together:.3f} together, {apart:.3f} apart")
    for path in sys.argv[1:]:
        real_targets(path)
