"""Mistakes in a spec that show only beside its data. Only a header or a listing is read."""

import re
from collections.abc import Iterator
from pathlib import Path

from stepwell.data.archives import is_archive
from stepwell.errors import InputError
from stepwell.paths import bucket_url, existing_path, is_url
from stepwell.spec import Data, Mistake
from stepwell.storage import Access, open_store
from stepwell.text import listing, nearest


def check_data(data: Data) -> Iterator[Mistake]:
    if not data.source:
        return
    try:
        is_file = _is_remote_file(data) if is_url(data.source) else _is_local_file(data)
        if data.holds == "raw":
            return
        yield from _file_mistakes(data) if is_file else _folder_mistakes(data)
    except InputError as error:
        key = re.match(r"data\.([\w.]+): ", str(error))
        path = key[1].split(".") if key else ["source"]
        yield Mistake(("data", *path), str(error)[key.end() if key else 0 :])


def _folder_mistakes(data: Data) -> list[Mistake]:
    from stepwell.data.image_checks import check_class_folders

    if not data.in_class_folders:
        raise InputError(f"{data.source} is a folder. Name a table's file, or drop the target.")
    if not is_url(data.source):
        check_class_folders(data)
    return []


def _file_mistakes(data: Data) -> Iterator[Mistake]:
    from stepwell.data import image_checks
    from stepwell.data.tables import open_table

    if data.in_arrays:
        yield from image_checks.array_mistakes(data)
    elif is_archive(data.source) and image_checks.is_for_pictures(data):
        yield from image_checks.archive_mistakes(data)
    elif data.format == "images" and data.in_class_folders:
        raise InputError(
            f"{data.source} is a file. Name the folder that holds the class folders or, if it is "
            "a table of image paths, its labels in data.target."
        )
    elif not is_url(data.source):
        table = open_table(data)
        unknown = list(_unknown_columns(data, table.columns))
        yield from unknown or image_checks.path_mistakes(table, data)
    elif data.target is None:
        yield Mistake(("data", "target"), "name the column to predict, here or with --target.")


def require_data(data: Data) -> None:
    if mistakes := list(check_data(data)):
        raise InputError("\n".join(map(str, mistakes)))


def check_data_if_here(data: Data) -> Iterator[Mistake]:
    """For a pipeline, whose data may be where only its tasks can see it."""
    if not is_url(data.source) and Path(data.source).exists():
        yield from check_data(data)


def _is_local_file(data: Data) -> bool:
    path = existing_path(data.source)
    if not path.is_dir() and not path.is_file():
        raise InputError(f"{path} can be read only once. Save it to a file first.")
    return path.is_file()


def _is_remote_file(data: Data) -> bool:
    access = Access.to_source(data.endpoint)
    if entries := open_store(data.source, access).entries(""):
        return entries[0].key == ""
    scheme, bucket, prefix = bucket_url(data.source)
    folder, _, name = prefix.rpartition("/")
    near = nearest(name, open_store(f"{scheme}://{bucket}", access).children(folder))
    hint = f"Did you mean {near!r}?" if near else "Check the path."
    raise InputError(f"There is nothing at {data.source}. {hint}")


def _unknown_columns(data: Data, columns: list[str]) -> Iterator[Mistake]:
    if data.target is None:
        yield Mistake(
            ("data", "target"),
            f"name the column to predict, here or with --target: {listing(columns, 30)}.",
        )
    named: list[tuple[tuple[str | int, ...], str]] = [(("target",), name) for name in data.targets]
    named += data.roles.items()
    named += [(("images",), data.images)] if data.images else []
    named += [(("drop", place), name) for place, name in enumerate(data.drop)]
    named += [(("types", name), name) for name in data.types]
    for path, name in named:
        if name not in columns:
            near = nearest(name, columns)
            hint = f"Did you mean {near!r}?" if near else f"Its header has {listing(columns, 30)}."
            parts = [part.strip() for part in name.strip("[]").split(",")]
            if path == ("target",) and len(parts) > 1 and set(parts) <= set(columns):
                hint = f"For several, repeat --target, or write a list: [{', '.join(parts)}]."
            message = f"{Path(data.source).name} has no column {name!r}. {hint}"
            yield Mistake(("data", *path), message)
