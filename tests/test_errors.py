"""Bad input is named, and costs the user nothing."""

import numpy as np
import pandas as pd
import pytest
from helpers import demand, fitted_state, planted, regressor
from numpy.testing import assert_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from sknocnn import Activation


@pytest.mark.parametrize("n", [100, 30_000])
@pytest.mark.parametrize(
    ("where", "value", "word"),
    [
        ("X", -np.inf, "infinity"),
        ("y", -np.inf, "infinity"),
        ("y", np.nan, "NaN"),
        ("sample_weight", -np.inf, "infinity"),
        ("sample_weight", np.nan, "NaN"),
    ],
)
@pytest.mark.parametrize("name", ["relu", "tanh"])
def test_values_that_are_not_finite(n, value, word, where, name):
    X, y, _ = planted(n, name)
    data = {"X": X, "y": y, "sample_weight": np.ones(n)}
    model = regressor(3, 6, name, compute_hessian=False).fit(**data)
    data[where].flat[-1] = value
    with pytest.raises(ValueError, match=f"{where} contains {word}.*drop"):
        model.fit(**data)
    if where == "X":
        for method in (model.predict, model.transform):
            with pytest.raises(ValueError, match=f"X contains {word}"):
                method(X)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda X, y: (X.astype(str), y), "X holds strings.*Encode"),
        (
            lambda X, y: (pd.DataFrame(X).rename(columns=str).assign(a="b"), y),
            "strings.*Encode",
        ),
        (lambda X, y: (X, np.full(len(y), "high")), "y holds strings"),
        (lambda X, y: (X, y.astype("timedelta64[s]")), "durations"),
        (
            lambda X, y: (pd.DataFrame({"a": y, "b": pd.Timestamp(0)}), y),
            "X holds dates",
        ),
        (lambda X, y: (X, np.ma.masked_greater(y, y[0])), "y contains NaN"),
        (lambda X, y: (X, y, -np.ones(len(y))), "Negative.*non-negative"),
        (lambda X, y: (X, y, np.zeros(len(y))), "weights are zero"),
        (lambda X, y: (X, y[1:]), "400 rows.*399"),
        (lambda X, y: (X * 1e200, y), "too large"),
        (lambda X, y: (X, y * 1e-200), "too small"),
        (lambda X, y: (sparse.csr_array(X), y), "Sparse.*toarray"),
        (lambda X, y: (X.reshape(-1, 1, 2, 3, 3), y), "has shape.*Reshape"),
    ],
)
def test_failed_refit_names_the_cause_and_keeps_the_model(spoil, message):
    X, y, _ = planted(200)
    model = regressor(2, 3).fit(pd.DataFrame(X).add_prefix("x"), y)
    before = fitted_state(model)
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(*spoil(*demand()))
    assert_equal(fitted_state(model), before)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("activation", "gelu"),
        ("alpha", -1),
        ("alpha", np.nan),
        ("architecture", "deep"),
        ("init", "zeros"),
        ("init", np.ones((2, 2))),
        ("learning_rate", 0),
        ("linear", "yes"),
        ("loss", "log_loss"),
        ("max_iter", 0),
        ("n_controls", -1),
        ("n_kernels", 2.5),
        ("padding", "yes"),
        ("pooling", "median"),
        ("pooling", ("sum", "auto")),
        ("pooling", ()),
        ("quantile", 1),
        ("quantile", np.nan),
        ("random_state", "a"),
        ("solver", "adam"),
        ("stride", 0),
        ("stride", (1, 1)),
        ("tol", "auto"),
    ],
)
def test_bad_parameters(name, value):
    model = regressor(**{name: value})
    with pytest.raises((ValueError, TypeError), match=name):
        model.fit(*demand())
    with pytest.raises(NotFittedError):
        model.predict(demand()[0])


@pytest.mark.parametrize(
    "options", [{"linear": True}, {"n_controls": 3}, {"pooling": "max"}]
)
def test_the_papers_model_has_no_other_term(options):
    with pytest.raises(ValueError, match=r"plain.*no room"):
        regressor(2, 3, architecture="plain", **options).fit(*demand())


def test_interrupt_keeps_the_model():
    calls_left = [np.inf]

    def function(z):
        calls_left[0] -= 1
        if calls_left[0] < 0:
            raise KeyboardInterrupt
        return np.sin(z)

    sine = Activation("sine", function, np.cos, lambda z: -np.sin(z))
    model = regressor(2, 3, sine).fit(*planted(200)[:2])
    before, calls_left[0] = fitted_state(model), 15
    with pytest.raises(KeyboardInterrupt):
        model.fit(*demand())
    assert_equal(fitted_state(model), before)


@pytest.mark.parametrize("n", [400, 20_000])
@pytest.mark.parametrize("warm_start", [False, True])
def test_one_step_is_not_enough(n, warm_start):
    model = regressor(3, 3, max_iter=1, warm_start=warm_start)
    for _ in range(2):
        with pytest.warns(ConvergenceWarning, match="Increase max_iter"):
            model.fit(*demand(n))
        assert model.n_iter_ == len(model.loss_curve_) == 1


@pytest.mark.parametrize("name", ["relu", "squared_relu", "tanh", "sigmoid"])
@pytest.mark.parametrize("rate", [100, 1e6])
def test_learning_rate_too_large(name, rate):
    X, y, _ = planted(500, name)
    with pytest.raises(ValueError, match=r"learning_rate=.*Lower"):
        regressor(3, 6, name, solver="gd", learning_rate=rate).fit(X, y)


def test_learning_rate_too_small_is_not_convergence():
    X, y, _ = planted(500)
    with pytest.warns(ConvergenceWarning, match="learning_rate"):
        regressor(3, 6, "relu", solver="gd", learning_rate=1e-9, max_iter=100).fit(X, y)
