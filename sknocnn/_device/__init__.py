"""Arrays of other libraries, such as PyTorch and CuPy, which may lie on a GPU.

Code that reads a block of rows is written once, against the block's array API
namespace. The parameters stay on the host, and go `beside` the block when they are
needed. A sum over the block's rows comes back with `to_numpy`.
"""

from .arrays import (
    beside,
    cast,
    clipped,
    contiguous,
    erf,
    inner,
    like,
    namespace,
    placement,
    take,
    through_host,
)
from .place import Place, is_foreign, place_of, to_host, to_numpy

__all__ = [
    "Place",
    "beside",
    "cast",
    "clipped",
    "contiguous",
    "erf",
    "inner",
    "is_foreign",
    "like",
    "namespace",
    "place_of",
    "placement",
    "take",
    "through_host",
    "to_host",
    "to_numpy",
]
