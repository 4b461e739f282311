"""Checking that several files form one table, and unifying their dialects and types."""

from collections.abc import Sequence

import pyarrow as pa

from stepwell.data.reading.names import UNNAMED
from stepwell.data.reading.parts import Part
from stepwell.errors import InputError
from stepwell.storage.records.transform import Dialect
from stepwell.text import listing

_REMEDY = "Make the files alike, or name only those that belong together, with a glob."


def require_same_columns(
    first: Part, other: Part, ours: Sequence[str], theirs: Sequence[str]
) -> None:
    """The order may differ. Unnamed columns are ignored, since only some programs write them."""
    a, b = first.content.name, other.content.name
    if (first.schema is None) != (other.schema is None):
        raise InputError(f"Only one of {a} and {b} is a Parquet file. {_REMEDY}")
    differences = [
        f"{verb} {listing(names, 5)}"
        for verb, names in (("lacks", _only_in(ours, theirs)), ("has", _only_in(theirs, ours)))
        if names
    ]
    if differences and (first.dialect.columns is None) != (other.dialect.columns is None):
        raise InputError(
            f"Only one of {a} and {b} has a header. Give each one or, to train, list the "
            "columns' names in data.header."
        )
    if differences:
        raise InputError(f"Unlike {a}, {b} {' and '.join(differences)}. {_REMEDY}")


def _only_in(names: Sequence[str], others: Sequence[str]) -> list[str]:
    known = set(others)
    return [name for name in names if name not in known and not name.startswith(UNNAMED)]


def common_dialect(parts: Sequence[Part]) -> Dialect:
    marks = {part.dialect.decimal: part.content.name for part in parts if part.dialect.decimal}
    if len(marks) > 1:
        raise InputError(
            f"{marks['.']} has decimal points, and {marks[',']} decimal commas. {_REMEDY}"
        )
    if parts[0].schema is not None:
        return Dialect()
    return parts[0].dialect.model_copy(update={"decimal": next(iter(marks), ".")})


def common_types(parts: Sequence[Part]) -> dict[str, pa.DataType]:
    """A wider type for each column whose type differs between the files."""
    found: dict[str, dict[pa.DataType, str]] = {}
    for part in parts:
        for name, field in zip(part.columns, part.schema or [], strict=False):
            found.setdefault(name, {}).setdefault(field.type, part.content.name)
    return {name: _widest_type(name, types) for name, types in found.items() if len(types) > 1}


def _widest_type(name: str, files: dict[pa.DataType, str]) -> pa.DataType:
    plain = (each.value_type if pa.types.is_dictionary(each) else each for each in files)
    try:
        schemas = [pa.schema({name: each}) for each in plain]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        types = " and ".join(f"{each} in {file}" for each, file in list(files.items())[:3])
        raise InputError(f"Column {name!r} holds {types}. {_REMEDY}") from None


def parts_with_full_stops(parts: Sequence[Part]) -> list[Part]:
    """The files whose rows end in "yes.", as in C4.5's format, where another's end in "yes"."""
    with_stops = [part for part in parts if all(cell.endswith(".") for cell in part.last_cells)]
    plain = {cell for part in parts if part not in with_stops for cell in part.last_cells}
    return [part for part in with_stops if any(cell[:-1] in plain for cell in part.last_cells)]
