"""With few labels or events, probabilities and rates stay unsure."""

import numpy as np
import pytest
from helpers import classifier, regressor, signal
from ordinary import trial
from sklearn.metrics import log_loss, mean_poisson_deviance


def test_a_handful_of_events_is_never_much_worse_than_a_constant():
    ratios = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((5500, 12))
        y = rng.poisson(0.01 * np.exp(signal(X)))
        if y[:500].any():
            model = regressor(kernel_size=3, loss="poisson").fit(X[:500], y[:500])
            ours, constant = (
                mean_poisson_deviance(y[500:], rates)
                for rates in (model.predict(X[500:]), np.full(5000, y[:500].mean()))
            )
            ratios.append(ours / constant)
    assert max(ratios) < 1.3
    assert np.mean(ratios) < 1.02


@pytest.mark.parametrize("seed", [400_194, 400_070, 400_009])
def test_a_few_dozen_labels_are_level_with_logistic_regression(seed):
    assert trial("classification", seed).gain > -0.1


@pytest.mark.parametrize("n", [10, 40, 400])
def test_confidence_grows_with_the_rows_that_separate(n):
    """After n / 2 rows of a class with no exception, one more is no certainty."""
    y = np.arange(n) % 2
    X = y[:, None] + np.random.default_rng(0).normal(0, 0.05, (n, 2))
    doubt = classifier().fit(X, y).predict_proba(X).min(axis=1).mean()
    assert 0.5 / n < doubt < 3 / n


def test_the_reported_loss_is_that_of_the_true_labels():
    X = np.random.default_rng(0).standard_normal((60, 12))
    model = classifier(kernel_size=3).fit(X, y := signal(X) > 0)
    assert model.loss_curve_[-1] == pytest.approx(log_loss(y, model.predict_proba(X)))


@pytest.mark.parametrize("seed", range(2))
def test_kernels_that_learn_the_labels_by_heart_are_not_believed(seed):
    """Long smooth rows as one patch, in six classes that overlap widely."""
    rng = np.random.default_rng(seed)
    y = np.arange(1120) % 6
    X = rng.standard_normal((len(y), 200)) + rng.normal(0, 0.2, (6, 200))[y]
    X = np.apply_along_axis(np.convolve, 1, X, np.hanning(15))
    ours, linear = (
        log_loss(y[120:], classifier(k).fit(X[:120], y[:120]).predict_proba(X[120:]))
        for k in (12, 0)
    )
    assert ours < linear + 0.05
