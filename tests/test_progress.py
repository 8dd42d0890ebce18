"""The progress bar and scikit-learn's callbacks."""

import numpy as np
import pytest
from helpers import demand, fitted_state, planted, regressor
from layouts import KINDS, estimator, observe, raw_prediction, total_of_shares
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.callback import ProgressBar, ScoringMonitor


class Recorder:
    def __init__(self, stop_after=np.inf):
        self.stop_after, self.events, self.scores = stop_after, [], []

    def setup(self, estimator, context):
        self.events.append("setup")

    def teardown(self, estimator, context):
        self.events.append("teardown")

    def on_fit_task_begin(self, estimator, context):
        self.events.append(context.task_name)

    def on_fit_task_end(self, estimator, context, *, X, y, fitted_estimator):
        self.scores.append(fitted_estimator.score(X, y))
        return len(self.scores) >= self.stop_after


def test_silent_by_default_and_a_bar_on_request(capsys):
    X, y, _ = planted(20_000, noise=0.1)
    quiet = regressor(3, 6, "relu").fit(X, y)
    assert capsys.readouterr() == ("", "")
    loud = regressor(3, 6, "relu", verbose=1).fit(X, y)
    shown = capsys.readouterr().err
    assert all(
        stage in shown for stage in ("initialise", "search", "all rows", "Hessian")
    )
    assert f"loss {loud.loss_curve_[-1]:.3e}" in shown.split("\r")[-1]
    assert_array_equal(loud.coef_, quiet.coef_)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_callbacks_see_a_usable_model_at_each_step(method):
    X, y = demand()
    recorder = Recorder()
    model = getattr(regressor(4, 3).set_callbacks(recorder), method)(X, y)
    assert recorder.events[:3] == ["setup", "fit", "search"]
    assert recorder.events[-1] == "teardown"
    assert recorder.scores[0] < recorder.scores[-1] == model.score(X, y)


@pytest.mark.parametrize(
    "options",
    [{}, {"n_kernels": "auto"}, {"solver": "gd", "architecture": "plain", "alpha": 0}],
)
def test_a_callback_can_stop_the_fit(options):
    X, y, _ = planted(20_000)
    recorder = Recorder(stop_after=2)
    model = (
        regressor(3, 6, "relu").set_params(**options).set_callbacks(recorder).fit(X, y)
    )
    assert len(recorder.scores) == 3  # Two steps, and the end of the fit.
    assert 0 < model.score(X, y) < 1 - 1e-12


def test_verbose_2_prints_the_search_results(capsys):
    X, y = demand()
    loud = regressor(3, 3, verbose=2).fit(X, y)
    lines = capsys.readouterr().err.splitlines()
    winners = [line for line in lines if "chosen" in line]
    assert loud.architecture_ in winners[-1]
    for terms in loud.search_results_["terms"]:
        assert any(line.startswith(terms) for line in lines)
    assert any("worth 400 independent" in line for line in lines)
    assert_array_equal(loud.coef_, regressor(3, 3).fit(X, y).coef_)


class Collector(Recorder):
    def on_fit_task_end(self, estimator, context, *, fitted_estimator):
        self.scores.append(fitted_estimator)


@pytest.mark.parametrize("target", ["poisson", "multiclass"])
@pytest.mark.parametrize("kind", ["sliding sequences", "bags"])
def test_a_callbacks_model_is_whole_or_says_why_not(target, kind):
    rng, kind, collector = np.random.default_rng(0), KINDS[kind], Collector()
    X = kind.draw(100, rng)
    y = observe(target, kind.signal(X), rng)
    model = estimator(target, 2, **kind.options).fit(X[:50], y[50:])
    model.set_callbacks(collector).fit(X, y)
    *interim, last = collector.scores
    assert_array_equal(last.predict(X), model.predict(X))
    for each in interim[:: len(interim) // 10]:
        assert set(fitted_state(each)) == set(fitted_state(model))
        assert len(each.coef_) == each.n_kernels_ >= 2  # The search may try spare ones.
        assert each.transform(X).shape[1] == len(each.get_feature_names_out())
        assert_allclose(raw_prediction(each, X), kind.raw(each, X), atol=1e-8)
        assert_allclose(total_of_shares(each, X), kind.raw(each, X), atol=1e-8)
        with pytest.raises(ValueError, match="fit in progress"):
            each.predict([np.nan * X[0]] if kind.is_bags else np.nan * X)
        if target == "poisson":
            with pytest.raises(ValueError, match="fit in progress"):
                each.predict_interval(X)


def test_scikit_learns_own_callbacks(capsys):
    monitor = ScoringMonitor(scoring="r2")
    X, y, _ = planted()
    regressor(3, 6, "relu").set_callbacks(monitor, ProgressBar()).fit(X, y)
    assert max(row["r2"] for row in monitor.get_logs().data) == pytest.approx(1)
    assert "100%" in capsys.readouterr().out
