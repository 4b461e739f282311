"""Sources such as sales/*.csv. A file that has the very name always comes first."""

import glob
import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from stepwell.spec.paths import is_url

_WILDCARD = re.compile(r"[*?]|\[.+\]")


def split_glob(location: str | os.PathLike[str]) -> tuple[str, str]:
    """The folder above the first wildcard, and the pattern below it, which is "" if none is."""
    location = str(location)
    parts = location.rstrip("/").split("/")
    for depth, part in enumerate(parts):
        here = "/".join(parts[: depth + 1])
        if _WILDCARD.search(part) and (is_url(location) or not os.path.lexists(here)):
            above = "/".join(parts[:depth]) or ("/" if depth else ".")
            return above, "/".join(parts[depth:])
    return location, ""


def matching(location: str | os.PathLike[str]) -> list[Path]:
    """The files and folders on this machine that a source names. Hidden ones do not match."""
    folder, pattern = split_glob(location)
    if not pattern:
        return [Path(folder)] if Path(folder).exists() else []
    found = glob.glob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207
    return sorted(Path(folder, name) for name in found)


def key_matches(key: str, pattern: str) -> bool:
    """As `matching` has it, for an object: whether the pattern names it or a folder above it."""
    return _matches(key.split("/"), pattern.split("/"))


def _matches(names: Sequence[str], patterns: Sequence[str]) -> bool:
    if not names or not patterns:
        return not patterns
    name, pattern = names[0], patterns[0]
    visible = not name.startswith(".") or pattern.startswith(".")
    if pattern == "**":
        return _matches(names, patterns[1:]) or (visible and _matches(names[1:], patterns))
    # A folder above the pattern may have brackets in its name.
    fits = name == pattern or fnmatchcase(name, pattern)
    return visible and fits and _matches(names[1:], patterns[1:])
