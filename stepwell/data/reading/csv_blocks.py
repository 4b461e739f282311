"""Parsing a CSV file block by block, so that any thread can take a block.

Arrow's streaming reader reads ahead on threads that call back into Python, and can hang the
interpreter's exit after an error. So the file is cut into blocks of whole rows here.
"""

import csv
import io
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.csv

from stepwell.data.reading.layout import Row
from stepwell.errors import InputError

BLOCK_CHARACTERS = 8 << 20
MAX_ROW_LENGTH = 4 << 20
WHITESPACE = "whitespace"
_TAIL_CHARACTERS = 1 << 16


class Syntax:
    """How a file separates and quotes cells. A quote inside a cell, as in 5", is a character."""

    def __init__(self, delimiter: str, padded_quotes: bool = False) -> None:
        self._is_whitespace, self._padded_quotes = delimiter == WHITESPACE, padded_quotes
        self.delimiter = " " if self._is_whitespace else delimiter
        spaces = " \t" if self._is_whitespace or padded_quotes else ""
        inside = rf"[^{re.escape(self.delimiter)}{spaces}\r\n]"
        self._quoted = rf'(?<!{inside})"(?>[^"]*(?:""[^"]*)*)"'
        self._whole_rows = rf'(?>(?>(?:[^"\r\n]+|{self._quoted}|(?<={inside})")*)[\r\n])*'
        self._closing = rf'(?<={inside})(?<!")"'

    def end_of_rows(self, text: str) -> int:
        end = max(text.rfind("\n"), text.rfind("\r")) + 1
        last = text.rfind('"', 0, end)
        while last > 1 and text[last - 1] == '"' != text[last - 2]:  # a pair changes nothing
            last = text.rfind('"', 0, last - 1)
        # No cell is open after a quote that follows an ordinary character, whatever came before.
        if last < 0 or re.compile(self._closing).match(text, last):
            return end
        found = re.match(self._whole_rows, text)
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


def blocks(file: TextIO, syntax: Syntax, origin: str) -> Iterator[tuple[str, bool]]:
    """Yield blocks of whole rows, each with whether it is the last. The last is never tiny."""
    rest, more = "", file.read(BLOCK_CHARACTERS)
    while more:
        text, more = rest + more, file.read(BLOCK_CHARACTERS)
        if len(more) < BLOCK_CHARACTERS:
            text, more = text + more + "\n", ""
        end = syntax.end_of_rows(text.removesuffix("\r"))  # a line feed may follow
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


def parse(text: str, delimiter: str, width: int, should_skip: Callable[[Any], bool]) -> pa.Table:
    """A row of another width is skipped if `should_skip` says so, and else raises ArrowInvalid."""
    block = pa.BufferOutputStream()  # Arrow's own memory, which any of its threads may free
    size = block.write(text.encode())
    # All is read as text: a type guessed from the first block would break on a later one.
    names = [str(position) for position in range(width)]
    return pyarrow.csv.read_csv(
        pa.BufferReader(block.getvalue()),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=size + 1, column_names=names),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            invalid_row_handler=lambda row: "skip" if should_skip(row) else "error",
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
