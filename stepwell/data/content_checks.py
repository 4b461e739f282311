"""The checks that open the source: a table's columns, arrays, archives and image folders."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from stepwell.data.archives import is_archive, is_junk, members
from stepwell.data.arrays.roles import infer_layout
from stepwell.data.arrays.source import require_format
from stepwell.data.images import tables
from stepwell.data.images.folders import label_images
from stepwell.data.images.pixels import ALL_SUFFIXES, is_image, list_images
from stepwell.data.reading.files import table_files
from stepwell.data.reading.names import position_of
from stepwell.data.reading.table import Table, hints_of, open_part, open_table
from stepwell.errors import InputError, renaming
from stepwell.spec import Data, Mistake
from stepwell.spec.globs import split_glob
from stepwell.spec.paths import is_url
from stepwell.storage import Access, open_store
from stepwell.text import listing, nearest

_FEW_IMAGES = 4  # a table may come with a logo or a plot
_CHECKED_FILES = 4
_NAME_TARGET = "name the column to predict, here or with --target."
_ONE_FILE = "Arrays, and a table of image paths, are read from one file. Name it."


def check_image_folder(data: Data) -> None:
    if data.in_arrays:
        raise InputError(_ONE_FILE)
    if not data.in_class_folders:
        keys = " and ".join(f"data.{key}" for key in ("target", "images") if getattr(data, key))
        raise InputError(f"{data.source} is a folder. Name a table's file, or drop {keys}.")
    if not is_url(data.source):
        label_images(list_images(Path(data.source)))


def file_mistakes(data: Data) -> Iterator[Mistake]:
    if split_glob(data.source)[1] and (data.in_arrays or tables.is_image_table(data)):
        raise InputError(_ONE_FILE)
    if data.in_arrays:
        yield from _array_mistakes(data)
    elif is_image_archive(data):
        if data.holds == "table":
            remedy = "set it to images for the archive's pictures. For its table alone, unpack it."
            yield Mistake(("data", "format"), remedy, mend="images")
    elif data.format == "images" and data.in_class_folders:
        raise InputError(
            f"{data.source} is a file. Name the folder that holds the class folders or, if it is "
            "a table of image paths, its labels in data.target."
        )
    elif not is_url(data.source):
        yield from table_mistakes(data, _open_some_files(data))
    elif data.target is None:
        yield Mistake(("data", "target"), _NAME_TARGET)
    elif data.holds == "images":
        images = tables.RemoteImages(data.source, data.image_folder, data.endpoint)
        if not images.entries():
            raise InputError(f"data.image_folder: there are no pictures below {images.url}.")


def _open_some_files(data: Data) -> Table:
    """Opening a file may mean reading it whole, so preprocess compares the others."""
    files, hints = table_files(data.source), hints_of(data)
    largest = max(files.tables, key=lambda file: file.stat().st_size)
    some = sorted({*files.tables[:_CHECKED_FILES], largest})
    opened = {file: open_part(file, hints) for file in some}
    return Table(Path(data.source), hints, (files, opened))


def table_mistakes(data: Data, table: Table) -> Iterator[Mistake]:
    yield from list(_unknown_columns(data, table)) or _path_mistakes(table, data)


def _array_mistakes(data: Data) -> Iterator[Mistake]:
    if is_url(data.source):
        if data.format is None:  # the model depends on it
            origin = open_store(data.source, Access.to_source(data.endpoint))
            with origin.fetched("") as copy, renaming(copy, data.source):
                yield from _array_mistakes(data.model_copy(update={"source": str(copy)}))
        return
    layout = infer_layout(data)
    if data.format is None and layout.holds != data.holds:
        message = f"set it to {layout.holds}, which is what the arrays are."
        yield Mistake(("data", "format"), message, mend=layout.holds)
    else:
        require_format(layout, data)


def is_image_archive(data: Data) -> bool:
    """Whether the source is an archive that is meant for its images, and not just its table."""
    if not is_archive(data.source):
        return False
    if is_url(data.source) or data.format == "table":
        return data.holds == "images"
    visible = (m.parts for m in members(Path(data.source)) if not any(map(is_junk, m.parts)))
    found = (parts for parts in visible if is_image(parts[-1], ALL_SUFFIXES))
    count = len(list(islice(found, _FEW_IMAGES + 1)))
    declared = data.format == "images" and data.in_class_folders
    return count > (_FEW_IMAGES if data.holds == "table" else 0) or declared


def _path_mistakes(table: Table, data: Data) -> Iterator[Mistake]:
    if data.holds == "images":
        tables.locate_images(data)
    elif not data.format and (column := tables.sole_image_input(table, data)):
        message = f"set it to {column!r}, the column that names pictures."
        yield Mistake(("data", "images"), message, mend=column)


def _unknown_columns(data: Data, table: Table) -> Iterator[Mistake]:
    if data.target is None:
        hint = _describe_columns(table, data)
        yield Mistake(("data", "target"), f"{_NAME_TARGET} {hint}")
    named: list[tuple[tuple[str | int, ...], str]] = [(("target",), name) for name in data.targets]
    named += data.roles.items()
    named += [(("images",), data.images)] if data.images else []
    named += [(("drop", index), name) for index, name in enumerate(data.drop)]
    named += [(("match_case", index), name) for index, name in enumerate(data.match_case)]
    named += [(("types", name), name) for name in data.types]
    for path, name in named:
        if name not in table.columns:
            hint = _suggest_column(name, table) or _describe_columns(table, data)
            parts = [part.strip() for part in name.strip("[]").split(",")]
            if path == ("target",) and len(parts) > 1 and set(parts) <= set(table.columns):
                hint = (
                    f"For several, repeat --target, or set data.target to [{listing(parts, 99)}]."
                )
            elif path == ("target",) and (delimiter := _delimiter_with(name, table, data)):
                hint = f"It has one if you set data.delimiter to {delimiter!r}."
            yield Mistake(("data", *path), f"{table.path.name} has no column {name!r}. {hint}")


def _delimiter_with(name: str, table: Table, data: Data) -> str | None:
    """A delimiter with which a text file's header has this name, and its first rows fit."""
    if table.dialect.delimiter and not table.dialect.sheet and table.path.is_file():
        for delimiter in ",;\t|:~^":
            with suppress(InputError):
                other = open_table(data.model_copy(update={"delimiter": delimiter}))
                if name in other.columns and not other.dialect.columns and next(other.chunks()):
                    return delimiter
    return None


def _suggest_column(name: str, table: Table) -> str | None:
    columns = table.columns
    if (index := position_of(name, len(columns))) is not None:
        return f"Did you mean {columns[index]!r}?"
    if name.isdecimal() and 0 < int(name) < len(columns):
        from_1, from_0 = columns[int(name) - 1 : int(name) + 1]
        return f"Did you mean {from_1!r} or, counting from 0, {from_0!r}?"
    near = nearest(name, columns)
    return near and f"Did you mean {near!r}?"


def _describe_columns(table: Table, data: Data) -> str:
    if isinstance(data.header, list):
        choice = f"data.header has {listing(table.columns, 30)}."
    elif table.dialect.columns:
        choice = (
            f"It has no header, so its columns are {listing(table.columns, 30)}, and the target "
            "may be 'first' or 'last'. If it has one, set data.header to true, or to its row."
        )
    else:
        choice = f"Its header has {listing(table.columns, 30)}."
    if table.other_sheets:
        others = listing(table.other_sheets)
        return f"{choice} That is sheet {table.dialect.sheet!r}. data.sheet may name {others}."
    return choice
