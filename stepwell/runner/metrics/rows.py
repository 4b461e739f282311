"""Reading the rows of a CSV or JSON file into a table."""

import csv
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from stepwell.runner.metrics.files import flattened
from stepwell.runner.metrics.phrases import SPLIT_FIELDS, split_in
from stepwell.runner.metrics.table import Table

_STEP_COLUMNS = ("step", "global_step", "epoch", "iteration", "iter")
_NO_SPACE = re.compile(r"\S")
_MAX_HEADER = 1 << 16


class CsvReader:
    def __init__(self, path: Path, table: Table) -> None:
        self._table, (self._delimiter, self._columns) = table, csv_header(path)
        table.name_by_path(path.name)

    def read(self, text: str) -> None:
        for row in _rows(text, self._delimiter):
            cells = [cell.replace(",", ".") for cell in row] if self._delimiter == ";" else row
            _add_row(self._table, dict(zip(self._columns, cells, strict=False)))


class JsonReader:
    """Of one document or of several. A list holds the rows, or the values of one metric."""

    def __init__(self, table: Table) -> None:
        self._table, self._rest = table, ""

    def read(self, text: str) -> None:
        text, at = self._rest + text, 0
        with suppress(ValueError, RecursionError):  # the rest is still to come
            while found := _NO_SPACE.search(text, at):
                try:
                    document, at = json.JSONDecoder().raw_decode(text, found.start())
                except json.JSONDecodeError as error:  # one bad line must not hide the next rows
                    at = text.index("\n{", max(error.pos - 1, found.start()))
                    continue
                for row in document if isinstance(document, list) else [document]:
                    self._read_row(row if isinstance(row, dict) else {})
        self._rest = text[at:]

    def _read_row(self, row: dict[str, Any]) -> None:
        for name, values in row.items():
            for value in values if isinstance(values, list) else ():
                _add_row(self._table, {name: value})
        _add_row(self._table, row)


def _add_row(table: Table, row: dict[str, Any]) -> None:
    split = split_in(str(row[name]) for name in row if name.lower() in SPLIT_FIELDS)
    numbers = dict(flattened("", {name: cell for name, cell in row.items() if name}))
    step = numbers.pop(step_column([*numbers]) or "", None)
    named = {f"{split}/{name}".lstrip("/"): number for name, number in numbers.items()}
    table.add(int(step) if step is not None and step.is_integer() else None, named)


def csv_header(path: Path) -> tuple[str, list[str]]:
    """The delimiter and the columns."""
    with suppress(OSError), path.open("rb") as file:
        if (line := file.readline(_MAX_HEADER).decode("utf-8-sig", "replace")).endswith("\n"):
            delimiter = max(",\t;", key=line.count)
            return delimiter, [name.strip() for row in _rows(line, delimiter)[:1] for name in row]
    return ",", []


def step_column(columns: list[str]) -> str | None:
    return next((name for step in _STEP_COLUMNS for name in columns if name.lower() == step), None)


def _rows(text: str, delimiter: str) -> list[list[str]]:
    with suppress(csv.Error):  # it is no table
        return list(csv.reader(text.splitlines(), delimiter=delimiter))
    return []
