"""Where another library's array lies, and the copies to there and back."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import array_api_compat as compat
import numpy as np
from sklearn import get_config

from .._typing import Array


@dataclass(frozen=True)
class Place:
    """An array API namespace, and one of its devices."""

    xp: Any
    device: Any

    @classmethod
    def of(cls, native: Any) -> "Place":
        """Each is made once, since listing a device's dtypes is slow."""
        xp, device = compat.array_namespace(native), compat.device(native)
        return _PLACES.setdefault((xp.__name__, str(device)), cls(xp, device))

    def __str__(self) -> str:
        return f"{self.library} on {self.device}"

    @property
    def library(self) -> str:
        return self.xp.__name__.removeprefix("array_api_compat.")

    @cached_property
    def dtypes(self) -> dict[np.dtype[Any], Any]:
        """The device's own dtype for each of NumPy's that it has."""
        found = self.xp.__array_namespace_info__().dtypes(device=self.device)
        return {np.dtype(name): own for name, own in found.items()}

    @property
    def has_double(self) -> bool:
        return np.dtype(float) in self.dtypes

    @property
    def is_accelerator(self) -> bool:
        return self.library != "array_api_strict" and str(self.device) != "cpu"

    @property
    def memory(self) -> int:
        """An accelerator's, in bytes; a guess if its library does not say."""
        if self.library == "cupy":
            return self.device.mem_info[1]
        if self.library == "torch" and self.device.type == "cuda":
            return self.xp.cuda.get_device_properties(self.device).total_memory
        return 2**33

    def dtype(self, dtype: Any) -> Any:
        """The device's own for NumPy's, or else its widest of that kind."""
        return self.dtypes[self._nearest(np.dtype(dtype))]

    def put(self, values: Any) -> Any:
        """A copy of host values, as the library's own array."""
        if is_foreign(values):
            return values
        values = np.asarray(values)
        if not values.ndim:  # Unlike a copy, this does not wait for the device.
            own = self.dtype(values.dtype)
            return self.xp.full((), values.item(), dtype=own, device=self.device)
        values = values.astype(self._nearest(values.dtype), order="C")
        return self.xp.asarray(values, device=self.device)

    def _nearest(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        if dtype in self.dtypes:
            return dtype
        kind = dtype.kind.replace("u", "i")
        return max(known for known in self.dtypes if known.kind == kind)


_PLACES: dict[tuple[str, str], Place] = {}


def is_foreign(data: Any) -> bool:
    """Whether it is an array API array, but not NumPy's."""
    return (
        not isinstance(data, np.ndarray)
        and hasattr(type(data), "__dlpack__")
        and compat.is_array_api_obj(data)
    )


def place_of(data: Any) -> Place | None:
    """None for data that is read on the host, as all is without the dispatch."""
    if type(data) is np.ndarray or not is_foreign(data):
        return None
    return Place.of(data) if get_config()["array_api_dispatch"] else None


def to_numpy(data: Any) -> Any:
    """Another library's array as NumPy's. Anything else stays as it is."""
    return _fetch(data) if is_foreign(data) else data


def to_host(value: Any) -> Any:
    """The same for each array inside tuples and lists."""
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))(map(to_host, value))
    return _fetch(value)[()] if is_foreign(value) else value


def _fetch(native: Any) -> Array:
    if compat.is_torch_array(native):
        is_unknown = str(native.dtype) == "torch.bfloat16"
        return (native.float() if is_unknown else native).numpy(force=True)
    if compat.is_cupy_array(native):
        return native.get()
    xp = compat.array_namespace(native)
    if compat.is_array_api_strict_namespace(xp):
        native = native.to_device(xp.Device("CPU_DEVICE"))
    return np.from_dlpack(native, device="cpu").copy()  # A view may be read-only.
