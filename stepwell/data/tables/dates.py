"""Recognising dates, and taking them apart into numbers."""

import re
from datetime import datetime

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stepwell.data.reading.cells import Cells
from stepwell.errors import InputError
from stepwell.storage.records.transform import DatePart

ISO = "ISO8601"
_SERIAL = "serial"  # a spreadsheet's count of days, where a cell has lost its format
_SERIAL_OF_1970, _SERIALS = 25_569, (10_000, 80_000)
_MIN_PARSED_SHARE = 0.95
_AMBIGUOUS = "The dates in column {!r} can be read with the day or the month first."
_TIMES = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_DAY_FIRST = ("%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y")
_MONTH_FIRST = ("%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y")
_UNAMBIGUOUS = (
    *("%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y"),
)
_PATTERNS = [date + time for date in _UNAMBIGUOUS + _DAY_FIRST + _MONTH_FIRST for time in _TIMES]
_PATTERNS += [time.strip() for time in _TIMES if time]


def find_pattern(name: str, cells: Cells, dayfirst: bool | None, declared: bool) -> str | None:
    """The strptime pattern in which nearly all of the cells are written, if there is one."""
    best = _best_patterns(cells, dayfirst, declared)
    if _is_ambiguous(best):
        raise InputError(f"{_AMBIGUOUS.format(name)} Set data.dayfirst to true or false.")
    return best[0] if best else None


def prediction_pattern(name: str, cells: Cells, trained: str) -> str:
    """The pattern used in training, unless another one parses more of the cells."""
    if not (unparsed := _count_unparsed(cells, trained)):
        return trained
    best = _best_patterns(cells, None, declared=False) or [_SERIAL]
    if _count_unparsed(cells, best[0]) >= unparsed:
        return trained
    if not _is_ambiguous(best):
        return best[0]
    if trained.startswith(_DAY_FIRST + _MONTH_FIRST):
        return best[0] if trained.startswith(_DAY_FIRST) else best[-1]
    raise InputError(f"{_AMBIGUOUS.format(name)} Write them as in 2024-12-31.")


def _count_unparsed(cells: Cells, pattern: str) -> int:
    return int((np.isnan(date_parts(cells, pattern)["time"]) & ~cells.blank).sum())


def _is_ambiguous(patterns: list[str]) -> bool:
    return (
        bool(patterns)
        and patterns[0].startswith(_DAY_FIRST)
        and patterns[-1].startswith(_MONTH_FIRST)
    )


def _best_patterns(cells: Cells, dayfirst: bool | None, declared: bool) -> list[str]:
    distinct = cells.text.drop_null().unique().to_pylist()
    probes = distinct[:: max(len(distinct) // 8, 1)]
    ruled_out = () if dayfirst is None else _MONTH_FIRST if dayfirst else _DAY_FIRST
    candidates = [
        pattern
        for pattern in _PATTERNS
        if not pattern.startswith(ruled_out) and any(_parses(text, pattern) for text in probes)
    ]
    if declared or any(re.match(r"\d{4}-\d\d(-\d\d|$)", text) for text in probes):
        candidates.append(ISO)
    shares = {each: np.mean(~np.isnan(_days(cells, each))[~cells.blank]) for each in candidates}
    best = max(shares.values(), default=0)
    if best < (0.5 if declared else _MIN_PARSED_SHARE):
        return []
    return [pattern for pattern, share in shares.items() if share == best]


def date_parts(cells: Cells, pattern: str) -> dict[DatePart, NDArray[np.float64]]:
    """NaN where there is no date. ISO dates are always understood, and offsets become UTC."""
    days = _days(cells, pattern)
    if pattern != ISO and np.isnan(days[~cells.blank]).any():
        days = np.where(np.isnan(days), _days(cells, ISO), days)
    whole = np.floor(days)
    months = np.nan_to_num(whole).astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
    return {
        "time": days,
        "month": np.where(np.isnan(days), np.nan, months % 12 + 1),
        "weekday": (whole + 3) % 7,  # 1970 began on a Thursday
        "hour": np.round((days - whole) * 24, 6),
    }


def _parses(text: str, pattern: str) -> bool:
    if any(mark in pattern and mark not in text for mark in "/-.:"):  # strptime is slow to fail
        return False
    try:
        datetime.strptime(text, pattern)  # noqa: DTZ007
    except ValueError:
        return False
    return True


def _days(cells: Cells, pattern: str) -> NDArray[np.float64]:
    """Days since 1970."""
    if pattern == _SERIAL:
        likely = (_SERIALS[0] <= cells.numbers) & (cells.numbers <= _SERIALS[1])
        return np.where(likely, cells.numbers - _SERIAL_OF_1970, np.nan)
    text = cells.text.fill_null("").dictionary_encode()
    distinct = pd.Series(text.dictionary.to_pylist(), dtype=object)
    # pandas would read "now" and "today" from the clock.
    distinct = distinct.where(distinct.str.contains(r"\d"))
    times = pd.to_datetime(distinct, format=pattern, utc=True, errors="coerce").dt.tz_localize(None)
    days = (times.to_numpy("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "D")
    return np.asarray(days[np.asarray(text.indices)], dtype=np.float64)
