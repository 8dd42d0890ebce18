"""The centre and spread of a weighted sample."""

import numpy as np

from ..._typing import Array

_MAD_TO_SPREAD = 1.4826


def weighted_quantile(values: Array, shares: Array, level: float) -> float:
    return float(np.quantile(values, level, weights=shares, method="inverted_cdf"))


def robust_spread(values: Array, shares: Array) -> float:
    """From the median absolute deviation of the values that deviate at all."""
    deviations = np.abs(values - weighted_quantile(values, shares, 0.5))
    if not (moving := deviations > 0).any():
        return 0.0
    return _MAD_TO_SPREAD * weighted_quantile(deviations[moving], shares[moving], 0.5)


def mean_and_spread(y: Array, shares: Array, y_range: float) -> tuple[float, float]:
    mean = y[0] + shares @ (y - y[0])
    spread = np.sqrt(shares @ (y - mean) ** 2)
    if not np.isfinite(spread) or 0 < y_range < 1e-150:
        raise ValueError(
            f"y holds values too {'small' if y_range < 1 else 'large'} to square in "
            "double precision (the limits are about 1e-150 and 1e150). Rescale them."
        )
    # A target that is nearly always the same, or always, still has units.
    spread = spread or y_range / np.sqrt(len(y))
    return float(mean), float(spread if spread > 1e-15 * abs(mean) else abs(mean) or 1)
