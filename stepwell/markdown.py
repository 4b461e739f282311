"""Writing Markdown in which users' text stays text."""

import re
from collections.abc import Iterable, Sequence

from stepwell.text import printable

MAX_ROWS = 50


def escape(text: object) -> str:
    one_line = printable(" ".join(str(text).split()))
    return re.sub(r"[\\`*_\[\]<>|~#&!=]|:(?=\S)|(?<=www)\.|@", r"\\\g<0>", one_line)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], most: int = MAX_ROWS) -> str:
    rows = list(rows)
    lines = [[escape(cell) or " " for cell in row] for row in (headings, *rows[:most])]
    lines.insert(1, ["---"] * len(headings))
    rest = f"\n\nAnd {len(rows) - most:,} more." if len(rows) > most else ""
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + rest


def page(parts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, parts)) + "\n"
