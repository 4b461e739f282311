"""A table of image paths with labels, as a source."""

import hashlib
from dataclasses import replace
from pathlib import Path

from stepwell.data.archives import is_archive
from stepwell.data.columns import is_row_label
from stepwell.data.image_files import ImageFiles
from stepwell.data.image_labels import TableLabels
from stepwell.data.image_paths import Located, locate, paths_in, picture_columns
from stepwell.data.image_source import ImageSource
from stepwell.data.sources import Encoded, Progress, Sink
from stepwell.data.tables import Chunk, Table, open_table
from stepwell.errors import InputError
from stepwell.records.base import note
from stepwell.records.dataset import counting
from stepwell.spec import Data
from stepwell.text import listing


class ImageTable(ImageSource):
    def __init__(self, data: Data, progress: Progress, scratch: Path) -> None:
        self._table = table = open_table(data)
        self._column = data.images or _only_picture_column(table, data)
        used = list(dict.fromkeys([self._column, *data.targets, *data.roles.values()]))
        labels = TableLabels(_read(table, used), data, table.typed)
        labels.findings += table.notices()
        if unused := [name for name in table.columns if name not in (*used, *data.drop)]:
            message = f"The model sees only the pictures, not the columns {listing(unused)}."
            labels.findings.append(counting(len(unused), note("columns-unused", message)))
        folder, names = _located(labels.chunk, self._column, data)
        self._files = ImageFiles(folder, names, data, progress, scratch)
        super().__init__(self._files, labels, progress)

    def fingerprint(self) -> str:
        both = self._table.fingerprint() + self._files.fingerprint()
        return hashlib.sha256(both.encode()).hexdigest()

    def changed(self) -> bool:
        return self._table.changed() or self._files.changed()

    def encode(self, sink: Sink) -> Encoded:
        transform, findings = super().encode(sink)
        inputs = transform.inputs.model_copy(update={"column": self._column})
        return Encoded(transform.model_copy(update={"inputs": inputs}), findings)


def lists_pictures(data: Data) -> bool:
    """Whether the source is a table whose pictures lie beside it."""
    packed = data.in_arrays or is_archive(data.source)
    return data.holds == "images" and not data.in_class_folders and not packed


def named_pictures(data: Data) -> Located:
    """The file that each row of the table names."""
    table = open_table(data)
    column = data.images or _only_picture_column(table, data)
    return _located(_read(table, [column]), column, data)


def free_columns(table: Table, data: Data) -> list[str]:
    """Those that the spec gives no part."""
    taken = {*data.targets, *data.drop, *data.roles.values()} - {data.id}
    return [name for name in table.columns if name not in taken]


def find_picture_columns(table: Table, data: Data) -> list[str]:
    first, _ = next(table.chunks())
    return picture_columns(first, free_columns(table, data), Path(data.source))


def has_other_inputs(table: Table, data: Data, column: str) -> bool:
    others = set(free_columns(table, data)) - {column, data.id}
    return not all(map(is_row_label, others))


def _only_picture_column(table: Table, data: Data) -> str:
    found = find_picture_columns(table, data)
    if len(found) != 1:
        raise InputError(
            f"data.images: name the column of {Path(data.source).name} that holds the pictures' "
            f"paths: {listing(found or table.columns, 30)}. If none does, set data.format to table."
        )
    return found[0]


def _read(table: Table, columns: list[str]) -> Chunk:
    parts = [replace(chunk, table=chunk.table.select(columns)) for chunk, _ in table.chunks()]
    return Chunk.join(parts)


def _located(chunk: Chunk, column: str, data: Data) -> Located:
    return locate(paths_in(chunk, column), Path(data.source), data.image_folder)
