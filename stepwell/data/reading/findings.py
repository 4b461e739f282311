"""What reading a table left out or assumed."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from stepwell.charsets import WESTERN
from stepwell.data.reading.names import UNNAMED
from stepwell.data.reading.parts import Hints, Part
from stepwell.storage.records.base import Finding, note, warning
from stepwell.storage.records.dataset import counting
from stepwell.text import counted, listing

_ROW_FINDINGS = {
    "title-rows": (note, "Left out {} of titles, units or column numbers above the data."),
    "empty-rows": (note, "Left out {} with no cell filled."),
    "comment-rows": (note, "Left out {} of comments."),
    "subtotal-rows": (note, "Left out {} of subtotals."),
    "possible-totals": (warning, "Kept {} named Total among the data. Delete any that is a sum."),
    "repeated-headers": (note, "Left out {} in which the header or a title is repeated."),
    "footer-rows": (warning, "Left out {} of totals or notes below the data."),
    "full-stops": (note, "Took the full stop off the end of {}, since other files have none."),
}


def row_findings(counts: Counter[str]) -> Iterator[Finding]:
    for code, (level, message) in _ROW_FINDINGS.items():
        if count := counts[code]:
            yield counting(count, level(code, message.format(counted(count, "row"))))


def file_findings(read: Sequence[str], left_out: Sequence[str]) -> Iterator[Finding]:
    if len(read) > 1:
        message = f"Read {len(read):,} files as one table: {listing(read, 5)}."
        yield counting(len(read), note("files-joined", message))
    if left_out:
        message = f"Left out files that are empty or no tables: {listing(left_out, 5)}."
        yield counting(len(left_out), note("files-ignored", message))


def sheet_findings(parts: Sequence[Part], remedy: str) -> Iterator[Finding]:
    if others := [name for part in parts for name in part.other_sheets]:
        read = listing(dict.fromkeys(part.dialect.sheet for part in parts if part.other_sheets), 3)
        message = f"Read sheet {read}, and not {listing(dict.fromkeys(others), 5)}.{remedy}"
        yield counting(len(others), note("sheets-ignored", message))


def code_page_findings(parts: Sequence[Part], hints: Hints) -> Iterator[Finding]:
    if hints.has_spec and not hints.declared.encoding:
        texts = (part.content for part in parts if part.schema is None)
        if files := [Path(each.name).name for each in texts if each.encoding == WESTERN]:
            yield note(
                "code-page",
                f"Read {listing(files, 3)} as {WESTERN}, which Excel writes for Western languages. "
                "For others, set data.encoding: cp1250 for Central European ones, cp1251 for "
                "Cyrillic, cp932 for Japanese or gbk for Chinese.",
            )


def no_header(columns: Sequence[str]) -> Finding:
    named = [name for name in columns if not name.startswith(UNNAMED)]
    return note(
        "no-header",
        f"There is no header, so the {len(named):,} columns are called {named[0]!r} to "
        f"{named[-1]!r}. If the first row does hold names, set data.header to true.",
    )
