"""Turning what a user hands to an image model for prediction into batches of pixels."""

import io
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image

from stepwell.data.archives import is_archive, unpacked
from stepwell.data.arrays.files import Array, in_memory
from stepwell.data.arrays.images import array_pixels, image_shape, require_scale
from stepwell.data.arrays.inputs import input_arrays
from stepwell.data.images.files import too_many_unreadable
from stepwell.data.images.paths import image_columns, locate, path_cells, with_suffix_found
from stepwell.data.images.pixels import (
    ALL_SUFFIXES,
    DECODING_ERRORS,
    MAX_PIXELS,
    Pixels,
    UnreadableImage,
    as_text,
    is_image,
    list_images,
    open_image,
    pixels,
    read_pixels,
    too_many_pixels,
    unsupported_message,
)
from stepwell.data.images.tables import RemoteImages
from stepwell.data.reading.chunks import Chunk
from stepwell.data.reading.parts import Hints
from stepwell.data.reading.table import Table
from stepwell.data.tables.inputs import Batch
from stepwell.errors import DataWarning, InputError, renaming
from stepwell.spec.data import names_arrays
from stepwell.spec.paths import existing_path, user_path
from stepwell.storage import Access, open_store
from stepwell.storage.records.transform import Dialect, ImageInputs
from stepwell.text import counted, listing

_PROBED_PATHS = 100
ImageLike = Path | bytes | Image.Image | np.ndarray[Any, Any]


def image_batches(source: Any, inputs: ImageInputs, rows: int) -> Iterator[Batch]:
    if isinstance(source, pd.DataFrame):
        frame = pa.Table.from_pandas(
            source.astype("string").rename(columns=str), preserve_index=False
        )
        whole = Chunk(frame, np.arange(len(frame)))
        remedy = "Put their folder before each path."
        yield from _from_paths_column(whole, Path.cwd() / "the DataFrame", inputs, rows, remedy)
        return
    if isinstance(source, np.ndarray) and source.dtype.kind in "OU":
        source = source.tolist()
    if isinstance(source, np.ndarray) and _is_stack(source.shape, inputs):
        for x in _from_stack(in_memory("The input", source), inputs, rows):
            yield Batch(x, {"path": [None] * len(x)})
        return
    several = isinstance(source, Sequence | Iterator | pd.Series) and not isinstance(
        source, str | bytes
    )
    items = map(_validate, source if several else [source])
    for is_collection, run in groupby(items, _is_collection):
        if not is_collection:
            yield from _from_images(list(run), inputs, rows)
            continue
        for path in run:
            assert isinstance(path, Path)
            yield from _from_collection(path, inputs, rows)


def remote_image_batches(url: str, inputs: ImageInputs, rows: int) -> Iterator[Batch]:
    origin = open_store(url, Access.to_source(None))
    with origin.fetched("") as copy, renaming(copy, url):
        packed = copy.is_dir() or is_archive(copy) or names_arrays(copy.name)
        if _is_collection(copy) and not packed:
            with RemoteImages(url).fetched() as images:
                yield from _from_table(copy, inputs, rows, images)
        else:
            yield from _rename_paths(image_batches(copy, inputs, rows), copy, origin.uri())


def _rename_paths(batches: Iterator[Batch], copy: Path, original: str | Path) -> Iterator[Batch]:
    for batch in batches:
        paths = batch.names.get("path", [])
        paths[:] = [as_text(original) + path.removeprefix(as_text(copy)) for path in paths]
        yield batch


def _validate(item: Any) -> ImageLike:
    if isinstance(item, Image.Image):
        if item.width * item.height > MAX_PIXELS:
            raise too_many_pixels("The image")
        return item
    if isinstance(item, np.ndarray):
        image_shape(in_memory("The input", item[None]))
        return item
    if isinstance(item, bytes):
        return item
    if not isinstance(item, str | os.PathLike):
        raise InputError(f"This model takes images or their paths, not a {type(item).__name__}.")
    return existing_path(with_suffix_found(user_path(item)))


def _is_stack(shape: tuple[int, ...], inputs: ImageInputs) -> bool:
    """Whether an array holds several images. Three axes are one if an axis could be channels."""
    if len(shape) == 3:
        return shape[2] not in (1, 3, 4) and shape[0] != inputs.channels
    return len(shape) == 4


def _is_collection(item: ImageLike) -> bool:
    if not isinstance(item, Path) or item.is_dir():
        return isinstance(item, Path)
    if is_image(item.name, ALL_SUFFIXES):
        return False
    try:
        open_image(item).close()  # a download may have no suffix
    except DECODING_ERRORS:
        return True
    return False


def _from_collection(path: Path, inputs: ImageInputs, rows: int) -> Iterator[Batch]:
    if path.is_dir():
        yield from _from_folder(path, inputs, rows)
    elif is_archive(path):
        with unpacked(path) as folder:
            yield from _rename_paths(_from_folder(folder, inputs, rows), folder, path)
    elif names_arrays(str(path)):
        for array in input_arrays(path, lambda shape: len(shape) > 2, "pictures", inputs.column):
            start = 0
            for x in _from_stack(array, inputs, rows):
                yield Batch(x, {"array": array.name, "row": range(start, start := start + len(x))})
    else:
        yield from _from_table(path, inputs, rows, path.parent)


