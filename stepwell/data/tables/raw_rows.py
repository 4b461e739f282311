"""Rows as their source had them, stored so that another transform can encode them."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from stepwell.data.reading.table import Chunk
from stepwell.errors import StepwellError

_FORMAT = 1


def write_rows(rows: Chunk, path: Path) -> None:
    """The first column holds each row's position, whatever the others are called."""
    table = rows.table.add_column(0, "row", pa.array(rows.rows))
    table = table.replace_schema_metadata({"format": str(_FORMAT), "decimal": rows.decimal})
    options = pa.ipc.IpcWriteOptions(compression="zstd", unify_dictionaries=True)
    with pa.ipc.new_file(str(path), table.schema, options=options) as file:
        file.write_table(table)


def read_rows(path: Path, missing: list[str]) -> Chunk:
    try:
        table = pa.ipc.open_file(path.read_bytes()).read_all()
    except (OSError, pa.ArrowException) as error:
        raise StepwellError(f"{path} is damaged: {error}") from error
    about = table.schema.metadata
    if int(about[b"format"]) > _FORMAT:
        raise StepwellError(f"{path} needs the newer release that wrote it.")
    return Chunk(table.remove_column(0), np.array(table[0]), missing, about[b"decimal"].decode())
