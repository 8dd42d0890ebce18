"""Any legal mix of settings and small data gives a finite, consistent model."""

import numpy as np
import pytest
from helpers import ARCHITECTURES, FUNCTIONS, formula, regressor
from numpy.testing import assert_allclose


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("seed", [*range(60), 192, 745, 1945])
def test_random_settings(seed):
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    n, r, k = pick(1, 2, 5, 40, 300, 2500), pick(1, 2, 7), pick(1, 2, 5)
    patches = pick(rng.normal, rng.lognormal, rng.poisson)(size=(n, r, k)) * pick(
        1, 1e4
    )
    patches[..., 0] *= pick(1, 1, 0)
    signal = np.abs(patches).sum(axis=(1, 2))
    y = pick(signal, signal > signal.mean(), rng.standard_cauchy(n)) * pick(
        1, 1e-8, 1e8
    )
    weight = pick(None, rng.lognormal(0, 3, n))
    model = regressor(
        pick(1, 3, 8, "auto"),
        k,
        pick(*FUNCTIONS),
        architecture=pick("auto", "auto", *ARCHITECTURES),
        alpha=pick("auto", "auto", 0, 5),
        init=pick("tensor", "random"),
        compute_hessian=pick(True, False),
        warm_start=True,
        max_iter=100,
    )
    X = patches.reshape(n, -1)
    for train in (model.fit, pick(model.fit, model.partial_fit)):
        mean, std = train(X, y, weight).predict(X, return_std=True)
        assert np.isfinite([mean, std]).all()
        assert (model.coef_std_ >= 0).all()
        assert np.isfinite(model.hessian_min_eig_) == model.compute_hessian
        assert 1 <= model.n_iter_ <= 100
        size = np.abs(model.output_weights_).sum() + np.abs(model.transform(X)).max()
        assert_allclose(mean, formula(model, patches), rtol=1e-9, atol=1e-9 * size)
        if model.architecture_ != "plain":
            errors = [y - mean, y - np.average(y, weights=weight)]
            ours, constant = np.average(np.square(errors), axis=1, weights=weight)
            assert ours <= 1.01 * constant + 1e-12 * np.mean(y**2)
