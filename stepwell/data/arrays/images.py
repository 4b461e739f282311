"""Images in an array: grey or coloured, channels first or last, of any type of number."""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from stepwell.data.arrays.files import Array, Blocks
from stepwell.data.epochs import Positions
from stepwell.data.images.pixels import MAX_PIXELS, Pixels, pixels, to_uint8, too_many_pixels
from stepwell.data.images.source import BLOCK_BYTES, initial_inputs, rescaled_note
from stepwell.data.reading.names import MAX_COLUMNS
from stepwell.data.sources import Progress
from stepwell.data.splitting import Keys
from stepwell.errors import InputError
from stepwell.storage.records.base import Finding, note, warning
from stepwell.storage.records.dataset import counting
from stepwell.storage.records.transform import ImageInputs
from stepwell.text import counted


class ArrayImages:
    def __init__(
        self, arrays: list[Array], wanted: Positions, size: int | None, progress: Progress
    ) -> None:
        """`wanted` holds the indices of the images to use, counted across all the arrays."""
        self._arrays, self._size, self._progress = arrays, size, progress
        self._wanted = np.zeros(sum(array.shape[0] for array in arrays), np.bool_)
        self._wanted[wanted] = True
        self._shape = image_shape(arrays[0])
        if len({array.dtype.kind == "f" for array in arrays}) > 1:
            kinds = ", ".join(f"{array.name!r} is {array.dtype}" for array in arrays)
            raise InputError(f"The splits' pixels should be on one scale, but {kinds}.")
        self.findings: list[Finding] = []

    def scan(self) -> tuple[Positions, Keys]:
        digests, ranges, unknown = bytearray(), [], 0
        for block in self._read("reading"):
            rows = np.ascontiguousarray(_channels_last(block)).reshape(len(block), -1)
            digests += b"".join(hashlib.sha256(row.tobytes()).digest()[:8] for row in rows)
            if rows.dtype.kind == "f":
                unknown += int((~np.isfinite(rows)).sum())
                rows = _finite(rows)
            ranges.append(np.stack([rows.min(axis=1), rows.max(axis=1)], axis=1))
        self._ranges = np.concatenate(ranges)
        if unknown:
            message = f"Took {counted(unknown, 'pixel')} with no finite number as 0."
            self.findings.append(counting(unknown, warning("unreadable-values", message)))
        return np.arange(len(self._ranges)), np.frombuffer(digests, ">u8").astype(np.uint64)

    def fit(self, training: Positions) -> ImageInputs:
        height, width, channels = self._shape
        levels = None
        if any(array.dtype != np.uint8 for array in self._arrays):
            levels = _value_range(self._ranges[training])
            self._require_one_scale(levels)
            self.findings.append(rescaled_note(len(self._ranges), levels))
        if channels == 4:
            message = "The fourth channel is taken as opacity, and the pictures are laid on white."
            self.findings.append(counting(len(self._ranges), note("fourth-channel", message)))
        if height != width:
            cropped = _crop_finding(height, width, as_table(self._arrays[0]))
            self.findings.append(counting(len(self._ranges), cropped))
        self._inputs = initial_inputs(self._size, min(height, width), channels == 1, levels)
        return self._inputs

    def blocks(self) -> Iterator[Pixels]:
        rows = BLOCK_BYTES // (self._inputs.channels * self._inputs.size**2) + 1
        for block in self._read():
            for start in range(0, len(block), rows):
                yield array_pixels(block[start : start + rows], self._inputs)

    def _require_one_scale(self, levels: tuple[float, float]) -> None:
        sizes = [array.shape[0] for array in self._arrays]
        origins = np.repeat(np.arange(len(sizes)), sizes)[self._wanted]
        for at, array in enumerate(self._arrays):
            require_scale(self._ranges[origins == at], levels, repr(array.name))

    def _read(self, activity: str | None = None) -> Blocks:
        start = 0
        for array in self._arrays:
            for block in array.blocks():
                if (wanted := self._wanted[start : (start := start + len(block))]).any():
                    yield block[wanted]
                if activity:
                    self._progress(activity, start / len(self._wanted))


