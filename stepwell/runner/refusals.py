"""Reading from a program's last error whether a write was refused, and where."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

_QUOTES = "['\"`\u2018\u2019]"
_READ_ONLY = re.compile(r"Read-only file system|readonly database", re.IGNORECASE)
# For a file that is a mount itself, and for a move across a mount's edge.
_AT_A_MOUNT = re.compile(r"resource busy|cross-device", re.IGNORECASE)
# An overlay gives the last for another owner's file.
_DENIED = re.compile(r"Permission denied|not permitted|Value too large", re.IGNORECASE)


class Refusal:
    def __init__(self, error: str, working_folder: Path) -> None:
        self.is_by_mount = bool(_READ_ONLY.search(error) or _AT_A_MOUNT.search(error))
        self._names_no_path = "/" not in error and bool(_READ_ONLY.search(error))
        self._paths: list[Path] = []
        if self.is_by_mount or _DENIED.search(error):
            words = {*re.split(_QUOTES, error), *error.split(": "), *error.split()}
            named = (working_folder / word for word in words if "\0" not in word)
            self._paths = [Path(os.path.realpath(path)) for path in named]

    def is_in(self, places: Iterable[str | Path]) -> bool:
        """SQLite, for one, does not say which file is read-only. Then it may be any of them."""
        return any(
            self._names_no_path or any(path.is_relative_to(place) for path in self._paths)
            for place in places
        )

    def is_above(self, places: Iterable[str]) -> bool:
        """Landlock lets a file be made in a folder above them, and then refuses to open it."""
        above = {folder for place in places for folder in Path(place).parents}
        new = (path for path in self._paths if os.path.isfile(path) and not path.stat().st_size)  # noqa: PTH113
        return any(not above.isdisjoint(path.parents) for path in new)
