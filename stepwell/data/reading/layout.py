"""Telling titles, the header and units from data, by comparing them with the usual rows."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise, takewhile
from statistics import median
from typing import NamedTuple

from stepwell.data.reading.cells import MISSING_MARKERS, Cells
from stepwell.data.reading.names import position_of
from stepwell.errors import InputError
from stepwell.spec.data import Header

Row = list[str]  # its cells, without the spaces around them

_DIGITS = r"[.,]?\d([\d.,:/'+-]|\s(?=\d{3}\b|\d\d?:))*"
_VALUE = re.compile(rf"[-+\u2212$€£¥(]{{0,2}} ?{_DIGITS}([eET][-+\d:.Z]+)?\s?[%$€£¥]?\)?")
# What people write in a numeric column where they have no number.
_PLACEHOLDER = re.compile(r"--?|\.|[-+]?inf(inity)?|[<>]=? ?[\d.,]+|unknown|missing|none|tbd", re.I)
MAX_TITLE_ROWS = 200
_FEW_ROWS = 5
_MAX_SUBHEADERS = 2
_MANY_COLUMNS = 8
_UNIT_SIGN = re.compile(r"[$€£¥%‰#]|°[CF]?|[\[(][^\d\s].*[\])]")


def is_value(cell: str) -> bool:
    """Whether it is a number, a date or a time."""
    return bool(_VALUE.fullmatch(cell))


def is_comment(row: Row) -> bool:
    return bool(row) and row[0].startswith("#") and row[0] not in MISSING_MARKERS


def filled(row: Row) -> int:
    return len(row) - row.count("")


def without_comments(rows: Iterable[Row]) -> list[Row]:
    """Drop comments and empty rows. If all rows begin with #, as colours do, none is a comment."""
    rows = list(filter(any, rows))
    plain = [row for row in rows if not is_comment(row)]
    return plain if len(plain) > 1 else rows


def usual_width(rows: Iterable[Row]) -> int:
    """The row width that accounts for the most cells."""
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: width * counts[width], default=1)


