"""Overrides as a user would type them."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress

from stepwell.errors import InputError
from stepwell.spec.overrides import Override, parse_overrides


def as_flags(overrides: Iterable[Override]) -> Iterator[str]:
    for override in overrides:
        yield from ("--set", _as_text(override))


def _as_text(override: Override) -> str:
    """Text needs no quotes if it is read back as it is."""
    key, value = override
    with suppress(InputError):
        if isinstance(value, str) and parse_overrides(f"{key}={value}") == [override]:
            return f"{key}={value}"
    return f"{key}={json.dumps(value, default=str, ensure_ascii=False)}"