def _from_table(path: Path, inputs: ImageInputs, rows: int, images: Path) -> Iterator[Batch]:
    declared = Dialect(decimal=".")  # no number is read, so none can be ambiguous
    try:
        table = Table(path, Hints(declared=declared))
        if not table.dialect.columns and _is_plain_list(table, images / path.name, inputs):
            table = Table(path, Hints(declared=declared, header=False))
        whole = Chunk.join([chunk for chunk, _ in table.chunks()])
    except InputError as error:
        raise InputError(f"{path} cannot be read as an image, nor as a table: {error}") from None
    for finding in table.findings():
        _warn(finding.message)
    remedy = "Put the table in their folder, or the folder before each path."
    return _from_paths_column(whole, images / path.name, inputs, rows, remedy)


def _is_plain_list(table: Table, place: Path, inputs: ImageInputs) -> bool:
    """Whether what was taken for a header names a picture, with or without its suffix."""
    if any(name.lower().endswith(ALL_SUFFIXES) for name in table.columns):
        return True
    if len(table.columns) > 1 or table.columns == [inputs.column] or table.typed:
        return False
    cells = [table.columns[0].replace("\\", "/")]
    with suppress(InputError):  # it has no other row, or no picture is found
        cells += path_cells(next(table.chunks())[0], table.columns[0])[:_PROBED_PATHS]
    with suppress(InputError):
        folder, names = locate(cells, place)
        return (folder / names[0]).is_file()
    return False


def _from_folder(folder: Path, inputs: ImageInputs, rows: int) -> Iterator[Batch]:
    """Skips the same files as training does."""
    found = list_images(folder)
    if not found.names:
        some = unsupported_message(found.unsupported) if found.unsupported else "no images."
        raise InputError(f"{folder} holds {some}")
    if found.unsupported:
        _warn(f"Left out {unsupported_message(found.unsupported)}")
    bad: list[str] = []
    for start in range(0, len(found.names), rows):
        squares = {}
        for name in found.names[start : start + rows]:
            try:
                squares[as_text(folder / name)] = read_pixels(folder / name, inputs)
            except UnreadableImage:
                bad.append(name)
                if too_many_unreadable(len(bad), len(found.names)):
                    raise
        if squares:
            yield Batch(np.stack(list(squares.values())), {"path": list(squares)})
    if bad:
        _warn(f"Left out {counted(len(bad), 'image')} that cannot be read: {listing(bad, 5)}.")


def _from_paths_column(
    whole: Chunk, table: Path, inputs: ImageInputs, rows: int, remedy: str
) -> Iterator[Batch]:
    """Each prediction is named by its path as the table spells it."""
    if not len(whole):
        return
    columns = whole.table.column_names
    found = [inputs.column] if inputs.column in columns else image_columns(whole, columns, table)
    if len(found) != 1:
        raise InputError(
            f"This model takes images, or a table with one column of their paths. {table.name} "
            f"cannot be read as an image, and has {counted(len(found), 'such column')}."
        )
    [column] = found
    assert column is not None
    folder, names = locate(path_cells(whole, column), table, remedy=remedy)
    cells = iter(whole.table[column].to_pylist())
    for x, _ in _from_images([folder / name for name in names], inputs, rows):
        yield Batch(x, {column: list(islice(cells, len(x)))})


def _from_images(items: Sequence[ImageLike], inputs: ImageInputs, rows: int) -> Iterator[Batch]:
    for start in range(0, len(items), rows):
        part = items[start : start + rows]
        paths = [as_text(each) if isinstance(each, Path) else None for each in part]
        squares = [_pixels(each, inputs, at) for at, each in enumerate(part, start)]
        yield Batch(np.stack(squares), {"path": paths})


def _pixels(item: ImageLike, inputs: ImageInputs, index: int) -> Pixels:
    if isinstance(item, bytes):
        with renaming(file := io.BytesIO(item), f"input {index}"):
            return read_pixels(file, inputs)
    if isinstance(item, np.ndarray):
        square: Pixels = _from_array(item[None], inputs)[0]
        return square
    return read_pixels(item, inputs) if isinstance(item, Path) else pixels(item, inputs)


def _from_stack(array: Array, inputs: ImageInputs, rows: int) -> Iterator[Pixels]:
    image_shape(array)
    for block in array.blocks():
        for start in range(0, len(block), rows):
            yield _from_array(block[start : start + rows], inputs)


def _from_array(block: NDArray[Any], inputs: ImageInputs) -> Pixels:
    if inputs.levels and block.dtype != np.uint8:
        require_scale(block[np.isfinite(block)], inputs.levels, "The input")
    return array_pixels(block, inputs)


def _warn(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=1)
