"""What a fitted estimator holds in `_state`: dicts of arrays, numbers and strings.

Pickles of a released format must open in every later release. So no private class
goes in here, and every key is listed in `_KEYS`. A change to those keys, or to the
names of the terms and losses, needs a new format and a migration.
"""

from dataclasses import replace
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from .._data.gaps import GapFiller
from .._data.gaussian import Gaussian
from .._data.layout import BagLayout, GridLayout, Layout
from .._data.rows import Block
from .._data.survey import Survey
from .._inference.contributions import Means
from .._inference.fitted import Model
from .._inference.importances import Summary
from .._inference.noise import Curve
from .._model.formula import Formula, OneLength
from .._model.frame import Frame, Standardiser
from .._model.losses import (
    LOSSES,
    Gamma,
    Huber,
    LogLoss,
    Loss,
    Poisson,
    Quantile,
    SquaredError,
)
from .._model.network import Network, PlainNetwork
from .._optim.by_outputs import ByOutputs
from .._optim.curvature import ByParameters, ByRows, Curvature
from .._optim.objective import Quadratic
from .._optim.penalty import Penalty
from .._optim.structured import Structured
from .._stream.batches import Memory
from .._stream.sketch import Sketch
from ..activations import ACTIVATIONS, get_activation

T = TypeVar("T")

FORMAT = 3

_LAYOUT_KEYS = "image tile stride n_covariates n_controls is_table padding is_flush"
_KEYS: dict[type, str] = {
    GridLayout: _LAYOUT_KEYS,
    BagLayout: _LAYOUT_KEYS,
    SquaredError: "offset scale target_weights",
    Gamma: "offset scale target_weights ceiling",
    Poisson: "offset scale target_weights ceiling is_count grain exposure rarity",
    Huber: "offset scale target_weights width curvature",
    Quantile: "offset scale target_weights width curvature quantile",
    LogLoss: "offset scale n_classes weight",
    Frame: "centre basis loadings support constants sum_gain mean_gain step_centre "
    "gaps",
    Standardiser: "index centre factor",
    Network: "kernels weights",
    PlainNetwork: "kernels weights",
    Penalty: "noise is_adaptive level precisions doubt",
    Quadratic: "loss gradient dispersion known_noise n_targets",
    ByParameters: "array",
    ByRows: "array",
    Structured: "span core across n_lines",
    ByOutputs: "kernels crosses blocks contrasts",
    Survey: "n_rows weight low high y_low y_high has_gaps",
    Gaussian: "mean factors own_variance",
    GapFiller: "is_trained constants",
    Model: "n_independent degrees_of_freedom noise_ratio importance hessian n_kernels",
    Curve: "target variable knots values",
    Memory: "due searched_loss errors shift",
    Block: "X y weight",
    OneLength: "length is_total",
    Sketch: "gram gradient errors",
    Means: "features peaks patches missing",
}
# A key is also the name of its field, unless that has been renamed.
_RENAMED: dict[tuple[type, str], str] = {
    (Model, "n_independent"): "n_effective",
    (Penalty, "doubt"): "caution",
    (Structured, "n_lines"): "n_equations",
}
_CURVATURES: dict[str, type] = {
    "by_parameters": ByParameters,
    "by_rows": ByRows,
    "by_outputs": ByOutputs,
    "structured": Structured,
}


def dump_formula(
    formula: Formula, loss: Loss, padding: bool, has_linear_share: bool
) -> dict[str, Any]:
    """What `predict` and `transform` need besides the public attributes."""
    activation = formula.activation
    is_built_in = ACTIVATIONS.get(activation.name) is activation
    return {
        "format": FORMAT,
        "activation": activation.name if is_built_in else activation,
        "layout": _dumped(formula.layout) | {"is_ragged": formula.layout.is_ragged},
        "padding": bool(padding),
        "has_linear_share": has_linear_share,
        "loss": _dumped(loss) | {"name": loss.name},
    }


