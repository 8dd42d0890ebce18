"""The record of the models that a fit compared."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from .._data.layout import Layout
from .._model.network import Network
from .settings import architecture


class Estimate(NamedTuple):
    held_out_loss: float
    standard_error: float


@dataclass(frozen=True)
class Results:
    """A model is a set of terms and a kernel count. Its latest estimate stands, so
    none is worked out before the end."""

    estimates: dict[tuple[str, int], Callable[[], Estimate]] = field(
        default_factory=dict
    )

    def add(self, network: Network, estimate: Callable[[], Estimate]) -> None:
        self.estimates[_model(network)] = estimate

    def columns(self, chosen: Network, layout: Layout) -> dict[str, Any]:
        """As `search_results_`, with the lowest loss first."""
        found = {model: estimate() for model, estimate in self.estimates.items()}
        models = sorted(found, key=found.__getitem__)
        losses, errors = np.transpose([found[model] for model in models])
        is_image = layout.image[0] > 1
        size, stride = (v if is_image else v[1] for v in (layout.tile, layout.stride))
        return {
            "terms": [terms for terms, _ in models],
            "n_kernels": np.array([count for _, count in models]),
            "kernel_size": [size] * len(models),
            "stride": [stride] * len(models),
            "held_out_loss": losses,
            "standard_error": errors,
            "chosen": np.array([model == _model(chosen) for model in models]),
        }


def as_lines(columns: dict[str, Any]) -> list[str]:
    """The table that `verbose=2` prints."""
    names = "terms", "n_kernels", "held_out_loss", "standard_error", "chosen"
    entries = zip(*(columns[name] for name in names), strict=True)
    return [f"{names[0]:56}{names[1]:>10}{names[2]:>15}{names[3]:>16}"] + [
        f"{terms:56}{count:10}{loss:15.4g}{error:16.2g}" + "  chosen" * bool(is_chosen)
        for terms, count, loss, error, is_chosen in entries
    ]


def _model(network: Network) -> tuple[str, int]:
    terms = ", ".join(name for name in network.weights if name != "intercept")
    return f"{architecture(network)} ({terms or 'constant'})", network.n_kernels
