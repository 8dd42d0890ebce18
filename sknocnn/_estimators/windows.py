"""The windows among which `kernel_size="auto"` chooses."""

from collections.abc import Iterator
from typing import Any

import numpy as np

_MOST_ENTRIES = 256  # In a patch. Longer kernels are slow, and need very many rows.
_LONGEST_IN_A_BAG = 64
_OVERLAP = 4  # Patches that overlap lie a quarter of their width apart, or one step.

Window = tuple[Any, Any]  # A `kernel_size` and a `stride`.


def windows(image: tuple[int, int, int], is_image: bool, stride: Any) -> list[Window]:
    """The narrowest comes first. Some may not fit the rows; a bag's width is 0."""
    found = []
    for tile in _tiles(image):
        steps = [tile, *(tuple(max(s // n, 1) for s in tile) for n in (_OVERLAP, 1000))]
        if stride is not None:
            steps = [(stride, stride) if np.ndim(stride) == 0 else stride]
        found += [(tile, step) if is_image else (tile[1], step[-1]) for step in steps]
    return found if stride is not None else list(dict.fromkeys(found))


def _tiles(image: tuple[int, int, int]) -> Iterator[tuple[int, int]]:
    """Their widths are the powers of two, 3, and the whole row."""
    height, width, channels = image
    longest = max(height, width or _LONGEST_IN_A_BAG)
    for size in sorted({3, longest, *(2**n for n in range(longest.bit_length()))}):
        tile = min(size, height), min(size, width or size)
        if size == 1 or tile[0] * tile[1] * channels <= _MOST_ENTRIES:
            yield tile
