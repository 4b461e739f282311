"""Reading a file that may be compressed. The format is detected from its content, not its name."""

import bz2
import gzip
import io
import lzma
import shutil
import weakref
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property, partial
from itertools import filterfalse
from pathlib import Path
from tempfile import mkdtemp
from typing import IO, Any

import pyarrow as pa

from stepwell.charsets import WESTERN, encoding_of
from stepwell.data.archives import check_expansion, zip_entries
from stepwell.data.reading.files import is_document, is_metadata, is_table
from stepwell.errors import InputError
from stepwell.text import counted, listing

HEAD_BYTES = 1 << 20
_ZIP = b"PK\x03\x04"
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ\x00": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda file: pa.CompressedInputStream(file, "zstd"),
    **{b"BZh%d1AY&SY" % level: bz2.open for level in range(1, 10)},
}


class SourceFile:
    def __init__(
        self, path: Path, parent: "SourceFile | None" = None, code_pages: Sequence[str] = (WESTERN,)
    ) -> None:
        self._code_pages = code_pages
        self.path, self._parent = path, parent  # kept alive, since `path` is in its scratch folder
        self.name: str = parent.name if parent else str(path)
        self.skipped: list[str] = parent.skipped if parent else []  # a zip's other files
        with path.open("rb") as file:
            start = file.read(10)
        self._unpack = next((how for s, how in _DECOMPRESSORS.items() if start.startswith(s)), None)
        if start.startswith(_ZIP) and (member := self._table_in_zip()):
            self._unpack = partial(_unzip, member)

    @contextmanager
    def open(self) -> Iterator[tuple[IO[bytes], Callable[[], float]]]:
        """The bytes, and a function that tells what share of them has been read."""
        size = max(self.path.stat().st_size, 1)
        with self.path.open("rb") as raw, ExitStack() as opened:
            file: IO[bytes] = raw
            if self._unpack:
                unpacked = opened.enter_context(closing(self._unpack(raw)))
                file = io.BufferedReader(_LimitedReader(unpacked, self.path), HEAD_BYTES)
            yield file, lambda: raw.tell() / size

    def head(self, size: int = HEAD_BYTES) -> bytes:
        with self.open() as (file, _):
            return file.read(size) + file.readline(8 * size)

    def head_text(self) -> str:
        head = self.head()  # it may end within a character
        encoding = encoding_of(head, self._code_pages) if head.isascii() else self.encoding
        return head.decode(encoding, "ignore").removeprefix("\ufeff")

    @cached_property
    def encoding(self) -> str:
        """ASCII says nothing, so the first block that holds more decides, however late it comes."""
        with self.open() as (file, _):
            blocks = iter(partial(file.read, HEAD_BYTES), b"")
            sample = next(filterfalse(bytes.isascii, blocks), b"") + file.readline(HEAD_BYTES)
        return encoding_of(sample or self.head(), self._code_pages)

    def seekable(self) -> Path:
        """A path to the uncompressed bytes, for formats that need random access."""
        if not self._unpack:
            return self.path
        with self.open() as (file, _), (self.scratch / "unpacked").open("wb") as copy:
            shutil.copyfileobj(file, copy)
        return self.scratch / "unpacked"

    @cached_property
    def scratch(self) -> Path:
        """A temporary folder that is deleted with this object."""
        folder = mkdtemp(prefix="stepwell-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return Path(folder)

    def _table_in_zip(self) -> str | None:
        """The name of the zip's only table, or None for a workbook, which is a zip too."""
        with zipfile.ZipFile(self.path) as archive:
            if _WORKBOOK_PARTS & set(archive.namelist()):
                zip_entries(archive, self.path, remedy="save the sheet as CSV")
                return None
            entries = [entry for entry in zip_entries(archive, self.path) if not entry.is_dir()]
        names = [entry.filename for entry in entries if not is_metadata(entry.filename)]
        data = [name for name in names if not is_document(Path(name).name)]
        tables = [name for name in data if is_table(Path(name).name)] or data or names
        if len(tables) != 1:
            raise InputError(
                f"{self.name} holds {counted(len(names), 'file')}, and not just one table: "
                f"{listing(names, 5)}. Unpack it, and name a file or a glob."
            )
        self.skipped = [name for name in names if name not in tables]
        return tables[0]


def _unzip(member: str, file: IO[bytes]) -> IO[bytes]:
    with zipfile.ZipFile(file) as archive:
        return archive.open(member)


class _LimitedReader(io.RawIOBase):
    def __init__(self, unpacked: IO[bytes], origin: Path) -> None:
        self._unpacked, self._origin, self._bytes = unpacked, origin, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._unpacked.read(len(buffer))
        self._bytes += len(data)
        check_expansion(self._origin, self._bytes)
        buffer[: len(data)] = data
        return len(data)
