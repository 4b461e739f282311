"""Reading a table in chunks, from one file or several, in any format that holds one."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stepwell.data.archives import CORRUPTION_ERRORS
from stepwell.data.reading import findings, joining
from stepwell.data.reading.cells import as_text, widened
from stepwell.data.reading.chunks import Chunk, Numbers
from stepwell.data.reading.compression import SourceFile
from stepwell.data.reading.csv_part import CsvPart
from stepwell.data.reading.dialect import FORMATS
from stepwell.data.reading.files import TableFiles, file_stamp, table_files
from stepwell.data.reading.json_part import JsonPart, is_json
from stepwell.data.reading.parts import Hints, ParquetPart, Part
from stepwell.data.reading.workbooks import open_sheet
from stepwell.errors import InputError
from stepwell.spec import Data
from stepwell.storage import in_parallel
from stepwell.storage.files import sha256_of
from stepwell.storage.records.base import Finding
from stepwell.storage.records.transform import Dialect, Spelling

Opened = tuple[TableFiles, Mapping[Path, Part]]
_NO_HINTS = Hints()
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_OTHER_FORMATS = {
    b"\x89HDF": "an HDF5 file",
    b"\x89PNG": "an image",
    b"\xff\xd8\xff": "an image",
    b"%PDF": "a PDF file",
    b"ARROW1": "an Arrow file",
    b"SQLite format": "a database",
}


class Table:
    """A table in one file, a folder or a glob. Opening it reads the columns."""

    def __init__(self, path: Path, hints: Hints = _NO_HINTS, known: Opened | None = None) -> None:
        self.path, self._hints = path, hints
        self.spelling = hints.trained.spelling if hints.trained else Spelling()
        self._files = known[0] if known else table_files(path)
        with input_errors(path):
            self._stamps = {file: file_stamp(file) for file in self._files.tables}
        opened = known[1] if known else {f: open_part(f, hints) for f in self._files.tables}
        self._parts = {file: part for file, part in opened.items() if part.columns}
        if not self._parts:
            raise InputError(f"{path} is empty. A table needs a header and some rows.")
        parts = list(self._parts.values())
        self.columns, *others = (self._columns_of(file) for file in self._parts)
        for part, columns in zip(parts[1:], others, strict=True):
            joining.require_same_columns(parts[0], part, self.columns, columns)
        self.typed = parts[0].schema is not None
        self.dialect = joining.common_dialect(parts)
        self.decimal = self.dialect.decimal or "."
        self.other_sheets = parts[0].other_sheets
        self._types = joining.common_types(parts)
        self._with_full_stops = joining.parts_with_full_stops(parts)
        self._counts: Counter[str] = Counter()

    def fingerprint(self) -> str:
        files = self._files
        if files.tables == [self.path]:
            return sha256_of(self.path)
        return files.fingerprint(in_parallel(sha256_of, files.tables))

    def changed(self) -> bool:
        return {file: file_stamp(file) for file in table_files(self.path).tables} != self._stamps

    def chunks(self) -> Iterator[tuple[Chunk, float]]:
        """Each chunk, with the share of the table that has been read."""
        counts: Counter[str] = Counter()
        start = 0
        for done, (file, part) in enumerate(self._parts.items()):
            with input_errors(file):
                for read, share in part.read(counts):
                    if len(read):
                        chunk = self.chunk_at(start, self._aligned(read, file, counts), {})
                        start += len(read)
                        yield chunk, (done + share) / len(self._parts)
        self._require_rows(start)
        self._counts = counts

    def counts(self) -> Counter[str]:
        return self._counts

    def chunk_at(self, start: int, cells: pa.Table, numbers: dict[str, Numbers]) -> Chunk:
        rows = np.arange(start, start + len(cells))
        return Chunk(cells, rows, self._hints.missing, self.decimal, self.spelling, numbers)

    def findings(self) -> list[Finding]:
        """What the last complete pass over the chunks left out or assumed."""
        files, hints, parts = self._files, self._hints, list(self._parts.values())
        unread = [file for file in (*files.tables, *files.others) if file not in self._parts]
        in_zips = [name for part in parts for name in part.content.skipped]
        read, left_out = [*map(files.name_of, self._parts)], [*map(files.name_of, unread), *in_zips]
        can_choose = hints.has_spec and not hints.declared.sheet
        guessed = self.dialect.columns and hints.header is None and hints.has_spec
        return [
            *findings.file_findings(read, left_out),
            *findings.sheet_findings(parts, " data.sheet chooses another." if can_choose else ""),
            *([findings.no_header(self.columns)] if guessed else []),
            *findings.code_page_findings(parts, hints),
            *findings.row_findings(self.counts()),
        ]

    def _require_rows(self, rows: int) -> None:
        if not rows:
            raise InputError(f"{self.path} is empty: it has a header but no rows.")

    def _columns_of(self, file: Path) -> list[str]:
        return list(dict.fromkeys([*self._parts[file].columns, *self._files.partition_of(file)]))

    def _aligned(self, read: pa.Table, file: Path, counts: Counter[str]) -> pa.Table:
        """Give one file's rows the table's columns, column order and types."""
        part, constants = self._parts[file], self._files.partition_of(file)
        arrays = dict(zip(part.columns, read.columns, strict=True))
        if part in self._with_full_stops:
            last = pc.utf8_rtrim_whitespace(as_text(read.columns[-1]))
            counts["full-stops"] += pc.sum(pc.ends_with(last, ".")).as_py()
            arrays[part.columns[-1]] = pc.replace_substring_regex(last, r"\.$", "")
        for name in arrays.keys() & self._types.keys():
            arrays[name] = widened(arrays[name], self._types[name], self._hints.missing)
        for name in set(self.columns) - arrays.keys():
            arrays[name] = pa.repeat(constants.get(name, ""), len(read))
        return pa.table([arrays[name] for name in self.columns], self.columns)


def open_table(data: Data) -> Table:
    return Table(Path(data.source), hints_of(data))


def hints_of(data: Data) -> Hints:
    declared = Dialect(
        delimiter=data.delimiter, decimal=data.decimal, encoding=data.encoding, sheet=data.sheet
    )
    texts = [name for name, kind in data.types.items() if kind != "numeric"]
    texts += data.targets if data.task == "classification" else []
    return Hints(data.missing, declared, data.header, data.targets, has_spec=True, as_text=texts)


def open_part(file: Path, hints: Hints) -> Part:
    with input_errors(file):
        content = SourceFile(file, code_pages=hints.code_pages)
        head = content.head()
        if head.startswith(_WORKBOOKS):
            return open_sheet(content, hints)
        if hints.declared.sheet:
            raise InputError(f"data.sheet is set, but {file} is no workbook.")
        if head.startswith(b"PAR1"):
            return ParquetPart(content, hints)
        for signature, kind in _OTHER_FORMATS.items():
            if head.startswith(signature):
                raise InputError(f"{file} is {kind}. {FORMATS}")
        if head.startswith(b"ustar", 257):
            raise InputError(f"{file} is a tar archive. Unpack it, and name a file or a glob.")
        if "\0" in (text := content.head_text()):
            raise InputError(f"{file} holds NUL bytes, so it is no text. {FORMATS}")
        return JsonPart(content, hints) if is_json(text) else CsvPart(content, hints, text)


@contextmanager
def input_errors(file: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise InputError(
            f"{file} is not all in one known encoding. Save it as UTF-8 or, to train, set "
            "data.encoding, such as cp1250, cp1251, cp932 or gbk."
        ) from None
    except CORRUPTION_ERRORS:
        raise InputError(f"{file} is cut short or damaged. Copy or download it again.") from None
    except (OSError, NotImplementedError, pa.ArrowException) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{file} cannot be read: {reason}") from None
