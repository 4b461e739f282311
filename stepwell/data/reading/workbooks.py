"""One sheet of a workbook. It is read as the CSV file that it would be saved as."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from stepwell.data.reading.csv_part import CsvPart
from stepwell.data.reading.parts import Hints, Part
from stepwell.data.reading.unpacking import Content
from stepwell.errors import InputError
from stepwell.storage.records.transform import Dialect
from stepwell.text import suggest

_LEAST_MEMORY, _MOST_MEMORY = 1 << 30, 8 << 30
_MEMORY_PER_BYTE = 100


def open_sheet(workbook: Content, hints: Hints) -> Part:
    path, decimal = workbook.seekable(), hints.given.decimal or "."
    part = _open(workbook, path, hints, decimal)
    if (found := part.dialect.decimal or decimal) != decimal:  # as numbers typed as text have it
        given = hints.given.model_copy(update={"decimal": found})
        return _open(workbook, path, replace(hints, given=given), found)
    return part


def _open(workbook: Content, path: Path, hints: Hints, decimal: str) -> Part:
    output = workbook.scratch / "sheet.csv"
    wanted = hints.given.sheet or hints.fallback.sheet
    columns = [each.name for each in hints.trained.features] if hints.trained else hints.targets
    request = {"book": str(path), "output": str(output), "decimal": decimal}
    sheet, sheets = _convert(workbook, request | {"wanted": wanted, "columns": list(columns)})
    if hints.given.sheet not in (None, *sheets):
        hint = suggest(str(hints.given.sheet), sheets)
        raise InputError(f"data.sheet: {workbook.name} has no sheet {hints.given.sheet!r}. {hint}")
    content = Content(output, made_from=workbook)
    given = Dialect(delimiter=",", decimal=hints.given.decimal)
    part = CsvPart(
        content, replace(hints, given=given), "utf-8", content.head().decode(errors="ignore")
    )
    part.dialect = part.dialect.model_copy(update={"sheet": sheet})
    part.other_sheets = [name for name in sheets if name != sheet]
    return part


def _convert(workbook: Content, request: dict[str, Any]) -> tuple[str | None, list[str]]:
    """The sheet that was written, and all sheets."""
    memory = min(_LEAST_MEMORY + _MEMORY_PER_BYTE * workbook.path.stat().st_size, _MOST_MEMORY)
    done = subprocess.run(
        [sys.executable, "-P", Path(__file__).with_name("sheet_to_csv.py")],
        input=json.dumps(request | {"most_bytes": memory}),
        capture_output=True,
        text=True,
    )
    if done.returncode < 0 or "MemoryError" in done.stderr or "limit exceeded" in done.stdout:
        raise InputError(
            f"{workbook.name} expands to over {memory / 2**30:.0f} GiB, which is the limit for its "
            "size. Delete any cell that lies far from the table, or save the sheet as CSV."
        )
    last_words = done.stderr.strip().rpartition("\n")[2]
    found: dict[str, Any] = {"error": last_words} if done.returncode else json.loads(done.stdout)
    if "error" in found:
        raise InputError(f"{workbook.name} cannot be read as a workbook: {found['error']}")
    return found["sheet"], found["sheets"]
