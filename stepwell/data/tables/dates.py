"""Recognising dates, and taking them apart into numbers."""

import re
from contextlib import suppress
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stepwell.data.reading.cells import Cells, as_text
from stepwell.errors import InputError
from stepwell.storage.records.transform import DatePart, Datetime

ISO = "ISO8601"
_COUNTED = "counted"  # as a spreadsheet counts days, or pandas' to_json the time since 1970
_COUNTED_OLD = "counted, and perhaps close to 1970"  # only in prediction
_SERIAL_OF_1970, _SERIALS = 25_569, (10_000, 80_000)
_MIN_SECONDS, _MAX_SECONDS = 1e8, 1e10  # years 1973 to 2286, for the farthest date of a column
_LIKELY_DAYS = (-20_000, 60_000)  # since 1970
_DATE_NAME = re.compile(r"(?i:(^|[\W_])(date|datetime|timestamp|datum|fecha)$|_at$)|[a-z]Date$")
_AMOUNT_NAME = re.compile(r"(?i:[\W_]to[\W_]date)$|[a-z]ToDate$")  # paid_to_date
_RUN_TOGETHER = r"^(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])\d*$"  # 2024123123
_MS_PER_DAY = 86_400_000
_CANONICAL = r"^(\d{4}-\d\d(-\d\d)?|(\d{4}-\d\d-\d\d )?\d\d:\d\d:\d\d)$"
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
    best = column_patterns(name, cells, dayfirst, declared)
    if is_ambiguous(best):
        raise InputError(f"{_AMBIGUOUS.format(name)} Set data.dayfirst to true or false.")
    return best[0] if best else None


def column_patterns(name: str, cells: Cells, dayfirst: bool | None, declared: bool) -> list[str]:
    """Those that fit best. Plain numbers are dates only if the column is named or declared so."""
    if cells.blank.all():
        return []
    numbers = not cells.non_numeric.any()
    if (declared or not numbers) and (best := _best_patterns(cells, dayfirst, declared)):
        return best
    if numbers and (declared or is_named_date(name)):
        if pc.all(pc.match_substring_regex(cells.text, _RUN_TOGETHER)).as_py():
            return []
        days = _counted_days(cells.numbers[~cells.blank])
        if np.all((_LIKELY_DAYS[0] < days) & (days < _LIKELY_DAYS[1])):
            return [_COUNTED]
    return []


def is_named_date(name: str) -> bool:
    return bool(_DATE_NAME.search(name)) and not _AMOUNT_NAME.search(name)


def prediction_pattern(column: Datetime, cells: Cells) -> str:
    """The pattern used in training, unless another one parses more of the cells."""
    # The milliseconds of one birthday in 1970 are as few as the seconds of a later date.
    is_old = "time" in column.parts and column.parts["time"].quantiles[0] < 365
    name, counted = column.name, _COUNTED_OLD if is_old else _COUNTED
    trained = counted if column.pattern == _COUNTED else column.pattern
    if not (unparsed := _count_unparsed(cells, trained)):
        return trained
    best = _best_patterns(cells, None, declared=False) or [counted]
    if _count_unparsed(cells, best[0]) >= unparsed:
        return trained
    if not is_ambiguous(best):
        return best[0]
    if trained.startswith(_DAY_FIRST + _MONTH_FIRST):
        return best[0] if trained.startswith(_DAY_FIRST) else best[-1]
    raise InputError(f"{_AMBIGUOUS.format(name)} Write them as in 2024-12-31.")


def _count_unparsed(cells: Cells, pattern: str) -> int:
    return int((np.isnan(date_parts(cells, pattern)["time"]) & ~cells.blank).sum())


def is_ambiguous(patterns: list[str]) -> bool:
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


def as_iso(cells: Cells, pattern: str) -> Cells:
    """The dates in one spelling, which is also that of a typed column. Other cells stay."""
    if pa.types.is_temporal(cells.raw.type):
        return cells
    if pattern.startswith(_COUNTED) and not cells.non_numeric.any():
        seconds = np.round(_counted_days(cells.numbers, pattern) * 86_400)
        return Cells(pa.array(seconds, from_pandas=True).cast(pa.int64()).cast(pa.timestamp("s")))
    pattern = ISO if pattern.startswith(_COUNTED) else pattern
    text = cells.text.dictionary_encode()
    distinct = pc.replace_substring_regex(text.dictionary, r"^(\d{4}-\d\d-\d\d) 00:00:00$", r"\1")
    odd = pc.invert(pc.match_substring_regex(distinct, _CANONICAL))
    written = distinct.filter(odd)
    times = _times(written, pattern)
    if pattern != ISO and np.isnat(times).any():
        times = np.where(np.isnat(times), _times(written, ISO), times)
    typed = pa.array(times, from_pandas=True)
    typed = typed.cast(pa.time64("us")) if pattern.startswith(("%H", "%I")) else typed
    distinct = pc.replace_with_mask(distinct, odd, pc.coalesce(as_text(typed), written))
    return Cells(distinct.take(text.indices))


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
    if pattern.startswith(_COUNTED):
        return _counted_days(cells.numbers, pattern)
    text = cells.text.dictionary_encode(null_encoding="encode")
    days = (_times(text.dictionary, pattern) - np.datetime64(0, "us")) / np.timedelta64(1, "D")
    return np.asarray(days[np.asarray(text.indices)], dtype=np.float64)


def _times(text: pa.Array, pattern: str) -> NDArray[np.datetime64]:
    if pattern == ISO or not len(text):
        with suppress(pa.ArrowInvalid):  # the fast path, for times that are all plain
            return np.asarray(text.cast(pa.timestamp("us")))
    written = pd.Series(text.fill_null("").to_pylist(), dtype=object)
    # pandas would read "now" and "today" from the clock.
    written = written.where(written.str.contains(r"\d"))
    times = pd.to_datetime(written, format=pattern, utc=True, errors="coerce").dt.tz_localize(None)
    return np.asarray(times.to_numpy("datetime64[us]"))


def _counted_days(numbers: NDArray[np.float64], pattern: str = _COUNTED) -> NDArray[np.float64]:
    """The size of the numbers tells days from seconds, and those from their thousandths."""
    filled = np.nan_to_num(numbers)
    farthest = np.abs(filled).max(initial=0)
    if pattern == _COUNTED_OLD and farthest < _MAX_SECONDS and not np.any(filled % _MS_PER_DAY):
        return numbers / _MS_PER_DAY
    for per_second in (1, 1e3, 1e6, 1e9) if farthest >= _MIN_SECONDS else ():
        if farthest < _MAX_SECONDS * per_second:
            return numbers / (86_400 * per_second)
    likely = (_SERIALS[0] <= numbers) & (numbers <= _SERIALS[1])
    return np.where(likely, numbers - _SERIAL_OF_1970, np.nan)
