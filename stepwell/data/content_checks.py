"""The checks that open the source: a table's columns, arrays, archives and image folders."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from stepwell.data.archives import is_archive, is_junk, members
from stepwell.data.arrays.roles import infer_layout
from stepwell.data.arrays.source import require_format
from stepwell.data.images import tables
from stepwell.data.images.folders import label_images
from stepwell.data.images.pixels import ALL_SUFFIXES, is_image, list_images
from stepwell.data.reading.names import position_of
from stepwell.data.reading.table import Table, open_table
from stepwell.errors import InputError, renaming
from stepwell.spec import Data, Mistake
from stepwell.spec.globs import split_glob
from stepwell.spec.paths import is_url
from stepwell.storage import Access, open_store
from stepwell.text import listing, nearest

_FEW_IMAGES = 4  # a table may come with a logo or a plot


def check_image_folder(data: Data) -> None:
    if not data.in_class_folders:
        raise InputError(f"{data.source} is a folder. Name a table's file, or drop the target.")
    if not is_url(data.source):
        label_images(list_images(Path(data.source)))


def file_mistakes(data: Data) -> Iterator[Mistake]:
    if split_glob(data.source)[1] and (data.in_arrays or tables.is_image_table(data)):
        raise InputError("Arrays, and a table of image paths, are read from one file. Name it.")
    if data.in_arrays:
        yield from _array_mistakes(data)
    elif is_archive(data.source) and _is_image_archive(data):
        if data.holds == "table":
            remedy = "set it to images for the archive's pictures, or to table for its table alone."
            yield Mistake(("data", "format"), remedy, mend="images")
    elif data.format == "images" and data.in_class_folders:
        raise InputError(
            f"{data.source} is a file. Name the folder that holds the class folders or, if it is "
            "a table of image paths, its labels in data.target."
        )
    elif not is_url(data.source):
        table = open_table(data)
        yield from list(_unknown_columns(data, table)) or _path_mistakes(table, data)
    elif data.target is None:
        yield Mistake(("data", "target"), "name the column to predict, here or with --target.")
    elif data.holds == "images":
        images = tables.RemoteImages(data.source, data.image_folder, data.endpoint)
        if not images.entries():
            raise InputError(f"data.image_folder: there are no pictures below {images.url}.")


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


def _is_image_archive(data: Data) -> bool:
    """Whether an archive is meant for its images and not its table. Only its start is read."""
    if is_url(data.source) or data.format == "table":
        return data.holds == "images"
    visible = (m.parts for m in members(Path(data.source)) if not any(map(is_junk, m.parts)))
    found = (parts for parts in visible if is_image(parts[-1], ALL_SUFFIXES))
    count = len(list(islice(found, _FEW_IMAGES + 1)))
    return count > (_FEW_IMAGES if data.holds == "table" else 0) or data.format == "images"


def _path_mistakes(table: Table, data: Data) -> Iterator[Mistake]:
    if data.holds == "images":
        tables.locate_images(data)
    elif not data.format and (column := tables.sole_image_input(table, data)):
        message = f"set it to {column!r}, the column that names pictures."
        yield Mistake(("data", "images"), message, mend=column)


def _unknown_columns(data: Data, table: Table) -> Iterator[Mistake]:
    if data.target is None:
        message = f"name the column to predict, here or with --target. {_describe_columns(table)}"
        yield Mistake(("data", "target"), message)
    named: list[tuple[tuple[str | int, ...], str]] = [(("target",), name) for name in data.targets]
    named += data.roles.items()
    named += [(("images",), data.images)] if data.images else []
    named += [(("drop", index), name) for index, name in enumerate(data.drop)]
    named += [(("types", name), name) for name in data.types]
    for path, name in named:
        if name not in table.columns:
            hint = _suggest_column(name, table)
            parts = [part.strip() for part in name.strip("[]").split(",")]
            if path == ("target",) and len(parts) > 1 and set(parts) <= set(table.columns):
                hint = f"For several, repeat --target, or write a list: [{', '.join(parts)}]."
            yield Mistake(("data", *path), f"{table.path.name} has no column {name!r}. {hint}")


def _suggest_column(name: str, table: Table) -> str:
    columns = table.columns
    if (index := position_of(name, len(columns))) is not None:
        return f"Did you mean {columns[index]!r}?"
    if name.isdecimal() and 0 < int(name) < len(columns):
        from_1, from_0 = columns[int(name) - 1 : int(name) + 1]
        return f"Did you mean {from_1!r} or, counting from 0, {from_0!r}?"
    near = nearest(name, columns)
    return f"Did you mean {near!r}?" if near else _describe_columns(table)


def _describe_columns(table: Table) -> str:
    if table.dialect.columns:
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
