"""What a table's rows look like, so that titles, names and totals can be told from them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from statistics import median

from stepwell.data.reading.cells import MISSING_MARKERS

Row = list[str]  # its cells, without the spaces around them

_DIGITS = r"[.,]?\d([\d.,:/'+-]|\s(?=\d{3}\b|\d\d?:))*"
_VALUE = re.compile(rf"[-+\u2212$€£¥]{{0,2}} ?{_DIGITS}([eET][-+\d:.Z]+)?\s?[%$€£¥]?")
# What people write in a numeric column where they have no number.
_STAND_IN = re.compile(r"--?|\.|[-+]?inf(inity)?|[<>]=? ?[\d.,]+|unknown|missing|none|tbd", re.I)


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
