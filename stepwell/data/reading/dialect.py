"""Working out a text file's delimiter and decimal mark, from its first megabyte."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from stepwell.data.reading.csv_blocks import WHITESPACE, Syntax
from stepwell.data.reading.layout import MAX_TITLE_ROWS, is_value, usual_width, without_comments
from stepwell.errors import InputError

DecimalMark = Literal[".", ","]

FORMATS = "Stepwell reads tables from CSV, Parquet, JSON Lines and Excel files."
_DELIMITERS = ",;\t|"
# 1,234 and 1.234 can be read both ways, so they are no evidence for either.
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_DECIMAL_MARK = re.compile(r"[-+]?(?:\d{1,3}(?:[.,\s']\d{3})+|\d*)([.,])\d+(?:[eE][-+]?\d+)?")
_LETTER_IN_FIRST_LINE = re.compile(r"[^\r\n]*[^\W\deE]")  # other than an exponent's
_UNIT = re.compile(r"(?<=\d)(\s[^\d\s]{1,10}|[^\W\d]{2,10})$")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}(?:\1\d{3})+")


def declared_delimiter(text: str) -> str | None:
    """The delimiter that a first line such as sep=; declares, as for Excel."""
    found = re.match(r'"?sep=([^\r\n"])"?[,;\t]*[\r\n]', text, re.IGNORECASE)
    return found[1] if found and found[1].isascii() else None


def syntax_of(text: str, delimiter: str) -> Syntax:
    """Allow spaces before quotes if the text has them, as in `1, "a, b"`."""
    if ' "' not in text:
        return Syntax(delimiter)
    mark = re.escape(delimiter)
    unquoted = re.sub(rf'(?<![^{mark}\r\n])"[^"]*(?:""[^"]*)*"', "", text)
    padded = re.search(rf'{mark} +"[^"]*" *(?:{mark}|[\r\n]|$)', unquoted)
    return Syntax(delimiter, padded_quotes=bool(padded) and delimiter != " ")


class _Score(NamedTuple):
    """How well a delimiter suits a text. The greater, the better."""

    has_names: bool
    splits: bool
    even: float  # the share of rows that have the usual width
    values: float  # the share of cells that are numbers
    width: int


def find_delimiter(text: str, fallback: str | None, names: set[str]) -> str:
    """The best delimiter. `names` are columns that the header must have, if any are known."""
    usual = dict.fromkeys(
        [*([fallback] if fallback != WHITESPACE and fallback else []), *_DELIMITERS]
    )
    scores = {delimiter: _score(text, delimiter, names) for delimiter in usual}
    delimiter = max(scores, key=scores.__getitem__)
    best, spaced = scores[delimiter], _score(text, WHITESPACE, names)
    is_tidy = best.splits and best.even == 1 and _LETTER_IN_FIRST_LINE.match(text)
    if best.has_names or not spaced.splits or (is_tidy and not spaced.has_names):
        return delimiter
    # Any text has spaces, so whitespace wins only if it fits clearly better.
    better = spaced.even >= best.even and spaced.values > best.values + 0.2
    return (
        WHITESPACE
        if spaced.has_names or better or (not best.splits and spaced.even > 0.5)
        else delimiter
    )


def _score(text: str, delimiter: str, names: set[str]) -> _Score:
    rows = without_comments(syntax_of(text[: 1 << 16], delimiter).rows(text, MAX_TITLE_ROWS)[0])
    header = next((row for row in rows if names and names.issubset(row)), None)
    width = len(header) if header else usual_width(rows)
    even = [row for row in rows if len(row) == width]
    cells = [cell for row in even[-10:] for cell in row[:1000] if cell]
    values = sum(map(is_value, cells)) / max(len(cells), 1)
    return _Score(bool(header), width > 1, len(even) / max(len(rows), 1), values, width)


def find_decimal(
    columns: Iterable[Sequence[str]], delimiter: str, likely: DecimalMark | None, origin: str
) -> DecimalMark | None:
    """The decimal mark, or None if no number has one."""
    votes: Counter[str] = Counter()
    doubtful: set[str] = set()  # marks in columns that have only ambiguous numbers
    for column in columns:
        own_votes, ambiguous = _decimal_votes(column)
        votes += own_votes
        doubtful |= set() if own_votes else ambiguous
    if not votes and not doubtful:
        return None
    if votes:
        mark: DecimalMark = "," if votes[","] > votes["."] else "."
        # Unless the delimiter is ";", "1,2" may be a list, and must not decide for other columns.
        sure = mark == "." or delimiter == ";" or not doubtful
    else:
        mark = "."
        sure = not likely and not {",": set(), ";": doubtful}.get(delimiter, doubtful - {"."})
    if sure:
        return mark
    if likely:
        return likely
    raise InputError(
        f"{origin} has numbers in the form 1{min(doubtful)}234, which could be a fraction or over "
        "a thousand. Set data.decimal to the decimal mark or, to predict, save the file "
        "in the way that the training data was saved."
    )


def _decimal_votes(column: Sequence[str]) -> tuple[Counter[str], set[str]]:
    """Count the cells that show each decimal mark, and collect the marks in ambiguous cells."""
    votes: Counter[str] = Counter()
    ambiguous = set()
    for cell in {_UNIT.sub("", cell).strip(" \t$€£¥%()").removesuffix("-") for cell in set(column)}:
        if match := _AMBIGUOUS.fullmatch(cell):
            ambiguous.add(match[1])
        elif match := _GROUPED.fullmatch(cell):
            votes["," if match[1] == "." else "."] += 1
        elif match := _DECIMAL_MARK.fullmatch(cell):
            votes[match[1]] += 1
    return votes, ambiguous
