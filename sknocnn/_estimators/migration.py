"""Bring the attributes of a pickled estimator to the current storage format.

Each step takes the dicts of one format to those of the next.
"""

from typing import Any

import numpy as np

from . import storage
from .format_1 import ADDED_PARAMETERS, from_format_1

# Format 2 held these as tuples, in this order.
_TUPLES = {
    "layout": "is_ragged image tile stride n_covariates n_controls is_table padding",
    "columns": "index centre factor",
    "controls": "index centre factor",
    "survey": "n_rows weight low high y_low y_high has_gaps",
    "gaps": "mean factors own_variance",
    "kept": "X y weight",
    "sketch": "gram gradient",
    "summary": "features peaks patches importances",
}


def migrated(attributes: dict[str, Any]) -> dict[str, Any]:
    found = attributes.get("_state", {}).get("format", storage.FORMAT)
    if found > storage.FORMAT:
        raise ValueError(
            f"This model is stored in format {found}, but this version of sknocnn "
            f"reads only formats up to {storage.FORMAT}. Upgrade sknocnn to open it."
        )
    if "linear" not in attributes:
        attributes = attributes | ADDED_PARAMETERS
    for step in (from_format_1, _from_format_2)[found - 1 :]:
        attributes = attributes | step(attributes)
    return attributes


def _from_format_2(attributes: dict[str, Any]) -> dict[str, Any]:
    state = dict(attributes["_state"])
    added: dict[str, Any] = {"gap_coef_": np.zeros_like(attributes["linear_coef_"])}
    name, loss = state["loss"]
    loss = loss | {"ceiling": np.inf, "grain": 0.0, "exposure": 0.0, "rarity": np.inf}
    state |= {"format": 3, "loss": loss | {"name": name, "target_weights": 1.0}}
    if "model" in state:  # A callback's model has only its formula.
        state |= _regrouped(state) | {"noise_curves": []}
        state |= {"one_length": None}
        del state["is_by_rows"]
        added["n_effective_"] = float(state["model"]["n_independent"])
    for part, keys in _TUPLES.items():
        if state.get(part) is not None:
            state[part] = dict(zip(keys.split(), state[part], strict=True))
    layout = state["layout"]
    for name, key in (("kernel_size_", "tile"), ("stride_", "stride")):
        added[name] = layout[key] if layout["image"][0] > 1 else layout[key][1]
    return added | {"_state": state | _filled_in(state, len(added["gap_coef_"]))}


def _filled_in(state: dict[str, Any], n_columns: int) -> dict[str, Any]:
    """The records that have gained a key."""
    added: dict[str, dict[str, Any]] = {
        "layout": {"is_flush": False},
        "frame": {"gaps": np.zeros((n_columns, 0))},
        "gaps": {"is_trained": False, "constants": None},
        "summary": {"missing": np.zeros(n_columns)},
        "memory": {"errors": None, "shift": 0.0},
        "sketch": {"errors": 0.0},
    }
    return {part: state[part] | new for part, new in added.items() if state.get(part)}


def _regrouped(state: dict[str, Any]) -> dict[str, Any]:
    """Nested records move to the top."""
    frame, local, memory = (dict(state[key]) for key in ("frame", "local", "memory"))
    (n_rows, weight, _), *ranges = state["survey"]
    curvature = local.pop("curvature")
    if isinstance(curvature, dict):
        curvature = curvature | {"kind": "structured"}
    else:
        kind = "by_rows" if state["is_by_rows"] else "by_parameters"
        curvature = {"array": curvature, "kind": kind}
    parts = {
        "columns": frame.pop("columns"),
        "controls": frame.pop("controls"),
        "curvature": curvature,
        "survey": (n_rows, weight, *ranges),
        "kept": memory.pop("kept"),
        "sketch": memory.pop("sketch"),
    }
    if "summary" in state:
        means, importances = state["summary"]
        parts["summary"] = (*means, importances)
    return parts | {"frame": frame, "local": local | {"n_targets": 1}, "memory": memory}
