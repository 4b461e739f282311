"""Parameters in groups. `optimizer.lr` names the `lr` of `optimizer`, however that was written."""

from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from typing import Any

IsGroup = Callable[[str, dict[str, Any]], bool]


def leaves(
    tree: Mapping[str, Any], is_group: IsGroup = lambda *_: True, prefix: str = ""
) -> Iterator[tuple[str, Any]]:
    """Each value with its dotted name. An empty mapping is a value."""
    for key, value in tree.items():
        name = f"{prefix}{key}"
        if value and isinstance(value, dict) and is_group(name, value):
            yield from leaves(value, is_group, f"{name}.")
        else:
            yield name, value


def cuts(name: str) -> Iterator[tuple[str, str]]:
    """Each way to read a name as a group and a name within it, the longest group first."""
    at = len(name)
    while (at := name.rfind(".", 0, at)) > 0:
        yield name[:at], name[at + 1 :]


def innermost(tree: dict[str, Any], name: str) -> tuple[dict[str, Any], str]:
    """The deepest of the tree's groups that the name leads into, and the rest of the name."""
    for group, rest in () if name in tree else cuts(name):
        if isinstance(tree.get(group), dict):
            return innermost(tree[group], rest)
    return tree, name


def nested(params: Mapping[str, Any]) -> dict[str, Any]:
    """With a group for each dot. Below a name that has a value of its own, the dots stay."""
    tree: dict[str, Any] = {}
    for name in sorted(params, key=lambda name: name.count(".")):
        group, rest = innermost(tree, name)
        while rest not in group and all(cut := rest.partition(".")) and cut[0] not in group:
            group, rest = group.setdefault(cut[0], {}), cut[2]
        group[rest] = deepcopy(params[name])
    return tree


def with_groups(params: Mapping[str, Any]) -> dict[str, Any]:
    """Under its dotted name and in its group, so that a script finds a value either way."""
    return {**params, **nested(params)}


def by_any_name(params: Mapping[str, Any]) -> dict[str, Any]:
    """Each parameter, each group, and each member of a group."""
    found = dict(params)

    def remember(name: str, group: dict[str, Any]) -> bool:
        found[name] = group
        return True

    members = dict(leaves(nested(params), remember))
    return found | members
