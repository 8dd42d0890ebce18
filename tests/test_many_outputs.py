"""The curvature of many outputs, against the dense matrix; and many classes."""

import numpy as np
import pytest
from helpers import classifier
from numpy.testing import assert_allclose
from scipy import linalg
from sklearn.linear_model import LogisticRegression

from sknocnn._estimators.shapes import make_layout
from sknocnn._inference import held_out
from sknocnn._model.batch import Batch
from sknocnn._model.frame import identity_frame
from sknocnn._model.jacobian import factored_jacobian
from sknocnn._model.losses import Fisher
from sknocnn._model.network import Network, blank_network
from sknocnn._optim import by_outputs as arrows
from sknocnn._optim.curvature import ByParameters
from sknocnn.activations import get_activation

N_ROWS = 60
TERMS = [["sum"], ["sum", "max", "trend", "columns"], ["columns"]]


def random_pass(terms, n_outputs, rng):
    frame, count = identity_frame(make_layout((8,), 2)), 2 * ("sum" in terms)
    kernels, tanh = np.zeros((count, frame.size)), get_activation("tanh")
    network = blank_network(frame, tanh, kernels, terms, n_outputs)
    network = network.with_parameters(rng.normal(size=len(network.parameters)))
    return network, network.forward(Batch(frame, rng.normal(size=(N_ROWS, 8))))


def gram(jacobian, fisher):
    return np.einsum(
        "nap,nab,nbq->pq", jacobian, fisher.dense(), jacobian, optimize=True
    )


@pytest.mark.parametrize("n_outputs", [1, 2, 7])
@pytest.mark.parametrize("terms", TERMS, ids=str)
def test_the_factors_are_the_jacobian(terms, n_outputs):
    rng = np.random.default_rng(0)
    network, run = random_pass(terms, n_outputs, rng)
    factors, dense = factored_jacobian(network, run), network.jacobian(run)
    steps = rng.normal(size=(3, dense.shape[2]))
    pulls = rng.normal(size=(3, *dense.shape[:2]))
    assert_allclose(factors.dense(), dense, atol=1e-12)
    assert_allclose(factors.times(steps), np.einsum("nop,mp->mno", dense, steps))
    assert_allclose(factors.pulled(pulls), np.einsum("nop,mno->mp", dense, pulls))


def test_slack_leaves_out_only_weak_tangents():
    network, run = random_pass(TERMS[1], 7, np.random.default_rng(0))
    whole, part = (factored_jacobian(network, run, slack) for slack in (0, 0.25))
    assert part.loadings.shape[1] < whole.loadings.shape[1]
    assert np.sum(part.loadings**2) > 0.75 * np.sum(whole.loadings**2)


@pytest.mark.parametrize("weights", ["equal", "by target", "by row"])
@pytest.mark.parametrize("terms", TERMS, ids=str)
def test_the_arrow_of_several_targets_is_exact(terms, weights):
    rng = np.random.default_rng(0)
    network, run = random_pass(terms, 4, rng)
    shares, size = rng.uniform(0, 1, N_ROWS), len(network.parameters)
    fisher = Fisher(rng.uniform(1, 3, (N_ROWS if weights == "by row" else 1, 4)))
    shift = rng.uniform(0.1, 1, size)
    if weights == "equal":
        fisher, shift = Fisher(np.ones((1, 4))), np.ones(size)
    arrow = arrows.by_outputs(factored_jacobian(network, run), fisher, shares)
    matrix = gram(jacobian := network.jacobian(run), fisher.weighted(shares))
    assert_allclose(arrow.dense(), matrix, atol=1e-9)
    assert_allclose(arrow.diagonal(), matrix.diagonal())
    assert_allclose((arrow * 2 + arrow).dense(), 3 * matrix, atol=1e-9)

    inverse, expected = arrow.inverse(shift), np.linalg.inv(matrix + np.diag(shift))
    assert_allclose(inverse.solve(np.eye(size)), expected, atol=1e-8)
    assert_allclose(inverse.determined(), (expected @ matrix).diagonal(), atol=1e-8)
    covariances = jacobian @ expected @ jacobian.swapaxes(1, 2)
    assert_allclose(inverse.row_covariances(network, run), covariances, atol=1e-8)


