"""Reading one sheet of a workbook, by converting it to CSV."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from stepwell.data.reading.compression import SourceFile
from stepwell.data.reading.csv_part import CsvPart
from stepwell.data.reading.parts import Hints, Part
from stepwell.errors import InputError
from stepwell.storage.records.transform import Dialect
from stepwell.text import suggest

_MIN_MEMORY, _MAX_MEMORY = 1 << 30, 8 << 30
_MEMORY_PER_BYTE = 100


def open_sheet(workbook: SourceFile, hints: Hints) -> Part:
    path, decimal = workbook.seekable(), hints.declared.decimal or "."
    part = _open(workbook, path, hints, decimal)
    if (found := part.dialect.decimal or decimal) != decimal:  # text cells use another mark
        declared = hints.declared.model_copy(update={"decimal": found})
        return _open(workbook, path, replace(hints, declared=declared), found)
    return part


def _open(workbook: SourceFile, path: Path, hints: Hints, decimal: str) -> Part:
    output = workbook.scratch / "sheet.csv"
    wanted = hints.declared.sheet or hints.fallback.sheet
    columns = [each.name for each in hints.trained.features] if hints.trained else hints.targets
    request = {"book": str(path), "output": str(output), "decimal": decimal}
    sheet, sheets = _convert(workbook, request | {"wanted": wanted, "columns": list(columns)})
    if hints.declared.sheet not in (None, *sheets):
        hint = suggest(str(wanted), sheets)
        raise InputError(f"data.sheet: {workbook.name} has no sheet {wanted!r}. {hint}")
    content = SourceFile(output, parent=workbook, code_pages=["utf-8"])
    declared = Dialect(delimiter=",", decimal=hints.declared.decimal)
    part = CsvPart(content, replace(hints, declared=declared), content.head_text())
    part.dialect = part.dialect.model_copy(update={"sheet": sheet})
    part.other_sheets = [name for name in sheets if name != sheet]
    return part


def _convert(workbook: SourceFile, request: dict[str, Any]) -> tuple[str | None, list[str]]:
    """Run sheet_to_csv.py. Returns the name of the sheet that it wrote, and those of all sheets."""
    memory = min(_MIN_MEMORY + _MEMORY_PER_BYTE * workbook.path.stat().st_size, _MAX_MEMORY)
    result = subprocess.run(
        [sys.executable, "-P", Path(__file__).with_name("sheet_to_csv.py")],
        input=json.dumps(request | {"max_bytes": memory}),
        capture_output=True,
        text=True,
    )
    if result.returncode < 0 or "MemoryError" in result.stderr or "limit exceeded" in result.stdout:
        raise InputError(
            f"{workbook.name} expands to over {memory / 2**30:.0f} GiB, which is the limit for its "
            "size. Delete any cell that lies far from the table, or save the sheet as CSV."
        )
    last_line = result.stderr.strip().rpartition("\n")[2]
    found: dict[str, Any] = {"error": last_line} if result.returncode else json.loads(result.stdout)
    if "error" in found:
        raise InputError(f"{workbook.name} cannot be read as a workbook: {found['error']}")
    return found["sheet"], found["sheets"]
