"""How large and how deep a spec may be."""

from dataclasses import dataclass

from ruamel.yaml import YAML
from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent, ScalarEvent

from stepwell.errors import InputError

MAX_BYTES = 1 << 20
MAX_DEPTH = 50


@dataclass
class _Extent:
    anchor: str | None = None
    size: int = 1
    depth: int = 0


def require_size(size: int, origin: object) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{origin} is too large for a spec, which may have {MAX_BYTES >> 20} MiB, also with "
            "its aliases written out."
        )


def require_limits(text: str, origin: str) -> None:
    """It is measured on the parser's events, so no alias is expanded and nothing recurses."""
    require_size(len(text), origin)
    inside, anchored = [_Extent()], dict[str | None, _Extent]()
    for event in YAML(typ="safe", pure=True).parse(text):
        node = _Extent(size=0)
        match event:
            case CollectionStartEvent():
                inside.append(_Extent(event.anchor))
            case CollectionEndEvent():
                node = inside.pop()
                node.depth += 1
            case ScalarEvent():
                node = _Extent(event.anchor, len(event.value) + 1)
            case AliasEvent():
                node = anchored.get(event.anchor, node)
        anchored[node.anchor] = node
        parent = inside[-1]
        parent.size, parent.depth = parent.size + node.size, max(parent.depth, node.depth)
        require_size(parent.size, origin)
        if len(inside) - 1 + parent.depth > MAX_DEPTH:
            raise InputError(f"{origin} is nested too deeply: a spec may have {MAX_DEPTH} levels.")
