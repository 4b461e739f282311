"""Putting names and numbers into messages."""

import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches


def printable(text: str) -> str:
    """Users' text must not move the cursor or change the colours."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], text)


def listing(names: Iterable[object], limit: int = 10) -> str:
    """Quote the first few names. Quoting also disarms control characters in users' text."""
    names = list(names)
    shown = ", ".join(repr(name) for name in names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"


def suggest(unknown: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest known name or, when none is near, lists them."""
    known = list(known)
    if near := nearest(unknown, known):
        return f"Did you mean {near!r}?"
    return f"Choose from {listing(known, 20)}." if known else "There are none yet."


def nearest(unknown: str, known: list[str]) -> str | None:
    by_folded = {name.casefold(): name for name in known}
    folded = unknown.strip().casefold()
    near = get_close_matches(folded, by_folded, n=1) or [
        name for name in by_folded if len(folded) > 2 and folded in name
    ]
    return by_folded[near[0]] if near else None


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def number(value: object, digits: int = 4) -> str:
    if not isinstance(value, float):
        return "undefined" if value is None else str(value)
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.{digits}g}"


def span(interval: tuple[float, float], digits: int = 3) -> str:
    return " to ".join(number(end, digits) for end in interval)


def percent(share: float) -> str:
    """A small gain is not rounded to nothing."""
    return "under 0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def parameter(value: object) -> str:
    """Spelt as in a spec."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str) and re.fullmatch(r"true|false|null|-?[\d.]+(e[-+]?\d+)?", value):
        return f'"{value}"'
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e12:
        return f"{value:,.1f}"  # 1 may be another choice
    return "null" if value is None else number(value, 3)


def settings(params: Mapping[str, object]) -> str:
    return " ".join(f"{name}={parameter(value)}" for name, value in params.items())


def scores(values: Mapping[str, float | None]) -> str:
    return ", ".join(f"{name} {number(value)}" for name, value in values.items())


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 3600 else f"{seconds / 3600:.1f} h"
