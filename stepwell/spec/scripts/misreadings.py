"""Parameters that a command hands over in a form that its script reads as another value."""

import ast
import json
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from pydantic import JsonValue

from stepwell.errors import InputError
from stepwell.spec.flags import as_text
from stepwell.spec.names import by_any_name
from stepwell.spec.placeholders import Placeholder, Template
from stepwell.spec.schema import Spec
from stepwell.spec.scripts import Option, Script
from stepwell.spec.scripts.invocations import Invocation, flags_in, invocations
from stepwell.spec.scripts.values import is_known
from stepwell.text import suggest

_CONFIG_FILE = re.compile(r"\.(ya?ml|toml)$|(conf|param|setting).*\.json$")
_NEGATIVE_WORDS = {"no", "not", "non", "disable", "without", "skip", "off", "dont"}


def require_read_as_meant(spec: Spec) -> None:
    """Only what the script's source makes certain is refused."""
    commands = {"train.command": spec.train.command, "evaluate.command": spec.evaluate.command}
    found = [
        f"{key}: {problem}"
        for key, command in commands.items()
        for problem in dict.fromkeys(_problems(spec, command or ""))
    ]
    if len(found) > 1:
        found = [f"The spec has {len(found)} mistakes:", *(f"  - {each}" for each in found)]
    if found:
        raise InputError("\n".join(found))


def _problems(spec: Spec, command: str) -> Iterator[str]:
    folder = Path(spec.train.code or "")
    if not (command and folder.is_absolute() and folder.is_dir()):  # a snapshot ran before
        return
    template = Template(command, spec.every_param, {})
    values = {name: [value] for name, value in by_any_name(template.values).items()}
    for name, dimension in spec.space.items():
        values[name] = values[name] + (
            dimension if isinstance(dimension, list) else [dimension.max]
        )
    for invocation in invocations(template, spec.train.setup or "", folder):
        script = invocation.words != invocation.literals and invocation.read()
        if script and script.is_certain:
            named = [*invocation.literals, *(spec.train.config or [])]
            yield from _Handover(script, invocation, values, named).problems(template)


