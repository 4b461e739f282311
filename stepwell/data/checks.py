"""Mistakes in a spec that show only beside its data. Only the header is read."""

from collections.abc import Iterator
from pathlib import Path

from stepwell.data.table_source import open_table
from stepwell.errors import InputError
from stepwell.paths import existing_path
from stepwell.spec import Data, Mistake
from stepwell.text import listing, nearest


def check_data(data: Data) -> Iterator[Mistake]:
    try:
        _check_source(data)
        if Path(data.source).is_file():
            yield from _unknown_columns(data, open_table(data).columns)
    except InputError as error:
        yield Mistake(("data", "source"), str(error))


def check_data_if_here(data: Data) -> Iterator[Mistake]:
    """For a pipeline, whose data may be on a disk that only its tasks can see."""
    if Path(data.source).exists():
        yield from check_data(data)


def _check_source(data: Data) -> None:
    if "://" in data.source:
        raise InputError("must be a file or a folder: URLs are not supported yet.")
    path = existing_path(data.source)
    if path.is_dir():
        if data.holds == "table":
            raise InputError(f"{path} is a folder. Name a table's file, or drop the target.")
    elif not path.is_file():
        raise InputError(f"{path} can be read only once. Save it to a file first.")
    elif data.format == "images":
        raise InputError(f"{path} is a file. Name the folder that holds the class folders.")


def _unknown_columns(data: Data, columns: list[str]) -> Iterator[Mistake]:
    if data.target is None:
        yield Mistake(
            ("data", "target"),
            f"name the column to predict, here or with --target: {listing(columns, 30)}.",
        )
    named: dict[tuple[str | int, ...], str | None] = {
        ("data", "target"): data.target,
        ("data", "id"): data.id,
        ("data", "split", "group"): data.split.group,
    }
    named |= {("data", "drop", place): name for place, name in enumerate(data.drop)}
    named |= {("data", "types", name): name for name in data.types}
    for path, name in named.items():
        if name is not None and name not in columns:
            near = nearest(name, columns)
            hint = f"Did you mean {near!r}?" if near else f"Its header has {listing(columns, 30)}."
            yield Mistake(path, f"{Path(data.source).name} has no column {name!r}. {hint}")
