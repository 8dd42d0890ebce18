"""The rules of the search, one at a time: the start, the restarts and the heat."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
from calibration import under_a_link
from helpers import demand, forward, planted, regressor, teacher
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special
from sklearn.exceptions import ConvergenceWarning

from sknocnn import NonOverlappingCNNClassifier
from sknocnn._fit import fit, moves, predict, recover, rivals, stages
from sknocnn._fit.baseline import linear_models
from sknocnn._fit.descents import descend, refitted
from sknocnn._fit.lacking import additions, lacking
from sknocnn._fit.schedule import plan
from sknocnn._fit.starts import Starts
from sknocnn._init.resizing import agree
from sknocnn._optim.objective import MeanLoss
from sknocnn.activations import get_activation, softened
from sknocnn.metrics import recovery_error


class PreparedError(Exception):
    """Carries the problem out of a fit."""


@pytest.fixture
def prepared(monkeypatch):
    def stop(problem, _):
        raise PreparedError(problem)

    def problem_of(model, X, y):
        with monkeypatch.context() as patch, pytest.raises(PreparedError) as caught:
            patch.setattr(fit, "searched", stop)
            model.fit(X, y)
        return caught.value.args[0]

    return problem_of


@pytest.fixture
def calls(monkeypatch):
    """Lists the results of a module's function."""

    def watch(module, name):
        function, results = getattr(module, name), []

        def watched(*arguments, **options):
            results.append(function(*arguments, **options))
            return results[-1]

        monkeypatch.setattr(module, name, watched)
        return results

    return watch


def first_search(problem):
    return recover.from_starts(problem, Starts(problem, problem.settings.n_kernels), [])


def test_each_stage_gets_more_rows_and_the_sample_grows_as_a_root(prepared):
    settings = prepared(regressor(3, 6), *planted(200)[:2]).settings
    few, many, most = (plan(settings, n, 24) for n in (10**4, 10**6, 4 * 10**6))
    assert few.search < few.moments < few.sample
    assert few.search == most.search
    assert (most.moments, most.sample) == (2 * many.moments, 2 * many.sample)


@pytest.mark.parametrize(
    ("n", "offset", "has_plain"), [(300, 0, True), (17, 0, False), (300, 100, False)]
)
def test_the_plain_start_needs_rows_and_the_right_units(prepared, n, offset, has_plain):
    X, y, _ = planted(n, "tanh")
    starts = Starts(prepared(regressor(3, 6), X, y + offset), 3)
    assert [start.is_plain for start in starts] == [True] * has_plain + [False]


def test_a_homogeneous_plain_start_is_tried_however_far_it_is_from_y(prepared):
    X, y, _ = planted(300)
    assert next(iter(Starts(prepared(regressor(3, 6, "relu"), X, y + 100), 3))).is_plain


@pytest.mark.parametrize("seed", range(3))
def test_kernels_start_where_a_rare_target_lies(seed):
    X = np.random.default_rng(seed).standard_normal((30_000, 2))
    y = np.maximum(X[:, 0] - 3.2, 0)
    assert regressor(4, 2).fit(X, y).score(X, y) > 0.9


@pytest.mark.parametrize(
    ("size", "cosine", "expected"), [(6, 0.95, True), (6, 0.7, False), (200, 0.7, True)]
)
def test_a_start_agrees_if_it_is_near_or_far_beyond_chance(
    prepared, size, cosine, expected
):
    problem = prepared(regressor(1, size), *planted(500, k=size, r=1, t=1)[:2])
    first, second = np.eye(size + 1)[:2]
    turned = cosine * first + np.sqrt(1 - cosine**2) * second
    ends = (problem.network(kernel[None], ["sum"]) for kernel in (first, turned))
    assert agree(*ends) == expected


@pytest.mark.parametrize("noise", [0, 0.1])
def test_a_teacher_meets_no_rival_and_no_restart(calls, noise):
    rivals_met, restarts = (
        calls(stages, "linear_models"),
        calls(recover, "through_wider"),
    )
    model = regressor(3, 6, "relu").fit(*planted(3000, noise=noise)[:2])
    assert model.search_results_["terms"] == ["plain (sum)"]
    assert not rivals_met + restarts


