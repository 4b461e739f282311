"""Mistakes in a spec that show only beside its data. Only a header or a listing is read."""

from collections.abc import Iterator
from pathlib import Path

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
        if not is_file and data.holds == "table":
            raise InputError(f"{data.source} is a folder. Name a table's file, or drop the target.")
        if is_file and data.format == "images":
            raise InputError(
                f"{data.source} is a file. Name the folder that holds the class folders."
            )
        if is_file and not is_url(data.source):
            from stepwell.data.tables import open_table

            yield from _unknown_columns(data, open_table(data).columns)
        elif is_file and data.target is None:
            yield Mistake(("data", "target"), "name the column to predict, here or with --target.")
    except InputError as error:
        yield Mistake(("data", "source"), str(error))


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
