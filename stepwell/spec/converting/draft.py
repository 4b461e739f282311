"""A spec as it is drawn up from another tool's file, with all that did not carry over."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from stepwell.spec.converting.fields import Field
from stepwell.spec.mistakes import mistakes_in
from stepwell.spec.overrides import KeyPath
from stepwell.spec.schema import Spec
from stepwell.spec.slugs import slug

Key = str | tuple[str, ...]  # a tuple where a name may hold dots


@dataclass
class Draft:
    keys: dict[str, Any] = field(default_factory=dict)
    origins: dict[KeyPath, Field] = field(default_factory=dict)
    # Keys that only `--set` can still give, each with the error if it does not.
    needs: dict[KeyPath, str] = field(default_factory=dict)
    _notes: list[tuple[Field, str]] = field(default_factory=list)

    def set(self, key: Key, value: Any, origin: Field) -> None:
        self.origins[_path(key)] = origin
        _put(self.keys, _path(key), value)

    def append(self, key: Key, value: Any, origin: Field) -> None:
        self.set(key, [*(self.get(key) or []), value], origin)

    def get(self, key: Key) -> Any:
        found: Any = self.keys
        for part in _path(key):
            found = (found or {}).get(part)
        return found

    def offer(self, key: Key, value: Any, origin: Field) -> None:
        """Set a key on which no result depends. If a spec cannot hold the value, say why."""
        if not origin:
            return
        if not origin.is_touched():
            origin.take()
        try:
            Spec.model_validate(_put({}, _path(key), value))
        except ValidationError as error:
            self.leave(origin, str(mistakes_in(error)[0]))
        else:
            self.set(key, value, origin)

    def set_parameter(self, name: str, dimension: Any, origin: Field) -> None:
        """One that has a single choice is not searched."""
        if name in self.parameters:
            raise origin.mistake(f"there is another parameter named {name}.")
        if isinstance(dimension, list) and len(dimension) == 1:
            self.set(("train", "params", name), dimension[0], origin)
        else:
            self.set(("tune", "space", name), dimension, origin)

    @property
    def parameters(self) -> dict[str, list[Any]]:
        """The choices of each, of which a range has none."""
        fixed, space = (self.get(key) or {} for key in ("train.params", "tune.space"))
        searched = {name: each if isinstance(each, list) else [] for name, each in space.items()}
        return searched | {name: [value] for name, value in fixed.items()}

    def origin_of(self, name: str) -> Field:
        return self.origins.get(("tune", "space", name)) or self.origins["train", "params", name]

    def set_name(self, origin: Field) -> None:
        self.set("name", name := slug(origin.text()), origin)
        if name != origin.text():
            self.note(origin, f"became {name}, which is also the model's name.")

    def note(self, origin: Field, text: str) -> None:
        self._notes.append((origin, text))

    def leave(self, origin: Field, reason: str = "") -> None:
        if origin:
            origin.take()
            self.note(origin, f"not carried over. {reason}".strip())

    def leave_unread(self, document: Field) -> None:
        for each, meant in document.unread():
            # Never the values, which may be secrets.
            names = [name for name in each.names() if name != "name"]
            holds = f"It holds {', '.join(names)}." if names else ""
            self.leave(each, f"Did you mean {meant}?" if meant else holds)

    @property
    def notes(self) -> list[str]:
        """In the file's order."""
        notes = sorted(self._notes, key=lambda note: note[0].line or 0)
        return list(dict.fromkeys(f"{origin.label}: {text}" for origin, text in notes))


def _path(key: Key) -> tuple[str, ...]:
    return tuple(key.split(".")) if isinstance(key, str) else key


def _put(keys: dict[str, Any], path: tuple[str, ...], value: Any) -> dict[str, Any]:
    section = keys
    for part in path[:-1]:
        section = section.setdefault(part, {})
    section[path[-1]] = value
    return keys
