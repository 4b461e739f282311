"""Parsing a CSV file block by block, so that any thread can take a block.

Arrow's streaming reader reads ahead on threads that call back into Python, and can hang the
interpreter's exit after an error. So the file is cut into blocks of whole rows here.
"""

import codecs
import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import IO, Any

import pyarrow as pa
import pyarrow.csv

from stepwell.data.reading.layout import Row
from stepwell.errors import InputError

BLOCK_BYTES = 8 << 20
MAX_ROW_LENGTH = 4 << 20
WHITESPACE = "whitespace"
_HEAD_BYTES = _TAIL_CHARACTERS = 1 << 16


class Syntax:
    """How a file separates and quotes cells. A quote inside a cell, as in 5", is a character."""

    def __init__(self, delimiter: str, padded_quotes: bool = False) -> None:
        self._is_whitespace, self._padded_quotes = delimiter == WHITESPACE, padded_quotes
        self.delimiter = " " if self._is_whitespace else delimiter
        spaces = " \t" if self._is_whitespace or padded_quotes else ""
        inside = rf"[^{re.escape(self.delimiter)}{spaces}\r\n]"
        self._quoted = rf'(?<!{inside})"(?>[^"]*(?:""[^"]*)*)"'
        rows = rf'(?>(?>(?:[^"\r\n]+|{self._quoted}|(?<={inside})")*)[\r\n])*'
        self._whole_rows = re.compile(rows.encode())
        self._closing = re.compile(rf'(?<={inside})(?<!")"'.encode())
        self.is_normal = not spaces

    def end_of_rows(self, data: bytes) -> int:
        line_feed = data.rfind(b"\n")
        end = max(line_feed, data.rfind(b"\r", line_feed + 1)) + 1
        last = data.rfind(b'"', 0, end)
        while last > 1 and data[last - 1] == ord('"') != data[last - 2]:  # a pair changes nothing
            last = data.rfind(b'"', 0, last - 1)
        # No cell is open after a quote that follows an ordinary character, whatever came before.
        if last < 0 or self._closing.match(data, last):
            return end
        found = self._whole_rows.match(data)
        return found.end() if found else end

    def normalise(self, text: str) -> str:
        """Leave one delimiter between cells, and no space before a quote. Line breaks stay."""
        if self._is_whitespace:
            pieces = (
                re.split(f"({self._quoted})", f"\n{text}\n") if '"' in text else [f"\n{text}\n"]
            )
            pieces[::2] = map(_single_spaced, pieces[::2])
            return "".join(pieces)[1:-1]
        if self._padded_quotes:
            padding = rf'(?<![^{re.escape(self.delimiter)}\r\n]) +(?=")'
            return re.sub(f"({self._quoted})|{padding}", r"\1", text)
        return text

    def rows(self, text: str, limit: int) -> tuple[list[Row], list[int]]:
        """The first rows, and the line (from 0) on which each begins, plus the line after them."""
        rows, lines = [], [0]
        head = self.normalise("".join(islice(io.StringIO(text, newline=""), 4 * limit)))
        reader = csv.reader(io.StringIO(head, newline=""), delimiter=self.delimiter)
        csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_LENGTH))
        with suppress(csv.Error):  # a huge cell: the rows before it are evidence enough
            for row in islice(reader, limit):
                rows.append([cell.strip().lstrip("\ufeff") for cell in row])
                lines.append(reader.line_num)
        return rows, lines


def _single_spaced(text: str) -> str:
    text = re.sub("  +", " ", text.replace("\t", " "))
    for end in "\r\n":
        text = text.replace(f" {end}", end).replace(f"{end} ", end)
    return text


def require_short_rows(head: str, origin: str) -> None:
    """`head` ends with a whole line, unless that is far too long."""
    if len(head) - max(head.rfind("\n", 0, -2), head.rfind("\r", 0, -2)) > MAX_ROW_LENGTH:
        raise InputError(
            f"{origin} has a row of over 4 MB, which is the limit. "
            "Each row needs a line of its own."
        )


def as_utf_8(file: IO[bytes], encoding: str) -> Callable[[int], bytes]:
    """A function that reads at least so many bytes, except at the end."""
    if codecs.lookup(encoding).name in ("utf-8", "utf-8-sig"):
        return file.read
    text = io.TextIOWrapper(file, encoding, newline="")
    return lambda size: text.read(size).encode()


def first_lines(read: Callable[[int], bytes], count: int) -> tuple[list[str], bytes]:
    """Also returns what was read beyond them."""
    data = b""
    while len(lines := data.splitlines(keepends=True)) <= count and (more := read(_HEAD_BYTES)):
        data += more
    return [line.decode() for line in lines[:count]], b"".join(lines[count:])


def blocks(
    start: bytes, read: Callable[[int], bytes], syntax: Syntax, origin: str
) -> Iterator[tuple[bytes, bool]]:
    """Yield blocks of whole rows, each with whether it is the last. The last is never tiny."""
    ahead = io.BytesIO(start)

    def next_bytes() -> bytes:
        data = ahead.read(BLOCK_BYTES)
        return data + read(BLOCK_BYTES - len(data))

    rest, more = b"", next_bytes()
    while more:
        text, more = rest + more, next_bytes()
        if len(more) < BLOCK_BYTES:
            text, more = text + more + b"\n", b""
        end = syntax.end_of_rows(text.removesuffix(b"\r"))  # a line feed may follow
        rest = text[end:]
        if len(rest) > MAX_ROW_LENGTH:
            raise InputError(f"{origin} has a row of over 4 MB, or a quote that is never closed.")
        if rest and not more:
            raise InputError(f"{origin} has a quote that is never closed.")
        yield text[:end], not more


def last_lines(text: str, limit: int) -> list[str]:
    """The last lines, back to the nearest one that is part of a multi-line cell."""
    lines = io.StringIO(text[-_TAIL_CHARACTERS:], newline="").readlines()
    lines = lines[len(text) > _TAIL_CHARACTERS :][-limit:]
    broken = [at for at, line in enumerate(lines) if line.count('"') % 2]
    return lines[broken[-1] + 1 :] if broken else lines


def parse(
    data: bytes, delimiter: str, types: Sequence[pa.DataType], should_skip: Callable[[Any], bool]
) -> pa.Table:
    """A row of another width is skipped if `should_skip` says so, and else raises ArrowInvalid."""
    if not data.isascii():
        data.decode()  # Arrow's own error would quote the row
    block = pa.allocate_buffer(len(data))  # Arrow's own memory, which any of its threads may free
    pa.FixedSizeBufferWriter(block).write(data)
    columns = {str(position): kind for position, kind in enumerate(types)}
    return pyarrow.csv.read_csv(
        pa.BufferReader(block),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=columns),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            invalid_row_handler=lambda row: "skip" if should_skip(row) else "error",
        ),
        pyarrow.csv.ConvertOptions(column_types=columns, null_values=[""], check_utf8=False),
    )
