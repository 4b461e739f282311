"""Paths as users type them."""

import os
from pathlib import Path

from stepwell.errors import InputError
from stepwell.text import nearest


def user_path(location: str | os.PathLike[str]) -> Path:
    # Path.expanduser raises on a name such as ~$book.csv.
    return Path(os.path.expanduser(location))  # noqa: PTH111


def existing_path(location: str | os.PathLike[str]) -> Path:
    path = user_path(location)
    if not path.exists():
        near = nearest(path.name, [sibling.name for sibling in path.parent.glob("*")])
        hint = f"Did you mean {near!r}?" if near else "Check the path."
        raise InputError(f"There is no file or folder {str(path)!r}. {hint}")
    return path
