"""Reading a CSV file, or other delimited text."""

import codecs
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import zip_longest
from typing import Any

import pyarrow as pa

from stepwell.data.parallel import parallel_map
from stepwell.data.reading import csv_blocks, csv_types, dialect, names
from stepwell.data.reading.compression import SourceFile
from stepwell.data.reading.csv_blocks import WHITESPACE, Syntax
from stepwell.data.reading.layout import (
    MAX_TITLE_ROWS,
    Layout,
    Row,
    RowProfile,
    find_layout,
    row_with_names,
)
from stepwell.data.reading.non_data_rows import RowCleaner, footer_length
from stepwell.data.reading.parts import Hints, Part
from stepwell.errors import InputError
from stepwell.storage.records.transform import Categorical, Dialect, Numeric, TableInputs
from stepwell.text import counted

_HEAD_ROWS = 2000
_FOOTER_LINES = 200


class _RaggedRowError(Exception):
    """Has the row's number in its block, and its number of cells."""


class CsvPart(Part):
    def __init__(self, content: SourceFile, hints: Hints, head: str) -> None:
        super().__init__(content)
        self._hints = hints
        csv_blocks.require_short_rows(head, content.name)
        declared = dialect.declared_delimiter(head)
        features = {each.name for each in hints.trained.features} if hints.trained else set()
        delimiter = hints.declared.delimiter or declared
        delimiter = delimiter or dialect.find_delimiter(head, hints.fallback.delimiter, features)
        self._syntax = dialect.syntax_of(head, delimiter)
        if hints.trained and _has_quoted_text(hints.trained):
            self._syntax = Syntax(delimiter)
        rows, lines = self._syntax.rows(head, _HEAD_ROWS)
        names.check_column_count(max(map(len, rows), default=0), content.name)
        if declared:
            rows[0] = []
        if not any(map(any, rows)):
            self.columns = []
            return
        profile = RowProfile(rows[: 2 * MAX_TITLE_ROWS], hints.missing)
        self._layout = self._find_layout(rows, profile, features)
        self._lines_above = lines[self._layout.start]
        header = self._names(profile, delimiter)
        remedy = " If that row is not the header, set data.header." if hints.has_spec else ""
        columns = names.column_names(header, content.name, remedy)
        self.columns = names.match_case(columns, hints.names)
        body = [row for row in rows[self._layout.start :] if len(row) == len(header)]
        has_tags = any(re.match(r"#\w", row[0]) for row in body) and 0 not in profile.numeric
        self._comment = "# " if has_tags else "#"
        self.last_cells = frozenset(row[-1] for row in body if row != header) - {""}
        self.dialect = Dialect(
            delimiter=delimiter,
            decimal=hints.declared.decimal or self._decimal(body, delimiter),
            encoding=hints.declared.encoding,
            columns=self.columns if self._layout.header is None else None,
        )
        decimal = self.dialect.decimal or "."
        self._cleaner = RowCleaner(header, profile, decimal, keeps_empty=bool(hints.trained))
        self._types = self._quickest_types(body, profile)

    def _find_layout(self, rows: list[Row], profile: RowProfile, features: set[str]) -> Layout:
        hints, origin = self._hints, self.content.name
        if not hints.trained:
            return find_layout(rows, profile, hints.header, set(hints.targets), origin)
        known = {column.name for column in hints.trained.columns}
        at = row_with_names(rows, known)
        if at is not None and (not hints.fallback.columns or features.issubset(rows[at])):
            return find_layout(rows, profile, at + 1, known, origin)
        headless = find_layout(rows, profile, False, known, origin)
        if hints.fallback.columns and profile.word_count(rows[headless.start]) < 2:
            return headless
        return find_layout(rows, profile, True, known, origin)

    def _names(self, profile: RowProfile, delimiter: str) -> list[str]:
        hints, origin, header = self._hints, self.content.name, self._layout.header
        if header is not None:
            # R leaves out the name above its row numbers.
            from_r = len(header) == profile.width - 1 and delimiter in ("\t", WHITESPACE)
            return ["", *header] if from_r and profile.rows[0][0] == "1" else header
        if hints.trained:
            return names.names_from_training(profile.width, profile.empty, hints.trained, origin)
        if not isinstance(hints.header, list):
            return names.numbered(profile.width, profile.empty, hints.targets)
        unnamed = range(len(hints.header), profile.width)
        if len(hints.header) > profile.width or not profile.empty.issuperset(unnamed):
            raise InputError(
                f"data.header has {counted(len(hints.header), 'name')}, but {origin} has "
                f"{counted(profile.width, 'column')}."
            )
        return hints.header + [""] * len(unnamed)

    def _decimal(self, body: list[Row], delimiter: str) -> dialect.DecimalMark | None:
        trained, fallback = self._hints.trained, self._hints.fallback
        columns = dict(zip(self.columns, zip_longest(*body), strict=False))
        if trained:
            numeric = {column.name for column in trained.columns if isinstance(column, Numeric)}
            columns = {name: cells for name, cells in columns.items() if name in numeric}
        # Another delimiter means another program, whose decimal mark may differ too.
        likely = fallback.decimal if delimiter == fallback.delimiter else None
        found = dialect.find_decimal(columns.values(), delimiter, likely, self.content.name)
        return found or likely

    def _quickest_types(self, body: list[Row], profile: RowProfile) -> list[pa.DataType]:
        """The first column stays text, since it tells which rows are no data."""
        types, as_text = [pa.string()] * len(self.columns), self._hints.as_text
        for at, (name, cells) in enumerate(zip(self.columns, zip_longest(*body), strict=False)):
            if at == 0 or as_text is None:
                continue
            if at not in profile.numeric and any(cells):
                types[at] = csv_types.WORDS
            elif name not in as_text and self.dialect.decimal == ".":
                types[at] = pa.float64() if csv_types.are_measurements(cells) else pa.string()
        return types

    def read(self, counts: Counter[str]) -> Iterator[tuple[pa.Table, float]]:
        counts["title-rows"] += len(self._layout.titles)
        rows = 0
        with self.content.open() as (raw, share):
            read = csv_blocks.as_utf_8(raw, self.content.encoding)
            above, start = csv_blocks.first_lines(read, self._lines_above)
            titles = {line.strip().lstrip("\ufeff") for line in above}
            footer: Counter[str] = Counter()  # the blocks are cut on another thread
            cut = csv_blocks.blocks(start, read, self._syntax, self.content.name)
            blocks = ((data, share()) for data in self._without_ends(cut, footer))
            parsed = parallel_map(lambda each: (self._parse(each[0], titles), each[1]), blocks)
            with closing(parsed):
                try:
                    for (table, skipped), done in parsed:
                        counts.update(skipped)
                        rows += len(table)
                        yield self._cleaner.clean(table, counts), done
                except _RaggedRowError as row:
                    raise self._row_error(rows + row.args[0], row.args[1]) from None
            counts.update(footer)

    def _without_ends(
        self, blocks: Iterator[tuple[bytes, bool]], counts: Counter[str]
    ) -> Iterator[bytes]:
        """Without a byte-order mark at the start, and totals or notes at the end."""
        is_first = True
        for data, is_last in blocks:
            data = data.removeprefix(codecs.BOM_UTF8)
            if is_last:
                data = self._without_footer(data.decode(), is_first, counts).encode()
            if data and not data.isspace():
                is_first = False
                yield data

    def _without_footer(self, text: str, is_first: bool, counts: Counter[str]) -> str:
        end = len(text.rstrip(f"{self._syntax.delimiter} \t\r\n\x1a"))
        rest_of_row, *empty = text[end:].replace("\x1a", "").splitlines() or [""]
        counts["empty-rows"] += sum(bool(line.strip()) for line in empty)
        text = f"{text[:end]}{rest_of_row}\n"
        lines = csv_blocks.last_lines(text, _FOOTER_LINES)
        rows, _ = self._syntax.rows("".join(lines), len(lines))
        if len(rows) != len(lines) or len(self.columns) == 1:
            return text
        whole = is_first and sum(map(len, lines)) == len(text)
        kept = len(rows) - footer_length(
            rows, len(self.columns), self.dialect.decimal or ".", whole
        )
        counts["footer-rows"] += sum(map(any, rows[kept:]))
        return text[: len(text) - sum(map(len, lines[kept:]))]

    def _parse(self, data: bytes, titles: set[str]) -> tuple[pa.Table, Counter[str]]:
        """The rows, and the counts of those that were skipped."""
        if self._hints.trained and len(self.columns) == 1:  # an empty line is a blank
            data = re.sub(rb"(?m)^(?=\r?\n)", b'""', data)
        if not self._syntax.is_normal:
            data = self._syntax.normalise(data.decode()).encode()
        if pa.float64() in self._types:
            with suppress(pa.ArrowInvalid):  # a word among the numbers
                table, counts = self._parse_as(self._types, data, titles)
                if csv_types.are_exact(table):
                    return table, counts
        texts = [pa.string() if each == pa.float64() else each for each in self._types]
        return self._parse_as(texts, data, titles)

    def _parse_as(
        self, types: list[pa.DataType], data: bytes, titles: set[str]
    ) -> tuple[pa.Table, Counter[str]]:
        delimiter, ragged, counts = self._syntax.delimiter, [], Counter[str]()

        def should_skip(row: Any) -> bool:
            line = row.text.strip()
            if not line.strip(f"{delimiter} \t"):
                counts["empty-rows"] += bool(line)
            elif line in titles:
                counts["repeated-headers"] += 1
            elif line.startswith(self._comment):
                counts["comment-rows"] += 1
            else:
                ragged.append(row)
            return not ragged

        try:
            return csv_blocks.parse(data, delimiter, types, should_skip), counts
        except pa.ArrowInvalid:
            if not ragged:
                raise
            raise _RaggedRowError(ragged[0].number, ragged[0].actual_columns) from None

    def _row_error(self, number: int, cells: int) -> InputError:
        top = "the first row" if self._layout.header is None else "the header"
        where = f"row {number:,}" + ("" if self._layout.header is None else " below the header")
        settings = ", or set data.delimiter or data.header" if self._hints.has_spec else ""
        return InputError(
            f"{self.content.name}: {where} has {counted(cells, 'cell')}, but {top} has "
            f"{len(self.columns):,}. Look there for a stray quote or {self._syntax.delimiter!r}"
            f"{settings}."
        )


def _has_quoted_text(trained: TableInputs) -> bool:
    """Whether training kept quotes as part of names or categories, so prediction must too."""
    levels = (level for c in trained.columns if isinstance(c, Categorical) for level in c.levels)
    return any(text.startswith('"') for text in (*levels, *(c.name for c in trained.columns)))
