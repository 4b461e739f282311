"""A mistake in a spec, and pydantic's errors told as such."""

from types import UnionType
from typing import Any, NamedTuple, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from stepwell.spec.conditions import SHAPES
from stepwell.spec.overrides import KeyPath
from stepwell.spec.schema import Spec
from stepwell.spec.section import Section
from stepwell.text import suggest

_MAX_EXPLAINED = 50
_MAX_LENGTH = 5000  # a message may quote a value
_RESOURCES_IN_SLURM = {
    **dict.fromkeys(("cpu", "cpus", "cpus_per_task"), "cpu"),
    **dict.fromkeys(("mem", "memory"), "memory"),
    **dict.fromkeys(("gpu", "gpus", "gres"), "gpu"),
    "nodes": "nodes",
}


class Mistake(NamedTuple):
    path: KeyPath
    message: str
    mend: str | None = None  # for a key that is not set, the value that the data calls for

    def __str__(self) -> str:
        text = f"{'.'.join(map(str, self.path))}: {self.message}"
        return text if len(text) <= _MAX_LENGTH else f"{text[:200]} ... {text[-200:]}"


def mistakes_in(error: ValidationError, root: type[Section] = Spec) -> list[Mistake]:
    errors = error.errors()
    found = [_explain(details, root) for details in errors[:_MAX_EXPLAINED]]
    if more := errors[_MAX_EXPLAINED:]:
        found.append(Mistake(path_of(more[0]), f"is the first of {len(more):,} more mistakes."))
    return found


def path_of(error: ErrorDetails) -> KeyPath:
    return tuple(part for part in error["loc"] if part not in (*SHAPES, "[key]"))


def _explain(error: ErrorDetails, root: type[Section]) -> Mistake:
    path, given = path_of(error), error["input"]
    match error["type"]:
        case "extra_forbidden":
            known = _section_at(error["loc"][:-1], root).known_keys()
            own = _RESOURCES_IN_SLURM.get(str(path[-1])) if path[:-1] == ("slurm",) else None
            advice = f"Set train.resources.{own}." if own else suggest(str(path[-1]), known)
            message = f"unknown key. {advice}"
        case "missing":
            message = "is required."
        case "value_error":
            message = str(error["ctx"]["error"])
        case "model_type" | "dict_type":
            message = f"should hold keys and values, not {given!r:.60}."
        case "too_short" | "string_too_short":
            message = "should not be empty."
        case _:
            message = f"{error['msg'].removeprefix('Input ')}, not {given!r:.60}."
    return Mistake(path, message)


def _section_at(path: KeyPath, section: Any) -> type[Section]:
    if path and (shape := SHAPES.get(str(path[-1]))):
        return shape
    for key in path:
        if isinstance(key, int):
            [section] = get_args(section)
            continue
        fields = {field.alias or name: field for name, field in section.model_fields.items()}
        section = fields[key].annotation
        if isinstance(section, UnionType):  # a section that may be left out
            section, _ = get_args(section)
    found: type[Section] = section
    return found
