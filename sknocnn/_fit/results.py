"""The record of the models that a fit compared."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._data.layout import Layout
from .judge import standard_error
from .settings import architecture
from .trial import Trial


def search_results(
    trials: Sequence[Trial], chosen: Trial, layout: Layout
) -> dict[str, Any]:
    """A model is a set of terms and a kernel count. Its best trial on the most rows
    stands for it, and the lowest loss comes first."""
    others = [trial for trial in trials if _model(trial) != _model(chosen)]
    others.sort(key=lambda t: (t.is_on_all_rows, len(t.data.sample), -t.held_out_loss))
    found = {_model(trial): trial for trial in [*others, chosen]}
    estimates = {model: _estimate(trial) for model, trial in found.items()}
    models = sorted(estimates, key=estimates.__getitem__)
    losses, errors = np.transpose([estimates[model] for model in models])
    is_image = layout.image[0] > 1
    size, stride = (v if is_image else v[1] for v in (layout.tile, layout.stride))
    return {
        "terms": [terms for terms, _ in models],
        "n_kernels": np.array([count for _, count in models]),
        "kernel_size": [size] * len(models),
        "stride": [stride] * len(models),
        "held_out_loss": losses,
        "standard_error": errors,
        "chosen": np.array([found[model] is chosen for model in models]),
    }


def as_lines(columns: dict[str, Any]) -> list[str]:
    """The table that `verbose=2` prints."""
    names = "terms", "n_kernels", "held_out_loss", "standard_error", "chosen"
    entries = zip(*(columns[name] for name in names), strict=True)
    return [f"{names[0]:56}{names[1]:>10}{names[2]:>15}{names[3]:>16}"] + [
        f"{terms:56}{count:10}{loss:15.4g}{error:16.2g}" + "  chosen" * bool(is_chosen)
        for terms, count, loss, error, is_chosen in entries
    ]


def _estimate(trial: Trial) -> tuple[float, float]:
    """The held-out loss and its standard error, in the user's units."""
    if not trial.held_out_loss < 1e99:  # The rows cannot test it.
        return np.inf, np.inf
    unit = trial.data.loss.unit
    return trial.held_out_loss * unit, standard_error(trial) * unit


def _model(trial: Trial) -> tuple[str, int]:
    network = trial.network
    terms = ", ".join(name for name in network.weights if name != "intercept")
    return f"{architecture(network)} ({terms or 'constant'})", network.n_kernels
