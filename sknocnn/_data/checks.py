"""Checks on values, made on blocks during passes that happen anyway."""

import numpy as np

from .._typing import Array


def require_finite(values: Array, name: str) -> None:
    """Raise if `values` holds NaN or infinity."""
    if not np.isfinite(values).all():
        found = "NaN" if np.isnan(values).any() else "infinity"
        raise ValueError(
            f"Input {name} contains {found}, which cannot be fitted: drop those rows."
        )


def refuse_infinity(X: Array) -> None:
    if np.isinf(X).any():
        raise ValueError(
            "Input X contains infinity: drop those rows, or mark the values as missing "
            "with NaN."
        )


def require_weights(weight: Array) -> None:
    """Raise unless all weights are finite and non-negative."""
    require_finite(weight, "sample_weight")
    if (weight < 0).any():
        raise ValueError(
            "Negative values in sample_weight: weights must be non-negative. Use 0 to "
            "leave a row out."
        )
