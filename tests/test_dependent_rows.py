"""Series, replicates and groups; and independent rows that only look like them."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from collected_problems import SUITES, autoregressive, draw
from helpers import classifier, coverage, demand, regressor, ridge, signal
from layouts import KINDS, TARGETS, estimator, observe
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from ordinary import shape_of, trial
from scipy.spatial.distance import cdist
from sklearn import config_context
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    LeaveOneGroupOut,
    cross_val_predict,
    cross_validate,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits


def windows(n, seed, steps=12, channels=2):
    """Sliding windows on slow channels, and slow noise of unit spread."""
    rng = np.random.default_rng(seed)
    series = autoregressive(rng, 0.9, (n + steps - 1, channels))
    X = sliding_window_view(series, steps, axis=0).swapaxes(1, 2)
    return X, autoregressive(rng, 0.9, n)


def subjects(n_subjects, n_each, seed=0):
    """The first feature of a patch, and most of the noise, are the subject's own."""
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.arange(n_subjects).repeat(n_each))
    X = rng.standard_normal((len(groups), 4, 3))
    X[:, :, 0] = rng.standard_normal((n_subjects, 4))[groups]
    noise = rng.normal(0, 0.4, n_subjects)[groups] + rng.normal(0, 0.2, len(groups))
    return X.reshape(len(X), -1), 1.5 * signal(X) + noise, groups


@pytest.mark.parametrize("suite", SUITES)
def test_a_slice_of_the_benchmark(suite):
    small = (s for s in range(7000, 8000) if shape_of(suite, s).n_cells < 8000)
    results = [trial(suite, next(small)) for _ in range(12)]
    gains = np.array([result.gain for result in results])
    assert gains.mean() > -0.01
    assert (gains < -0.1).sum() <= 1
    if covered := [r.coverage for r in results if not np.isnan(r.coverage)]:
        assert np.mean(covered) > 0.83


def test_sliding_windows_with_slow_noise():
    gains, covered = [], []
    for seed in range(6):
        X, noise = windows(10_000, seed)
        X, y = X.reshape(len(X), -1), X[:, :, 0].mean(axis=1) + 0.7 * noise
        model = regressor(kernel_size=2).fit(X[:600], y[:600])
        assert model.n_effective_ < 300
        peer = ridge().fit(X[:600], y[:600])
        gains.append(model.score(X[700:], y[700:]) - peer.score(X[700:], y[700:]))
        covered.append(coverage(model, X[700:], y[700:], 0.9))
    assert min(gains) > -0.05
    assert np.mean(covered) > 0.85


@pytest.mark.parametrize("n", [1500, 80_000])
def test_a_series_is_worth_its_rows_over_the_known_design_effect(n):
    """For a slope on AR(a) values under AR(a) noise, it is (1 + a²) / (1 − a²)."""
    X, noise = windows(n, 0, steps=1, channels=20)
    model = regressor(0).fit(X, X.sum(axis=(1, 2)) + noise)
    assert n / model.n_effective_ == pytest.approx(1.81 / 0.19, rel=0.35)


def test_slow_features_with_fresh_noise_are_independent_rows():
    X, _ = windows(1500, 0, steps=4, channels=3)
    y = signal(X) + np.random.default_rng(0).normal(0, 0.1, 1500)
    assert regressor().fit(X, y).n_effective_ == 1500


def test_a_noiseless_series_gives_its_teacher_back():
    X, _ = windows(300, 0, steps=4, channels=3)
    assert_allclose(regressor(1).fit(X, signal(X)).coef_, [[1, -0.7, 0.3]], atol=1e-8)


