"""Writing tables as CSV that is safe to open in a spreadsheet."""

import csv
import re
from collections.abc import Iterable
from typing import Any, TextIO

# "-1", "+ve" and "<=50K" are left alone: they cannot call anything.
_FORMULA = re.compile(r"\s*([=@]|[-+].*[(|!])", re.DOTALL)


def write_csv(frames: Iterable[Any], file: TextIO) -> int:
    """Write DataFrames as one table, and return its number of rows."""
    writer = csv.writer(file, lineterminator="\n")
    rows = 0
    for frame in frames:
        if not rows:
            writer.writerow(map(_cell, frame.columns))
        columns = [map(_cell, frame[name].tolist()) for name in frame.columns]
        writer.writerows(zip(*columns, strict=True))
        rows += len(frame)
    return rows


def _cell(value: object) -> object:
    if isinstance(value, str) and _FORMULA.match(value):
        return f"'{value}"
    return None if value != value else value  # NaN is a blank
