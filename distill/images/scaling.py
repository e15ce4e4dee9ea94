"""Resizing with libvips, which is several times faster than Pillow and reads a PNG as a stream."""

from typing import Any

import numpy as np
import pyvips
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]  # by row, column and colour

_ROWS_AT_ONCE = 64

pyvips.cache_set_max(0)  # it would keep the last hundred files in memory


def resized(pixels: Pixels, size: tuple[int, int]) -> Pixels:
    if pixels.shape[1::-1] == size:
        return pixels
    height, width, colours = pixels.shape
    return _computed(pyvips.Image.new_from_memory(pixels.data, width, height, colours, "uchar"), size)


def resized_png(data: bytes, size: tuple[int, int]) -> Pixels:
    """Of at most 8 bits a colour. What is transparent becomes white."""
    image = pyvips.Image.pngload_buffer(data, access="sequential", fail_on="error", unlimited=True)
    pixels = _computed(image.flatten(background=255) if image.hasalpha() else image, size)
    return pixels if pixels.shape[2] == 3 else pixels.repeat(3, axis=2)


def _computed(image: Any, size: tuple[int, int]) -> Pixels:
    """In the calling thread. With threads of its own, libvips would hang in a data loader's forked workers."""
    image = image.resize(size[0] / image.width, vscale=size[1] / image.height, kernel="cubic")
    region, pixels = pyvips.Region.new(image), np.empty((image.height, image.width, image.bands), np.uint8)
    for top in range(0, image.height, _ROWS_AT_ONCE):
        rows = pixels[top : top + _ROWS_AT_ONCE]
        rows[:] = np.frombuffer(region.fetch(0, top, image.width, len(rows)), np.uint8).reshape(rows.shape)
    return pixels
