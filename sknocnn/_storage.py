"""What a fitted estimator holds: a dict of arrays, numbers and strings.

Pickles of a released format must open in every later release. So no private class
goes in here, and a change to the keys needs a new format and a migration.
"""

from typing import Any

import numpy as np

from ._curvature import smallest_eigenvalue, standard_errors, user_hessian
from ._data.layout import Layout
from ._data.rows import Block
from ._frame import Frame
from ._model import Model, coefficients
from ._network import Network
from ._ridge import Ridge
from ._solvers.base import Local
from ._strategy.fit import Fit
from ._strategy.stream import Backlog
from .activations import ACTIVATIONS, get_activation

FORMAT = 1

_FRAME = ("centre", "directions", "live", "has_bias", "y_centre", "y_scale")
_NETWORK = ("architecture", "kernels", "weights", "deviations", "intercept", "gain")
_RIDGE = ("alpha", "adaptive", "profile", "determined", "caution")
_MODEL = ("n_rows", "total_weight", "importance", "bend")


def network_attributes(network: Network, frame: Frame, order: Any) -> dict[str, Any]:
    """The attributes that `predict` and `transform` need."""
    values = coefficients(network, frame, order)._asdict()
    activation, layout = network.activation, frame.layout
    is_built_in = ACTIVATIONS.get(activation.name) is activation
    return {
        **{f"{name}_": value for name, value in values.items()},
        "architecture_": network.architecture,
        "n_kernels_": network.n_kernels,
        "_state": {
            "format": FORMAT,
            "activation": activation.name if is_built_in else activation,
            "layout": (layout.image, layout.tile, layout.n_covariates),
        },
    }


def fitted_attributes(fit: Fit, backlog: Backlog) -> dict[str, Any]:
    """Everything that a fit sets on the estimator."""
    model = fit.model
    attributes = network_attributes(model.network, model.frame, model.order)
    attributes["_state"] |= {
        "frame": _fields(model.frame, _FRAME),
        "network": _fields(model.network, _NETWORK),
        "ridge": _fields(model.ridge, _RIDGE),
        "model": _fields(model, _MODEL),
        "local": tuple(model.local),
        "due": backlog.due,
        "kept": None if backlog.kept is None else tuple(backlog.kept),
    }
    has_hessian = model.bend is not None
    return attributes | {
        "init_coef_": fit.init_coef,
        "coef_std_": standard_errors(model),
        "hessian_min_eig_": (
            smallest_eigenvalue(user_hessian(model)) if has_hessian else np.nan
        ),
        "alpha_": model.ridge.alpha,
        "loss_curve_": [float(loss * model.frame.y_scale**2) for loss in fit.losses],
        "n_iter_": len(fit.losses),
    }


def load_layout(state: dict[str, Any]) -> Layout:
    return Layout(*state["layout"])


def load_model(state: dict[str, Any]) -> Model:
    network = Network(
        activation=get_activation(state["activation"]), **state["network"]
    )
    return Model(
        network,
        Frame(load_layout(state), **state["frame"]),
        Ridge(network=network, **state["ridge"]),
        Local(*state["local"]),
        **state["model"],
    )


def load_backlog(state: dict[str, Any]) -> Backlog:
    kept = state["kept"]
    return Backlog(state["due"], None if kept is None else Block(*kept))


def _fields(record: Any, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(record, name) for name in names}
