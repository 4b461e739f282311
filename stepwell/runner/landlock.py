"""Landlock, with which any process may give up rights of its own, even in a restricted pod."""

import ctypes
import os
import struct
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from stepwell.runner.mounts import call

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_GET_VERSION = _PATH_BENEATH = 1
_OLDEST_VERSION = 3  # that of Linux 6.2. Before it, a file can still be truncated
_NO_NEW_PRIVILEGES = 38
_WRITE = 1 << 1 | 1 << 14  # into a file, also by truncating it
_REMOVE = 1 << 4 | 1 << 5  # from a folder, also by renaming or replacing
_MOVE = 1 << 13


def is_available() -> bool:
    with suppress(OSError):
        if sys.platform == "linux":
            return _syscall(_CREATE_RULESET, 0, 0, _GET_VERSION) >= _OLDEST_VERSION
    return False


def forbid_writing(paths: Collection[str], but: Path) -> None:
    """To the files at these real paths and below them, for this process and its descendants."""
    ruleset = _syscall(_CREATE_RULESET, struct.pack("Q", _WRITE | _REMOVE | _MOVE), 8, 0)
    _allow(ruleset, Path("/"), _MOVE)  # it is forbidden unless it is allowed
    for path in (but, *_all_else(set(map(Path, paths)))):
        with suppress(OSError):  # what cannot be opened cannot be written to
            _allow(ruleset, path, _WRITE | _REMOVE if path.is_dir() else _WRITE)
    call("prctl", _NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    _syscall(_RESTRICT_SELF, ruleset, 0)


def _all_else(paths: set[Path]) -> Iterator[Path]:
    """A rule can only allow. So there is one for all that lies beside the way to these paths."""
    above = {folder for path in paths for folder in path.parents}
    for folder in above:
        with suppress(PermissionError):
            yield from (p for p in folder.iterdir() if p not in above and p not in paths)


def _allow(ruleset: int, path: Path, rights: int) -> None:
    opened = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    try:
        _syscall(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, opened), 0)
    finally:
        os.close(opened)


def _syscall(*arguments: int | bytes) -> int:
    return call("syscall", *(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
