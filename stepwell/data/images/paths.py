"""Finding the image files that a table's cells name.

A path may use Windows's separators, lack its suffix, be relative to a folder beside the table, or
start with a folder of another machine.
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

from stepwell.data.archives import is_junk
from stepwell.data.images.pixels import ALL_SUFFIXES, SUFFIXES, UNSUPPORTED_SUFFIXES
from stepwell.data.reading.chunks import Chunk
from stepwell.data.splitting import SPLIT_NAMES, TRAIN, VALIDATION
from stepwell.errors import InputError
from stepwell.text import listing

_SAMPLE_CELLS = 12
_MAX_FOLDERS = 30
_ENDINGS = (*SUFFIXES, ".JPG", ".JPEG", ".PNG", *UNSUPPORTED_SUFFIXES, "")
_IMAGE_COLUMN = re.compile(r"image|img|file|path|photo|pic|id$", re.IGNORECASE)
_NAME_FOLDER = (
    "Set data.image_folder to the path from the table to their folder, unpacked, or put that "
    "path before each name."
)


class Located(NamedTuple):
    folder: Path
    names: list[str]  # one for each cell, whether or not there is such a file


def split_in_name(name: str) -> int | None:
    """The split in a name such as Train, seg_train or train2017."""
    words = re.findall(r"[a-z]+", name.lower())
    return next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), None)


def path_cells(chunk: Chunk, column: str) -> list[str]:
    cells = chunk[column]
    written = cells.raw if pa.types.is_string(cells.raw.type) else cells.text
    return [(cell or "").strip().replace("\\", "/") for cell in written.to_pylist()]


def image_columns(chunk: Chunk, columns: Sequence[str], table: Path) -> list[str]:
    """The columns whose cells end in image suffixes or, failing that, name images near `table`."""
    sample = chunk.take(np.arange(0, len(chunk), len(chunk) // _SAMPLE_CELLS + 1))
    texts = (name for name in columns if not pa.types.is_primitive(sample.table[name].type))
    if named := [name for name in texts if _mostly_images(_sample(path_cells(sample, name)))]:
        return named
    likely = [name for name in columns if len(columns) == 1 or _IMAGE_COLUMN.search(name)]
    cells = {name: _sample(path_cells(sample, name))[:3] for name in likely[:5]}
    folders = _folders(table.parent, depth=1) if likely else []
    return [
        name
        for name, tried in cells.items()
        if any(_count_files(folder, tried, _ENDINGS[:-1]) > len(tried) / 2 for folder in folders)
    ]


def _mostly_images(cells: list[str]) -> bool:
    return sum(cell.lower().endswith(ALL_SUFFIXES) for cell in cells) > len(cells) / 2


def locate(
    cells: list[str], table: Path, image_folder: str | None = None, remedy: str = _NAME_FOLDER
) -> Located:
    """Find the folder and file names. `image_folder` is relative to the table's folder."""
    start = Path(os.path.normpath(table.parent / (image_folder or "")))
    if not start.is_dir():
        raise InputError(f"data.image_folder: {start} is no folder. Give its path from the table.")
    if not any(cells):
        raise InputError(f"The paths in {table.name} are all blank. Fill them in.")
    folders, cut = _matching_folders(cells, start)
    if not folders:
        raise InputError(
            f"The pictures that {table.name} names, such as {listing(_sample(cells)[:1])}, are not "
            f"in or below {start}. {remedy}"
        )
    prefix_folder = max(cells)[:cut].rstrip("/").rpartition("/")[2]
    split = split_in_name(table.name if split_in_name(prefix_folder) is None else prefix_folder)
    names = [folder.relative_to(start).as_posix() for folder in folders]
    if len(meant := _folders_for_split(names, split)) != 1:
        where = "in several folders" if meant else "only in a folder of another split"
        raise InputError(
            f"The pictures that {table.name} names are {where}: {listing(names)}. {remedy}"
        )
    folder = start / meant[0]
    files = [_find_file(folder, cell[cut:]) or cell[cut:] or "(blank)" for cell in cells]
    return Located(folder, files)


def with_suffix_found(path: Path) -> Path:
    """The picture that a path without its suffix means, if there is no such file itself."""
    name = None if os.path.exists(path) else _find_file(path.parent, path.name)  # noqa: PTH110
    return path.with_name(name) if name else path


def _matching_folders(cells: list[str], start: Path) -> tuple[list[Path], int]:
    """The folders that have most of the files, and the length of the prefix to cut from paths.

    Close runners-up are returned too. Otherwise one missing file could silently switch the choice
    to another folder with the same file names.
    """
    sample = _sample(cells)
    shared = os.path.commonprefix([cell for cell in cells if cell])  # noqa: RUF071
    cuts = [0, *(at + 1 for at, letter in enumerate(shared) if letter == "/")]
    max_hits, best = 0, (list[Path](), 0)
    for folders, cut in product(([start], _folders(start, depth=2)[1:]), cuts):
        hits = {folder: _count_files(folder, [cell[cut:] for cell in sample]) for folder in folders}
        if (top := max(hits.values(), default=0)) > max_hits:
            max_hits, best = top, ([folder for folder in hits if hits[folder] > top / 2], cut)
        if max_hits > len(sample) / 2:
            break
    return best


def _folders_for_split(folders: list[str], split: int | None) -> list[str]:
    """train/ and test/ may both have a 1.jpg. Then train.csv means the first."""
    if split is None:
        return folders
    plausible = (None, TRAIN) if split == VALIDATION else (None,)
    own = [name for name in folders if split_in_name(name) == split]
    return own or [name for name in folders if split_in_name(name) in plausible]


def _sample(cells: list[str]) -> list[str]:
    filled = list(dict.fromkeys(filter(None, cells)))
    return filled[:: len(filled) // _SAMPLE_CELLS + 1]


def _folders(start: Path, depth: int) -> list[Path]:
    """`start` and some of the folders up to `depth` levels below it."""
    found = level = [start]
    for _ in range(depth):
        level = list(islice((each for one in level for each in _children(one)), _MAX_FOLDERS))
        found = found + level
    return found


def _children(folder: Path) -> Iterator[Path]:
    with suppress(OSError), os.scandir(folder) as entries:
        yield from sorted(Path(e) for e in entries if e.is_dir() and not is_junk(e.name))


def _count_files(folder: Path, cells: list[str], endings: Sequence[str] = _ENDINGS) -> int:
    return sum(_find_file(folder, cell, endings) is not None for cell in cells)


def _find_file(folder: Path, cell: str, endings: Sequence[str] = _ENDINGS) -> str | None:
    if cell.lower().endswith(SUFFIXES):  # Windows finds 1.JPG as 1.jpg
        cell, dot, suffix = cell.rpartition(".")
        endings = [dot + each for each in (suffix, suffix.swapcase())]
    # macOS takes accents apart in the names of files.
    forms = () if cell.isascii() else (unicodedata.normalize(f, cell) for f in ("NFC", "NFD"))
    names = (form + ending for form in (cell, *forms) for ending in endings)
    return next((name for name in names if os.path.isfile(os.path.join(folder, name))), None)  # noqa: PTH113, PTH118
