"""A JSON, YAML or TOML file in which single values are changed, and all else stays."""

import json
import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

import tomlkit
from pydantic import JsonValue
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from tomlkit.exceptions import TOMLKitError

from stepwell.runner.configs import yaml_text
from stepwell.spec import Params
from stepwell.spec.names import cuts, innermost, leaves, with_groups

Keys = list[str]
_MAX_NAMES = 10_000


@contextmanager
def _as_value_error() -> Iterator[None]:
    """Without the lines that a YAML error quotes, which may hold a secret."""
    try:
        yield
    except MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise ValueError(f"{line}{error.problem}") from None
    except (YAMLError, TOMLKitError, RecursionError) as error:
        raise ValueError(str(error).partition("\n")[0]) from None


class ConfigFile(ABC):
    _root: Any

    def __init__(self, path: Path) -> None:
        """Raises ValueError if the file is not valid, or is no mapping."""
        self.path = path
        with _as_value_error():
            self._root = self._parse(path.read_bytes())
        if not (isinstance(self._root, Mapping) or getattr(self._root, "is_mapping", False)):
            raise ValueError("it holds no keys and values")

    def find(self, name: str) -> Keys | None:
        """The keys that lead to a dotted name. A key may have dots of its own."""
        return self._find(self._root, name)

    def keys(self) -> list[str]:
        return list(self._members(self._root))

    def names(self) -> Iterator[str]:
        """Of its groups and values, the outer ones first."""
        waiting, seen = deque([("", self._root)]), set[int]()
        while waiting and len(seen) < _MAX_NAMES:
            prefix, group = waiting.popleft()
            for key, member in self._members(group).items() if id(group) not in seen else ():
                yield prefix + key
                waiting.append((f"{prefix}{key}.", member))
            seen.add(id(group))

    def set(self, name: str, value: JsonValue) -> None:
        """Of a name that `find` finds."""
        with _as_value_error():
            self._set(self.find(name) or [], value)

    def save(self) -> None:
        """As a new file, since the old one may be a link. It is no output of the training."""
        with _as_value_error():
            content, before = self._dump().encode(), self.path.stat()
        self.path.unlink()
        self.path.write_bytes(content)
        os.utime(self.path, ns=(before.st_atime_ns, before.st_mtime_ns))

    def _set(self, keys: Keys, value: JsonValue) -> None:
        group, key = self._place(keys)
        group[key] = value

    def _place(self, keys: Keys) -> tuple[Any, str | int]:
        group = self._root
        for key in keys[:-1]:
            group = self._members(group)[key]
        return group, keys[-1] if isinstance(group, Mapping) else int(keys[-1])

    def _find(self, group: Any, name: str) -> Keys | None:
        members = self._members(group)
        if name in members:
            return [name]
        for key, rest in cuts(name):
            if key in members and (inner := self._find(members[key], rest)):
                return [key, *inner]
        return None

    def _members(self, group: Any) -> Mapping[str, Any]:
        if isinstance(group, Sequence) and not isinstance(group, str):
            return {str(index): item for index, item in enumerate(group)}
        return group if isinstance(group, Mapping) else {}

    @abstractmethod
    def _parse(self, content: bytes) -> Any: ...

    @abstractmethod
    def _dump(self) -> str: ...


class JsonFile(ConfigFile):
    def merge(self, params: Params, searched: list[str]) -> None:
        """It adds the keys that are missing. A searched mapping replaces the file's own."""

        def is_shared_group(name: str, _: object) -> bool:
            group, key = innermost(self._root, name)
            return name not in searched and isinstance(group.get(key), dict)

        new: Params = {}
        for name, value in list(leaves(deepcopy(params), is_shared_group)):
            group, key = innermost(self._root, name)
            if self.find(name):
                self.set(name, value)
            else:
                (new if group is self._root else group)[key] = value
        self._root |= with_groups(new) | self._root

    def _parse(self, content: bytes) -> Any:
        return json.loads(content)

    def _dump(self) -> str:
        return json.dumps(self._root, indent=1)


class TomlFile(ConfigFile):
    def _set(self, keys: Keys, value: JsonValue) -> None:
        group, key = self._place(keys)
        if value is None:  # TOML has no null, and says it by leaving the key out
            self._left_out.append((group, key))
        else:
            group[key] = value

    def _parse(self, content: bytes) -> Any:
        self._left_out: list[tuple[Any, str | int]] = []
        return tomlkit.parse(content.decode("utf-8-sig"))

    def _dump(self) -> str:
        for group, key in self._left_out:
            del group[key]
        return tomlkit.dumps(self._root)


class YamlFile(ConfigFile):
    def find(self, name: str) -> Keys | None:
        """Not what one of Hydra's `defaults` after `_self_` would replace."""
        entries = self._members(self._members(self._root).get("defaults")).values()
        order = [next(iter(entry.members()), entry.scalar) for entry in entries]
        later = order[order.index("_self_") :] if "_self_" in order else []
        return None if name.partition(".")[0] in later else super().find(name)

    def _set(self, keys: Keys, value: JsonValue) -> None:
        self._root.set(keys, value)

    def _members(self, group: yaml_text.Node | None) -> Mapping[str, yaml_text.Node]:
        return group.members() if group else {}

    def _parse(self, content: bytes) -> Any:
        self._text = content.decode("utf-8-sig")
        return yaml_text.parse(self._text)

    def _dump(self) -> str:
        return yaml_text.edited(self._text, self._root)


def open_config(path: Path) -> ConfigFile:
    kinds: dict[str, type[ConfigFile]] = {".json": JsonFile, ".toml": TomlFile}
    return kinds.get(path.suffix.lower(), YamlFile)(path)
