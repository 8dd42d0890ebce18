"""Where an estimator's public arrays lie. Its `_state` is always on the host."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, Self

import numpy as np

from .._device import Place, is_foreign, place_of, to_numpy


class DevicesMixin:
    def __getstate__(self) -> dict[str, Any]:
        """A pickle must open where the device, or its library, is absent."""
        state: Any = super().__getstate__()
        return {name: to_numpy(value) for name, value in state.items()}

    def __copy__(self) -> Self:
        return self._holding(vars(self))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Unlike a pickle, a copy stays on its device."""
        memo[id(self)] = twin = self._holding({})
        vars(twin).update(deepcopy(vars(self), memo))
        return twin

    def __sklearn_array_api_convert__(self, convert: Callable[[Any], Any]) -> Self:
        """For scikit-learn's `move_estimator_to`."""
        return self._holding(_converted(vars(self), convert))

    def _on_host(self) -> Self:
        """A shallow copy, with NumPy's arrays."""
        return self._holding({k: to_numpy(value) for k, value in vars(self).items()})

    def _holding(self, attributes: dict[str, Any]) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(attributes)
        return twin


def placed(attributes: dict[str, Any], place: Place | None) -> dict[str, Any]:
    """With the public arrays of numbers in `place`."""
    return attributes if place is None else _converted(attributes, place.put)


def require_same_place(estimator: Any, X: Any, method: str) -> None:
    """A NumPy model, such as one from a pickle, may read X anywhere."""
    own = place_of(estimator.coef_)
    if own is not None and own != (given := place_of(X)):
        raise ValueError(
            f"Inputs passed to {type(estimator).__name__}.{method}() must use the same "
            "namespace and the same device as those passed to fit(): that was "
            f"{own}, and this is {given or 'read as NumPy'}. Move X there."
        )


def _converted(
    attributes: dict[str, Any], convert: Callable[[Any], Any]
) -> dict[str, Any]:
    def is_numeric(value: Any) -> bool:
        is_host = isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
        return is_host or is_foreign(value)

    return {
        name: convert(value) if name.endswith("_") and is_numeric(value) else value
        for name, value in attributes.items()
    }
