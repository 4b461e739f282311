"""What commands print, and the exit status with which they end."""

import json
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from rich.console import Console, RenderableType

from stepwell.errors import DataWarning, exit_on_error
from stepwell.text import printable


def say(lines: Iterable[str]) -> None:
    """Unwrapped, so that a command in them can be pasted."""
    for line in lines:
        print(printable(line))


def console() -> Console:
    """A pipe has no width, so nothing in it is folded."""
    return Console(width=None if sys.stdout.isatty() else 10_000)


def show(*views: RenderableType) -> None:
    from stepwell.reporting.views import lines_of

    for line in lines_of(console(), *views):
        print(line)


def show_json(value: object) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def remark(message: str) -> None:
    print(printable(message), file=sys.stderr)


@contextmanager
def plain_errors() -> Iterator[None]:
    """Errors and warnings become one line each."""
    with exit_on_error(), warnings.catch_warnings():
        warnings.simplefilter("always", DataWarning)
        warnings.showwarning = lambda message, *_, **__: remark(f"Warning: {message}")
        yield
