"""Paths of keys: their lines in a file, and `--set key.path=value`."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from ruamel.yaml import YAML, MappingNode, Node, SequenceNode

from stepwell.errors import InputError
from stepwell.spec.conditions import is_group
from stepwell.spec.limits import MAX_NAME
from stepwell.spec.names import innermost
from stepwell.spec.space import Range
from stepwell.spec.yaml_reader import read_yaml

KeyPath = tuple[str | int, ...]
# YAML would make something else of a column named 1.10, a marker "-" or a delimiter "|".
_TEXT_KEYS = {
    *("name", "store", "data.source", "data.target", "data.id", "data.weight"),
    *("data.split.group", "data.split.time", "data.split.column", "data.not_missing"),
    *("data.images", "data.image_folder", "data.inputs"),
    *("data.drop", "data.missing", "data.delimiter", "data.decimal", "data.sheet"),
    *("train.command", "train.setup", "evaluate.command", "tune.metric", "tune.pattern"),
    *("tune.series", "tune.metrics_file"),
}
_PARAMETERS = (("train", "params"), ("tune", "space"))
_BY_METRIC = (("tune", "require"), ("tune", "tradeoff"), ("register", "require"))
_FREE_NAMES = (
    *("tune.space.", "tune.require.", "tune.tradeoff.", "register.require."),
    *("data.types.", "train.params.", "kubeflow.volumes.", "kubeflow.node_selector."),
    *("kubeflow.labels.", "kubeflow.annotations.", "kubeflow.tasks.node_selector."),
)


class Override(NamedTuple):
    key: str
    value: Any

    @property
    def path(self) -> tuple[str, ...]:
        """The key, cut at its dots. A column's or parameter's own name may hold dots."""
        cuts = (name.count(".") for name in _FREE_NAMES if self.key.startswith(name))
        return tuple(self.key.split(".", next(cuts, -1)))

    def apply(self, document: dict[str, Any]) -> None:
        *sections, last = self.path
        for section in sections:
            if not isinstance(document.get(section), dict):
                document[section] = {}
            document = document[section]
        if self.value is None and sections == ["tune", "space"] and _is_parameter(last):
            _remove_parameter(document, last)
            return
        if tuple(sections) in _PARAMETERS:
            document, last = _place_of_parameter(document, last, sections[-1] == "space")
            for member in [key for key in document if key.startswith(f"{last}.")]:
                if isinstance(self.value, dict):  # it replaces the group, however that is spelt
                    del document[member]
        document[last] = self.value
        if self.value is None and tuple(sections) in _BY_METRIC:
            del document[last]


def _is_parameter(name: str) -> bool:
    """And not a key of one's range or condition."""
    _, *within = name.split(".")
    return not {*within} & {*Range.model_fields, "choices", "when"}


def _remove_parameter(tree: dict[str, Any], name: str) -> None:
    """Or a group of them, nested or dotted. A group that is left empty goes too."""
    for key, value in list(tree.items()):
        if f"{key}.".startswith(f"{name}."):
            del tree[key]
        elif name.startswith(f"{key}.") and isinstance(value, dict) and is_group(value):
            _remove_parameter(value, name.removeprefix(f"{key}."))
            if not value:
                del tree[key]


def _place_of_parameter(
    tree: dict[str, Any], name: str, in_space: bool
) -> tuple[dict[str, Any], str]:
    """Where it already stands, nested or dotted. A space's name may go on into its dimension."""
    tree, name = innermost(tree, name)
    if not in_space or name in tree:
        return tree, name
    before, when, parent = f".{name}.".partition(".when.")
    dimension = before[1:]
    if when and isinstance(tree.get(dimension), list):
        tree[dimension] = {"choices": tree[dimension]}
        return _place_of_parameter(tree, name, in_space)
    if parent and dimension and parent[:-1] not in Range.model_fields:  # the checks then refuse it
        return tree.setdefault(f"{dimension}.when", {}), parent[:-1]
    if parent and not dimension and tree and not is_group(tree):
        tree["when"] = {}
        return tree["when"], parent[:-1]
    dimension, _, key = name.rpartition(".")
    if dimension and (key in Range.model_fields or (key == "choices" and dimension in tree)):
        tree[dimension] = {}
        return tree[dimension], key
    return tree, name


def parse_overrides(given: Mapping[str, Any] | Iterable[str] | None) -> list[Override]:
    """Accept `{"train.epochs": 5}` as well as `["train.epochs=5"]`."""
    if isinstance(given, Mapping):
        return [Override(key, value) for key, value in given.items()]
    return [_parse(text) for text in ([given] if isinstance(given, str) else given or [])]


def _parse(text: str) -> Override:
    key, equals, value = text.partition("=")
    key = key.strip()
    if not equals or "" in key.split("."):
        raise InputError(f"--set takes KEY=VALUE, such as train.epochs=5, not {text!r}.")
    structured = value.lstrip().startswith(("[", "{"))
    plain = not structured and not value.startswith(("'", '"')) and value not in ("", "null")
    if plain and key in _TEXT_KEYS:
        return Override(key, value)
    try:
        return Override(key, read_yaml(value, f"--set {key}"))
    except InputError:
        if structured:
            raise
        return Override(key, value)  # such as "> 0.9", which YAML wants quoted


def line_numbers(text: str) -> dict[KeyPath, int]:
    """The line on which each key of a YAML document stands."""
    lines: dict[KeyPath, int] = {}
    seen: set[int] = set()

    def walk(node: Node, path: KeyPath) -> None:
        if id(node) in seen:  # an alias
            return
        seen.add(id(node))
        if isinstance(node, MappingNode):
            for key, value in node.value:
                lines[(*path, str(key.value))] = key.start_mark.line + 1
                walk(value, (*path, str(key.value)))
        elif isinstance(node, SequenceNode):
            for index, value in enumerate(node.value):
                lines[(*path, index)] = value.start_mark.line + 1
                walk(value, (*path, index))

    walk(YAML(typ="safe", pure=True).compose(text), ())
    return {spelt: line for path, line in lines.items() for spelt in _spellings(path)}


def _spellings(path: KeyPath) -> Iterator[KeyPath]:
    """A mistake in a nested parameter, or in a key of its range, is told by its dotted name."""
    yield path
    parts = list(map(str, path[2:]))
    if path[:2] in _PARAMETERS and len(parts) > 1 and sum(map(len, parts)) <= MAX_NAME:
        yield (*path[:2], ".".join(parts))
        yield (*path[:2], ".".join(parts[:-1]), path[-1])
