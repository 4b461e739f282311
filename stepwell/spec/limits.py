"""How large and how deep a spec may be."""

from dataclasses import dataclass
from typing import Any

from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent, ScalarEvent
from ruamel.yaml.parser import Parser

from stepwell.errors import InputError

MAX_BYTES = 1 << 20
MAX_VALUES = 25_000  # the parser's time goes by these
MAX_DEPTH = 50
MAX_NAME = 1000


@dataclass
class _Extent:
    anchor: str | None = None
    size: int = 1
    values: int = 1
    depth: int = 0


def require_size(size: int, origin: object, values: int = 0) -> None:
    if size > MAX_BYTES or values > MAX_VALUES:
        raise InputError(
            f"{origin} is too large for a spec, which may have {MAX_BYTES >> 20} MiB and "
            f"{MAX_VALUES:,} keys and values, also with its aliases written out. Write a long list "
            "of numbers as a range, and keep other long lists in a file of the project."
        )


def limited_parser(text: str, origin: str) -> type[Parser]:
    """One that stops at the first event past a limit, so no alias is ever expanded."""
    require_size(len(text), origin)
    meter = _Meter(origin)

    class LimitedParser(Parser):
        def get_event(self) -> Any:
            meter.add(event := super().get_event())
            return event

    return LimitedParser


def require_name(name: str) -> None:
    """Of a parameter, with the names of its groups."""
    if len(name) > MAX_NAME or name.count(".") >= MAX_DEPTH:
        raise InputError(
            f"The name of the parameter {name[:40]!r}... is too long: it may have {MAX_NAME:,} "
            f"characters and {MAX_DEPTH} levels."
        )


class _Meter:
    def __init__(self, origin: str) -> None:
        self._origin, self._inside, self._values = origin, [_Extent()], 0
        self._anchored: dict[str | None, _Extent] = {}

    def add(self, event: object) -> None:
        node = _Extent(size=0, values=0)
        match event:
            case CollectionStartEvent():
                self._inside.append(_Extent(event.anchor))
            case CollectionEndEvent():
                node = self._inside.pop()
                node.depth += 1
            case ScalarEvent():
                node = _Extent(event.anchor, len(event.value) + 1)
            case AliasEvent():
                node = self._anchored.get(event.anchor, node)
        self._values += 1 if isinstance(event, CollectionEndEvent) else node.values
        self._anchored[node.anchor] = node
        parent = self._inside[-1]
        parent.size, parent.values = parent.size + node.size, parent.values + node.values
        parent.depth = max(parent.depth, node.depth)
        require_size(parent.size, self._origin, self._values)
        if len(self._inside) - 1 + parent.depth > MAX_DEPTH:
            raise InputError(
                f"{self._origin} is nested too deeply: a spec may have {MAX_DEPTH} levels."
            )
