"""Checks on values, made on blocks during passes that happen anyway."""

import numpy as np

from .._device import namespace
from .._typing import Array


def require_finite(values: Array, name: str) -> None:
    """Raise if `values` holds NaN or infinity."""
    xp = namespace(values)
    if not xp.all(xp.isfinite(values)):
        found = "NaN" if xp.any(xp.isnan(values)) else "infinity"
        raise ValueError(
            f"Input {name} contains {found}, which cannot be fitted: drop those rows."
        )


def require_columns(shape: tuple[int, ...], name: str, are_labels: bool) -> None:
    """Only a regressor's y may have more than one."""
    if name == "y" and not are_labels:
        if len(shape) > 2 or 0 in shape[1:]:
            raise ValueError(
                f"y should have shape (rows,) or (rows, targets), not {shape}."
            )
    elif shape[1:] not in ((), (1,)):
        raise ValueError(f"{name} should be a 1d array, but has shape {shape}.")


def refuse_infinity(X: Array) -> None:
    xp = namespace(X)
    if xp.any(xp.isinf(X)):
        raise ValueError(
            "Input X contains infinity: drop those rows, or mark the values as missing "
            "with NaN."
        )


def require_weights(weight: Array) -> None:
    """Raise unless all weights are finite and non-negative."""
    require_finite(weight, "sample_weight")
    if namespace(weight).any(weight < 0):
        raise ValueError(
            "Negative values in sample_weight: weights must be non-negative. Use 0 to "
            "leave a row out."
        )


def require_groups(groups: Array) -> None:
    """Raise if a row has no label."""
    try:
        is_missing = (groups != groups).any() or (
            groups.dtype == object and None in groups
        )
    except TypeError:  # pandas' NA has no truth value.
        is_missing = True
    if is_missing:
        raise ValueError(
            "groups holds missing labels, such as NaN or None. Give each of those rows "
            "a label of its own, or drop them."
        )


def group_codes(groups: Array) -> Array:
    """Number the labels in the order in which they come. They need not be sortable."""
    codes: dict[object, int] = {}
    return np.array([codes.setdefault(label, len(codes)) for label in groups.tolist()])
