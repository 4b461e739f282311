"""A record is one JSON object that names its kind and the version of its format."""

import json
from datetime import UTC, datetime
from typing import ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict

from stepwell.errors import StepwellError
from stepwell.storage import Store


def now() -> datetime:
    return datetime.now(UTC)


class Part(BaseModel):
    """A value inside a record. Unknown fields are passed over, so that a format can grow."""

    model_config = ConfigDict(frozen=True, extra="ignore")

    def replace(self, **changes: object) -> Self:
        """A copy with other values, which are validated, unlike those of `model_copy`."""
        if unknown := changes.keys() - type(self).model_fields.keys():
            raise TypeError(f"{type(self).__name__} has no field {unknown.pop()!r}")
        return self.model_validate(dict(self) | changes)


class Finding(Part):
    """Something the user should know: what happened, the evidence, and what to do."""

    code: str
    level: Literal["note", "warning", "stop"]
    message: str


def note(code: str, message: str) -> Finding:
    return Finding(code=code, level="note", message=message)


def warning(code: str, message: str) -> Finding:
    return Finding(code=code, level="warning", message=message)


def stop(code: str, message: str) -> Finding:
    return Finding(code=code, level="stop", message=message)


class Record(Part):
    KIND: ClassVar[str]
    FORMAT: ClassVar[int] = 1
    OLDEST_FORMAT: ClassVar[int] = 1  # the first that was released

    def encode(self) -> bytes:
        fields = {"record": self.KIND, "format": self.FORMAT, **self.model_dump(mode="json")}
        return json.dumps(fields, indent=1, allow_nan=False).encode() + b"\n"

    @classmethod
    def decode(cls, data: bytes, origin: str) -> Self:
        try:
            fields = json.loads(data)
            if fields["record"] != cls.KIND:
                raise ValueError(f"it is a {fields['record']} record")
            if fields["format"] > cls.FORMAT:
                raise StepwellError(
                    f"{origin} has format {fields['format']}, and this Stepwell reads up to "
                    f"{cls.FORMAT}. Install the newer release that wrote it."
                )
            if fields["format"] < cls.OLDEST_FORMAT:
                raise ValueError(f"its format, {fields['format']}, is from before any release")
            return cls.model_validate(fields)
        except (ValueError, KeyError, TypeError) as error:
            raise StepwellError(f"{origin} is not a valid {cls.KIND} record: {error}") from error

    @classmethod
    def find(cls, store: Store, key: str) -> Self | None:
        data = store.read(key)
        return None if data is None else cls.decode(data, store.uri(key))

    @classmethod
    def read(cls, store: Store, key: str) -> Self:
        record = cls.find(store, key)
        if record is None:
            raise StepwellError(f"{store.uri(key)} is missing from the store.")
        return record


def numbers_in(store: Store, prefix: str) -> list[int]:
    """The numbers that name the folders or records directly under `prefix`, in order."""
    names = (name.removesuffix(".json") for name in store.children(prefix))
    return sorted(int(name) for name in names if name.isdecimal())
