"""Where a command starts a Python script of the project, and with which words."""

import os
import re
import shlex
from collections.abc import Iterator
from itertools import dropwhile, pairwise
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from stepwell.errors import InputError
from stepwell.spec.placeholders import Placeholder, Template
from stepwell.spec.scripts import Option, Script, modules, read_script

Word = str | Placeholder
_MARK = re.compile("\x01(\\d+)\x01")
_SEPARATORS = "();<>|&\n"
_BEFORE_PROGRAM = re.compile(r"\w+=.*|exec|time|env|then|do|uv|poetry|run", re.DOTALL)
_PROGRAM = re.compile(r"python[\d.]*|torchrun|accelerate|deepspeed|.*\.py")
_LAUNCHERS = ("torch.distributed.run", "torch.distributed.launch")
_FIRST_CD = re.compile(r"\s*cd +([\w.][\w./-]*) *(&&|;|\n|\Z)")
# After these, a file's name or an option's default may not be what it seems.
_UNCLEAR = re.compile(r"(?<![\w./-])(cd|pushd|sed|cp|mv|git)\s|<<|`|\x01")
# With such a line, a converted W&B sweep spells a value as the agent does.
_CASE = re.compile(r"^case (\x01\d+\x01) in (.*) \*\) (\w+)=\x01\d+\x01;; esac$", re.MULTILINE)


class Invocation(NamedTuple):
    file: Path
    folder: Path  # in which it starts
    is_alone: bool  # the command, apart from its setup, starts nothing else
    words: list[Word]  # `--lr={lr}` is the two words `--lr=` and `{lr}`
    spellings: dict[str, dict[str, str]]  # by parameter, the script's word for each of Stepwell's

    @property
    def literals(self) -> list[str]:
        return [word for word in self.words if isinstance(word, str)]

    @property
    def hides_flags(self) -> bool:
        """Whether a variable or a file may give the script flags that the command does not show."""
        return "--flagfile" in "".join(self.literals) or any(
            isinstance(word, str) and word.startswith("$") and not str(before).startswith("-")
            for before, word in pairwise(["", *self.words])
        )

    def read(self) -> Script | None:
        def choose(subcommands: dict[str, list[Option]]) -> str | None:
            return next((word for word in self.literals if word in subcommands), None)

        try:
            return read_script(self.file, self.folder, choose)
        except InputError:  # it may be for a later Python than this one
            return None

    def flags_of(self, name: str, template: Template) -> list[str] | None:
        """That give it a parameter, with "" for a bare value. None if it has other uses too."""
        flags = []
        for before, word in pairwise(["", *self.words]):
            if isinstance(word, Placeholder) and word.form == "value":
                is_flag = isinstance(before, str) and before.startswith("-")
                flags += [str(before).removesuffix("=") if is_flag else ""] * (word.name == name)
            elif isinstance(word, Placeholder):
                flags += [flag for each, flag, _ in flags_in(word, template) if each == name]
        named = [each for each in template.placeholders if each.name == name]
        is_elsewhere = any(each not in self.words for each in named)
        return None if is_elsewhere or (template.uses(name) and not flags) else flags


def flags_in(placeholder: Placeholder, template: Template) -> list[tuple[str, str, str]]:
    """Each parameter that it gives, with its flag and the one for false."""
    if placeholder.name:
        flag, _, opposite = placeholder.text.replace(" ", "").partition("/")
        return [(placeholder.name, flag, opposite)]
    return [(name, name if name[:1] == "-" else f"--{name}", "") for name in template.rest]


def invocations(template: Template, setup: str, project: Path) -> Iterator[Invocation]:
    folder, around = project, []
    for text in (setup, template.script):
        if moved := _FIRST_CD.match(text):
            folder, text = Path(os.path.normpath(folder / moved[1])), text[moved.end() :]
        around.append(text)
    if _UNCLEAR.search("\n".join(around)) or not folder.is_relative_to(project):
        return
    is_alone = sum(map(bool, _commands(around[-1]))) == 1
    placeholders = [each for each in template.placeholders if each.name or each.form == "all"]
    script = template.script
    for place, each in reversed(list(enumerate(placeholders))):
        script = f"{script[: each.start]}\x01{place}\x01{script[each.end :]}"
    spellings = {}
    for mark, arms, variable in _CASE.findall(script):
        spellings[placeholders[int(mark[1:-1])].text] = _spellings(arms)
        script = script.replace(f'"${variable}"', mark)
    for command in _commands(script):
        if started := _started(list(dropwhile(_BEFORE_PROGRAM.fullmatch, command)), folder):
            file, rest = started
            words = [part for word in rest for part in _parts(word, placeholders)]
            yield Invocation(file, folder, is_alone, words, spellings)


def _spellings(arms: str) -> dict[str, str]:
    """Of `false) amp=False;; true) amp=True;;`."""
    pairs = (arm for arm in _commands(arms) if arm)
    return {
        ours[0]: theirs[0].partition("=")[2] for ours, theirs in zip(pairs, pairs, strict=False)
    }


def _commands(script: str) -> list[list[str]]:
    text = re.sub(r"(?<!\S)#[^\n]*|\\\n", "", script)
    lexer = shlex.shlex(text, posix=True, punctuation_chars=_SEPARATORS)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    commands: list[list[str]] = [[]]
    try:
        for word in lexer:
            if word and not word.strip(_SEPARATORS):
                commands.append([])
            else:
                commands[-1].append(word)
    except ValueError:  # bash knows more kinds of quoting than shlex
        return []
    return commands


def _started(words: list[str], folder: Path) -> tuple[Path, list[str]] | None:
    if not words or not _PROGRAM.fullmatch(PurePosixPath(words[0]).name):
        return None
    for place, (before, word) in enumerate(pairwise(["", *words])):
        if before == "-m" and word not in _LAUNCHERS:
            file = modules.find(f"{word}.__main__", [folder]) or modules.find(word, [folder])
        elif word.endswith(".py"):
            file = folder / word
        elif word == "-c":
            return None
        else:
            continue
        is_own = file and modules.is_file(file) and file.resolve().is_relative_to(folder.resolve())
        return (file, words[place + 1 :]) if file and is_own else None
    return None


def _parts(word: str, placeholders: list[Placeholder]) -> list[Word]:
    before, *rest = _MARK.split(word)
    if rest[1:] != [""] or not re.fullmatch(r"(-[\w.-]+=)?", before):
        return [word]
    return [*filter(None, [before]), placeholders[int(rest[0])]]
