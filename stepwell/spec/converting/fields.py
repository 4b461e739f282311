"""Another tool's file as a tree of fields, each of which knows whether it has been taken.

Whatever a conversion does not take is reported, so no key can be dropped unnoticed.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ruamel.yaml import MappingNode, Node, ScalarNode, SequenceNode

from stepwell.errors import InputError
from stepwell.spec.overrides import KeyPath
from stepwell.spec.yaml_reader import yaml_reader
from stepwell.text import nearest, suggest

_TAG = "tag:yaml.org,2002:"
_OLD_BOOLEANS = ("yes", "no", "on", "off")


@dataclass(frozen=True)
class Origin:
    name: str
    lines: Mapping[KeyPath, int]


class Field:
    """A key that the file lacks is a field too, and is false. `raw` looks without taking."""

    def __init__(self, raw: Any, origin: Origin, path: KeyPath = (), label: str = "") -> None:
        self.raw, self.origin, self.path, self.label = raw, origin, path, label
        self._taken = False
        self._children: dict[str | int, Field] = {}
        self._asked: list[str] = []
        if isinstance(raw, dict):
            self._children = {str(key): self._child(str(key), each) for key, each in raw.items()}
        elif isinstance(raw, list):
            self._children = {place: self._child(place, each) for place, each in enumerate(raw)}

    def _child(self, key: str | int, raw: Any) -> Field:
        if isinstance(key, str):
            label = f"{self.label}.{key}" if self.label else key
        else:
            label = f"{self.label}[{_name_of(raw, key)}]"
        return Field(raw, self.origin, (*self.path, key), label)

    def __bool__(self) -> bool:
        return self.raw not in (None, {}, [])

    def __getitem__(self, key: str) -> Field:
        self._asked.append(key)
        return self.entries().get(key, self._child(key, None))

    def entries(self) -> dict[str, Field]:
        if not isinstance(self.raw, dict | None):
            raise self.mistake(f"should hold keys and values, not {self.raw!r:.60}.")
        return {str(key): each for key, each in self._children.items()}

    def elements(self) -> list[Field]:
        if not isinstance(self.raw, list | None):
            raise self.mistake(f"should be a list, not {self.raw!r:.60}.")
        return list(self._children.values())

    def take(self) -> Any:
        self._taken = True
        return self.raw

    def required(self) -> Field:
        if not self:
            raise self.mistake("is required.")
        return self

    def text(self, default: str | None = None) -> str:
        if self.raw is None and default is not None:
            return default
        if type(self.required().take()) not in (str, int, float):
            cure = " Put it in quotes." if isinstance(self.raw, bool) else ""
            raise self.mistake(f"should be text, not {self.raw!r:.60}.{cure}")
        return str(self.raw)

    def choice(self, known: Collection[str], default: str | None = None) -> str:
        if (text := self.text(default)) not in known:
            raise self.mistake(f"cannot be {text!r:.60}. {suggest(text, known)}")
        return text

    def number(self, default: float | None = None) -> float:
        """It stays whole if it is written so, in quotes or not."""
        if self.raw is None and default is not None:
            return default
        text = str(self.required().take())
        for kind in (int, float):
            with suppress(ValueError, OverflowError):
                if math.isfinite(number := kind(text)):
                    return float(number) if kind is float else int(number)
        raise self.mistake(f"should be a number, not {self.raw!r:.60}.")

    def whole(self, least: int | None = None, default: int | None = None) -> int:
        number = self.number(default)
        if number % 1 or (least is not None and number < least):
            bound = "" if least is None else f" of at least {least}"
            raise self.mistake(f"should be a whole number{bound}, not {self.raw!r}.")
        return int(number)

    def allow_only(self, *keys: str) -> None:
        """For a place where a misspelt key would change the search."""
        for key, each in self.entries().items():
            if key not in keys:
                raise each.mistake(f"has no meaning here. {suggest(key, keys)}")

    def unread(self) -> Iterator[tuple[Field, str | None]]:
        """The largest parts of which nothing was taken, each with the key it may have meant."""
        absent = [key for key in self._asked if not self._children.get(key)]
        for key, each in () if self._taken else self._children.items():
            if each.is_touched():
                yield from each.unread()
            elif each:
                yield each, nearest(str(key), absent)

    def is_touched(self) -> bool:
        return self._taken or any(each.is_touched() for each in self._children.values())

    def names(self) -> list[str]:
        """Of the keys, or the named entries, that it holds."""
        names = (
            key if isinstance(key, str) else _name_of(each.raw, "")
            for key, each in self._children.items()
        )
        return list(filter(None, names))

    @property
    def line(self) -> int | None:
        """For a key that is absent, that of the section which lacks it."""
        paths = (self.path[:depth] for depth in range(len(self.path), 0, -1))
        return next(filter(None, map(self.origin.lines.get, paths)), None)

    def told(self, message: str) -> str:
        line = f", line {self.line}" if self.line else ""
        return ": ".join(filter(None, [self.origin.name + line, self.label, message]))

    def mistake(self, message: str) -> InputError:
        return InputError(self.told(message))


def _name_of(raw: Any, default: object) -> str:
    return str(raw.get("name", default) if isinstance(raw, dict) else default)


def read_documents(text: str, name: str) -> list[Field]:
    """Those of a YAML file that are not empty."""
    documents = []
    try:
        with yaml_reader(text, name) as yaml:
            for node in list(yaml.compose_all(text)):
                origin = Origin(name, dict(_walk(node, ())))
                documents.append(Field(yaml.constructor.construct_document(node), origin))
    except RecursionError:
        raise InputError(f"{name} has an alias that refers to itself.") from None
    return list(filter(None, documents))


def _walk(node: Node, path: KeyPath) -> Iterator[tuple[KeyPath, int]]:
    """The line of each key. On the way, values get the types that Kubernetes and W&B see."""
    if isinstance(node, MappingNode):
        for key, value in node.value:
            yield (*path, str(key.value)), key.start_mark.line + 1
            yield from _walk(value, (*path, str(key.value)))
    elif isinstance(node, SequenceNode):
        for place, value in enumerate(node.value):
            yield (*path, place), value.start_mark.line + 1
            yield from _walk(value, (*path, place))
    elif isinstance(node, ScalarNode):
        if node.style is None and node.value.lower() in _OLD_BOOLEANS:
            node.tag = f"{_TAG}bool"
        elif node.tag == f"{_TAG}value":
            node.tag = f"{_TAG}str"
