"""Bring the attributes of a pickled estimator to the current storage format."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from .._data.gaps import GapFiller
from .._data.gaussian import Gaussian
from .._data.layout import GridLayout
from .._data.rows import Block
from .._data.survey import Survey, Tally
from .._inference.fitted import Model
from .._model.frame import Frame, identity_frame
from .._model.losses import SquaredError
from .._model.network import Network
from .._optim.curvature import ByParameters
from .._optim.objective import Local
from .._optim.penalty import Penalty
from .._stream.batches import Memory
from .._typing import Array
from ..activations import get_activation
from . import storage

# The values that leave an estimator of format 1 as it was, and `transform` as wide.
_ADDED_PARAMETERS = {
    "linear": False,
    "pooling": "sum",
    "n_controls": 0,
    "stride": None,
    "loss": "squared_error",
    "quantile": 0.5,
}
_MOST_EXACT_COLUMNS = 256


def migrated(attributes: dict[str, Any]) -> dict[str, Any]:
    found = attributes.get("_state", {}).get("format", 0)
    if found > storage.FORMAT:
        raise ValueError(
            f"This model is stored in format {found}, but this version of sknocnn "
            f"reads only formats up to {storage.FORMAT}. Upgrade sknocnn to open it."
        )
    if "linear" not in attributes:
        attributes = attributes | _ADDED_PARAMETERS
    return attributes | _from_format_1(attributes) if found == 1 else attributes


def _from_format_1(attributes: dict[str, Any]) -> dict[str, Any]:
    old, n_features = attributes["_state"], attributes["n_features_in_"]
    image, tile, n_covariates = old["layout"]
    is_padded = bool(image[0] % tile[0] or image[1] % tile[1])
    layout = GridLayout(image, tile, tile, n_covariates, padding=is_padded)
    model = _model(old, _frame(old, layout))
    kept = None
    if old["kept"] is not None:
        X, y, weight, _ = old["kept"]
        kept = Block(X, y[:, None], weight)
    memory = Memory(
        kept, None, old["due"] if kept else 0, model.local.loss * model.loss.unit
    )
    state = storage.dump_formula(model.formula, model.loss, is_padded, False)
    return {
        "_state": state | storage.dump(model, memory),
        "_row_shape": (n_features,),
        "_column_labels": None,
        "linear_": False,
        "linear_coef_": np.zeros(n_features),
        "pooling_": ("sum",),
        "max_weights_": np.zeros(attributes["n_kernels_"]),
    }


def _frame(old: dict[str, Any], layout: GridLayout) -> Frame:
    centre, directions, live = (
        old["frame"][k] for k in ("centre", "directions", "live")
    )
    gain = old["network"]["gain"]
    return replace(
        identity_frame(layout),
        centre=centre,
        basis=directions[:, live],
        loadings=np.linalg.inv(directions.T).T[live],
        support=np.ones(live.sum()),
        constants=directions[:, ~live],
        sum_gain=gain,
        mean_gain=gain * layout.n_patches,
    )


def _model(old: dict[str, Any], frame: Frame) -> Model:
    stored, ridge, summary = old["network"], old["ridge"], old["model"]
    is_plain, count = stored["architecture"] == "plain", len(stored["kernels"])
    live = old["frame"]["live"] if is_plain else np.r_[old["frame"]["live"], True]
    kernels = np.pad(stored["kernels"][:, live], ((0, 0), (0, int(is_plain))))
    by_patch = (stored["weights"] + stored["deviations"]).T
    weights = {"sum": by_patch.mean(axis=1, keepdims=True)}
    precisions = {"kernels": ridge["profile"][: len(live)][live], "intercept": 0.0}

    # `embedding` gives the old parameters from the new.
    picked = np.kron(np.eye(count), np.eye(len(live))[:, live])
    embedding = picked if is_plain else block_diag(picked, np.eye(count + 1))
    if stored["architecture"] == "positional":
        shapes = {name: s for name, s in frame.position_shapes.items() if s.size}
        weights |= {
            n: (by_patch @ s / len(s)).reshape(-1, 1) for n, s in shapes.items()
        }
        deviations = [
            np.kron(s, np.eye(count)).reshape(-1, s.shape[1], count)
            for s in shapes.values()
        ]
        columns = [d.swapaxes(1, 2).reshape(len(d), -1) for d in deviations]
        embedding = block_diag(
            embedding, np.hstack([np.empty((by_patch.size, 0)), *columns])
        )
        intercept = picked.shape[1] + count
        order = np.r_[:intercept, intercept + 1 : embedding.shape[1], intercept]
        embedding = embedding[:, order]
        precisions["sum"] = 2 / 3  # The deviations' mean could stand in for the weight.
    weights["intercept"] = np.full((1, 1), stored["intercept"])
    network = Network(
        frame, get_activation(old["activation"]), kernels, weights, is_plain
    )

    loss, gradient, curvature = old["local"]
    hessian = None
    if summary["bend"] is not None:
        own = curvature[: len(picked), : len(picked)] + block_diag(*summary["bend"])
        hessian = picked.T @ own @ picked
    curvature = ByParameters(embedding.T @ curvature @ embedding)
    local = Local(loss, gradient @ embedding, curvature, 2 * loss)
    n_rows, degrees = summary["n_rows"], float(ridge["determined"].sum())
    # An interpolant was taken to say nothing of the noise.
    ratio = (
        max(1, loss) / (local.noise(degrees, n_rows) + 1e-300)
        if n_rows - degrees < 1
        else 1
    )
    unbounded = np.full(len(frame.step_centre), np.inf)
    tally = Tally(
        round(n_rows), summary["total_weight"], summary["total_weight"] == n_rows
    )
    return Model(
        network,
        SquaredError(old["frame"]["y_centre"], old["frame"]["y_scale"]),
        Penalty(network, ridge["alpha"], ridge["adaptive"], 1.0, precisions),
        local,
        Survey(tally, -unbounded, unbounded, -unbounded[:1], unbounded[:1], False),
        n_rows,
        degrees,
        ratio,
        summary["importance"],
        hessian,
        GapFiller(frame.layout, _moments(frame)),
        count,
    )


def _moments(frame: Frame) -> Gaussian:
    """Of rows whose patches share as much as the frame's gain says that they do."""
    layout, n_columns = frame.layout, len(frame.step_centre)
    n_patches = layout.n_patches
    shared = np.clip((n_patches / frame.mean_gain**2 - 1) / max(n_patches - 1, 1), 0, 1)

    def by_column(by_entry: Array) -> Array:
        values = np.zeros((len(by_entry), n_columns + 1))
        values[:, layout.entries.ravel()] = by_entry
        return values[:, :-1]

    mixing = np.full((1, n_patches), np.sqrt(shared))
    if n_columns <= _MOST_EXACT_COLUMNS:
        mixing = np.vstack([mixing, np.sqrt(1 - shared) * np.eye(n_patches)])
    factors = by_column(np.kron(mixing, frame.loadings))
    mean, variance = by_column(
        np.tile([frame.centre, (frame.loadings**2).sum(axis=0)], n_patches)
    )
    own = np.maximum(variance - (factors**2).sum(axis=0), 1e-10 * variance)
    return Gaussian(mean, factors, own)
