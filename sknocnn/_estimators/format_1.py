"""From the attributes of storage format 1 to those of format 2."""

from typing import Any

import numpy as np
from scipy.linalg import block_diag

from .._data.layout import GridLayout
from .._model.frame import position_shapes
from .._typing import Array

# The values that leave an estimator of format 1 as it was, and `transform` as wide.
ADDED_PARAMETERS = {
    "linear": False,
    "pooling": "sum",
    "n_controls": 0,
    "stride": None,
    "loss": "squared_error",
    "quantile": 0.5,
}
_MOST_EXACT_COLUMNS = 256


def from_format_1(attributes: dict[str, Any]) -> dict[str, Any]:
    old, n_features = attributes["_state"], attributes["n_features_in_"]
    image, tile, n_covariates = old["layout"]
    is_padded = bool(image[0] % tile[0] or image[1] % tile[1])
    layout = GridLayout(image, tile, tile, n_covariates, padding=is_padded)
    frame, scale = _frame(old, n_features, layout.n_patches), old["frame"]["y_scale"]
    kept = None
    if old["kept"] is not None:
        X, y, weight, _ = old["kept"]
        kept = X, y[:, None], weight
    tally = round(old["model"]["n_rows"]), old["model"]["total_weight"], True
    unbounded = np.full(n_features, np.inf)
    state = {
        "format": 2,
        "activation": old["activation"],
        "layout": (False, image, tile, tile, n_covariates, 0, True, is_padded),
        "padding": is_padded,
        "has_linear_share": False,
        "loss": ("squared_error", {"offset": old["frame"]["y_centre"], "scale": scale}),
        "frame": frame,
        "is_by_rows": False,
        "survey": (tally, -unbounded, unbounded, -unbounded[:1], unbounded[:1], False),
        "gaps": _moments(frame, layout.entries, n_features),
        "memory": {
            "kept": kept,
            "sketch": None,
            "due": old["due"] if kept else 0,
            "searched_loss": old["local"][0] * scale**2,
        },
    }
    return {
        "_state": state | _fit(old, position_shapes(layout.grid)),
        "_row_shape": (n_features,),
        "_column_labels": None,
        "linear_": False,
        "linear_coef_": np.zeros(n_features),
        "pooling_": ("sum",),
        "max_weights_": np.zeros(attributes["n_kernels_"]),
    }


def _frame(old: dict[str, Any], n_features: int, n_patches: int) -> dict[str, Any]:
    directions, live = old["frame"]["directions"], old["frame"]["live"]
    return {
        "centre": old["frame"]["centre"],
        "basis": directions[:, live],
        "loadings": np.linalg.inv(directions.T).T[live],
        "support": np.ones(live.sum()),
        "constants": directions[:, ~live],
        "sum_gain": old["network"]["gain"],
        "mean_gain": old["network"]["gain"] * n_patches,
        "columns": (np.arange(n_features), np.zeros(n_features), np.ones(n_features)),
        "controls": (np.arange(0), np.zeros(0), np.ones(0)),
        "step_centre": np.zeros(n_features),
    }


def _fit(old: dict[str, Any], shapes: dict[str, Array]) -> dict[str, Any]:
    """The network, its penalty, its loss near the minimum, and its counts."""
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
        shapes = {name: s for name, s in shapes.items() if s.size}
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

    loss, gradient, curvature = old["local"]
    hessian = None
    if summary["bend"] is not None:
        own = curvature[: len(picked), : len(picked)] + block_diag(*summary["bend"])
        hessian = picked.T @ own @ picked
    n_rows, degrees = summary["n_rows"], float(ridge["determined"].sum())
    noise = 2 * loss / max(1 - degrees / n_rows, 0.02)
    # An interpolant was taken to say nothing of the noise.
    ratio = max(1, loss) / (noise + 1e-300) if n_rows - degrees < 1 else 1
    return {
        "network": {"kernels": kernels, "weights": weights, "is_plain": is_plain},
        "penalty": {
            "noise": ridge["alpha"],
            "is_adaptive": ridge["adaptive"],
            "level": 1.0,
            "precisions": precisions,
            "doubt": 1.0,
        },
        "local": {
            "loss": loss,
            "gradient": gradient @ embedding,
            "curvature": embedding.T @ curvature @ embedding,
            "dispersion": 2 * loss,
            "known_noise": None,
        },
        "model": {
            "n_independent": n_rows,
            "degrees_of_freedom": degrees,
            "noise_ratio": ratio,
            "importance": summary["importance"],
            "hessian": hessian,
            "n_kernels": count,
        },
    }


def _moments(
    frame: dict[str, Any], entries: Array, n_columns: int
) -> tuple[Array, Array, Array]:
    """Of rows whose patches share as much as the frame's gain says that they do."""
    n_patches, loadings = len(entries), frame["loadings"]
    shared = (n_patches / frame["mean_gain"] ** 2 - 1) / max(n_patches - 1, 1)
    shared = np.clip(shared, 0, 1)

    def by_column(by_entry: Array) -> Array:
        values = np.zeros((len(by_entry), n_columns + 1))
        values[:, entries.ravel()] = by_entry
        return values[:, :-1]

    mixing = np.full((1, n_patches), np.sqrt(shared))
    if n_columns <= _MOST_EXACT_COLUMNS:
        mixing = np.vstack([mixing, np.sqrt(1 - shared) * np.eye(n_patches)])
    factors = by_column(np.kron(mixing, loadings))
    mean, variance = by_column(
        np.tile([frame["centre"], (loadings**2).sum(axis=0)], n_patches)
    )
    own = np.maximum(variance - (factors**2).sum(axis=0), 1e-10 * variance)
    return mean, factors, own
