"""What a fitted estimator holds in `_state`: a dict of arrays, numbers and strings.

Pickles of a released format must open in every later release. So no private class
goes in here, and a change to the keys needs a new format and a migration.
"""

from dataclasses import fields, replace
from functools import lru_cache
from typing import Any

import numpy as np

from .._data.gaps import GapFiller
from .._data.gaussian import Gaussian
from .._data.layout import BagLayout, GridLayout, Layout
from .._data.rows import Block
from .._data.survey import Survey, Tally
from .._inference.fitted import Model
from .._model.formula import Formula
from .._model.frame import Frame, Standardiser
from .._model.losses import LOSSES, Loss
from .._model.network import Network
from .._optim.curvature import ByParameters, ByRows
from .._optim.objective import Local
from .._optim.penalty import Penalty
from .._optim.structured import Structured
from .._stream.batches import Memory
from .._stream.sketch import Sketch
from ..activations import ACTIVATIONS, get_activation

FORMAT = 2
_PLAIN_FIELDS = (
    "n_independent",
    "degrees_of_freedom",
    "noise_ratio",
    "importance",
    "hessian",
    "n_kernels",
)


def dump_formula(
    formula: Formula, loss: Loss, padding: bool, has_linear_share: bool
) -> dict[str, Any]:
    """What `predict` and `transform` need besides the public attributes."""
    activation = formula.activation
    is_built_in = ACTIVATIONS.get(activation.name) is activation
    return {
        "format": FORMAT,
        "activation": activation.name if is_built_in else activation,
        "layout": (formula.layout.is_ragged, *_fields(formula.layout).values()),
        "padding": bool(padding),
        "has_linear_share": has_linear_share,
        "loss": (loss.name, _fields(loss)),
    }


def dump(model: Model, memory: Memory) -> dict[str, Any]:
    frame, curvature = model.network.frame, model.local.curvature
    scales = {name: tuple(getattr(frame, name)) for name in ("columns", "controls")}
    return {
        "frame": _fields(frame, "layout") | scales,
        "network": _fields(model.network, "frame", "activation"),
        "penalty": _fields(model.penalty, "network"),
        "local": model.local._asdict() | {"curvature": _dump_curvature(curvature)},
        "is_by_rows": isinstance(curvature, ByRows),
        "survey": (tuple(model.survey.tally), *model.survey[1:]),
        "gaps": tuple(model.gaps.moments),
        "model": {name: getattr(model, name) for name in _PLAIN_FIELDS},
        "memory": _fields(memory)
        | {
            "kept": None if memory.kept is None else tuple(memory.kept),
            "sketch": None if memory.sketch is None else tuple(memory.sketch),
        },
    }


def _dump_curvature(curvature: Any) -> Any:
    if isinstance(curvature, ByRows):  # Its lines would give the training rows away.
        return np.asarray(np.linalg.qr(curvature.array, mode="r"))
    return _fields(curvature) if isinstance(curvature, Structured) else curvature.array


def load_layout(state: dict[str, Any]) -> Layout:
    """That of the patches which the kernels read."""
    return _layout(*state["layout"])


@lru_cache(maxsize=16)  # Its tables take longer to build than a small prediction.
def _layout(is_ragged: bool, *values: Any) -> Layout:
    return BagLayout(*values) if is_ragged else GridLayout(*values)


def with_padding(layout: Layout, padding: bool) -> Layout:
    return layout if layout.padding == padding else replace(layout, padding=padding)


def load_loss(state: dict[str, Any]) -> Loss:
    name, values = state["loss"]
    return LOSSES[name](**values)


def load_gaps(state: dict[str, Any]) -> GapFiller:
    _require_whole(state)
    return GapFiller(load_layout(state), Gaussian(*state["gaps"]))


def load_model(state: dict[str, Any]) -> Model:
    _require_whole(state)
    scales = {
        name: Standardiser(*state["frame"][name]) for name in ("columns", "controls")
    }
    frame = Frame(load_layout(state), **state["frame"] | scales)
    network = Network(frame, get_activation(state["activation"]), **state["network"])
    array = state["local"]["curvature"]
    kind = ByRows if state["is_by_rows"] else ByParameters
    curvature = Structured(**array) if isinstance(array, dict) else kind(array)
    tally, *ranges = state["survey"]
    return Model(
        network,
        load_loss(state),
        Penalty(network, **state["penalty"]),
        Local(**state["local"] | {"curvature": curvature}),
        Survey(Tally(*tally), *ranges),
        gaps=load_gaps(state),
        **state["model"],
    )


def load_memory(state: dict[str, Any]) -> Memory:
    memory = Memory(**state["memory"])
    return replace(
        memory,
        kept=None if memory.kept is None else Block(*memory.kept),
        sketch=None if memory.sketch is None else Sketch(*memory.sketch),
    )


def _require_whole(state: dict[str, Any]) -> None:
    if "model" not in state:
        raise ValueError(
            "This model was taken from a fit in progress. It predicts complete rows, "
            "but its uncertainty and moments are known only once the fit has ended."
        )


def _fields(record: Any, *left_out: str) -> dict[str, Any]:
    return {
        f.name: getattr(record, f.name)
        for f in fields(record)
        if f.name not in left_out
    }
