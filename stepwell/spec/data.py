"""The `data` section."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, StrictInt, model_validator

from stepwell.spec.objective import Task
from stepwell.spec.section import Section
from stepwell.spec.values import BLANK_OR_LOCATION, Endpoint, ObjectName, Seed, Text, Texts

Format = Literal["table", "images", "raw"]
Share = Annotated[float, Field(gt=0, lt=1)]


def _encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError(f"there is no text encoding {name!r}. Try utf-8 or cp1252.") from None
    return name


def _delimiter(text: str) -> str:
    text = "\t" if text in ("\\t", "tab") else text
    if len(text) != 1 or not text.isascii() or text in '"\r\n':
        raise ValueError(f"should be one character such as ';', or tab, not {text!r}.")
    return text


class Split(Section):
    validation: Share = 0.15
    test: Share = 0.15
    group: Text | None = None
    seed: Seed = 0

    @model_validator(mode="after")
    def _leaves_training_rows(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError("validation and test must add up to less than 1, to leave training.")
        return self


class Data(Section):
    source: Annotated[str, BLANK_OR_LOCATION] = ""  # a command may do without
    target: Text | None = None
    task: Task | None = None
    format: Format | None = None
    id: Text | None = None
    drop: Texts = Field(default_factory=list)
    types: dict[str, Literal["numeric", "categorical", "datetime"]] = Field(default_factory=dict)
    missing: Texts = Field(default_factory=list)
    dayfirst: bool | None = None
    delimiter: Annotated[str, AfterValidator(_delimiter)] | None = None
    decimal: Literal[".", ","] | None = None
    encoding: Annotated[str, AfterValidator(_encoding)] | None = None
    image_size: Annotated[StrictInt, Field(ge=4, le=1024)] | None = None
    split: Split = Split()
    access: Literal["copy", "mount"] = "copy"
    endpoint: Endpoint | None = None
    secret: ObjectName | None = None

    @property
    def settings(self) -> dict[str, Any]:
        """What shapes the shards, and is not at its default. Where the data lies does not."""
        places = {"source", "access", "endpoint", "secret"}
        return self.model_dump(mode="json", exclude=places, exclude_defaults=True)

    @property
    def holds(self) -> Format:
        return self.format or ("images" if self.target is None else "table")
