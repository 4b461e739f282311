"""A spec while it is being worked out."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from stepwell.api.scaffold.from_script.layout import Layout
from stepwell.api.scaffold.from_script.space import Proposal, is_named
from stepwell.spec.scripts import Option, Script, read_script
from stepwell.spec.scripts.values import UNKNOWN, Value

TRAINING = ("train", "fit", "finetune", "fine-tune", "run")  # as subcommands are named
PLACE = r"(_?(dir|path|folder|file|root|f))?"  # how the names of options for paths end


@dataclass
class Draft:
    layout: Layout
    script: Script
    proposals: list[Proposal] = field(default_factory=list)
    epochs: Option | None = None
    seed: int | None = None
    # What the command gives options that are no parameters: as typed, and as the script gets it.
    fixed: dict[Option, tuple[str, Value]] = field(default_factory=dict)
    metrics: list[str] = field(default_factory=list)  # the one to tune comes first
    goal: str | None = None  # if its name does not tell
    outputs: list[str] = field(default_factory=list)
    source: Path | str | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def file(self) -> str:
        return self.layout.script.name

    @property
    def params(self) -> dict[Option, Value]:
        searched = {each.option: each.baseline for each in self.proposals}
        return searched | ({self.epochs: self.epochs.default} if self.epochs else {})

    @property
    def missing(self) -> list[Option]:
        given = {option.dest for option in [*self.params, *self.fixed]}
        return [each for each in self.script.options if each.required and each.dest not in given]

    def as_started(self, more: dict[Option, Value] | None = None) -> Script:
        """Read again, along the branches that a trial takes."""
        values = {each.dest: value for each, (_, value) in self.fixed.items()}
        values |= {each.dest: value for each, value in (more or {}).items()}
        values |= {option.dest: UNKNOWN for option in self.params}
        return read(self.layout, values)

    def has_place(self, option: Option) -> bool:
        """An optional positional argument would be taken for one before it that is left out."""
        if option.flags or option.required:
            return True
        before = self.script.options[: self.script.options.index(option)]
        given = [*self.params, *self.fixed]
        return all(each in given for each in before if not each.flags)

    def path_options(self, pattern: str) -> list[Option]:
        """Those that are required come first."""
        named = (e for e in self.script.options if is_named(e, pattern) and self.has_place(e))
        plain = (e for e in named if e.takes in ("one", "one or none") and not e.choices)
        return sorted((e for e in plain if e.read("a") == "a"), key=lambda each: not each.required)

    def shown(self, path: Path) -> str:
        """As the spec names it."""
        return os.path.relpath(path, self.layout.script.parent)


def read(layout: Layout, values: dict[str, Value] | None = None) -> Script:
    """With `values`, other options have their defaults. Without, none has a value."""

    def value_of(option: Option) -> Value:
        if values is None:
            return option.unknown
        return values.get(option.dest, UNKNOWN if option.required else option.default)

    return read_script(layout.script, layout.working, _subcommand, value_of, layout.imports)


def _subcommand(offered: dict[str, list[Option]]) -> str:
    named = [name for word in TRAINING for name in offered if name.startswith(word)]
    return named[0] if named else max(offered, key=lambda name: len(offered[name]))
