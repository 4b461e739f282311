"""Reading the rows of a CSV or JSON file into a table."""

import csv
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from stepwell.runner.metrics.files import flattened, numbers_in
from stepwell.runner.metrics.phrases import SPLIT_FIELDS, split_in
from stepwell.runner.metrics.printed import plain
from stepwell.runner.metrics.table import Table
from stepwell.spec.objective import usual_goal

_STEP_COLUMNS = ("step", "global_step", "epoch", "iteration", "iter")
_NO_SPACE = re.compile(r"\S")
_MAX_HEADER, _MAX_TITLES = 1 << 16, 20


class Header(NamedTuple):
    delimiter: str
    columns: list[str]
    titles: list[str]  # the lines above it


class CsvReader:
    def __init__(self, path: Path, table: Table) -> None:
        self._table, self.header = table, csv_header(path)
        table.name_by_path(path.name)

    def read(self, text: str) -> None:
        delimiter, columns, titles = self.header
        for row in _rows([line for line in text.splitlines() if line not in titles], delimiter):
            cells = [cell.replace(",", ".") for cell in row] if delimiter == ";" else row
            _add_row(self._table, dict(zip(columns, cells, strict=False)))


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


def csv_header(path: Path) -> Header:
    """Of the first lines, the one that looks most like it. A title has fewer names."""
    head = b""
    with suppress(OSError), path.open("rb") as file:
        head = file.read(_MAX_HEADER)
    whole = head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1]
    lines = plain(whole).splitlines()[: _MAX_TITLES + 2]
    best, most = Header(",", [], []), (False, -1, False)
    for place, line in enumerate(lines[: _MAX_TITLES + 1]):
        delimiter = max(",\t;", key=line.count)
        columns, below = (_cells(each, delimiter) for each in [*lines, ""][place : place + 2])
        numbers = numbers_in(dict(zip(columns, below, strict=False)))
        names = {*filter(None, columns)} - numbers_in({name: name for name in columns}).keys()
        has_steps = len(names) > 1 and step_column(columns) in numbers
        likeness = has_steps, len(names), any(map(usual_goal, names))
        if likeness > most:
            best, most = Header(delimiter, columns, lines[:place]), likeness
    return best


def step_column(columns: list[str]) -> str | None:
    return next((name for step in _STEP_COLUMNS for name in columns if name.lower() == step), None)


def _rows(lines: list[str], delimiter: str) -> list[list[str]]:
    with suppress(csv.Error):  # it is no table
        return list(csv.reader(lines, delimiter=delimiter))
    return []


def _cells(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for row in _rows([line], delimiter) for cell in row]
