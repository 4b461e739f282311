"""What an expression in a script can stand for, as far as its source shows."""

import ast
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

Value = Any  # a constant, a list or dict of values, or one of the classes below
HOLE = "\0"  # in a text, a part that only running the script would show


@dataclass(frozen=True)
class Unknown:
    origin: str = ""  # such as torch.optim.SGD().step


UNKNOWN = Unknown()


@dataclass(eq=False)
class Scope:
    """A module, a class's body, or one call of a function."""

    file: Path
    names: dict[str, Value] = field(default_factory=dict)
    parent: "Scope | None" = None
    global_names: set[str] = field(default_factory=set)
    returned: list[Value] = field(default_factory=list)

    @property
    def module(self) -> "Scope":
        return self.parent.module if self.parent else self

    def get(self, name: str) -> Value:
        if name in self.names:
            return self.names[name]
        return self.parent.get(name) if self.parent else Unknown(name)

    def set(self, name: str, value: Value) -> None:
        (self.module if name in self.global_names else self).names[name] = value


@dataclass(eq=False)
class Function:
    name: str
    node: ast.FunctionDef | ast.Lambda
    scope: Scope
    defaults: dict[str, Value]
    bound: tuple[Value, ...] = ()
    marks: list[Value] = field(default_factory=list)  # left by its decorators


@dataclass(eq=False)
class Object:
    """A class of the project's, or an instance, whose only base is its class."""

    names: dict[str, Value]
    bases: list[Value] = field(default_factory=list)
    is_class: bool = False

    def lineage(self) -> list[Value]:
        above = (base.lineage() if isinstance(base, Object) else [base] for base in self.bases)
        return [self, *(each for line in above for each in line)]


class StandIn:
    """For an object of a library. Each method is given the Call that the script makes."""

    def attribute(self, name: str) -> Value:
        method = getattr(self, f"on_{name}", None)
        return method or UNKNOWN

    def lent(self) -> Value:
        """Called when it is handed to a library. Returns what that may give back."""
        return UNKNOWN


class Call(NamedTuple):
    origin: str
    args: list[Value]
    keywords: dict[str, Value]  # with the key "**" if some are not known

    @property
    def name(self) -> str:
        return self.origin.rpartition(".")[2]

    @property
    def values(self) -> list[Value]:
        return [*self.args, *self.keywords.values()]

    def get(self, keyword: str, place: int | None = None, default: Value = None) -> Value:
        if place is not None and place < len(self.args):
            return self.args[place]
        return self.keywords.get(keyword, UNKNOWN if "**" in self.keywords else default)


Library = dict[str, Callable[[Call], Value] | StandIn]


def is_known(value: Value, depth: int = 3) -> bool:
    if isinstance(value, list | dict):
        parts = value if isinstance(value, list) else value.values()
        return depth > 0 and all(is_known(part, depth - 1) for part in parts)
    if isinstance(value, str):
        return HOLE not in value
    return value is None or isinstance(value, int | float | range)


def truth(value: Value) -> bool | None:
    return bool(value) if is_known(value) else None


def either(*values: Value) -> Value:
    """The value, if it is the same on every path that the script may take."""
    first = values[0]
    is_constant = is_known(first)
    same = (each is first or (is_constant and repr(each) == repr(first)) for each in values)
    return first if all(same) else UNKNOWN


def forget(container: list[Value] | dict[str, Value]) -> None:
    """Something that the source does not show has changed it."""
    if isinstance(container, list):
        container[:] = [UNKNOWN]
    else:
        container.update(dict.fromkeys([*container, "**"], UNKNOWN))


def as_text(value: Value) -> str:
    if isinstance(value, dict):
        pairs = (f"{key!r}: {each if type(each) is float else HOLE}" for key, each in value.items())
        return "{" + ", ".join(pairs) + "}"
    return value if isinstance(value, str) else str(value) if is_known(value) else HOLE
