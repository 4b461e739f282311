"""The command that a W&B agent would start, with each value spelt as the agent spells it."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from stepwell.spec.converting.draft import Draft
from stepwell.spec.converting.fields import Field
from stepwell.spec.converting.wandb_space import Tree
from stepwell.spec.converting.words import Parameter, Variable, Word, quoted, replaced, spaced
from stepwell.spec.flags import as_text
from stepwell.text import suggest

Spelling = Callable[[Any], str]
_PREFIXES = {
    "args": "--",
    "args_no_hyphens": "",
    "args_append_hydra": "+",
    "args_override_hydra": "++",
}
_MACROS = (
    *("env", "interpreter", "program", *_PREFIXES),
    *("args_no_equals", "args_no_boolean_flags", "args_json", "args_json_file"),
)
_JSON_FILE = '"$TMPDIR/args-$$.json"'


def convert_command(sweep: Field, tree: Tree, folder: Path, draft: Draft) -> None:
    given, program = sweep["command"].elements(), sweep["program"]
    if not program and (not given or "${program}" in sweep["command"].raw):
        draft.needs["train", "command"] = program.told(
            "is required. Add `program: train.py`, with a script that trains one model."
        )
        return
    agent = _Agent(tree, program, draft)
    if given:
        words = [word for each in given for word in agent.words(each)]
    else:
        words = [word for each in ("interpreter", "program", "args") for word in agent.macro(each)]
    if words[0] == "env" and words[1:] and not re.match(r"'?-|.*=", words[1]):
        del words[0]  # bash finds the program by itself
    draft.set("train.command", "\n".join([*agent.lines, " ".join(words)]), sweep["command"])
    _find_code([each.raw for each in (program, *given)], folder, draft, program)


def _find_code(words: list[Any], folder: Path, draft: Draft, origin: Field) -> None:
    """An agent looks from where it is started, which is often above the sweep's own folder."""
    script = next((each for each in map(str, words) if re.fullmatch(r"\S+\.(py|sh)", each)), None)
    if script and not (folder / script).is_file() and Path(script).is_file():
        draft.set("train.code", str(Path.cwd()), origin)


class _Agent:
    def __init__(self, tree: Tree, program: Field, draft: Draft) -> None:
        self._tree, self._program, self._draft = tree, program, draft
        self._parameters = draft.parameters
        self.lines: list[str] = []  # which run before the command

    def words(self, field: Field) -> list[str]:
        """For one entry of `command`."""
        text = str(field.take())
        if (macro := re.fullmatch(r"\$\{(\w+)\}", text)) and macro[1] not in _MACROS:
            raise field.mistake(f"W&B has no macro {text}. {suggest(macro[1], _MACROS)}")
        if macro:
            return self.macro(macro[1])
        # The agent leaves the name of a variable that is not set.
        variable = r"\$\{envvar:([A-Z_][A-Z0-9_]*)\}"
        return [quoted(replaced([text], variable, lambda it: [Variable(f"{it[1]}-{it[1]}")]))]

    def macro(self, name: str) -> list[str]:
        entries = self._tree.items()
        match name:
            case "env":
                return ["env"]
            case "interpreter":
                return ["python"]
            case "program":
                return [quoted([self._program.text()])]
            case "args_no_equals":
                pairs = ((quoted([f"--{k}"]), quoted(self._value(v, str))) for k, v in entries)
                return [word for pair in pairs for word in pair]
            case "args_no_boolean_flags":
                return [self._flag(key, each) for key, each in entries]
            case "args_json":
                return [quoted(self._value(self._tree, json.dumps))]
            case "args_json_file":
                self.lines.append(f"printf %s {self.macro('args_json')[0]} >{_JSON_FILE}")
                return [_JSON_FILE]
        prefix = _PREFIXES[name]
        return [quoted([f"{prefix}{key}=", *self._value(each, str)]) for key, each in entries]

    def _flag(self, key: str, name: str | Tree) -> str:
        """True is the bare flag, and false is no word at all."""
        if not isinstance(name, str) or bool not in map(type, self._choices(name)):
            return quoted([f"--{key}=", *self._value(name, str)])
        if set(map(type, self._choices(name))) == {bool} and re.fullmatch(r"\w[\w.-]*", key):
            return f"{{--{key}}}"

        def spell(value: Any) -> str:
            return f"--{key}" * value if isinstance(value, bool) else f"--{key}={value}"

        [variable] = self._value(name, spell)
        assert isinstance(variable, Variable)
        return f"${{{variable.name}:+{variable}}}"

    def _value(self, name: str | Tree, spell: Spelling) -> Word:
        if not isinstance(name, str):  # nested parameters go as one dict
            inner = repr if spell is str else spell
            pairs = ([f"{inner(key)}: ", *self._value(each, inner)] for key, each in name.items())
            return ["{", *spaced(pairs, ", "), "}"]
        spelt = {(as_text(each), spell(each)) for each in self._choices(name)}
        for quote in ("", "'", '"'):
            if all(its == f"{quote}{ours}{quote}" for ours, its in spelt):
                return [quote, Parameter(name), quote]
        if len(dict(spelt)) < len(spelt):
            raise self._draft.origin_of(name).mistake("has two values that differ only in quotes.")
        return [self._respelt(Parameter(name), sorted(spelt))]

    def _respelt(self, value: Parameter, spelt: list[tuple[str, str]]) -> Variable:
        """Stepwell writes true, null and ["a"] where the agent writes True, None and ['a']."""
        name = f"{re.sub(r'[^a-z]+', '_', value.name.lower())}_{len(self.lines) + 1}"
        arms = (f"{quoted([ours])}) {name}={quoted([its])};;" for ours, its in spelt if ours != its)
        self.lines.append(f"case {value} in {' '.join(arms)} *) {name}={value};; esac")
        return Variable(name)

    def _choices(self, name: str) -> list[Any]:
        """With both of true and false, since --set may turn a flag round."""
        choices = self._parameters[name]
        return [*choices, True, False] if bool in map(type, choices) else choices
