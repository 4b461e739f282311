"""The `data` section."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StrictInt, model_validator

from stepwell.spec.objective import Task
from stepwell.spec.section import Section
from stepwell.spec.values import BLANK_OR_LOCATION, Endpoint, ObjectName, Seed, Text, Texts

Format = Literal["table", "images", "raw"]
Header = bool | int | list[str]
Share = Annotated[float, Field(gt=0, lt=1)]


def names_arrays(location: str) -> bool:
    return location.lower().endswith((".npz", ".npy", ".h5", ".hdf5", ".hdf"))


def _encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError(f"there is no text encoding {name!r}. Try utf-8 or cp1252.") from None
    return name


def _delimiter(text: str) -> str:
    text = "\t" if text in ("\\t", "tab") else text
    if text != "whitespace" and (len(text) != 1 or not text.isascii() or text in '"\r\n'):
        raise ValueError(f"should be one character such as ';', tab or whitespace, not {text!r}.")
    return text


def _header(given: Any) -> Header:
    if isinstance(given, list) and given and all(type(n) in (str, int, float) for n in given):
        return [str(name).strip() for name in given]
    if isinstance(given, bool) or (isinstance(given, int) and 1 <= given <= 2000):
        return given
    raise ValueError(
        "should be true, false, the header's row counted from 1, or a list of names for a file "
        f"that has none, not {given!r:.60}."
    )


def _one_or_several(given: Any) -> str | list[str]:
    """A list of one is stored as its name, so that both spellings give the same dataset."""
    names = given if isinstance(given, list) else [given]
    if not names or any(type(name) not in (str, int, float) or name == "" for name in names):
        raise ValueError(f"should be a column's name, or a list of names, not {given!r:.60}.")
    names = list(dict.fromkeys(map(str, names)))
    return names if len(names) > 1 else str(names[0])


class Split(Section):
    validation: Share = 0.15
    test: Share = 0.15
    group: Text | None = None
    time: Text | None = None
    column: Text | None = None
    seed: Seed = 0

    @property
    def by(self) -> dict[str, str]:
        """The key that names a column to split by, if one does, with that column."""
        named = {"group": self.group, "time": self.time, "column": self.column}
        return {key: column for key, column in named.items() if column}

    @model_validator(mode="after")
    def _by_one_column(self) -> Self:
        if len(self.by) > 1:
            raise ValueError(f"takes one of group, time and column, not {' and '.join(self.by)}.")
        return self

    @model_validator(mode="after")
    def _leaves_training_rows(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError("validation and test must add up to less than 1, to leave training.")
        return self


class Data(Section):
    source: Annotated[str, BLANK_OR_LOCATION] = ""  # a command may do without
    target: Annotated[str | list[str], BeforeValidator(_one_or_several)] | None = None
    weight: Text | None = None
    task: Task | None = None
    format: Format | None = None
    id: Text | None = None
    drop: Texts = Field(default_factory=list)
    types: dict[str, Literal["numeric", "categorical", "datetime"]] = Field(default_factory=dict)
    missing: Texts = Field(default_factory=list)
    not_missing: Texts = Field(default_factory=list)
    match_case: Texts = Field(default_factory=list)
    dayfirst: bool | None = None
    header: Annotated[Header, BeforeValidator(_header)] | None = None
    sheet: Text | None = None
    delimiter: Annotated[str, AfterValidator(_delimiter)] | None = None
    decimal: Literal[".", ","] | None = None
    encoding: Annotated[str, AfterValidator(_encoding)] | None = None
    images: Text | None = None
    image_folder: Text | None = None
    inputs: Text | None = None
    image_size: Annotated[StrictInt, Field(ge=4, le=1024)] | None = None
    split: Split = Split()
    access: Literal["copy", "mount"] = "copy"
    readers: Annotated[StrictInt, Field(ge=1, le=100)] | None = None
    endpoint: Endpoint | None = None
    secret: ObjectName | None = None

    @property
    def settings(self) -> dict[str, Any]:
        """What shapes the shards, and is not at its default. Where the data lies does not."""
        places = {"source", "image_folder", "access", "readers", "endpoint", "secret"}
        return self.model_dump(mode="json", exclude=places, exclude_defaults=True)

    @property
    def targets(self) -> list[str]:
        return [self.target] if isinstance(self.target, str) else self.target or []

    @property
    def roles(self) -> dict[tuple[str, ...], str]:
        """The keys that give a column a part other than target or input, with that column."""
        named: dict[tuple[str, ...], str | None] = {("id",): self.id, ("weight",): self.weight}
        split: dict[tuple[str, ...], str] = {
            ("split", key): column for key, column in self.split.by.items()
        }
        return {key: column for key, column in (named | split).items() if column}

    @property
    def holds(self) -> Format:
        return self.format or ("images" if self.target is None or self.images else "table")

    @property
    def in_arrays(self) -> bool:
        return names_arrays(self.source)

    @property
    def may_be_several_tables(self) -> bool:
        return bool(self.source) and self.holds == "table" and not self.in_arrays

    @property
    def in_class_folders(self) -> bool:
        return self.holds == "images" and not (self.target or self.images or self.in_arrays)
