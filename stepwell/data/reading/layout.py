"""Where a table begins in a file: below which titles, and with or without a header."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from stepwell.data.reading.cells import Cells
from stepwell.data.reading.names import place_of
from stepwell.data.reading.shapes import Row, Shape, filled, is_comment, is_value
from stepwell.errors import InputError
from stepwell.spec.data import Header

MOST_TITLE_ROWS = 200
_FEW_ROWS = 5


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
