"""Checking the columns that a spec names against those that its table has."""

from collections.abc import Iterator

from stepwell.data.reading.names import place_of
from stepwell.data.reading.table import Table
from stepwell.spec import Data, Mistake
from stepwell.text import listing, nearest


def unknown_columns(data: Data, table: Table) -> Iterator[Mistake]:
    if data.target is None:
        message = f"name the column to predict, here or with --target. {_choice(table)}"
        yield Mistake(("data", "target"), message)
    named: list[tuple[tuple[str | int, ...], str]] = [(("target",), name) for name in data.targets]
    named += data.roles.items()
    named += [(("images",), data.images)] if data.images else []
    named += [(("drop", place), name) for place, name in enumerate(data.drop)]
    named += [(("types", name), name) for name in data.types]
    for path, name in named:
        if name not in table.columns:
            hint = _hint(name, table)
            parts = [part.strip() for part in name.strip("[]").split(",")]
            if path == ("target",) and len(parts) > 1 and set(parts) <= set(table.columns):
                hint = f"For several, repeat --target, or write a list: [{', '.join(parts)}]."
            yield Mistake(("data", *path), f"{table.path.name} has no column {name!r}. {hint}")


def _hint(name: str, table: Table) -> str:
    columns = table.columns
    if (place := place_of(name, len(columns))) is not None:
        return f"Did you mean {columns[place]!r}?"
    if name.isdecimal() and 0 < int(name) < len(columns):
        from_1, from_0 = columns[int(name) - 1 : int(name) + 1]
        return f"Did you mean {from_1!r} or, counting from 0, {from_0!r}?"
    near = nearest(name, columns)
    return f"Did you mean {near!r}?" if near else _choice(table)


def _choice(table: Table) -> str:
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
