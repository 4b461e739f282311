"""Working out how a CSV file is written, from its first megabyte."""

import codecs
import csv
import io
import re
from collections import Counter
from itertools import islice, zip_longest
from pathlib import Path
from typing import Literal

from stepwell.errors import InputError
from stepwell.records.transform import Dialect, Numeric, TableInputs

Mark = Literal[".", ","]

_HEAD_BYTES = 1 << 20
_HEAD_ROWS = 2000
_DELIMITERS = ",;\t|"
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_OTHER_FORMATS = {
    b"PK\x03\x04": "a workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "a workbook",
    b"\x1f\x8b": "compressed",
    b"\x89HDF": "an HDF5 file",
    b"\x89PNG": "an image",
    b"\xff\xd8\xff": "an image",
}
# 1,234 and 1.234 can be read both ways, so they are no evidence for either.
_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_DECIMAL_MARK = re.compile(r"[-+]?(?:\d{1,3}(?:[., ']\d{3})+|\d*)([.,])\d+(?:[eE][-+]?\d+)?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}(?:\1\d{3})+")


def detect(path: Path, given: Dialect, trained: TableInputs | None) -> tuple[Dialect, list[str]]:
    """The dialect and the header. `given` overrules the evidence; a model's data settles doubt."""
    fallback = trained.dialect if trained else Dialect()
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
        head += file.readline(8 * _HEAD_BYTES)
    for signature, kind in _OTHER_FORMATS.items():
        if head.startswith(signature):
            raise InputError(f"{path} is {kind}. Stepwell reads tables from CSV and Parquet files.")
    encoding, text = _decode(path, head, given.encoding, fallback.encoding)
    if "\0" in text:
        raise InputError(f"{path} holds NUL bytes, so it is neither a CSV nor a Parquet file.")
    if not text.strip():
        raise InputError(f"{path} is empty. A table needs a header and some rows.")
    delimiter = given.delimiter or _delimiter(text, fallback.delimiter)
    header, *rows = _rows(text, delimiter, _HEAD_ROWS) or [[]]
    # A file that is separated in another way was saved by another program.
    likely = fallback.decimal if delimiter == fallback.delimiter else None
    columns = list(zip_longest(*rows, fillvalue=""))
    if trained:
        numeric = {column.name for column in trained.columns if isinstance(column, Numeric)}
        columns = [c for name, c in zip(header, columns, strict=False) if name.strip() in numeric]
    decimal = given.decimal or _decimal(path, columns, delimiter, likely)
    return Dialect(delimiter=delimiter, decimal=decimal, encoding=encoding), header


def not_encoded_as(path: Path, encoding: str | None) -> InputError:
    return InputError(
        f"{path} is not {encoding} text. Save it as UTF-8, or set data.encoding: "
        "Excel on Windows often writes cp1252."
    )


def _decode(path: Path, head: bytes, given: str | None, fallback: str | None) -> tuple[str, str]:
    marked = [name for mark, name in _BYTE_ORDER_MARKS.items() if head.startswith(mark)]
    candidates = marked or ([given] if given else ["utf-8", *filter(None, [fallback])])
    for encoding in candidates:
        try:
            # Not final: the head may end in the middle of a character.
            text = codecs.getincrementaldecoder(encoding)().decode(head)
        except UnicodeError:
            continue
        return encoding, text.removeprefix("\ufeff")
    raise not_encoded_as(path, candidates[0])


def _rows(text: str, delimiter: str, limit: int) -> list[list[str]]:
    rows: list[list[str]] = []
    try:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
        rows.extend(islice(filter(None, reader), limit))
    except csv.Error:  # a huge cell: the rows before it are evidence enough
        pass
    return rows


def _delimiter(text: str, fallback: str | None) -> str:
    def fit(delimiter: str) -> tuple[bool, float, int]:
        widths = [len(row) for row in _rows(text, delimiter, 100)] or [1]
        return widths[0] > 1, widths.count(widths[0]) / len(widths), widths[0]

    return max((fallback or "") + _DELIMITERS, key=fit)


def _decimal(
    path: Path, columns: list[tuple[str, ...]], delimiter: str, likely: Mark | None
) -> Mark:
    votes: Counter[str] = Counter()
    doubtful: set[str] = set()  # marks in columns that do not show how to read them
    for column in columns:
        own_votes, either_way = _evidence(column)
        votes += own_votes
        doubtful |= set() if own_votes else either_way
    if votes:
        mark: Mark = "," if votes[","] > votes["."] else "."
        # Away from semicolons, "1,2" may well be a list, and must not decide for other columns.
        sure = mark == "." or delimiter == ";" or not doubtful
    else:
        mark = "."
        sure = not likely and not {",": set(), ";": doubtful}.get(delimiter, doubtful - {"."})
    if sure:
        return mark
    if likely:
        return likely
    raise InputError(
        f"{path} has numbers in the form 1{min(doubtful)}234, which could be a fraction or over "
        "a thousand. Set data.decimal to the decimal mark or, to predict, save the file "
        "in the way that the training data was saved."
    )


def _evidence(column: tuple[str, ...]) -> tuple[Counter[str], set[str]]:
    """The cells' votes for a decimal mark, and the marks in those that can be read both ways."""
    votes: Counter[str] = Counter()
    either_way = set()
    for cell in {cell.strip(" \t$€£¥%") for cell in column}:
        if match := _EITHER_WAY.fullmatch(cell):
            either_way.add(match[1])
        elif match := _GROUPED.fullmatch(cell):
            votes["," if match[1] == "." else "."] += 1
        elif match := _DECIMAL_MARK.fullmatch(cell):
            votes[match[1]] += 1
    return votes, either_way
