"""Type aliases."""

from typing import Any, Literal, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Architecture: TypeAlias = Literal["plain", "weighted", "positional"]
