"""`find -type f` passes over links, and a script would then train on a part of its data."""

import os
import re
from fnmatch import fnmatch
from itertools import takewhile
from pathlib import Path

_FIND = re.compile(r"\bfind +(?!-)(\S+)((?:[^|;&\n]*?) -type f\b[^|;&\n]*)")
_IS_HARMLESS = re.compile(r" -(follow|delete|x?type (f,)?l)\b")
_DATA_DIR = re.compile(r"(\$DATA_DIR|\$?\{DATA_DIR\})(/|$)")
_SETS_DATA_DIR = re.compile(r"\bDATA_DIR=(?!\S*DATA_DIR)")
_NAME = re.compile(r"""(?<!!)(?<!-not) -i?name +\\?["']?([^\s"'\\)]+)""")


def find_that_misses(code: str, work: Path, data: Path, usual_place: str | None) -> str | None:
    """The first such call in this shell code. `usual_place` is the project's link to the data."""
    for found in _FIND.finditer(code):
        start, tests = re.sub(r"""["'\\]""", "", found[1]).removeprefix("./"), found[2]
        if _IS_HARMLESS.search(tests):
            continue
        if given := _DATA_DIR.match(start):
            is_ours = not _SETS_DATA_DIR.search(code)
            misses = is_ours and _has_link(data, start[given.end() :], tests)
        else:
            is_inside = start.startswith(f"{usual_place}/") and _has_link(work, start, tests)
            misses = bool(usual_place) and (start == usual_place or is_inside)
        if misses:
            return found[0].partition(" -type f")[0] + " -type f"
    return None


def _has_link(top: Path, below: str, tests: str) -> bool:
    """With a name that it looks for. A variable or a wildcard in `below` may be any folder."""
    folder = top.joinpath(*takewhile(re.compile(r"[^$*?{\[]*").fullmatch, below.split("/")))
    patterns = [re.sub(r"\$\w+|\$?\{.*\}", "*", each) for each in _NAME.findall(tests)] or ["*"]
    return any(
        Path(above, name).is_symlink()
        for above, _, names in os.walk(folder)
        for name in names
        if any(fnmatch(name.lower(), pattern.lower()) for pattern in patterns)
    )
