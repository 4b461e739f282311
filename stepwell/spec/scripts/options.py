"""A script's command line, in the same terms for every library."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from stepwell.spec.scripts.tracer import Tracer
from stepwell.spec.scripts.values import UNKNOWN, Call, Function, Unknown, Value, is_known

Reader = Callable[[str], Value]


@dataclass(eq=False)
class Option:
    """One way to set a variable. `--amp/--no-amp` is two, with the same `dest`."""

    dest: str
    flags: list[str]  # none for a positional argument
    default: Value = None
    takes: Literal["nothing", "one", "one or none", "several"] = "one"
    const: Value = UNKNOWN  # what the flag alone sets
    read: Reader = str  # what the script makes of a word
    choices: list[Value] | None = None
    low: float | None = None
    high: float | None = None
    required: bool = False
    repeats: bool = False  # each use of the flag adds to a list
    # It may not exist, or may clash with another one.
    is_restricted: bool = False
    help: str = ""
    level: int = 0  # how many subcommands stand before it

    @property
    def flag(self) -> str:
        """The one that says most, or the name of a positional argument."""
        return max(
            self.flags, key=lambda flag: (flag[:2] == "--", len(flag) > 2), default=self.dest
        )

    @property
    def name(self) -> str:
        return self.flag.lstrip("-")

    @property
    def unknown(self) -> Unknown:
        return Unknown(f"option {self.dest}")

    @property
    def booleans(self) -> tuple[Value, Value] | None:
        """The parameter's values that the script reads as false and as true, if it has such."""
        for pair in (("false", "true"), ("False", "True"), ("0", "1"), ("", "true")):
            if self.read(pair[0]) is False and self.read(pair[1]) is True:
                return (False, True) if pair[0] == "false" else pair
        return None


@dataclass
class CommandLine:
    """What the stand-ins for argparse and the others find, and what they tell the script."""

    tracer: Tracer
    value_of: Callable[[Option], Value]
    choose: Callable[[dict[str, list[Option]]], str | None]  # a subcommand
    options: list[Option] = field(default_factory=list)
    subcommands: list[str] = field(default_factory=list)
    skips_unknown_flags: bool = False
    is_certain: bool = True

    def take(self, options: list[Option], level: int = 0) -> dict[str, Value]:
        """Note that the script parses these. Returns the variables that it gets."""
        for option in options:
            option.level = level
        names = {name for option in options for name in option.flags or [option.dest]}
        earlier = [each for each in self.options if names.isdisjoint(each.flags or [each.dest])]
        self.options = earlier + options
        return {option.dest: self.value_of(option) for option in reversed(options)}

    def enter(self, subcommands: dict[str, list[Option]], level: int) -> str | None:
        name = self.choose(subcommands)
        self.subcommands[level:] = [name] if name else []
        return name

    def reader(self, kind: Value) -> Reader:
        """For the `type` of an option."""
        if kind is None:
            return str
        if isinstance(kind, Unknown) and kind.origin.endswith("strtobool"):
            return read_boolean
        return partial(self._read_with, kind)

    def _read_with(self, kind: Value, word: str) -> Value:
        tracer = self.tracer
        raises, calls = tracer.raises, len(tracer.calls)
        is_callable = isinstance(kind, Function | Unknown) or callable(kind)
        value = tracer.call(kind, Call("", [word], {})) if is_callable else UNKNOWN
        del tracer.calls[calls:]
        return value if tracer.raises == raises and is_known(value) else UNKNOWN


def read_boolean(word: str) -> Value:
    return {"true": True, "1": True, "false": False, "0": False}.get(word.lower(), UNKNOWN)


def known_list(value: Value) -> list[Value] | None:
    is_list = isinstance(value, list | range | dict)
    return list(value) if is_list and is_known(list(value)) else None


def known_text(value: Value) -> str:
    return value if isinstance(value, str) else ""


def known_number(value: Value) -> float | None:
    return value if isinstance(value, int | float) else None
