"""scikit-learn's contract, and life inside its meta-estimators."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorly
from helpers import ARCHITECTURES, demand, planted, regressor, teacher, weather
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn.datasets import make_regression
from sklearn.ensemble import BaggingRegressor
from sklearn.exceptions import ConvergenceWarning, DataConversionWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, scale
from sklearn.utils import estimator_checks, get_tags
from tensorly.backend.numpy_backend import NumpyBackend
from threadpoolctl import threadpool_info, threadpool_limits

from sknocnn import NonOverlappingCNNClassifier, NonOverlappingCNNRegressor
from sknocnn.metrics import recovery_error

PLAIN_RELU = NonOverlappingCNNRegressor(activation="relu", architecture="plain")


@estimator_checks.parametrize_with_checks(
    [NonOverlappingCNNRegressor(), NonOverlappingCNNClassifier()]
    + [NonOverlappingCNNRegressor(3, architecture=name) for name in ARCHITECTURES]
)
def test_check_estimator(estimator, check):
    check(estimator)


def test_no_check_is_excused():
    tags = get_tags(NonOverlappingCNNRegressor())
    assert not tags.regressor_tags.poor_score
    assert not tags.non_deterministic
    tags = get_tags(NonOverlappingCNNClassifier())
    assert not (tags.classifier_tags.poor_score or tags.non_deterministic)


@pytest.mark.parametrize(
    "name",
    [
        "check_dataframe_column_names_consistency",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform_pandas",
        "check_set_output_transform_polars",
    ],
)
@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "kind", [NonOverlappingCNNRegressor, NonOverlappingCNNClassifier]
)
def test_checks_outside_check_estimator(kind, name):
    getattr(estimator_checks, name)(kind.__name__, kind(2, random_state=0))


def test_plain_relu_cannot_reach_the_score_of_check_regressors_train():
    """It is never negative, and the check's target is centred and linear."""
    X, y = make_regression(200, 10, n_informative=1, bias=5, noise=20, random_state=42)
    X, y = scale(X), scale(y)
    assert 0.3 < PLAIN_RELU.set_params(random_state=0).fit(X, y).score(X, y) < 0.5
    with pytest.raises(AssertionError):
        estimator_checks.check_regressors_train("plain relu", PLAIN_RELU)


def test_grid_search_finds_the_planted_shape_in_parallel():
    X, y, _ = planted(900, k=4, r=3, t=3)
    pipeline = make_pipeline(
        FunctionTransformer(np.negative), regressor(activation="relu")
    )
    grid = {
        "nonoverlappingcnnregressor__kernel_size": [3, 4],
        "nonoverlappingcnnregressor__n_kernels": [2, 3, 4],
    }
    parallel, serial = (
        GridSearchCV(pipeline, grid, cv=2, n_jobs=n).fit(X, y) for n in (2, 1)
    )
    # A spare kernel does no harm, so rounding decides between three and four.
    results = parallel.cv_results_
    is_exact = results["mean_test_score"] > 1 - 1e-6
    exact = [tuple(p.values()) for p in np.array(results["params"])[is_exact]]
    assert exact == [(4, 3), (4, 4)]
    assert_array_equal(*(s.cv_results_["mean_test_score"] for s in (parallel, serial)))


def test_bagging():
    X, y = demand(800)
    bag = BaggingRegressor(regressor(4, 3), 3, random_state=0).fit(X[:400], y[:400])
    assert bag.score(X[400:], y[400:]) > 0.85


def test_column_target():
    X, y = demand()
    with pytest.warns(DataConversionWarning):
        model = regressor(2, 3).fit(X, y[:, None])
    assert_array_equal(model.coef_, regressor(2, 3).fit(X, y).coef_)


def test_threads_change_nothing_and_leave_no_trace():
    X, y = demand(12_000)
    limits = threadpool_info()
    with threadpool_limits(1):
        alone = regressor(3, 3).fit(X, y)
    with ThreadPoolExecutor(2) as pool:
        for model in pool.map(lambda _: regressor(3, 3).fit(X, y), range(3)):
            assert_array_equal(model.coef_, alone.coef_)
    assert threadpool_info() == limits


def test_tensorlys_backend_is_neither_used_nor_changed():
    class Unusable(NumpyBackend, backend_name="unusable"):
        def __getattribute__(self, name):
            assert name in ("backend_name", "__class__"), f"{name} was called"
            return super().__getattribute__(name)

    X, y, coef = planted()
    with tensorly.backend_context(Unusable()):
        model = regressor(3, 6, "relu").fit(X, y)
        assert tensorly.get_backend() == "unusable"
    assert recovery_error(coef, model.init_coef_) < 0.3