class _Handover:
    def __init__(
        self,
        script: Script,
        invocation: Invocation,
        values: dict[str, list[JsonValue]],
        named: list[str],
    ) -> None:
        """`named` are the spec's words that may be a config file, which gets the parameters too."""
        self._named = named
        self._script, self._invocation, self._values = script, invocation, values
        self._file = invocation.file.name
        self._by_flag = {flag: option for option in script.options for flag in option.flags}

    def problems(self, template: Template) -> Iterator[str]:
        words = self._invocation.words
        for place, (before, word) in enumerate(pairwise(["", *words])):
            if not isinstance(word, Placeholder):
                continue
            found: list[str | None] = []
            if word.form == "value" and isinstance(before, str) and before.startswith("-"):
                flag = before.removesuffix("=")
                found = [self._misread(word.text, before), self._lost(word.text, flag, place)]
            elif word.form == "flag" or word.text == "args":
                for name, flag, opposite in flags_in(word, template):
                    found += [self._as_flag(name, flag, opposite), self._lost(name, flag, place)]
            yield from filter(None, found)

    def _misread(self, name: str, before: str) -> str | None:
        """Of `--flag {name}`."""
        flag, values = before.removesuffix("="), self._values[name]
        if (option := self._by_flag.get(flag)) is None:
            return None
        spellings = self._invocation.spellings.get(name, {})
        start = f"{self._file} reads `{before}{'' if before != flag else ' '}"
        if option.takes == "nothing":
            takes_value = before != flag and option.booleans  # absl's does
            if takes_value or not _has(values, False) or option.const is not True:
                return None
            cure = f"Write {self._switch(name, option)} in place of {flag} and its value."
            if spellings:
                cure += " In a W&B sweep's command, that is ${args_no_boolean_flags} for ${args}."
            return f"{self._file} takes no value after {flag}, so false cannot go there. {cure}"
        if self._reads_wandb() and not self._script.uses(option):
            return None
        for value in values:
            text = spellings.get(as_text(value), as_text(value))
            if reading := self._wrong_reading(name, option, value, text):
                return f"{start}{text}` as {reading}"
        return None

    def _wrong_reading(self, name: str, option: Option, value: JsonValue, text: str) -> str | None:
        read, meant = option.read(text), _meaning(value)
        is_tested = read == text and not option.choices and self._script.tests(option)
        if meant is not None and read is (not meant) and option.booleans:
            return f"{json.dumps(read)}. {_respell(name, option)}"
        is_expected = text.lower() in {each.lower() for each in self._script.texts}
        if meant is False and is_tested and not is_expected and isinstance(option.default, bool):
            return f"a text, which counts as true. Give {name} the value '' for false."
        if value is None and is_tested and not is_expected and option.default is None:
            return f"a text, not None. Write {_placeholder(name, option)} in its place."
        if isinstance(value, list) and read == text and option.takes == "several":
            return f"a list of one text. Write {_placeholder(name, option)} in its place."
        return None

    def _as_flag(self, name: str, flag: str, opposite: str) -> str | None:
        """Of `{args}` and `{--flag}`, which give true as a bare flag and leave false out."""
        values, own = self._values[name], self._by_flag.get(flag)
        options = (each for each in self._script.options if each.dest == name.replace("-", "_"))
        if (option := own or next(options, None)) is None or not option.flags:
            return None
        if own and own.takes == "one" and own.booleans and _has(values, True):
            return f"{self._file} wants a value after {flag}. {_as_value(name, own)}"
        if self._has_other_source(name, option):
            return None
        left_out = f"a value of {name} that is %s is left out, so {self._file} takes its default"
        is_dropped = _has(values, False) and not opposite
        if is_dropped and option.default is True and self._means_dest(name, option):
            if option.takes == "nothing":
                cure = f"Write {self._switch(name, option)} into the command."
                can_be_false = option.const is False or self._script.negation(option)
                fix = "The script has no flag for false. Make the option's default False."
                return f"{left_out % 'false'}, true. {cure if can_be_false else fix}"
            if option.booleans:
                return f"{left_out % 'false'}, true. {_as_value(name, option)}"
        default = option.default
        if own and _has(values, None) and is_known(default) and default not in (None, "", []):
            cure = "Write that in place of null, or make the option's default None."
            is_off = default is False or own.takes == "nothing"
            return None if is_off else f"{left_out % 'null'}, {default!r}. {cure}"
        return None

    def _means_dest(self, name: str, option: Option) -> bool:
        """With `--no-amp`, a parameter may stand for the flag and not for the variable."""
        words = name.lower().replace("-", "_")
        is_negative = not _NEGATIVE_WORDS.isdisjoint(words.split("_"))
        return option.const is not False or (words == option.dest.lower() and not is_negative)

    def _has_other_source(self, name: str, option: Option) -> bool:
        """Another flag may set it, or the script may get its parameters in another way too."""
        siblings = {f for e in self._script.options if e.dest == option.dest for f in e.flags}
        given = {word.partition("=")[0] for word in self._invocation.literals}
        given |= {f"--{other}" for other in self._values if other != name}
        return bool(siblings & given) or self._invocation.hides_flags or self._reads_settings()

    def _reads_settings(self) -> bool:
        named = [*self._script.texts, *self._named]
        return any(map(_CONFIG_FILE.search, named)) or self._reads_wandb()

    def _reads_wandb(self) -> bool:
        starts = any("wandb" in call.origin.lower() for call in self._script.calls)
        return starts and any(node.attr == "config" for node in self._script.nodes(ast.Attribute))

    def _passed_over(self, name: str, flag: str) -> str | None:
        """Of a flag that the script does not have."""
        is_abbreviation = any(each.startswith(flag) for each in self._by_flag)
        if is_abbreviation or not self._script.skips_unknown_flags:
            return None
        problem = f"{self._file} has no {flag}, and passes over flags that it does not know."
        if twin := next((each for each in self._by_flag if _plain(each) == _plain(flag)), None):
            cure = f"Spell it {twin}, or write {_placeholder(name, self._by_flag[twin])}."
            is_lost = not self._has_other_source(name, self._by_flag[twin])
        else:
            cure = f"Name the parameter as its flag. {suggest(flag, self._by_flag)}"
            is_lost = self._is_searched(name) and self._script.drops_unknown_flags
            is_lost &= not self._reads_settings()
        return f"{problem} {cure}" if is_lost else None

    def _is_searched(self, name: str) -> bool:
        return len(self._values[name]) > 1

    def _lost(self, name: str, flag: str, place: int) -> str | None:
        if (option := self._by_flag.get(flag)) is None:
            return self._passed_over(name, flag)
        later = self._invocation.words[place + 1 :]
        again = [e for e in later if isinstance(e, str) and e.partition("=")[0] in option.flags]
        if not again or option.repeats or option.takes == "nothing" or self._script.subcommands:
            return None
        if not self._is_searched(name):  # this may be meant
            return None
        return f"{again[0]} comes again after {name}, and {self._file} takes the last. Take it out."

    def _switch(self, name: str, option: Option) -> str:
        """What gives both true and false."""
        other = self._script.negation(option)
        on, off = (other, option) if option.const is False else (option, other)
        if on and _plain(on.name) == _plain(name) and on.flag.startswith("--"):
            return f"{{{on.flag}/{off.flag}}}" if off else f"{{{on.flag}}}"
        either = [f"&& echo {on.flag}" if on else "", f"|| echo {off.flag}" if off else "|| true"]
        return f"$({{{name}}} {' '.join(filter(None, either))})"


def _has(values: list[JsonValue], wanted: bool | None) -> bool:
    return any(each is wanted for each in values)


def _meaning(value: JsonValue) -> bool | None:
    words = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
    return words.get(str(value).lower())


def _plain(name: str) -> str:
    return name.replace("_", "-")


def _placeholder(name: str, option: Option) -> str:
    if _plain(option.flag) == f"--{_plain(name)}":
        return f"{{{option.flag}}}"
    return f"{{{option.flag}}}, with the parameter named {option.name},"


def _as_value(name: str, option: Option) -> str:
    write = f"Write {option.flag} {{{name}}} into the command."
    return write if option.booleans == (False, True) else f"{write} {_respell(name, option)}"


def _respell(name: str, option: Option) -> str:
    assert option.booleans
    false, true = (json.dumps(e) if isinstance(e, bool) else repr(e) for e in option.booleans)
    return f"Give {name} the value {false} for false, and {true} for true."
