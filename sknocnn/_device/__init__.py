"""Arrays of other libraries, such as PyTorch and CuPy, which may lie on a GPU.

The code for a block of rows is written once, in NumPy's words. A `DeviceArray` turns
those into calls of its own array API namespace, so NumPy's arrays pay nothing. Block
code need only make its row-sized arrays `like=` the block.
"""

from .array import DeviceArray, through_host, to_host
from .functions import special_function
from .place import Place, is_foreign, place_of, to_numpy

__all__ = [
    "DeviceArray",
    "Place",
    "is_foreign",
    "place_of",
    "special_function",
    "through_host",
    "to_host",
    "to_numpy",
]
