"""The forward pass of a fitted estimator, from its public attributes."""

from functools import partial
from typing import Any

import numpy as np

from ._curvature import predictive_spread
from ._data.layout import Layout
from ._data.rows import Rows
from ._network import Network, make_network
from ._storage import load_layout, load_model
from ._typing import Array
from .activations import get_activation


def user_network(estimator: Any) -> Network:
    """The fitted network in the user's units, each kernel ending in its bias."""
    return make_network(
        get_activation(estimator._state["activation"]),
        np.concatenate([estimator.coef_, estimator.kernel_bias_[:, None]], axis=1),
        estimator.output_weights_,
        estimator.intercept_,
        estimator.architecture_,
    )


def predictions(estimator: Any, rows: Rows) -> Any:
    return _over_rows(_output, estimator, rows, 1)[:, 0]


def block_predictor(estimator: Any) -> tuple[Any, int]:
    """A function from a block of X to its predictions, and its width."""
    network, layout = user_network(estimator), load_layout(estimator._state)
    return partial(_output, network, layout), network.width


def kernel_shares(estimator: Any, rows: Rows) -> Any:
    return _over_rows(_kernel_shares, estimator, rows, estimator.n_kernels_)


def patch_shares(estimator: Any, rows: Rows) -> Any:
    return _over_rows(_patch_shares, estimator, rows, len(estimator.output_weights_))


def standard_deviations(estimator: Any, rows: Rows) -> Any:
    model = load_model(estimator._state)
    width = max(model.network.width, len(model.local.gradient))
    return rows.concatenate(predictive_spread(model), 1, width)[:, 0]


def _over_rows(function: Any, estimator: Any, rows: Rows, n_outputs: int) -> Any:
    network, layout = user_network(estimator), load_layout(estimator._state)
    return rows.concatenate(
        partial(function, network, layout), n_outputs, network.width
    )


def _output(network: Network, layout: Layout, X: Array) -> Array:
    return network.predict(layout.patches(X), check=True)[:, None]


def _kernel_shares(network: Network, layout: Layout, X: Array) -> Array:
    return network.shares(layout.patches(X), check=True)


def _patch_shares(network: Network, layout: Layout, X: Array) -> Array:
    hidden = network.hidden(layout.patches(X), check=True)
    weights = network.output_weights
    return np.einsum("nij,ij->ni", hidden.reshape(len(X), *weights.shape), weights)
