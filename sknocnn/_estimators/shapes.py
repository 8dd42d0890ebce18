"""From the shape of a row and the estimator's parameters to a checked layout."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from .._data.layout import BagLayout, GridLayout, Layout


def make_layout(
    row_shape: tuple[Any, ...],
    kernel_size: Any,
    input_shape: Any = None,
    n_covariates: int = 0,
    padding: bool = False,
    stride: Any = None,
    n_controls: int = 0,
) -> Layout:
    """`row_shape` is that of one row of X; (None, n_channels) for a list of bags."""
    is_table, n_extras = len(row_shape) == 1, n_covariates + n_controls
    if input_shape is not None and not is_table:
        raise ValueError(
            "input_shape describes the flattened rows of a 2-D X, but this X has its "
            "own shape. Leave input_shape at None."
        )
    is_image = input_shape is not None or len(row_shape) == 3
    if len(row_shape) == 2 and row_shape[0] is not None and np.ndim(kernel_size):
        is_image, row_shape = True, (*row_shape, 1)
    last = row_shape[-1] - n_extras
    if last < 1:
        raise ValueError(
            f"n_covariates={n_covariates} with n_controls={n_controls} leaves no "
            f"{'columns' if is_table else 'channels'} for the patches: X has "
            f"{'n_features=' if is_table else ''}{row_shape[-1]}. Lower them."
        )

    if input_shape is not None:
        image = _image(input_shape, last, n_extras)
    elif is_image:
        image = (row_shape[0], row_shape[1], last)
    else:
        image = (1, last, 1) if is_table else (1, row_shape[0] or 0, last)
    whole = image[:2] if is_image or is_table else (1, 1)
    tile = _extent(kernel_size, "kernel_size", is_image) or whole
    steps = _extent(stride, "stride", is_image) or tile
    fields = image, tile, steps, n_covariates, n_controls, is_table, bool(padding)
    if row_shape[0] is None:
        return BagLayout(*fields)
    # Patches that overlap anyway can end with one that overlaps more.
    spare = np.subtract(image[:2], tile)
    is_uneven, overlaps = spare % steps > 0, np.less(steps, tile)
    if (
        is_uneven.any()
        and not padding
        and (spare >= 0).all()
        and overlaps[is_uneven].all()
    ):
        return GridLayout(*fields, is_flush=True)
    layout = GridLayout(*fields)
    if is_image:
        _check_tiles(layout)
    elif not padding:
        _check_run(image[1], tile[1], steps[1], "features" if is_table else "steps")
    return layout


def _image(input_shape: Any, n_columns: int, n_extras: int) -> tuple[int, int, int]:
    if not _is_shape(input_shape, (2, 3)):
        raise ValueError(
            "input_shape must be (height, width) or (height, width, channels) in "
            f"positive integers, got {input_shape!r}."
        )
    height, width, channels = (*map(int, input_shape), 1)[:3]
    if height * width * channels != n_columns:
        raise ValueError(
            f"input_shape={input_shape} needs {height * width * channels} columns, but "
            f"X has {n_columns} besides its {n_extras} covariates and controls. "
            "Correct input_shape, n_covariates or n_controls."
        )
    return height, width, channels


def _extent(value: Any, name: str, is_image: bool) -> tuple[int, int] | None:
    if value is None:
        return None
    pair = (value, value) if isinstance(value, Integral) else value
    if is_image and _is_shape(pair, (2,)):
        return int(pair[0]), int(pair[1])
    if is_image:
        raise ValueError(
            f"For images, {name} must be a positive integer or a (height, width) pair "
            f"of them, got {value!r}. A kernel always spans all channels."
        )
    if not _is_shape([value], (1,)):
        raise ValueError(
            f"{name} must be a positive integer or None, got {value!r}. A (height, "
            "width) pair needs input_shape as well, or an array of images."
        )
    return 1, int(value)


def _check_tiles(layout: Layout) -> None:
    shape, tile, stride = layout.image[:2], layout.tile, layout.stride
    if tile[0] > shape[0] or tile[1] > shape[1]:
        raise ValueError(f"kernel_size={tile} is larger than the images, {shape}.")
    spare = np.subtract(shape, tile)
    if layout.padding or not (spare % stride).any():
        return
    name, sizes = ("kernel_size", shape) if stride == tile else ("stride", spare)
    raise ValueError(
        f"kernel_size={tile} with stride={stride} does not tile images of {shape}. Use "
        f"a {name} with a height in {_divisors(sizes[0])} and a width in "
        f"{_divisors(sizes[1])}, or set padding=True to fill the last tiles with zeros."
    )


def _check_run(length: int, size: int, stride: int, unit: str) -> None:
    if length >= size and not (length - size) % stride:
        return
    cause = f"is not divisible by kernel_size={size}. Use one of {_divisors(length)}"
    if stride != size and length > size:
        cause = (
            f"kernel_size={size} with stride={stride} does not cover to the end. Use a "
            f"stride in {_divisors(length - size)}"
        )
    raise ValueError(
        f"X has {length} {unit} to cut into patches, which {cause}, or set "
        "padding=True to fill the last patch with zeros."
    )


def _is_shape(shape: Any, lengths: tuple[int, ...]) -> bool:
    return (
        isinstance(shape, Sequence | np.ndarray)
        and len(shape) in lengths
        and all(isinstance(size, Integral) and int(size) > 0 for size in shape)
    )


def _divisors(number: int) -> list[int]:
    return [size for size in range(1, max(number, 1) + 1) if number % size == 0]
