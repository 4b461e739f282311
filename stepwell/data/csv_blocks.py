"""Parsing a CSV file block by block, on the calling thread.

Arrow's streaming reader reads ahead on threads that call back into Python, and can hang the
interpreter's exit after an error. So the file is cut into blocks of whole rows here.
"""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv

from stepwell.errors import InputError
from stepwell.records.transform import Dialect
from stepwell.text import counted

BLOCK_CHARACTERS = 4 << 20
_LONGEST_ROW = 4 << 20


def read_blocks(path: Path, dialect: Dialect, width: int) -> Iterator[tuple[pa.Table, float]]:
    """The rows below the header, as text, with the share of the file that has been read."""
    assert dialect.delimiter is not None
    rows = 0
    for text, share in _blocks(path, dialect.encoding, dialect.delimiter):
        table = _parse(text, dialect.delimiter, width, path, rows)
        yield table if rows else table[1:], share
        rows += len(table)


def _blocks(path: Path, encoding: str | None, delimiter: str) -> Iterator[tuple[str, float]]:
    # A quote opens a cell only at the cell's start. Anywhere else it is a character, as in 5".
    inside = rf"[^{re.escape(delimiter)}\r\n]"
    quoted = rf'(?<!{inside})"(?>[^"]*(?:""[^"]*)*)"'
    whole_rows = re.compile(rf'(?>(?>(?:[^"\r\n]+|{quoted}|(?<={inside})")*)[\r\n])*')
    size = path.stat().st_size
    with path.open("rb") as raw, io.TextIOWrapper(raw, encoding, newline="") as file:
        rest = file.read(1).removeprefix("\ufeff")
        while True:
            more = file.read(BLOCK_CHARACTERS)
            text = rest + (more or "\n")
            end = max(text.rfind("\n"), text.rfind("\r")) + 1
            if '"' in text and (found := whole_rows.match(text)):
                end = found.end()
            rest = text[end:]
            if len(rest) > _LONGEST_ROW:
                raise InputError(f"{path} has a row of over 4 MB, or a quote that is never closed.")
            if rest and not more:
                raise InputError(f"{path} has a quote that is never closed.")
            if text[:end].strip():
                yield text[:end], raw.tell() / size
            if not more:
                return


def _parse(text: str, delimiter: str, width: int, path: Path, rows_before: int) -> pa.Table:
    ragged = []

    def on_ragged(row: Any) -> str:
        if not row.text.strip():
            return "skip"
        ragged.append(row)
        return "error"

    block = pa.BufferOutputStream()  # Arrow's own memory, which any of its threads may free
    size = block.write(text.encode())
    # All is read as text: a type guessed from the first block would break on a later one.
    names = [str(position) for position in range(width)]
    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(block.getvalue()),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=size + 1, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=True, invalid_row_handler=on_ragged
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        if not ragged:
            raise
        raise InputError(
            f"{path}: row {rows_before + ragged[0].number - 1:,} below the header has "
            f"{counted(ragged[0].actual_columns, 'cell')}, but the header has {width:,}. "
            f"Look there for a stray quote or {delimiter!r}, or set data.delimiter."
        ) from None
