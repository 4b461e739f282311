"""Finding the files that a table's cells name.

Cells are as the table's author had them: with Windows's separators, without a suffix, relative
to a folder beside the table, or below a path on another machine.
"""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice, product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stepwell.data.archives import is_litter
from stepwell.data.images.pixels import ALL_SUFFIXES, SUFFIXES, UNSUPPORTED_SUFFIXES
from stepwell.data.reading.table import Chunk
from stepwell.errors import InputError
from stepwell.text import listing

_TRIED = 12
_MOST_FOLDERS = 30
_ENDINGS = (*SUFFIXES, ".JPG", ".JPEG", ".PNG", *UNSUPPORTED_SUFFIXES, "")
_PICTURE_COLUMN = re.compile(r"image|img|file|path|photo|pic|id$", re.IGNORECASE)
_NAME_FOLDER = "Name their folder, unpacked, in data.image_folder."


class Located(NamedTuple):
    folder: Path
    names: list[str]  # one for each cell, whether or not there is such a file


def paths_in(chunk: Chunk, column: str) -> list[str]:
    cells = chunk[column]
    written = cells.raw if pa.types.is_string(cells.raw.type) else cells.text
    return [(cell or "").strip().replace("\\", "/") for cell in written.to_pylist()]


def picture_columns(chunk: Chunk, columns: Sequence[str], table: Path) -> list[str]:
    """Those whose cells end like pictures' names or, failing that, name pictures near `table`."""
    some = chunk.take(np.arange(0, len(chunk), len(chunk) // _TRIED + 1))
    texts = (name for name in columns if not pa.types.is_primitive(some.table[name].type))
    if named := [name for name in texts if _mostly_pictures(_spread(paths_in(some, name)))]:
        return named
    likely = [name for name in columns if len(columns) == 1 or _PICTURE_COLUMN.search(name)]
    cells = {name: _spread(paths_in(some, name))[:3] for name in likely[:5]}
    folders = _folders(table.parent, depth=1) if likely else []
    return [
        name
        for name, tried in cells.items()
        if any(_hits(folder, tried, _ENDINGS[:-1]) > len(tried) / 2 for folder in folders)
    ]


def _mostly_pictures(cells: list[str]) -> bool:
    return sum(cell.lower().endswith(ALL_SUFFIXES) for cell in cells) > len(cells) / 2


def locate(
    cells: list[str], table: Path, given: str | None = None, cure: str = _NAME_FOLDER
) -> Located:
    """`given` is the folder that the user named, from the table's."""
    start = Path(os.path.normpath(table.parent / (given or "")))
    if not start.is_dir():
        raise InputError(f"data.image_folder: {start} is no folder. Name it from the table's own.")
    some = _spread(cells)
    shared = os.path.commonprefix([cell for cell in cells if cell])  # noqa: RUF071
    cuts = [0, *(at + 1 for at, letter in enumerate(shared) if letter == "/")]
    most, best = 0, []
    for folders, cut in product(([start], _folders(start, depth=2)[1:]), cuts):
        hits = {folder: _hits(folder, [cell[cut:] for cell in some]) for folder in folders}
        if (top := max(hits.values(), default=0)) > most:
            most, best = top, [(folder, cut) for folder in hits if hits[folder] == top]
        if most > len(some) / 2:
            break
    if not best:
        raise InputError(
            f"The pictures that {table.name} names, such as {listing(some[:1])}, are not in or "
            f"below {start}. {cure}"
        )
    folder, cut = _meant(best, table, start, cure)
    return Located(folder, [_file(folder, cell[cut:]) or cell[cut:] or "(blank)" for cell in cells])


def _meant(found: list[tuple[Path, int]], table: Path, start: Path, cure: str) -> tuple[Path, int]:
    """train/ and test/ may both have a 1.jpg. Then train.csv means the first."""
    words = set(re.findall(r"[a-z]+", table.name.partition(".")[0].lower()))
    names = [folder.relative_to(start).as_posix() for folder, _ in found]
    alike = [words & set(re.findall(r"[a-z]+", name.lower())) - {"images"} for name in names]
    meant = [each for each, shares in zip(found, alike, strict=True) if shares] or found
    if len(meant) > 1:
        raise InputError(
            f"The pictures that {table.name} names are in several folders: {listing(names)}. {cure}"
        )
    return meant[0]


def _spread(cells: list[str]) -> list[str]:
    filled = list(dict.fromkeys(filter(None, cells)))
    return filled[:: len(filled) // _TRIED + 1]


def _folders(start: Path, depth: int) -> list[Path]:
    """This one, and those a few levels below."""
    found = level = [start]
    for _ in range(depth):
        level = list(islice((each for one in level for each in _children(one)), _MOST_FOLDERS))
        found = found + level
    return found


def _children(folder: Path) -> Iterator[Path]:
    with suppress(OSError), os.scandir(folder) as entries:
        yield from sorted(Path(e) for e in entries if e.is_dir() and not is_litter(e.name))


def _hits(folder: Path, cells: list[str], endings: Sequence[str] = _ENDINGS) -> int:
    return sum(_file(folder, cell, endings) is not None for cell in cells)


def _file(folder: Path, cell: str, endings: Sequence[str] = _ENDINGS) -> str | None:
    endings = ("",) if cell.lower().endswith(SUFFIXES) else endings
    # macOS takes accents apart in the names of files.
    forms = () if cell.isascii() else (unicodedata.normalize(f, cell) for f in ("NFC", "NFD"))
    names = (form + ending for form in (cell, *forms) for ending in endings)
    return next((name for name in names if os.path.isfile(os.path.join(folder, name))), None)  # noqa: PTH113, PTH118
