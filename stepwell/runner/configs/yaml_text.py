"""Changing values in the text of a YAML file.

Readers differ on what `no` and `1e-5` mean, so a file is never loaded and dumped again.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from pydantic import JsonValue
from ruamel.yaml import YAML, events

_MERGE = "<<"
_COLON = re.compile(r"[ \t]*:")


def as_yaml(value: JsonValue) -> str:
    """Spelt so that YAML 1.1 and 1.2 read the same: text in quotes, and a point in each float."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{as_yaml(k)}: {as_yaml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(as_yaml, value))}]"
    text = json.dumps(value, ensure_ascii=False)
    if isinstance(value, float):
        return re.sub(r"^(-?\d)e", r"\1.0e", text)
    return re.sub(r"[^ -~]", lambda found: f"\\U{ord(found[0]):08x}", text)


@dataclass(eq=False)
class Node:
    event: Any  # with which it begins
    start: int
    end: int
    children: list[Node] = field(default_factory=list)  # of a mapping, keys and values in turn
    target: Node | None = None  # of an alias
    changes: dict[str, Node] = field(default_factory=dict)  # to members that are written elsewhere
    new_text: str | None = None

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.event, events.MappingStartEvent)

    @property
    def scalar(self) -> str:
        return str(getattr((self.target or self).event, "value", ""))

    def members(self) -> dict[str, Node]:
        """With those that it has through an alias or through `<<`."""
        inherited = self.target.members() if self.target else {}
        own = self._own()
        if merged := own.pop(_MERGE, None):
            for parent in [merged] if merged.target or merged.is_mapping else merged.children:
                inherited = parent.members() | inherited
        return inherited | own | self.changes

    def set(self, keys: list[str], value: JsonValue) -> None:
        """Aliases follow a change of what they refer to. A change of an alias stays with it."""
        if not keys:
            self.new_text = as_yaml(value)
            return
        key = keys[0]
        if key not in self._own() | self.changes:
            self.changes[key] = Node(None, 0, 0, target=self.members()[key])
        self.members()[key].set(keys[1:], value)

    def _own(self) -> dict[str, Node]:
        if not self.is_mapping:
            return {str(index): item for index, item in enumerate(self.children)}
        pairs = zip(self.children[::2], self.children[1::2], strict=True)
        return {key.scalar: value for key, value in pairs}


def parse(text: str) -> Node:
    top = Node(None, 0, 0)
    inside, anchored = [top], dict[str, Node]()
    for event in YAML(typ="safe", pure=True).parse(text):
        node = Node(event, event.start_mark.index, event.end_mark.index)
        if isinstance(event, events.CollectionEndEvent):
            ended = inside.pop()
            ended.end = node.end if ended.event.flow_style else ended.children[-1].end
            anchored[ended.event.anchor] = ended
        elif isinstance(event, events.NodeEvent):
            inside[-1].children.append(node)
            if isinstance(event, events.CollectionStartEvent):
                inside.append(node)
            elif not isinstance(event, events.AliasEvent):
                anchored[event.anchor] = node
                node.end = _end_of_scalar(text, node, inside[-1])
            elif event.anchor in anchored:
                node.target = anchored[event.anchor]
            else:
                raise ValueError(f"the alias *{event.anchor} refers to nothing")
    if len(top.children) != 1:
        raise ValueError(f"it holds {len(top.children)} YAML documents, and not one")
    return top.children[0]


def _end_of_scalar(text: str, node: Node, group: Node) -> int:
    """The parser counts the blank lines after a block, and places an empty value anywhere."""
    if node.start < node.end:
        return node.start + len(text[node.start : node.end].rstrip())
    if group.is_mapping and len(group.children) % 2 == 0:
        colon = _COLON.match(text, key_end := group.children[-2].end)
        return colon.end() if colon else key_end
    return node.end


def edited(text: str, root: Node) -> str:
    for start, end, new in sorted(_edits(root), reverse=True):
        text = text[:start] + new + text[end:]
    parse(text)  # an anchor may have stood in a value that is gone
    return text


def _edits(group: Node) -> Iterator[tuple[int, int, str]]:
    if group.changes:  # they go before the first key, and win over what `<<` brings
        first = group.children[0]
        between = ", " if group.event.flow_style else "\n" + " " * first.event.start_mark.column
        for name, node in group.changes.items():
            yield first.start, first.start, f"{as_yaml(name)}: {_inline(node)}{between}"
    for index, node in enumerate(group.children):
        if node.new_text is None and not (node.target and node.changes):
            yield from _edits(node)
            continue
        anchor = f"&{node.event.anchor} " if node.event.anchor and not node.target else ""
        if group.is_mapping:
            key = group.children[index - 1]
            yield key.end, node.end, f"{' ' * bool(key.target)}: {anchor}{_inline(node)}"
        else:
            yield node.start, node.end, f"{' ' * (node.start == node.end)}{anchor}{_inline(node)}"


def _inline(node: Node) -> str:
    """A node as it now is, on one line."""
    original = node
    while original.new_text is None and original.target:
        original = original.target
    if original.new_text is not None:
        return original.new_text
    event = original.event
    tag = f"!<{event.tag}> " if event.tag else ""
    if original.is_mapping:
        pairs = (f"{_scalar(key)}: {_inline(each)}" for key, each in node.members().items())
        return tag + "{" + ", ".join(pairs) + "}"
    if isinstance(event, events.SequenceStartEvent):
        return f"{tag}[{', '.join(map(_inline, node.members().values()))}]"
    return tag + (as_yaml(event.value) if event.style else _scalar(event.value or "null"))


def _scalar(plain: str) -> str:
    """Whatever a reader may take for more than text stays without quotes."""
    return plain if re.fullmatch(r"[\w.+~-]+([: ][\w.+-]+)*", plain) else as_yaml(plain)
