"""A program that writes a workbook's sheet as a CSV file, and prints what sheets there are.

It runs as a separate process with a memory limit, because calamine allocates the whole rectangle
around a sheet's cells and aborts if it cannot. It imports nothing of Stepwell, to start quickly.
"""

import csv
import json
import resource
import sys
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import islice
from pathlib import Path
from typing import Any

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    SheetTypeEnum,
    SheetVisibleEnum,
)

_TOP_ROWS = 200


def convert(
    book: str, output: str, wanted: str | None, columns: list[str], decimal: str
) -> dict[str, Any]:
    with Path(book).open("rb") as file:  # given a path, calamine would go by its suffix
        workbook = CalamineWorkbook.from_filelike(file)
    sheets = [s for s in workbook.sheets_metadata if s.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets]
    visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    sheet = _choose_sheet(workbook, [str(wanted)] if wanted in names else visible, set(columns))
    with Path(output).open("w", encoding="utf-8", newline="") as text:
        rows = sheet.iter_rows() if sheet else iter(())
        csv.writer(text).writerows([_text(cell, decimal) for cell in row] for row in rows)
    return {"sheet": sheet.name if sheet else wanted, "sheets": names}


def _choose_sheet(
    workbook: CalamineWorkbook, names: list[str], columns: set[str]
) -> CalamineSheet | None:
    """The first sheet with the columns, since a cover may come first, or else with any cell."""
    first = None
    for sheet in map(workbook.get_sheet_by_name, names):
        if sheet.height:
            top = islice(sheet.iter_rows(), _TOP_ROWS)
            if any(columns <= {_text(cell, ".").strip() for cell in row} for row in top):
                return sheet
            first = first or sheet
    return first


def _text(cell: object, decimal: str) -> str:
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal)
    return str(cell).removesuffix(" 00:00:00") if isinstance(cell, datetime) else str(cell)


if __name__ == "__main__":
    request = json.load(sys.stdin)
    max_bytes = request.pop("max_bytes")
    for limit, value in ((resource.RLIMIT_AS, max_bytes), (resource.RLIMIT_CORE, 0)):
        with suppress(ValueError):  # a lower limit is in force
            resource.setrlimit(limit, (value, value))
    try:
        print(json.dumps(convert(**request)))
    except CalamineError as error:
        print(json.dumps({"error": str(error)}))
