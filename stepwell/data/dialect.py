"""Working out how a CSV file is written, from its first megabyte."""

import codecs
import csv
import io
import re
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import Literal

from stepwell.errors import InputError
from stepwell.records.transform import Dialect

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


def detect(path: Path, given: Dialect, fallback: Dialect) -> tuple[Dialect, list[str]]:
    """The file's dialect and header. `given` overrules the evidence; `fallback` settles doubt."""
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
    decimal = given.decimal or _decimal(path, rows, delimiter, likely)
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
    path: Path, rows: list[list[str]], delimiter: str, fallback: Literal[".", ","] | None
) -> Literal[".", ","]:
    votes: Counter[str] = Counter()
    doubtful = set()
    for cell in {cell.strip(" \t$€£¥%") for row in rows for cell in row}:
        if match := _EITHER_WAY.fullmatch(cell):
            doubtful.add(match[1])
        elif match := _GROUPED.fullmatch(cell):
            votes["," if match[1] == "." else "."] += 1
        elif match := _DECIMAL_MARK.fullmatch(cell):
            votes[match[1]] += 1
    if votes:
        return "," if votes[","] > votes["."] else "."
    unusual = {",": set(), ";": doubtful}.get(delimiter, doubtful - {"."})
    if unusual and not fallback:
        raise InputError(
            f"{path} has numbers in the form 1{min(unusual)}234, which could be a fraction or over "
            "a thousand. Set data.decimal to the decimal mark or, to predict, save the file "
            "in the way that the training data was saved."
        )
    return fallback or "."
