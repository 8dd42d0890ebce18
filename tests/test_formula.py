"""The manual's formula is what predicts, for every kind of input and of target."""

import pickle

import numpy as np
import pytest
from layouts import (
    KINDS,
    TARGETS,
    estimator,
    half_deviance,
    observe,
    raw_prediction,
    total_of_shares,
)
from numpy.testing import assert_allclose, assert_array_equal

ACTIVATIONS = ["tanh", "relu", "sigmoid", "squared_relu", "softplus"]


@pytest.mark.parametrize("turn", range(3))
@pytest.mark.parametrize("name", KINDS)
def test_formula(name, turn):
    case = 3 * list(KINDS).index(name) + turn
    rng, kind, target = np.random.default_rng(case), KINDS[name], TARGETS[case % 7]
    X, new, weight = kind.draw(150, rng), kind.draw(20, rng), rng.uniform(0.5, 2, 150)
    y = observe(target, kind.signal(X), rng)
    model = estimator(
        target,
        2,
        activation=ACTIVATIONS[case % 5],
        architecture="weighted" if turn or kind.is_bags else "positional",
        pooling=[("sum", "mean"), ("sum", "mean", "max"), "max"][turn],
        linear=True,
        alpha=0.5,
        **kind.options,
    ).fit(X, y, weight)

    expected = kind.raw(model, new)
    assert_allclose(raw_prediction(model, new), expected, atol=1e-9)
    assert_allclose(total_of_shares(model, new), expected, atol=1e-9)
    assert_array_equal(
        pickle.loads(pickle.dumps(model)).predict(new), model.predict(new)
    )
    assert model.linear_coef_.any()
    assert model.max_weights_.any() == (turn > 0)
    assert model.output_weights_.any() == (turn < 2)
    assert len(model.linear_coef_) == model.n_features_in_
    if target not in ("huber", "quantile"):  # The fit measured this in its own frame.
        loss = np.average(half_deviance(target, kind.raw(model, X), y), weights=weight)
        assert model.loss_curve_[-1] == pytest.approx(loss, 1e-5)
    if target == "multiclass":
        for part in ("output_weights_", "max_weights_", "linear_coef_", "intercept_"):
            assert getattr(model, part).shape[-1] == 3
            assert_allclose(getattr(model, part).sum(axis=-1), 0, atol=1e-9)
