"""Telling the user what reading a table left out or assumed."""

from collections import Counter
from collections.abc import Iterator, Sequence

from stepwell.data.reading.names import NAMELESS
from stepwell.data.reading.parts import Part
from stepwell.storage.records.base import Finding, note, warning
from stepwell.storage.records.dataset import counting
from stepwell.text import counted, listing

_ROWS = {
    "title-rows": (note, "Left out {} of titles or units above the data."),
    "empty-rows": (note, "Left out {} with no cell filled."),
    "comment-rows": (note, "Left out {} of comments."),
    "possible-totals": (warning, "Kept {} named Total among the data. Delete any that is a sum."),
    "repeated-headers": (note, "Left out {} in which the header or a title is repeated."),
    "footer-rows": (warning, "Left out {} of totals or notes below the data."),
    "full-stops": (note, "Took the full stop off the end of {}, since other files have none."),
}


def about_rows(counts: Counter[str]) -> Iterator[Finding]:
    for code, (level, message) in _ROWS.items():
        if count := counts[code]:
            yield counting(count, level(code, message.format(counted(count, "row"))))


def about_files(read: Sequence[str], left_out: Sequence[str]) -> Iterator[Finding]:
    if len(read) > 1:
        message = f"Read {len(read):,} files as one table: {listing(read, 5)}."
        yield counting(len(read), note("files-joined", message))
    if left_out:
        message = f"Left out files that are empty or no tables: {listing(left_out, 5)}."
        yield counting(len(left_out), note("files-ignored", message))


def about_sheets(parts: Sequence[Part], cure: str) -> Iterator[Finding]:
    if others := [name for part in parts for name in part.other_sheets]:
        read = listing(dict.fromkeys(part.dialect.sheet for part in parts if part.other_sheets), 3)
        message = f"Read sheet {read}, and not {listing(dict.fromkeys(others), 5)}.{cure}"
        yield counting(len(others), note("sheets-ignored", message))


def no_header(columns: Sequence[str]) -> Finding:
    named = [name for name in columns if not name.startswith(NAMELESS)]
    return note(
        "no-header",
        f"There is no header, so the {len(named):,} columns are called {named[0]!r} to "
        f"{named[-1]!r}. If the first row does hold names, set data.header to true.",
    )
