"""Where a table begins in a file: below which titles, and with or without a header."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from stepwell.data.reading.cells import MISSING_MARKERS, Cells
from stepwell.data.reading.names import place_of
from stepwell.errors import InputError
from stepwell.spec.data import Header

Row = list[str]  # its cells, without the spaces around them

_DIGITS = r"[.,]?\d([\d.,:/'+-]|\s(?=\d{3}\b|\d\d?:))*"
_VALUE = re.compile(rf"[-+\u2212$€£¥]{{0,2}} ?{_DIGITS}([eET][-+\d:.Z]+)?\s?[%$€£¥]?")
# What people write in a numeric column where they have no number.
_STAND_IN = re.compile(r"--?|\.|[-+]?inf(inity)?|[<>]=? ?[\d.,]+|unknown|missing|none|tbd", re.I)
MOST_TITLE_ROWS = 200
_FEW_ROWS = 5


def is_value(cell: str) -> bool:
    """Whether it is a number, a date or a time."""
    return bool(_VALUE.fullmatch(cell))


def is_comment(row: Row) -> bool:
    return bool(row) and row[0].startswith("#") and row[0] not in MISSING_MARKERS


def filled(row: Row) -> int:
    return len(row) - row.count("")


def without_comments(rows: Iterable[Row]) -> list[Row]:
    """Also without empty rows. If all begin with #, as colours do, none is a comment."""
    rows = list(filter(any, rows))
    plain = [row for row in rows if not is_comment(row)]
    return plain if len(plain) > 1 else rows


def usual_width(rows: Iterable[Row]) -> int:
    """That of the rows which hold most of the cells."""
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: width * counts[width], default=1)