@pytest.mark.parametrize("terms", TERMS, ids=str)
def test_a_softmax_is_solved_exactly_with_its_arrow_as_a_guide(terms):
    rng = np.random.default_rng(0)
    network, run = random_pass(terms, 7, rng)
    fisher = Fisher(rng.dirichlet(np.ones(8), N_ROWS), linalg.helmert(8))
    factors, shares = factored_jacobian(network, run), np.ones(N_ROWS)
    arrow = arrows.by_outputs(factors, fisher, shares)
    coupled, matrix = (
        arrows.Coupled(arrow, [(factors, fisher)]),
        gram(network.jacobian(run), fisher),
    )
    assert_allclose(coupled.dense(), matrix, atol=1e-9)

    shift, gradient = np.ones(len(matrix)), rng.normal(size=len(matrix))
    exact, inverse = ByParameters(matrix).inverse(shift), coupled.inverse(shift)
    gains = [gradient @ each.solve(gradient) for each in (inverse, exact)]
    assert gains[0] == pytest.approx(gains[1], rel=0.01)
    # The arrow errs by about one part in the eight classes.
    degrees = [each.determined().sum() for each in (inverse, exact)]
    assert degrees[0] == pytest.approx(degrees[1], rel=1 / 8)


@pytest.mark.parametrize("size", [1, 3, 20])
@pytest.mark.parametrize("terms", TERMS, ids=str)
def test_held_out_steps_of_an_arrow_against_the_dense_ones(terms, size):
    """They are exact without kernels. With them, they go most of the way."""
    rng = np.random.default_rng(0)
    network, run = random_pass(terms, 3, rng)
    factors, fisher = (
        factored_jacobian(network, run),
        Fisher(rng.uniform(1, 3, (N_ROWS, 3))),
    )
    arrow = arrows.by_outputs(factors, fisher, np.ones(N_ROWS))
    shift = np.full(len(network.parameters), 10.0)
    slopes = rng.normal(size=(N_ROWS // size, size, 3))
    found, _ = held_out._by_outputs(arrow.inverse(shift), factors, fisher, slopes)
    dense = ByParameters(arrow.dense()).inverse(shift), network.jacobian(run)
    expected = held_out._by_jacobian(*dense, fisher, slopes)[0].reshape(found.shape)
    error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    assert error < (1 / 3 if network.n_kernels else 1e-8)


def class_means(n_classes, n_columns, spread):
    rng = np.random.default_rng(0)
    y = rng.integers(n_classes, size=2000)
    X = rng.normal(0, spread, (n_classes, n_columns))[y]
    X += rng.standard_normal(X.shape)
    return (X[:1000], y[:1000]), (X[1000:], y[1000:])


def test_forty_classes_form_no_jacobian_of_all_outputs(monkeypatch):
    jacobian, sizes = Network.jacobian, [0]

    def watched(self, run):
        sizes.append(self.n_outputs * len(self.parameters))
        return jacobian(self, run)

    monkeypatch.setattr(Network, "jacobian", watched)
    train, test = class_means(40, 24, 0.8)
    model = classifier(kernel_size=4).fit(*train)
    assert model.score(*test) > LogisticRegression().fit(*train).score(*test) - 0.02
    assert max(sizes) < 1000


def test_many_columns_and_classes_keep_their_slopes():
    train, test = class_means(28, 300, 0.3)
    model = classifier(1, 30).fit(*train)
    assert model.linear_
    assert model.score(*test) > LogisticRegression().fit(*train).score(*test) - 0.02