def test_a_flexible_fit_is_not_restarted(calls):
    restarts = calls(recover, "through_wider"), calls(recover, "annealed")
    assert regressor(kernel_size=3).fit(*demand(300)).score(*demand(300)) > 0.9
    assert not any(restarts)


def test_nothing_is_annealed_without_more_rows_than_parameters(calls):
    annealings = calls(recover, "annealed")
    regressor(3, 6, "relu", architecture="plain").fit(*planted(18)[:2])
    assert not annealings


@pytest.mark.parametrize("name", ["relu", "tanh"])
@pytest.mark.parametrize(
    "options", [{}, {"architecture": "plain", "alpha": 0}], ids=str
)
def test_annealing_recovers_from_scarce_rows_whatever_alpha_is(name, options):
    problems = [planted(58, name, seed, k=12, r=6, t=4) for seed in range(8)]
    errors = [
        recovery_error(coef, regressor(4, 12, name, **options).fit(X, y).coef_)
        for X, y, coef in problems
    ]
    assert np.sum(np.array(errors) < 1e-6) >= 7


@pytest.mark.parametrize("name", ["relu", "leaky_relu", "squared_relu"])
def test_a_softened_kink_is_smooth_and_tends_to_the_kink(name):
    activation, z = get_activation(name), np.linspace(-2, 2, 41)
    assert not softened(activation, 0.3).has_jump
    assert_allclose(
        softened(activation, 1e-3).function(z), activation.function(z), atol=1e-3
    )
    assert softened(get_activation("tanh"), 0.3) is get_activation("tanh")


def test_terms_that_do_nothing_are_dropped(prepared):
    problem = prepared(regressor(3, 6), *teacher("weighted", "tanh", noise=0.05)[:2])
    rich = first_search(problem).chosen.network.with_terms(["sum", "max", "trend"])
    best, trials = moves.simplified(problem, descend(problem, problem.searched, rich))
    assert set(best.network.weights) == {"sum", "intercept"}
    assert len(trials) == 3


def test_a_rival_gets_more_rounds_only_while_it_can_win(prepared):
    problem = prepared(regressor(kernel_size=3), *demand(400))
    search = first_search(problem)
    entry = rivals._with_peak_kernels(search, leader := search.chosen)
    hopeless, hopeful = (
        len(predict._raced(problem, entry, leader, to_beat).descent.losses)
        for to_beat in (-1.0, np.inf)
    )
    assert hopeless == len(predict._entered(problem, entry, leader).descent.losses)
    assert hopeful > hopeless


def test_only_sleeping_kernels_start_again(prepared):
    problem = prepared(regressor(4, 3), *demand(400))
    search = first_search(problem)
    network = search.chosen.network.scaled(np.array([0.0, 1, 1, 1]))
    network = replace(network, kernels=network.kernels * [[0], [1], [1], [1]])
    trial = descend(problem, problem.searched, network, None, 0, search.chosen.start)
    awake = rivals.woken(search, trial, network.weights, trial.data).network
    assert_array_equal(awake.kernels[0], trial.start.kernels[0])
    assert (awake.kernels[1:] == network.kernels[1:]).all(axis=1).any()


@pytest.mark.parametrize("slope", [0, 20])
def test_slopes_join_the_kernels_or_the_kernels_the_slopes(prepared, slope):
    X, _, _ = planted(600, k=2, t=1)
    y = np.abs(X[:, ::2]).sum(axis=1) + slope * X[:, 1]
    problem = prepared(regressor(kernel_size=2), X, y)
    search = first_search(problem)
    start = rivals._with_slopes(
        linear_models(problem, problem.compared), search, search.chosen
    ).network
    assert start.weights["columns"].any() == bool(slope)