class Shape:
    """Of the lower half of some rows, where no title or header is."""

    def __init__(self, rows: Sequence[Row], missing: Sequence[str] = (), width: int = 0) -> None:
        self._blanks = {*MISSING_MARKERS, *missing}
        self.width = width or usual_width(without_comments(rows))
        self.rows = [row for row in rows if len(row) == self.width and any(row)]
        lower = self.rows[len(self.rows) // 2 :]
        self._filled = median(map(filled, lower)) if lower else 1
        self.numeric: list[int] = []
        self.empty: set[int] = set()
        for place, column in enumerate(zip(*lower, strict=True)):
            cells = [cell for cell in column if cell not in self._blanks]
            if 2 * sum(map(is_value, cells)) > len(cells):
                self.numeric.append(place)
            if not any(column):
                self.empty.add(place)

    def is_full(self, row: Row) -> bool:
        return 2 * filled(row) > self._filled

    def is_data(self, row: Row) -> bool:
        return len(row) == self.width and self.values(row) > 0 and not self.words(row)

    def is_names(self, row: Row) -> bool:
        """Whether it has words where the others have numbers, and no numbers there."""
        return self.words(row) > 0 and not self.values(row)

    def values(self, row: Row) -> int:
        return sum(is_value(row[place]) for place in self.numeric if place < len(row))

    def words(self, row: Row) -> int:
        """In numeric columns. One that recurs there, such as "absent", is a way to say blank."""
        places = (place for place in self.numeric if place < len(row))
        return sum(self._is_word(row[place]) and not self.recurs(row, place) for place in places)

    def is_familiar(self, row: Row) -> bool:
        """Whether it shares a word with another row, in the same column, as only data does."""
        return len(row) == self.width and any(self._recurring(row))

    def has_own_word(self, row: Row) -> bool:
        return not all(self._recurring(row))

    def _recurring(self, row: Row) -> Iterator[bool]:
        return (self.recurs(row, place) for place, cell in enumerate(row) if self._is_word(cell))

    def _is_word(self, cell: str) -> bool:
        return not (cell in self._blanks or is_value(cell) or _STAND_IN.fullmatch(cell))

    def recurs(self, row: Row, place: int) -> bool:
        """Whether another row has the same cell. A repeated header does not count."""
        return place < self.width and any(o[place] == row[place] and o != row for o in self.rows)


class Layout(NamedTuple):
    header: Row | None
    titles: list[Row]  # above the header, and one of units below it
    start: int  # the first row of data


def find_layout(
    rows: Sequence[Row], shape: Shape, given: Header | None, known: set[str], origin: str
) -> Layout:
    """`known` holds names that the header should have, if there is one."""
    if type(given) is int:
        if given > len(rows) or not any(rows[given - 1]):
            raise InputError(f"data.header: row {given:,} of {origin} is empty.")
        at, named = given - 1, True
    elif given is None or given is True:
        at, named = _top_row(rows, shape, known)
    else:
        at, named = _first_full(rows, shape, known), False
    if not (named or given is True):
        return Layout(None, list(filter(any, rows[:at])), at)
    start = at + 1 + any(_is_units(row, shape) for row in rows[at + 1 : at + 2])
    titles = [*filter(any, rows[:at]), *rows[at + 1 : start]]
    return Layout(_fitted(rows[at], shape), titles, start)


def row_with_names(rows: Sequence[Row], names: set[str]) -> int | None:
    """The first row that has the most of them, in any capitals."""
    folded = set(map(str.casefold, names))
    found = [len(folded.intersection(map(str.casefold, row))) for row in rows[:MOST_TITLE_ROWS]]
    return found.index(max(found)) if any(found) else None


def _top_row(rows: Sequence[Row], shape: Shape, known: set[str]) -> tuple[int, bool]:
    """The header or else the first row of data, and which of the two it is."""
    first = _first_full(rows, shape, known)
    if filled(rows[first][1:]) == shape.width - 1 and _names_target(rows[first], shape, known):
        return first, True
    lead = [at for at in _above_data(rows, shape, first) if shape.is_full(rows[at])]
    candidates = [
        at for at in lead if shape.is_names(rows[at]) or _has_name(rows[at], shape, known)
    ]
    if not candidates:
        return first, _is_header(rows[first], shape, known)

    def merit(at: int) -> tuple[bool, bool, int]:
        row = rows[at]
        return _has_name(row, shape, known), len(row) == shape.width, len(set(row) - {""})

    return max(candidates, key=merit), True


def _first_full(rows: Sequence[Row], shape: Shape, known: set[str]) -> int:
    for at, row in enumerate(rows[:MOST_TITLE_ROWS]):
        if len(row) == shape.width:
            is_data = shape.is_data(row) or shape.is_familiar(row)
            if is_data or shape.is_full(row) or _has_name(row, shape, known):
                return at
        elif abs(len(row) - shape.width) == 1 and shape.is_full(row) and shape.is_names(row):
            following = next(filter(any, rows[at + 1 :]), [])
            if not shape.words(following):  # a header with one name too few or too many
                return at
    return next((at for at, row in enumerate(rows) if any(row)), 0)


def _above_data(rows: Sequence[Row], shape: Shape, first: int) -> list[int]:
    """The rows from `first` down to three of data on end: "Rows:,120" alone is a title."""
    lead = [at for at in range(first, min(len(rows), MOST_TITLE_ROWS)) if any(rows[at])]
    for count in range(len(lead)):
        if all(shape.is_data(rows[at]) for at in lead[count : count + 3]):
            return lead[:count]
    return lead[: 10 if shape.numeric else 3]


def _has_name(row: Row, shape: Shape, known: set[str]) -> bool:
    places = (place for place, cell in enumerate(row) if cell in known and not is_value(cell))
    return any(not shape.recurs(row, place) for place in places)


def _names_target(row: Row, shape: Shape, known: set[str]) -> bool:
    """Even as a number, or a word that recurs below. One that may be a column's place is none."""
    names = known.intersection(row) - {str(place) for place in range(shape.width)}
    return _has_name(row, shape, known) or any(place_of(n, shape.width) is None for n in names)


def _is_header(row: Row, shape: Shape, known: set[str]) -> bool:
    """For a row that may have numbers for names, such as years."""
    if _names_target(row, shape, known):
        return True
    if shape.is_familiar(row):
        return False
    if shape.words(row) and shape.words(row) + shape.values(row) == len(shape.numeric):
        return True
    values = [cell for cell in row if is_value(cell)]
    return not values or ((not known or not known.isdisjoint(row)) and _count_up(values))


def _count_up(values: list[str]) -> bool:
    numbers = Cells.of(values).numbers
    steps = {round(after - before, 6) for before, after in pairwise(numbers)}
    return steps == {1} or (len(values) > 3 and len(steps) == 1 and min(steps) > 0)


def _is_units(row: Row, shape: Shape) -> bool:
    if len(row) != shape.width or any(map(is_value, row)) or is_comment(row):
        return False
    if len(shape.rows) <= _FEW_ROWS or shape.width == 1 or shape.is_familiar(row):
        return False
    if set(row) - {""} == {"-"}:
        return not any(shape.recurs(row, place) for place, cell in enumerate(row) if cell)
    return shape.words(row) > 1 or shape.words(row) == filled(row) == 1


def _fitted(header: Row, shape: Shape) -> Row:
    """A separator may end each row but not the header, or the header alone."""
    if len(header) == shape.width + 1 and header[0] == "#":  # as NumPy writes it
        return header[1:]
    if not any(header[shape.width :]) and shape.empty.issuperset(range(len(header), shape.width)):
        return (header + [""] * shape.width)[: shape.width]
    return header
