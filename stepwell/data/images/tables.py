"""A table of image paths with labels, as a source."""

import hashlib
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from stepwell.data.archives import is_archive, is_junk
from stepwell.data.images.files import ImageFiles
from stepwell.data.images.paths import Located, image_columns, locate, path_cells
from stepwell.data.images.pixels import is_image
from stepwell.data.images.source import ImageSource, TableLabels
from stepwell.data.reading.chunks import Chunk
from stepwell.data.reading.table import Table, open_table
from stepwell.data.sources import Progress
from stepwell.data.tables.columns import is_row_label
from stepwell.errors import InputError, renaming
from stepwell.spec import Data
from stepwell.spec.paths import bucket_url
from stepwell.storage import Access, Entry, open_store
from stepwell.storage.records.base import Finding, note, warning
from stepwell.storage.records.dataset import counting
from stepwell.text import listing


class ImageTable(ImageSource):
    def __init__(self, data: Data, progress: Progress, scratch: Path) -> None:
        self._table = table = open_table(data)
        column = data.images or _only_image_column(table, data)
        used = list(dict.fromkeys([column, *data.targets, *data.roles.values()]))
        labels = TableLabels(_read(table, used), data, table.typed)
        labels.findings += table.findings()
        if unused := [name for name in table.columns if name not in (*used, *data.drop)]:
            message = f"The model sees only the pictures, not the columns {listing(unused)}."
            labels.findings.append(counting(len(unused), note("columns-unused", message)))
        folder, names = _located(labels.chunk, column, data)
        self._files = ImageFiles(folder, names, data, progress, scratch)
        super().__init__(self._files, labels, progress, column)

    def fingerprint(self) -> str:
        both = self._table.fingerprint() + self._files.fingerprint()
        return hashlib.sha256(both.encode()).hexdigest()

    def changed(self) -> bool:
        return self._table.changed() or self._files.changed()


def is_image_table(data: Data) -> bool:
    """Whether the source is a table of image paths, outside an archive."""
    packed = data.in_arrays or is_archive(data.source)
    return data.holds == "images" and not data.in_class_folders and not packed


def locate_images(data: Data) -> Located:
    """The file that each row of the table names."""
    table = open_table(data)
    column = data.images or _only_image_column(table, data)
    return _located(_read(table, [column]), column, data)


def sole_image_input(table: Table, data: Data) -> str | None:
    """The column that names images, if the table has nothing else to learn from."""
    free = [name for name in _free_columns(table.columns, data) if name != data.id]
    inputs = [name for name in free if not is_row_label(name)]
    if len(inputs) > 1 or data.types:
        return None
    found = _image_columns(next(table.chunks())[0], data)
    return found[0] if len(found) == 1 and set(inputs) <= set(found) else None


def unused_image_findings(sample: Chunk, data: Data) -> Iterator[Finding]:
    """Warn if a table model's data has a column of image paths."""
    if not data.format and (found := _image_columns(sample, data)):
        join = "" if Path(data.source).is_file() else "name one file and "
        yield warning(
            "pictures-unused",
            f"The column {found[0]!r} names pictures, but the model learns from the other columns. "
            f"For the pictures instead, {join}set data.images to {found[0]!r}. "
            "If this is what you want, set data.format to table.",
        )


def _free_columns(columns: list[str], data: Data) -> list[str]:
    """The columns to which the spec gives no role, and the id."""
    taken = {*data.targets, *data.drop, *data.roles.values()} - {data.id}
    return [name for name in columns if name not in taken]


def _image_columns(chunk: Chunk, data: Data) -> list[str]:
    return image_columns(chunk, _free_columns(chunk.table.column_names, data), Path(data.source))


def _only_image_column(table: Table, data: Data) -> str:
    found = _image_columns(next(table.chunks())[0], data)
    if len(found) != 1:
        raise InputError(
            f"data.images: name the column of {Path(data.source).name} that holds the pictures' "
            f"paths: {listing(found or table.columns, 30)}. If none does, set data.format to "
            "table, with the table's own file as data.source."
        )
    return found[0]


def _read(table: Table, columns: list[str]) -> Chunk:
    parts = [replace(chunk, table=chunk.table.select(columns)) for chunk, _ in table.chunks()]
    return Chunk.join(parts)


def _located(chunk: Chunk, column: str, data: Data) -> Located:
    return locate(path_cells(chunk, column), Path(data.source), data.image_folder)


class RemoteImages:
    """The images of a table in a bucket: all below its folder, or below `data.image_folder`."""

    def __init__(self, table: str, folder: str | None = None, endpoint: str | None = None) -> None:
        scheme, bucket, key = bucket_url(table)
        prefix = posixpath.normpath(posixpath.join("/", posixpath.dirname(key), folder or ""))
        self.url = f"{scheme}://{bucket}{prefix}".rstrip("/")
        self._origin = open_store(self.url, Access.to_source(endpoint))

    def entries(self) -> list[Entry]:
        found = (entry for entry in self._origin.entries("") if is_image(entry.key))
        return [entry for entry in found if not any(map(is_junk, entry.key.split("/")))]

    @contextmanager
    def fetched(self) -> Iterator[Path]:
        """Download to a temporary folder. Errors in the block name the bucket."""
        with TemporaryDirectory(prefix="stepwell-") as scratch:
            self._origin.download("", Path(scratch), self.entries())
            with renaming(scratch, self.url):
                yield Path(scratch)
