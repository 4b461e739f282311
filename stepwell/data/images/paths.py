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
from stepwell.data.splitting import SPELLINGS, TRAIN, VALIDATION
from stepwell.errors import InputError
from stepwell.text import listing

_TRIED = 12
_MOST_FOLDERS = 30
_ENDINGS = (*SUFFIXES, ".JPG", ".JPEG", ".PNG", *UNSUPPORTED_SUFFIXES, "")
_PICTURE_COLUMN = re.compile(r"image|img|file|path|photo|pic|id$", re.IGNORECASE)
_NAME_FOLDER = (
    "Name their folder, unpacked, in data.image_folder or, if they are spread over several, "
    "put the folder before each path."
)


class Located(NamedTuple):
    folder: Path
    names: list[str]  # one for each cell, whether or not there is such a file


def split_named(name: str) -> int | None:
    """Such as Train, seg_train or train2017."""
    words = re.findall(r"[a-z]+", name.lower())
    return next((SPELLINGS[word] for word in words if word in SPELLINGS), None)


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
    if not any(cells):
        raise InputError(f"The paths in {table.name} are all blank. Fill them in.")
    folders, cut = _holding(cells, start)
    if not folders:
        raise InputError(
            f"The pictures that {table.name} names, such as {listing(_spread(cells)[:1])}, are not "
            f"in or below {start}. {cure}"
        )
    foreign = max(cells)[:cut].rstrip("/").rpartition("/")[2]
    split = split_named(table.name if split_named(foreign) is None else foreign)
    names = [folder.relative_to(start).as_posix() for folder in folders]
    if len(meant := _meant(names, split)) != 1:
        where = "in several folders" if meant else "only in a folder of another split"
        raise InputError(
            f"The pictures that {table.name} names are {where}: {listing(names)}. {cure}"
        )
    folder = start / meant[0]
    return Located(folder, [_file(folder, cell[cut:]) or cell[cut:] or "(blank)" for cell in cells])


def _holding(cells: list[str], start: Path) -> tuple[list[Path], int]:
    """The folders with most of the files, and how much of each cell's start is another machine's.

    Never just the fullest: one lost file would turn the choice to its namesakes in another folder.
    """
    some = _spread(cells)
    shared = os.path.commonprefix([cell for cell in cells if cell])  # noqa: RUF071
    cuts = [0, *(at + 1 for at, letter in enumerate(shared) if letter == "/")]
    most, best = 0, (list[Path](), 0)
    for folders, cut in product(([start], _folders(start, depth=2)[1:]), cuts):
        hits = {folder: _hits(folder, [cell[cut:] for cell in some]) for folder in folders}
        if (top := max(hits.values(), default=0)) > most:
            most, best = top, ([folder for folder in hits if hits[folder] > top / 2], cut)
        if most > len(some) / 2:
            break
    return best


def _meant(folders: list[str], split: int | None) -> list[str]:
    """train/ and test/ may both have a 1.jpg. Then train.csv means the first."""
    if split is None:
        return folders
    plausible = (None, TRAIN) if split == VALIDATION else (None,)
    own = [name for name in folders if split_named(name) == split]
    return own or [name for name in folders if split_named(name) in plausible]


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
    if cell.lower().endswith(SUFFIXES):  # Windows finds 1.JPG as 1.jpg
        cell, dot, suffix = cell.rpartition(".")
        endings = [dot + each for each in (suffix, suffix.swapcase())]
    # macOS takes accents apart in the names of files.
    forms = () if cell.isascii() else (unicodedata.normalize(f, cell) for f in ("NFC", "NFD"))
    names = (form + ending for form in (cell, *forms) for ending in endings)
    return next((name for name in names if os.path.isfile(os.path.join(folder, name))), None)  # noqa: PTH113, PTH118