def image_shape(array: Array, remedy: str = "") -> tuple[int, int, int]:
    """Height, width and channels, from the header alone."""
    if array.dtype.kind not in "buif" or 0 in array.shape or not (axes := _axes(array.shape)):
        message = (
            f"{array} of {array.dtype} holds no pictures. Those are numbers, as (count, height, "
            "width), perhaps with 1, 3 or 4 channels after the count or at the end."
        )
        raise InputError(f"{message} {remedy}".rstrip())
    _, height, width, channels = ((*array.shape, 1)[axis] for axis in axes)
    if height * width > MAX_PIXELS:
        raise too_many_pixels(f"Each picture of {array}")
    return height, width, channels


def as_table(array: Array) -> str:
    """The advice to read the array as a table, if it can be one."""
    fits = array.dtype.kind != "c" and 0 < array.width < MAX_COLUMNS
    return "To take each value as a column, set data.format to table." if fits else ""


def array_pixels(block: NDArray[Any], inputs: ImageInputs) -> Pixels:
    """Convert images exactly as if they had been read from files."""
    block = _channels_last(block)
    if block.dtype != np.uint8:
        if inputs.levels is None:
            raise InputError(f"Pixels should be uint8, as in training, not {block.dtype}.")
        block = to_uint8(_finite(block.astype(np.float64)), inputs.levels)
    if block.shape[1:] == (inputs.size, inputs.size, inputs.channels):
        return np.ascontiguousarray(block.transpose(0, 3, 1, 2))
    images = block[..., 0] if block.shape[3] == 1 else block
    return np.stack([pixels(Image.fromarray(each), inputs) for each in images])


def require_scale(values: NDArray[Any], levels: tuple[float, float], origin: str) -> None:
    """Refuse values that are far from `levels`, as when only some data was divided by 255."""
    if not values.size:
        return
    (black, white), least, greatest = levels, float(values.min()), float(values.max())
    span = white - black
    is_flat = least < greatest and black - span / 200 < least and greatest < black + span / 200
    if least < black - span or greatest > white + span or is_flat:
        raise InputError(
            f"{origin} is not on training's scale of {black:g} to {white:g}, so its pixels would "
            "be clipped or flattened. Scale it as the training pictures are."
        )


def _crop_finding(height: int, width: int, remedy: str) -> Finding:
    message = f"The pictures of {height} by {width} are cropped to their central square."
    if max(height, width) <= 2 * min(height, width):
        return note("cropped", message)
    return warning("cropped", f"{message} That loses most of each. {remedy}".rstrip())


def _axes(shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """The axes of the count, the height, the width and the channels."""
    last, first = (0, 1, 2, 3), (0, 2, 3, 1)
    if len(shape) != 4:
        return last if len(shape) == 3 else None
    orders = (axes for usual in ((1, 3), (4,)) for axes in (last, first) if shape[axes[3]] in usual)
    return next(orders, None)


def _channels_last(block: NDArray[Any]) -> NDArray[Any]:
    return block[..., None] if block.ndim == 3 else block.transpose(_axes(block.shape))


def _finite(values: NDArray[Any]) -> NDArray[Any]:
    return np.where(np.isfinite(values), values, 0)


def _value_range(ranges: NDArray[Any]) -> tuple[float, float]:
    """The values of black and white: 0 to 1 or 0 to 255 if they fit, or else the data's range."""
    least, greatest = float(ranges.min()), float(ranges.max())
    if least >= 0 and 0.5 < greatest <= 1:
        return 0, 1
    if least >= 0 and greatest <= 255 and (greatest > 127 or ranges.dtype.kind in "ui"):
        return 0, 255
    return least, greatest