def test_tensorlys_static_dispatch():
    class Foreign(np.ndarray):
        """As a PyTorch tensor, which its backend cannot do without."""

    class Strict(NumpyBackend, backend_name="strict"):
        def tensor(self, data, **context):
            return np.array(data, **context).view(Foreign)

        def to_numpy(self, tensor):
            return np.array(tensor)

        def norm(self, tensor, *args, **options):
            calls.append(type(tensor))
            return super().norm(tensor, *args, **options)

    calls, (X, y, _) = [], planted()
    expected = regressor(3, 6, "relu").fit(X, y).init_coef_
    try:
        with tensorly.backend_context(Strict()):
            tensorly.use_static_dispatch()
            model = regressor(3, 6, "relu").fit(X, y)
    finally:
        tensorly.use_dynamic_dispatch()
    assert calls[0] is Foreign
    assert_allclose(model.init_coef_, expected, atol=1e-6)


def test_global_generator_is_used_only_without_a_random_state():
    X, y = demand()
    legacy = np.random.mtrand._rand

    def fit(seed, random_state):
        legacy.seed(seed)
        return regressor(5, 3, random_state=random_state).fit(X, y).coef_

    assert_array_equal(fit(1, None), fit(1, None))
    assert not np.array_equal(fit(1, None), fit(2, None))
    assert_array_equal(fit(1, 0), fit(2, 0))
    assert_equal(legacy.get_state(), np.random.RandomState(2).get_state())


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("name", ["relu", "tanh"])
def test_warm_start_goes_on_from_the_last_fit(architecture, name):
    X, y, _ = teacher(architecture, name, noise=0.1)
    model = regressor(3, 6, name, warm_start=True).fit(X, y)
    coef = model.coef_
    model.fit(X, y)
    assert_allclose(model.init_coef_, coef, atol=1e-9)
    assert_allclose(model.coef_, coef, atol=0.01)
    assert model.architecture_ == architecture


@pytest.mark.parametrize("solver", ["preconditioned", "gd"])
def test_warm_start_from_a_dead_model(solver):
    """Zero kernels have no gradient, so a descent from them alone would stay there."""
    X, y, coef = planted()
    model = regressor(3, 6, "relu", architecture="plain", warm_start=True)
    assert np.abs(model.fit(X, np.zeros(len(y))).coef_).max() < 1e-9
    model.set_params(solver=solver).fit(X, y)
    assert recovery_error(coef, model.coef_) < 1e-6


@pytest.mark.parametrize("convert", [lambda X: X * 1000, lambda X: X + 273])
def test_warm_start_in_other_units(convert):
    X, y = weather(1500, 8)
    model = regressor(kernel_size=2, warm_start=True).fit(X[:500], y[:500])
    X = convert(X)
    best = 1 - 25 / y.var()
    assert model.fit(X[:500], y[:500]).score(X[500:], y[500:]) > best - 0.02


def test_warm_start_counts_the_kernels_again():
    model = regressor("auto", 6, "relu", warm_start=True)
    for count in (2, 4, 1):
        assert model.fit(*planted(t=count, seed=count)[:2]).n_kernels_ == count


def test_poor_init_is_used_as_given_by_gd():
    X, y, _ = planted()
    init = 0.01 * np.random.default_rng(0).standard_normal((3, 6))
    model = regressor(3, 6, "relu", init=init, solver="gd", max_iter=2)
    with pytest.warns(ConvergenceWarning):
        model.fit(X, y)
    assert recovery_error(init, model.coef_path_[0]) < 1e-9


def test_a_callback_gets_nothing_of_the_previous_fit():
    class Keeper:
        def setup(self, estimator, context): ...
        def teardown(self, estimator, context): ...
        def on_fit_task_begin(self, estimator, context): ...
        def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
            seen.append(fitted_estimator)

    seen, (X, y, _) = [], planted(noise=0.1)
    model = regressor(3, 6, "relu").fit(X, y).set_callbacks(Keeper())
    model.fit(X[:500], y[:500])
    early = next(each for each in seen if each is not None)
    assert np.isnan(early.coef_std_).all()
    with pytest.raises(ValueError, match="fit in progress"):
        early.predict(X, return_std=True)
    assert_array_equal(*(m.predict(X, return_std=True) for m in (seen[-1], model)))


def test_refit_forgets():
    X, y, coef = planted(seed=1)
    fresh = regressor(3, 6, "relu").fit(X, y)
    for warm_start in (False, True):
        model = regressor(2, 3, warm_start=warm_start).fit(*demand())
        model.set_params(n_kernels=3, kernel_size=6, activation="relu").fit(X, y)
        assert_array_equal(model.coef_, fresh.coef_)
    X, y, coef = planted(seed=2)
    assert recovery_error(coef, model.fit(X, y).coef_) < 1e-9


def test_parameters_set_after_a_fit_do_not_reach_predict():
    X, y = demand()
    model = regressor(2, 3).fit(X, y)
    before = model.predict(X)
    assert_array_equal(
        model.set_params(activation="relu", kernel_size=6).predict(X), before
    )