class RowProfile:
    """What data rows look like, learnt from the lower half of a sample, below any header."""

    def __init__(self, rows: Sequence[Row], missing: Sequence[str] = (), width: int = 0) -> None:
        self._blanks = {*MISSING_MARKERS, *missing}
        self.width = width or usual_width(without_comments(rows))
        self.rows = [row for row in rows if len(row) == self.width and any(row)]
        lower = self.rows[len(self.rows) // 2 :]
        self._filled = median(map(filled, lower)) if lower else 1
        self.numeric: list[int] = []
        self.empty: set[int] = set()
        for index, column in enumerate(zip(*lower, strict=True)):
            cells = [cell for cell in column if cell not in self._blanks]
            if 2 * sum(map(is_value, cells)) > len(cells):
                self.numeric.append(index)
            if not any(column):
                self.empty.add(index)

    def is_full(self, row: Row) -> bool:
        return 2 * filled(row) > self._filled

    def is_data(self, row: Row) -> bool:
        return len(row) == self.width and self.value_count(row) > 0 and not self.word_count(row)

    def is_names(self, row: Row) -> bool:
        """Whether the row has words, and no numbers, in the numeric columns."""
        return self.word_count(row) > 0 and not self.value_count(row)

    def value_count(self, row: Row) -> int:
        return sum(is_value(row[index]) for index in self.numeric if index < len(row))

    def word_count(self, row: Row) -> int:
        """Words in numeric columns. One that recurs there, such as "absent", counts as a blank."""
        indices = (index for index in self.numeric if index < len(row))
        return sum(self._is_word(row[index]) and not self.recurs(row, index) for index in indices)

    def shares_word(self, row: Row) -> bool:
        """Whether another row has one of its words in the same column, which marks it as data."""
        return len(row) == self.width and any(self._recurring(row))

    def has_unique_word(self, row: Row) -> bool:
        return not all(self._recurring(row))

    def _recurring(self, row: Row) -> Iterator[bool]:
        return (self.recurs(row, index) for index, cell in enumerate(row) if self._is_word(cell))

    def _is_word(self, cell: str) -> bool:
        return not (cell in self._blanks or is_value(cell) or _PLACEHOLDER.fullmatch(cell))

    def recurs(self, row: Row, index: int) -> bool:
        """Whether another row has the same cell. A repeated header does not count."""
        return index < self.width and any(o[index] == row[index] and o != row for o in self.rows)


class Layout(NamedTuple):
    header: Row | None
    titles: list[Row]  # the rows above the header, and those of units or column numbers below it
    start: int  # the first row of data


def find_layout(
    rows: Sequence[Row], profile: RowProfile, setting: Header | None, known: set[str], origin: str
) -> Layout:
    """`known` holds names that the header should have, if there is one."""
    if type(setting) is int:
        if setting > len(rows) or not any(rows[setting - 1]):
            raise InputError(f"data.header: row {setting:,} of {origin} is empty.")
        at, named = setting - 1, True
    elif setting is None or setting is True:
        at, named = _find_header(rows, profile, known)
    else:
        at, named = _first_full(rows, profile, known), False
    if not (named or setting is True):
        return Layout(None, list(filter(any, rows[:at])), at)
    below = rows[at + 1 : at + 1 + _MAX_SUBHEADERS]
    start = at + 1 + len([*takewhile(lambda row: _is_subheader(row, profile), below)])
    titles = [*filter(any, rows[:at]), *rows[at + 1 : start]]
    return Layout(_fit_width(rows[at], profile), titles, start)


def row_with_names(rows: Sequence[Row], names: set[str]) -> int | None:
    """The index of the first row that has the most of these names, ignoring case."""
    folded = set(map(str.casefold, names))
    found = [len(folded.intersection(map(str.casefold, row))) for row in rows[:MAX_TITLE_ROWS]]
    return found.index(max(found)) if any(found) else None


def _find_header(rows: Sequence[Row], profile: RowProfile, known: set[str]) -> tuple[int, bool]:
    """The header's index and True or, if there is none, the first data row's index and False."""
    first = _first_full(rows, profile, known)
    if filled(rows[first][1:]) == profile.width - 1 and _names_target(rows[first], profile, known):
        return first, True
    lead = [at for at in _above_data(rows, profile, first) if profile.is_full(rows[at])]
    candidates = [
        at for at in lead if profile.is_names(rows[at]) or _has_name(rows[at], profile, known)
    ]
    if not candidates:
        return first, _is_header(rows[first], profile, known)

    def score(at: int) -> tuple[bool, bool, int]:
        row = rows[at]
        return _has_name(row, profile, known), len(row) == profile.width, len(set(row) - {""})

    return max(candidates, key=score), True


def _first_full(rows: Sequence[Row], profile: RowProfile, known: set[str]) -> int:
    for at, row in enumerate(rows[:MAX_TITLE_ROWS]):
        if len(row) == profile.width:
            is_data = profile.is_data(row) or profile.shares_word(row)
            if is_data or profile.is_full(row) or _has_name(row, profile, known):
                return at
        elif abs(len(row) - profile.width) == 1 and profile.is_full(row) and profile.is_names(row):
            following = next(filter(any, rows[at + 1 :]), [])
            if not profile.word_count(following):  # a header with one name too few or too many
                return at
    return next((at for at, row in enumerate(rows) if any(row)), 0)


def _above_data(rows: Sequence[Row], profile: RowProfile, first: int) -> list[int]:
    """The rows from `first` until three data rows follow each other. "Rows:,120" is no data."""
    lead = [at for at in range(first, min(len(rows), MAX_TITLE_ROWS)) if any(rows[at])]
    for count in range(len(lead)):
        if all(profile.is_data(rows[at]) for at in lead[count : count + 3]):
            return lead[:count]
    return lead[: 10 if profile.numeric else 3]


def _has_name(row: Row, profile: RowProfile, known: set[str]) -> bool:
    indices = (index for index, cell in enumerate(row) if cell in known and not is_value(cell))
    return any(not profile.recurs(row, index) for index in indices)


def _names_target(row: Row, profile: RowProfile, known: set[str]) -> bool:
    """Whether the row names the target, even by a number, unless that could be a position."""
    names = known.intersection(row) - {str(index) for index in range(profile.width)}
    return _has_name(row, profile, known) or any(
        position_of(n, profile.width) is None for n in names
    )


def _is_header(row: Row, profile: RowProfile, known: set[str]) -> bool:
    """Decide for a row whose names may be numbers, such as years."""
    if _names_target(row, profile, known):
        return True
    if profile.shares_word(row):
        return False
    words = profile.word_count(row)
    if words and words + profile.value_count(row) == len(profile.numeric):
        return True
    values = [cell for cell in row if is_value(cell)]
    return not values or ((not known or not known.isdisjoint(row)) and _is_sequence(values))


def _is_sequence(values: list[str]) -> bool:
    numbers = Cells.of(values).numbers
    steps = {round(after - before, 6) for before, after in pairwise(numbers)}
    return steps == {1} or (len(values) > 3 and len(steps) == 1 and min(steps) > 0)


def _is_subheader(row: Row, profile: RowProfile) -> bool:
    return _is_units(row, profile) or _numbers_columns(row, profile)


def _numbers_columns(row: Row, profile: RowProfile) -> bool:
    """Whether it is 1, 2, 3 and so on, where that is no likely row of data."""
    used = [at for at, cell in enumerate(row) if cell or at not in profile.empty]
    cells = [row[at].strip("()[].") for at in used]
    counts = ([str(first + step) for step in range(len(cells))] for first in (0, 1))
    if len(row) != profile.width or len(cells) < 2 or cells not in counts:
        return False
    if row not in profile.rows:
        return False
    below = profile.rows[profile.rows.index(row) + 1 :]
    others = [other for other in profile.rows[len(profile.rows) // 2 :] if other != row]

    def is_foreign(at: int) -> bool:
        small = [o for o in others if o[at].isdecimal() and float(o[at]) <= 10 * len(cells)]
        begins_series = _is_sequence([each[at] for each in (row, *below[:3])])
        return not small and not begins_series and any(other[at] for other in others)

    if len(others) < _FEW_ROWS:
        return False
    if len(cells) >= _MANY_COLUMNS:  # but a table of rankings may begin with 1, 2, 3
        return not all(profile.recurs(row, at) for at in used)
    return sum(map(is_foreign, used)) >= max(len(cells) / 2, 2)


def _is_units(row: Row, profile: RowProfile) -> bool:
    if len(row) != profile.width or any(map(is_value, row)) or is_comment(row):
        return False
    if profile.width == 1 or profile.shares_word(row):
        return False
    has_text = any(
        cell not in ("", "-") for at, cell in enumerate(row) if at not in profile.numeric
    )
    if len(profile.rows) <= _FEW_ROWS and (has_text or not profile.numeric):  # too few to compare
        return False
    if set(row) - {""} == {"-"}:
        return not any(profile.recurs(row, index) for index, cell in enumerate(row) if cell)
    words, dashes = profile.word_count(row), row.count("-")
    has_sign = any(_UNIT_SIGN.fullmatch(row[index]) for index in profile.numeric)
    return words > 1 or (words == 1 and (has_sign or words + dashes == filled(row)))


def _fit_width(header: Row, profile: RowProfile) -> Row:
    """Pad or trim the header where only it, or only the rows, end with a separator."""
    width = profile.width
    if len(header) == width + 1 and header[0] == "#":  # as NumPy writes it
        return header[1:]
    if not any(header[width:]) and profile.empty.issuperset(range(len(header), width)):
        return (header + [""] * width)[:width]
    return header