@pytest.mark.parametrize("is_shuffled", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_three_scans_are_one_specimen(is_shuffled, seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((2060, 24))
    y = X @ rng.normal(0, 0.2, 24) + rng.normal(0, 0.6, len(X))
    index = np.arange(60).repeat(3)
    index = rng.permutation(index) if is_shuffled else index
    scans = X[index] + rng.normal(0, 0.01, (180, 24))
    once = regressor(kernel_size=4).fit(X[:60], y[:60])
    thrice = regressor(kernel_size=4).fit(scans, y[index])
    assert thrice.n_effective_ == pytest.approx(60, rel=0.05)
    assert thrice.score(X[60:], y[60:]) > once.score(X[60:], y[60:]) - 0.03
    assert coverage(thrice, X[60:], y[60:]) > 0.88


@pytest.mark.parametrize("name", ["bags", "sliding table"])
def test_near_copies_of_other_kinds_of_row(name):
    rng, kind = np.random.default_rng(0), KINDS[name]
    X = kind.draw(80, rng)
    y, index = observe("squared_error", kind.signal(X), rng), rng.permutation(240) // 3
    scans = [X[i] + rng.normal(0, 0.01, X[i].shape) for i in index]
    scans = scans if name == "bags" else np.array(scans)
    model = regressor(2, **kind.options).fit(scans, y[index])
    assert model.n_effective_ == pytest.approx(80, rel=0.1)


@pytest.mark.parametrize(("n_specimens", "n_scans"), [(12, 5), (40, 50)])
def test_few_specimens_and_many_scans(n_specimens, n_scans):
    rng = np.random.default_rng(0)
    X, y = demand(n_specimens)
    index = rng.permutation(np.arange(n_specimens).repeat(n_scans))
    scans = X[index] + rng.normal(0, 0.01, (len(index), 18))
    assert regressor(2, 3).fit(scans, y[index]).n_effective_ == pytest.approx(len(y))


@pytest.mark.parametrize(("n_common", "n_rare"), [(300, 60), (1500, 40)])
def test_a_class_filled_up_as_by_smote(n_common, n_rare):
    rng = np.random.default_rng(0)
    common, rare = rng.standard_normal((2, 4000, 12))
    rare += rng.normal(0, 0.4, 12)
    nearest = cdist(rare[:n_rare], rare[:n_rare]).argsort()[:, 1:6]
    firsts = rng.integers(n_rare, size=n_common - n_rare)
    seconds = nearest[firsts, rng.integers(5, size=len(firsts))]
    steps = rng.random((len(firsts), 1)) * (rare[seconds] - rare[firsts])
    X = np.r_[common[:n_common], rare[:n_rare], rare[firsts] + steps]
    y, new_X = np.repeat([0, 1], n_common), np.r_[common[2000:], rare[2000:]]
    model = classifier(kernel_size=3).fit(X.astype(np.float32), y)
    ours, theirs = (
        log_loss(np.repeat([0, 1], 2000), each.predict_proba(new_X))
        for each in (model, LogisticRegression().fit(X, y))
    )
    assert ours < theirs + 0.02
    assert model.n_effective_ < 6 * n_rare  # Kish's count is up to 4 times the rare.


@pytest.mark.parametrize("kind", ["one-hot", "modes", "grid"])
def test_crowds_and_lines_in_ordinary_tables_are_independent_rows(kind):
    rng = np.random.default_rng(0)
    levels, noise = rng.integers(12, size=500), rng.standard_normal((500, 6))
    X = {
        "one-hot": np.c_[np.eye(12)[levels], noise[:, 0]],
        "modes": rng.standard_normal((12, 6))[levels] + 0.25 * noise,
        "grid": rng.permutation(np.indices((5, 5, 5, 4)).reshape(4, -1).T),
    }[kind]
    y = rng.normal(size=12)[levels] + X[:, -1] + rng.normal(0, 0.4, 500)
    assert regressor(3).fit(X, y).n_effective_ == 500
    found, declared = (
        classifier(0).fit(X, y > np.median(y), groups=groups).predict_proba(X)
        for groups in (None, np.arange(500))
    )
    assert np.abs(found - declared).mean() < 0.02


def test_small_tight_classes_are_not_taken_for_copies():
    rng, y = np.random.default_rng(0), np.arange(1150) % 30
    X = rng.standard_normal((30, 12))[y] + rng.normal(0, 0.05, (len(y), 12))
    model = classifier(0).fit(X[:150], y[:150])
    assert (model.n_effective_, model.score(X[150:], y[150:])) == (150, 1)


def test_one_recording_of_each_class():
    def recordings(n, seed):
        X, y = windows(6 * n, seed, steps=4, channels=6)[0], np.arange(6).repeat(n)
        return X + 4 * np.eye(6)[y, None], y

    model = classifier(2).fit(*recordings(200, 0))
    assert model.score(*recordings(1000, 1)) > 0.95


@pytest.mark.parametrize("key", ["y", "class", "column", "column of two", "curve"])
def test_sorted_rows_lose_nothing(key):
    X, y = demand(600, 3)
    make = classifier if key == "class" else regressor
    if key == "class":
        y = np.digitize(y, np.quantile(y, np.arange(1, 6) / 6))
    elif key == "column of two":
        X = X[:, :2]
    elif key == "curve":
        X, y = X[:, :1], np.sin(2 * X[:, 0]) + 0.01 * X[:, 1]
    order = np.argsort(y if key in ("y", "class") else X[:, 0], kind="stable")
    size = min(X.shape[1], 3)
    expected, model = (make(4, size).fit(X[i], y[i]) for i in (slice(None), order))
    assert model.n_effective_ == 600
    assert_allclose(model.transform(X), expected.transform(X), atol=1e-3)


def test_the_held_out_loss_is_that_of_refits_without_each_group():
    X, y, groups = subjects(15, 12)
    weight = np.random.default_rng(0).choice([1.0, 3.0], len(y))
    results = regressor(0, alpha=1e-9).fit(X, y, weight, groups).search_results_
    options = {"cv": LeaveOneGroupOut(), "params": {"sample_weight": weight}}
    refits = cross_val_predict(LinearRegression(), X, y, groups=groups, **options)
    losses, shares = (refits - y) ** 2 / 2, weight / weight.sum()
    assert results["held_out_loss"] == pytest.approx([shares @ losses], rel=1e-6)
    by_group = np.bincount(groups, shares * (losses - shares @ losses))
    assert results["standard_error"] == pytest.approx([np.linalg.norm(by_group)], 1e-6)


@pytest.mark.parametrize(("n_subjects", "n_each"), [(100, 15), (2000, 15)])
def test_standard_errors_are_the_sandwich_by_groups(n_subjects, n_each):
    X, y, groups = subjects(n_subjects, n_each)
    model = regressor(1, 3, architecture="plain").fit(X, y, groups=groups)
    patches = X.reshape(-1, 4, 3)
    slopes = np.einsum("np,npk->nk", np.cosh(patches @ model.coef_[0]) ** -2, patches)
    scores = pd.DataFrame(slopes * (y - model.predict(X))[:, None]).groupby(groups)
    root = np.linalg.solve(slopes.T @ slopes, scores.sum().T)
    assert_allclose(model.coef_std_[0], np.linalg.norm(root, axis=1), rtol=0.25)


def test_intervals_are_for_a_new_group():
    X, y, groups = subjects(25, 30)
    model = regressor(kernel_size=3).fit(X, y, groups=groups)
    assert coverage(model, *subjects(2000, 1, 1)[:2], 0.9) > 0.85


def test_a_group_for_each_row_declares_independence():
    X, noise = windows(300, 0)
    y = X[:, :, 0].mean(axis=1) + noise
    order = np.random.default_rng(0).permutation(300)
    declared = regressor(0).fit(X, y, groups=np.arange(300))
    assert declared.n_effective_ == 300
    assert_allclose(
        declared.predict(X), regressor(0).fit(X[order], y[order]).predict(X)
    )


@pytest.mark.parametrize(
    "label",
    [
        lambda g: [f"subject {i}" for i in g],
        lambda g: [(i // 5, i % 5) for i in g],
        lambda g: [i if i % 2 else str(i + 1) for i in g.tolist()],
        lambda g: g[:, None] / 7,
        lambda g: np.datetime64("2020-01-01") + g,
        lambda g: pd.Series(pd.Categorical(g)),
        lambda g: pd.Series(g.astype(str), dtype="string"),
        lambda g: pd.MultiIndex.from_arrays([g // 5, g % 5]),
        lambda g: pl.Series(g.astype(str)),
        da.from_array,
    ],
)
def test_labels_of_any_type(label):
    X, y, groups = subjects(20, 5)
    expected, model = (
        regressor(0).fit(X, y, groups=g) for g in (groups, label(groups))
    )
    assert model.n_effective_ == expected.n_effective_ < 80
    assert_array_equal(model.predict(X), expected.predict(X))


@pytest.mark.parametrize("lazy", [np.asarray, da.from_array])
@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (np.arange(19), "groups (has|must hold)"),
        (np.zeros((20, 2)), "groups should be a 1d array"),
        ("subject", "one label for each row"),
        (np.zeros(20), "at least 2 groups"),
        (np.r_[np.nan, np.arange(19)], "groups holds missing labels"),
        ([None, *"ab" * 9, "c"], "groups holds missing labels"),
        (pd.array([None, *"ab" * 9, "c"], "string"), "groups holds missing labels"),
    ],
)
def test_wrong_groups_are_refused(lazy, groups, message):
    X, y = demand(20)
    with pytest.raises(ValueError, match=message):
        regressor(0).fit(lazy(X), y, groups=groups)


@pytest.mark.parametrize("name", ["bags", "sliding table"])
@pytest.mark.parametrize("target", TARGETS)
def test_groups_under_every_loss(target, name):
    """Each of 70 observations is seen in three rows that X does not give away."""
    rng, kind = np.random.default_rng(0), KINDS[name]
    X, groups = kind.draw(70, rng), np.arange(70).repeat(3)
    y = observe(target, kind.signal(X), rng)[groups]
    X = [X[i] + rng.normal(0, 0.3, X[i].shape) for i in groups]
    X = X if name == "bags" else np.array(X)
    X[0].flat[0] = np.nan
    model = estimator(target, 2, **kind.options).fit(X, y, groups=groups)
    assert 50 < model.n_effective_ < 140


@pytest.mark.parametrize("n_subjects", [40, 1500])
def test_groups_on_dask(n_subjects):
    X, y, groups = subjects(n_subjects, 10)
    expected = regressor(1, 3).fit(X, y, groups=groups)
    table = pd.DataFrame(X).assign(y=y, subject=groups.astype(str))
    table = dd.from_pandas(table, npartitions=3)
    for lazy_X, *rest in (
        (table[list(range(12))], table.y, None, table.subject),
        (da.from_array(X, (len(X) // 3, 12)), y, None, groups),
    ):
        model = regressor(1, 3).fit(lazy_X, *rest)
        assert model.n_effective_ == pytest.approx(expected.n_effective_, rel=1e-3)
        assert_allclose(model.coef_std_, expected.coef_std_, rtol=1e-3)


def test_a_series_on_dask_and_in_a_stream():
    X, noise = windows(30_000, 0, steps=4, channels=3)
    y = signal(X) + 0.5 * noise
    expected = regressor(1).fit(X, y).n_effective_
    assert expected < 30_000 / 4
    lazy = regressor(1).fit(da.from_array(X, (7000, -1, -1)), y)
    assert lazy.n_effective_ == pytest.approx(expected, rel=1e-3)
    streamed = regressor(1)
    for batch in np.split(np.arange(30_000), 30):
        streamed.partial_fit(X[batch], y[batch])
    assert streamed.n_effective_ == pytest.approx(expected, rel=0.4)


def test_routing_brings_the_groups_unasked():
    X, y, groups = subjects(30, 10)
    pipeline = make_pipeline(StandardScaler(), regressor(1, 3))
    direct = pipeline.fit(X, y, nonoverlappingcnnregressor__groups=groups)[-1]
    expected, grid = direct.n_effective_, {"nonoverlappingcnnregressor__n_kernels": [1]}
    with config_context(enable_metadata_routing=True):
        search = GridSearchCV(pipeline, grid, cv=GroupKFold(3)).fit(X, y, groups=groups)
        options = {"params": {"groups": groups}, "return_estimator": True}
        folds = cross_validate(classifier(0), X, y > 0, cv=GroupKFold(3), **options)
    assert search.best_estimator_[-1].n_effective_ == expected < 200
    assert all(model.n_effective_ < 150 for model in folds["estimator"])


@pytest.mark.parametrize("n", [300, 30_000])
@pytest.mark.parametrize(
    "options", [{}, {"n_kernels": 0}, {"n_kernels": "auto"}, {"architecture": "plain"}]
)
def test_search_results_describe_the_model_and_its_loss_on_new_rows(n, options):
    X, y = demand(n + 20_000, r=4)
    model = regressor(**{"n_kernels": 3, "kernel_size": 3} | options).fit(X[:n], y[:n])
    table = pd.DataFrame(model.search_results_)
    (chosen,) = table[table.chosen].itertuples()
    assert chosen.terms.startswith(model.architecture_)
    assert (chosen.n_kernels, chosen.kernel_size, chosen.stride) == (
        model.n_kernels_,
        3,
        3,
    )
    loss = np.mean((model.predict(X[n:]) - y[n:]) ** 2) / 2
    error = np.hypot(chosen.standard_error, loss * np.sqrt(2 / 20_000))
    assert abs(chosen.held_out_loss - loss) < 3.5 * error < loss / 2


@pytest.mark.parametrize("seed", range(2))
def test_all_rows_of_a_long_series_do_not_vouch_for_kernels(seed):
    """Slopes read the fast part of X, but kernels would read the slow part."""
    rng = np.random.default_rng(seed)
    slow = autoregressive(rng, 0.995, (60_011, 4))
    channels = slow[:, :3] + 0.3 * rng.standard_normal((60_011, 3))
    X = sliding_window_view(channels, 12, axis=0).swapaxes(1, 2)
    y = X[:, :, 0].mean(axis=1) + slow[11:, 3]
    assert regressor(4).fit(X[:12_000], y[:12_000]).architecture_ == "linear"


@pytest.mark.parametrize("seed", [1000290, 1100207, 1100596])
def test_events_that_a_huge_cell_marks_are_not_learnt_from_its_fill(seed):
    """Nine in ten events are marked. Read as a gap, the cell is filled with a value
    that no other row has, but new rows keep theirs."""
    problem = draw("rare_events", seed)
    model = classifier(kernel_size=problem.kernel_size).fit(problem.X, problem.y)
    assert model.predict(problem.X_test)[problem.y_test == 1].mean() > 0.75


def test_kernels_shrunk_to_zero_are_not_fitted_again():
    """The weights that they would need overflow in single precision."""
    with threadpool_limits(1):  # The path to them depends on the rounding.
        problem = draw("groups", 1000010)
        model = classifier(kernel_size=problem.kernel_size)
        model.fit(problem.X, problem.y, groups=problem.groups)
    assert np.isfinite(model.search_results_["held_out_loss"]).all()
    assert model.score(problem.X_test, problem.y_test) > np.mean(problem.y_test == 0)
