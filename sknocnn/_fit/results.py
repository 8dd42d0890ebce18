"""The record of the models that a fit compared."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .judge import error_of_mean, standard_error
from .problem import Problem
from .screen import Screened
from .settings import architecture
from .trial import Trial


def search_results(trials: Sequence[Trial], chosen: Trial) -> dict[str, Any]:
    """A model is a set of terms and a kernel count. Its best trial on the most rows
    stands for it, and the lowest loss comes first."""
    others = [trial for trial in trials if _model(trial) != _model(chosen)]
    others.sort(key=lambda t: (t.is_on_all_rows, len(t.data.sample), -t.held_out_loss))
    found = {_model(trial): trial for trial in [*others, chosen]}
    estimates = {model: _estimate(trial) for model, trial in found.items()}
    models = sorted(estimates, key=estimates.__getitem__)
    losses, errors = np.transpose([estimates[model] for model in models])
    size, stride = chosen.network.frame.layout.window
    return {
        "terms": [terms for terms, _ in models],
        "n_kernels": np.array([count for _, count in models]),
        "kernel_size": [size] * len(models),
        "stride": [stride] * len(models),
        "held_out_loss": losses,
        "standard_error": errors,
        "chosen": np.array([found[model] is chosen for model in models]),
    }


def screen_results(screened: Screened, problem: Problem) -> dict[str, Any]:
    sample, losses = problem.sample, screened.losses * problem.loss.unit
    size, stride = screened.settings.layout.window
    return {
        "terms": ["random kernels"],
        "n_kernels": [screened.n_kernels],
        "kernel_size": [size],
        "stride": [stride],
        "held_out_loss": [sample.judged_shares @ losses],
        "standard_error": [error_of_mean(losses, sample)],
    }


def merged(parts: list[dict[str, Any]]) -> dict[str, Any]:
    """The first part holds the chosen model."""
    parts[1:] = [part | {"chosen": [False] * len(part["terms"])} for part in parts[1:]]
    columns = {name: [v for part in parts for v in part[name]] for name in parts[0]}
    order = np.argsort(columns["held_out_loss"], kind="stable")
    return {
        name: np.array(values)[order]
        if isinstance(parts[0][name], np.ndarray)
        else [values[i] for i in order]
        for name, values in columns.items()
    }


def as_lines(columns: dict[str, Any]) -> list[str]:
    """The table that `verbose=2` prints."""
    line = "{:56}{:>10}{!s:>12}{!s:>8}{:>15}{:>16}{}".format
    *names, _ = columns
    return [line(*names, "")] + [
        line(*shape, f"{loss:.4g}", f"{error:.2g}", "  chosen" * bool(is_chosen))
        for *shape, loss, error, is_chosen in zip(*columns.values(), strict=True)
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
