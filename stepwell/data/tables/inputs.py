"""Encoding the rows that a user hands to a table model for prediction."""

import os
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from stepwell.data.reading.chunks import Chunk
from stepwell.data.reading.names import column_names, match_case
from stepwell.data.reading.parts import Hints
from stepwell.data.reading.table import Table
from stepwell.data.tables.encoding import TableEncoder
from stepwell.data.tables.units import require_no_other_unit
from stepwell.errors import InputError
from stepwell.spec.paths import user_path
from stepwell.storage.records.base import Finding
from stepwell.storage.records.transform import TableInputs
from stepwell.text import listing, nearest


class Batch(NamedTuple):
    x: NDArray[Any]
    names: dict[str, Any]  # columns that tell the user which row is which


def table_batches(
    source: Any, inputs: TableInputs, encoder: TableEncoder
) -> Generator[Batch, None, list[Finding]]:
    """From files, a DataFrame, a list of rows, one row, or a mapping of columns.

    Returns what reading the files left out.
    """
    table = None
    if isinstance(source, str | os.PathLike):
        table = Table(user_path(source), Hints(inputs.missing, trained=inputs))
        _require_columns(table.columns, inputs, str(table.path))
        chunks: Iterator[Chunk] = (chunk for chunk, _ in table.chunks())
    else:
        chunks = iter([_frame_chunk(_as_frame(source), inputs)])
    for whole in chunks:
        encoder.adopt_dates(whole)
        for chunk in encoder.pieces(whole):
            ids = [name for name in inputs.ids if name in chunk.table.column_names]
            x = encoder.encode(chunk)
            require_no_other_unit(chunk, encoder.with_stray_words())
            yield Batch(x, {id: chunk.table[id].to_pylist() for id in ids})
    return table.findings() if table else []


def _as_frame(source: Any) -> pd.DataFrame:
    if isinstance(source, pd.DataFrame):
        return source
    if isinstance(source, pd.Series | Mapping):
        columns = dict(source)
        one_row = not any(map(pd.api.types.is_list_like, columns.values()))
        try:
            return pd.DataFrame([columns] if one_row else columns)
        except ValueError as error:
            raise InputError(f"The input's columns do not form a table: {error}.") from None
    if isinstance(source, Sequence) and all(isinstance(row, Mapping) for row in source):
        return pd.DataFrame(list(source))
    raise InputError(
        "This model takes rows with named columns: a file, a DataFrame or a list of dicts, "
        f"not a {type(source).__name__}."
    )


def _frame_chunk(frame: pd.DataFrame, inputs: TableInputs) -> Chunk:
    names = match_case(column_names(frame.columns, "The input"), [c.name for c in inputs.columns])
    if len(frame):
        _require_columns(names, inputs, "The input")
    wanted = {*inputs.ids, *(column.name for column in inputs.features)}
    arrays = {name: _array(frame.iloc[:, at]) for at, name in enumerate(names) if name in wanted}
    decimal = inputs.dialect.decimal or "."
    return Chunk(pa.table(arrays), np.arange(len(frame)), inputs.missing, decimal, inputs.spelling)


def _array(series: pd.Series) -> pa.Array:
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # cells of several types
        return pa.array(series.astype("string"), from_pandas=True)


def _require_columns(found: list[str], inputs: TableInputs, origin: str) -> None:
    if absent := [column.name for column in inputs.features if column.name not in found]:
        unknown = sorted(set(found) - {column.name for column in inputs.columns})
        near = nearest(absent[0], unknown)
        hint = f"Is {near!r} one of them?" if near else "Add them, even if they are blank."
        if len(absent) == len(inputs.features) > 2 and not near:
            hint = "It needs a header with these names."
        raise InputError(f"{origin} lacks columns that the model needs: {listing(absent)}. {hint}")