def dump(model: Model, memory: Memory) -> dict[str, Any]:
    frame = model.network.frame
    return {
        "frame": _dumped(frame),
        "columns": _dumped(frame.columns),
        "controls": _dumped(frame.controls),
        "network": _dumped(model.network) | {"is_plain": model.network.is_plain},
        "penalty": _dumped(model.penalty),
        "local": _dumped(model.local),
        "curvature": _dump_curvature(model.local.curvature),
        "survey": _dumped(model.survey),
        "gaps": _dumped(model.gaps.moments) | _dumped(model.gaps),
        "model": _dumped(model),
        "noise_curves": [_dumped(curve) for curve in model.noise_curves],
        "one_length": model.one_length and _dumped(model.one_length),
        "memory": _dumped(memory),
        "kept": memory.kept and _dumped(memory.kept),
        "sketch": memory.sketch and _dumped(memory.sketch),
    }


def dump_summary(summary: Summary) -> dict[str, Any]:
    return {"summary": _dumped(summary.means) | {"importances": summary.importances}}


def _dump_curvature(curvature: Curvature) -> dict[str, Any]:
    if isinstance(curvature, ByRows):  # Its lines would give the training rows away.
        curvature = ByRows(np.asarray(np.linalg.qr(curvature.array, mode="r")))
    (name,) = (name for name, kind in _CURVATURES.items() if type(curvature) is kind)
    return _dumped(curvature) | {"kind": name}


def load_layout(state: dict[str, Any]) -> Layout:
    """That of the patches which the kernels read."""
    return _layout(**state["layout"])


@lru_cache(maxsize=16)  # Its tables take longer to build than a small prediction.
def _layout(is_ragged: bool, **stored: Any) -> Layout:
    return _loaded(BagLayout, stored) if is_ragged else _loaded(GridLayout, stored)


def with_padding(layout: Layout, padding: bool) -> Layout:
    return layout if layout.padding == padding else replace(layout, padding=padding)


def load_loss(state: dict[str, Any]) -> Loss:
    return _loaded(LOSSES[state["loss"]["name"]], state["loss"])


def load_gaps(state: dict[str, Any]) -> GapFiller:
    _require_whole(state)
    moments = _loaded(Gaussian, state["gaps"])
    return _loaded(GapFiller, state["gaps"], layout=load_layout(state), moments=moments)


def load_model(state: dict[str, Any]) -> Model:
    _require_whole(state)
    frame = _loaded(
        Frame,
        state["frame"],
        layout=load_layout(state),
        columns=_loaded(Standardiser, state["columns"]),
        controls=_loaded(Standardiser, state["controls"]),
    )
    activation = get_activation(state["activation"])
    network_type = PlainNetwork if state["network"]["is_plain"] else Network
    network = _loaded(
        network_type, state["network"], frame=frame, activation=activation
    )
    kind = _CURVATURES[state["curvature"]["kind"]]
    curvature: Curvature = _loaded(kind, state["curvature"])
    return _loaded(
        Model,
        state["model"],
        network=network,
        loss=load_loss(state),
        penalty=_loaded(Penalty, state["penalty"], network=network),
        local=_loaded(Quadratic, state["local"], curvature=curvature),
        survey=_loaded(Survey, state["survey"]),
        gaps=load_gaps(state),
        one_length=state["one_length"] and _loaded(OneLength, state["one_length"]),
        noise_curves=tuple(_loaded(Curve, curve) for curve in state["noise_curves"]),
    )


def load_memory(state: dict[str, Any]) -> Memory:
    kept = state["kept"] and _loaded(Block, state["kept"])
    sketch = state["sketch"] and _loaded(Sketch, state["sketch"])
    return _loaded(Memory, state["memory"], kept=kept, sketch=sketch)


def load_summary(state: dict[str, Any]) -> Summary:
    return Summary(_loaded(Means, state["summary"]), state["summary"]["importances"])


def _require_whole(state: dict[str, Any]) -> None:
    if "model" not in state:
        raise ValueError(
            "This model was taken from a fit in progress. It predicts complete rows, "
            "but its uncertainty and moments are known only once the fit has ended."
        )


def _dumped(record: Any) -> dict[str, Any]:
    return {key: getattr(record, name) for key, name in _fields(type(record))}


def _loaded(kind: type[T], stored: dict[str, Any], **others: Any) -> T:
    return kind(**{name: stored[key] for key, name in _fields(kind)}, **others)


def _fields(kind: type) -> list[tuple[str, str]]:
    return [(key, _RENAMED.get((kind, key), key)) for key in _KEYS[kind].split()]