def test_a_sum_alone_is_compared_for_bags():
    rng = np.random.default_rng(0)
    bags = [rng.standard_normal((rng.integers(5, 15), 2)) for _ in range(150)]
    y = [np.abs(bag[:, 0]).sum() + rng.normal() > 8 for bag in bags]
    results = NonOverlappingCNNClassifier(random_state=0).fit(bags, y).search_results_
    assert {"weighted (sum)", "weighted (sum, mean, max)"} <= set(results["terms"])


def test_a_failed_step_is_spared_its_jacobian(prepared):
    problem = prepared(regressor(3, 6), *planted(300)[:2])
    network = Starts(problem, 3).free(frozenset({"sum"}), problem.searched.target)
    objective = MeanLoss(network, problem.searched.rows)
    loss = objective.evaluate(network.parameters).loss
    assert objective.evaluate(network.parameters, 1.01 * loss).loss == loss
    assert not objective.evaluate(network.parameters, 0.99 * loss).is_finite


@pytest.mark.parametrize("seed", range(3))
def test_a_plain_network_that_cannot_fit_ends_at_a_minimum(seed):
    """Six sigmoids cannot reach down to the sum of three, and Gauss-Newton stalls."""
    X, y, _ = planted(2000, "sigmoid", seed, noise=0.1, r=2)
    model = regressor(6, 6, "sigmoid", architecture="plain", alpha=0).fit(X, y)
    patches = X.reshape(-1, 2, 6)

    def risk(flat):
        hidden = special.expit(patches @ flat.reshape(6, 6).T)
        errors = hidden.sum(axis=(1, 2)) - y
        gradient = np.einsum("n,nrt,nrk->tk", errors, hidden * (1 - hidden), patches)
        return errors @ errors / 2, gradient.ravel()

    further = optimize.minimize(risk, model.coef_.ravel(), jac=True, method="L-BFGS-B")
    assert model.converged_
    assert further.fun > 0.999 * risk(model.coef_.ravel())[0]


@pytest.mark.parametrize("max_iter", [1, 5000])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_converged_is_false_exactly_when_the_fit_warns(method, max_iter):
    X, _, coef = planted(500, "tanh")
    y = forward(X.reshape(-1, 4, 6), coef, "tanh")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        model = getattr(regressor(3, 6, max_iter=max_iter), method)(X, y)
    assert model.converged_ == (max_iter > 1) == (not caught)


def test_a_plain_network_is_freed_before_it_gets_another_term(prepared):
    X, y, _ = planted(3000, "relu", noise=0.02)
    problem = prepared(regressor(3, 6, "relu"), X, y + 1 + 0.5 * X[:, 0])
    plain = descend(
        problem, problem.searched, Starts(problem, 3).plain(problem.searched)
    )
    names = lacking(problem, plain, additions(problem, plain.network, None))
    assert names[0] == "free" and "columns" in names


def test_a_winner_on_many_rows_is_restarted_on_few(prepared, calls):
    problem = prepared(regressor(3, 6, "relu"), *planted(6000, noise=0.1)[:2])
    best = refitted(problem, first_search(problem).chosen, problem.compared)
    restarts = calls(recover, "through_wider")
    found = recover._restarted_on_few(problem, best, linear_loss=0.5)
    assert {len(trial.data.sample) for trial in restarts} == {1000}
    assert found.data is best.data and found.noise <= best.noise


def test_hubers_corner_follows_the_errors_and_not_the_outliers():
    X, y, _ = planted(2000, "tanh")
    rng = np.random.default_rng(0)
    y = np.where(rng.random(2000) < 0.03, 9999, y + 0.05 * rng.standard_normal(2000))
    loss = regressor(3, 6, loss="huber").fit(X, y)._state["loss"]
    assert loss["width"] * loss["scale"] == pytest.approx(1.345 * 0.05, rel=0.35)


@pytest.mark.parametrize("seed", [5, 8, 9])
def test_a_teacher_that_only_the_whole_sample_shows_ends_at_maximum_likelihood(seed):
    is_near_best, *_ = under_a_link("logistic", True, seed)
    assert is_near_best
