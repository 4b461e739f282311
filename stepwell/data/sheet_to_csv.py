"""A program that writes a workbook's sheet as a CSV file, and prints what sheets there are.

It runs apart, with a limit on its memory: calamine lays out the whole rectangle around a sheet's
cells, and ends the process if it cannot. It imports nothing of Stepwell, so that it starts at once.
"""

import csv
import json
import resource
import sys
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum


def convert(book: str, output: str, wanted: str | None, decimal: str) -> dict[str, Any]:
    """The wanted sheet or else the first that is visible and has cells."""
    with Path(book).open("rb") as file:  # given a path, calamine would go by its suffix
        workbook = CalamineWorkbook.from_filelike(file)
    sheets = [s for s in workbook.sheets_metadata if s.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets]
    visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    with Path(output).open("w", encoding="utf-8", newline="") as text:
        for name in [wanted] if wanted in names else visible:
            sheet = workbook.get_sheet_by_name(name)
            if sheet.height:
                rows = ([_text(cell, decimal) for cell in row] for row in sheet.iter_rows())
                csv.writer(text).writerows(rows)
                return {"sheet": name, "sheets": names}
    return {"sheet": wanted, "sheets": names}


def _text(cell: object, decimal: str) -> str:
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal)
    return str(cell)


if __name__ == "__main__":
    request = json.load(sys.stdin)
    most_bytes = request.pop("most_bytes")
    for limit, most in ((resource.RLIMIT_AS, most_bytes), (resource.RLIMIT_CORE, 0)):
        with suppress(ValueError):  # a lower limit is in force
            resource.setrlimit(limit, (most, most))
    try:
        print(json.dumps(convert(**request)))
    except CalamineError as error:
        print(json.dumps({"error": str(error)}))
