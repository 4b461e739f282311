"""Working out a text file's encoding, delimiter and decimal mark, from its first megabyte."""

import codecs
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from stepwell.data.reading.csv_blocks import WHITESPACE, Syntax
from stepwell.data.reading.layout import MOST_TITLE_ROWS, is_value, usual_width, without_comments
from stepwell.errors import InputError

Mark = Literal[".", ","]

_DELIMITERS = ",;\t|"
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32",  # begins as UTF-16's does
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# 1,234 and 1.234 can be read both ways, so they are no evidence for either.
_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_DECIMAL_MARK = re.compile(r"[-+]?(?:\d{1,3}(?:[.,\s']\d{3})+|\d*)([.,])\d+(?:[eE][-+]?\d+)?")
_LETTER_IN_FIRST_LINE = re.compile(r"[^\r\n]*[^\W\deE]")  # other than an exponent's
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}(?:\1\d{3})+")


def decode(head: bytes, given: str | None, fallback: str | None, origin: str) -> tuple[str, str]:
    """The encoding, and the text."""
    marked = [name for mark, name in _BYTE_ORDER_MARKS.items() if head.startswith(mark)]
    candidates = marked[:1] or ([given] if given else ["utf-8", *filter(None, [fallback])])
    for encoding in candidates:
        try:
            # Not final: the head may end in the middle of a character.
            text = codecs.getincrementaldecoder(encoding)().decode(head)
        except UnicodeError:
            continue
        return encoding, text.removeprefix("\ufeff")
    raise not_encoded_as(origin, candidates[0])


def not_encoded_as(origin: str, encoding: str | None) -> InputError:
    """Nearly any bytes pass for cp1252, so only the user can say that they are."""
    return InputError(
        f"{origin} is not {encoding} text. Save it as UTF-8 or, to train, set data.encoding. "
        "Excel on Windows writes cp1252 for Western languages, cp1250 for Central European ones, "
        "cp1251 for Cyrillic, cp932 for Japanese and gbk for Chinese."
    )


def declared_delimiter(text: str) -> str | None:
    """That of a first line such as sep=; which Excel heeds."""
    found = re.match(r'"?sep=([^\r\n"])"?[,;\t]*[\r\n]', text, re.IGNORECASE)
    return found[1] if found and found[1].isascii() else None


def syntax_of(text: str, delimiter: str) -> Syntax:
    """With padded quotes, as in `1, "a, b"`, unless they are text within other quotes."""
    if ' "' not in text:
        return Syntax(delimiter)
    mark = re.escape(delimiter)
    unquoted = re.sub(rf'(?<![^{mark}\r\n])"[^"]*(?:""[^"]*)*"', "", text)
    padded = re.search(rf'{mark} +"[^"]*" *(?:{mark}|[\r\n]|$)', unquoted)
    return Syntax(delimiter, padded_quotes=bool(padded) and delimiter != " ")


class _Fit(NamedTuple):
    """How well a delimiter suits a text. The greater, the better."""

    has_names: bool
    splits: bool
    even: float  # the share of rows that have the usual width
    values: float  # the share of cells that are numbers
    width: int


def find_delimiter(text: str, fallback: str | None, names: set[str]) -> str:
    """`names` are those that the header must have, if they are known."""
    usual = dict.fromkeys(
        [*([fallback] if fallback != WHITESPACE and fallback else []), *_DELIMITERS]
    )
    fits = {delimiter: _fit(text, delimiter, names) for delimiter in usual}
    delimiter = max(fits, key=fits.__getitem__)
    best, spaced = fits[delimiter], _fit(text, WHITESPACE, names)
    is_tidy = best.splits and best.even == 1 and _LETTER_IN_FIRST_LINE.match(text)
    if best.has_names or not spaced.splits or (is_tidy and not spaced.has_names):
        return delimiter
    # Any text has spaces, so they must explain it better than all else.
    better = spaced.even >= best.even and spaced.values > best.values + 0.2
    return (
        WHITESPACE
        if spaced.has_names or better or (not best.splits and spaced.even > 0.5)
        else delimiter
    )


def _fit(text: str, delimiter: str, names: set[str]) -> _Fit:
    rows = without_comments(syntax_of(text[: 1 << 16], delimiter).rows(text, MOST_TITLE_ROWS)[0])
    header = next((row for row in rows if names and names.issubset(row)), None)
    width = len(header) if header else usual_width(rows)
    even = [row for row in rows if len(row) == width]
    cells = [cell for row in even[-10:] for cell in row[:1000] if cell]
    values = sum(map(is_value, cells)) / max(len(cells), 1)
    return _Fit(bool(header), width > 1, len(even) / max(len(rows), 1), values, width)


def find_decimal(
    columns: Iterable[Sequence[str]], delimiter: str, likely: Mark | None, origin: str
) -> Mark | None:
    """None if no number has a mark, so that either will do."""
    votes: Counter[str] = Counter()
    doubtful: set[str] = set()  # marks in columns that do not show how to read them
    for column in columns:
        own_votes, either_way = _evidence(column)
        votes += own_votes
        doubtful |= set() if own_votes else either_way
    if not votes and not doubtful:
        return None
    if votes:
        mark: Mark = "," if votes[","] > votes["."] else "."
        # Away from semicolons, "1,2" may well be a list, and must not decide for other columns.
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


def _evidence(column: Sequence[str]) -> tuple[Counter[str], set[str]]:
    """The cells' votes for a decimal mark, and the marks in those that can be read both ways."""
    votes: Counter[str] = Counter()
    either_way = set()
    for cell in {cell.strip(" \t$€£¥%") for cell in column}:
        if match := _EITHER_WAY.fullmatch(cell):
            either_way.add(match[1])
        elif match := _GROUPED.fullmatch(cell):
            votes["," if match[1] == "." else "."] += 1
        elif match := _DECIMAL_MARK.fullmatch(cell):
            votes[match[1]] += 1
    return votes, either_way
