"""Arrays that a user hands to a trained model."""

import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from stepwell.data.arrays.files import (
    Array,
    flatten_row_vectors,
    in_memory,
    list_arrays,
    numbered,
    to_tables,
)
from stepwell.data.arrays.roles import INPUT_NAMES, find_role, group_by_split, named_like, show
from stepwell.data.reading.chunks import Chunk
from stepwell.data.tables.encoding import TableEncoder
from stepwell.data.tables.inputs import Batch
from stepwell.errors import InputError
from stepwell.spec.data import names_arrays
from stepwell.spec.paths import existing_path
from stepwell.storage.records.transform import TableInputs


def is_array_input(source: Any, inputs: TableInputs) -> bool:
    """A NumPy matrix has no column names, so only a model trained on a matrix accepts one."""
    if isinstance(source, np.ndarray):
        return bool(matrix_width(inputs))
    return isinstance(source, str | os.PathLike) and names_arrays(str(source))


def array_batches(source: Any, inputs: TableInputs, encoder: TableEncoder) -> Iterator[Batch]:
    for arrays, names in _parts(source, inputs):
        start = 0
        for table in to_tables(arrays, names, inputs.dialect.encoding):
            rows = np.arange(start, start := start + len(table))
            whole = Chunk(table, rows, inputs.missing, spelling=inputs.spelling)
            encoder.adopt_dates(whole)
            for chunk in encoder.pieces(whole):
                places = {"array": arrays[0].name, "row": chunk.rows}
                yield Batch(encoder.encode(chunk), {} if isinstance(source, np.ndarray) else places)


def input_arrays(
    path: Path, fits: Callable[[tuple[int, ...]], bool], wanted: str, trained_on: str | None = None
) -> list[Array]:
    """The one array that fits the model or, in a file that is split, that of each split."""
    arrays = list_arrays(path)
    found = []
    for part in group_by_split([array for array in arrays if fits(array.shape)]).values():
        roles = [trained_on] if trained_on in part else named_like(part, INPUT_NAMES) or list(part)
        if len(roles) != 1:
            raise InputError(f"{path} should have one array of {wanted}, but has {show(arrays)}.")
        found += [part[role] for role in roles if role]
    return found


def _parts(source: Any, inputs: TableInputs) -> list[tuple[list[Array], list[str]]]:
    """For each split in the input, its arrays and the names of their columns."""
    width = matrix_width(inputs)
    if isinstance(source, np.ndarray):
        matrix = np.atleast_2d(source)
        if math.prod(matrix.shape[1:]) != width:
            raise InputError(f"This model takes rows of {width:,} values, not {source.shape}.")
        return [([in_memory("The input", matrix)], numbered(width))]
    path = existing_path(source)
    if width:
        fitting = input_arrays(
            path,
            lambda shape: len(shape) > 1 and math.prod(shape[1:]) == width,
            f"{width:,} columns",
            inputs.array,
        )
        return [([array], numbered(width)) for array in fitting]
    names = [column.name for column in inputs.features]
    vectors = [array for array in flatten_row_vectors(list_arrays(path)) if array.width == 1]
    parts = group_by_split(vectors).values()
    columns = [[part[find_role(name, part, path)] for name in names] for part in parts]
    if uneven := [each for each in columns if len({array.shape[0] for array in each}) > 1]:
        raise InputError(f"In {path}, {show(uneven[0])} differ in length.")
    return [(each, names) for each in columns]


def matrix_width(inputs: TableInputs) -> int:
    """The width of the matrix that the model was trained on, or 0 if it was trained on none."""
    names = {column.name for column in inputs.columns}
    width = next(at for at in range(len(names) + 1) if f"x{at}" not in names)
    return width if {column.name for column in inputs.features} <= set(numbered(width)) else 0
