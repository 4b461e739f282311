"""A program's output, on its way to all that read it."""

import math
import os
import re
import shlex
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import BinaryIO

from stepwell.runner.masking import MaskedStream, Masker
from stepwell.runner.workspace import Workspace

READY = "setup-has-ended"
_VARIABLES, _HELD = "setup-variables", "setup-output"
_CHUNK, _SECONDS_OF_SILENCE = 1 << 16, 10
_TRACED = re.compile(rb"\++ (?:export |declare -x )?'?\w+=.*")
_SEPARATOR = re.compile(r"[;|\n]|(?<!>)&")
# Unlike the shell's own commands and functions, these cannot give it a variable.
_PROGRAM = re.compile(
    r"\s*(#|$|([\w./~-]*/[\w.-]+|python[\d.]*|pip3?|uv|apt|apt-get|bash|sh|make|git|curl|wget|rsync"
    r"|tar|unzip|cp|mv|ln|mkdir|cd|echo|sleep)(\s|$))"
)
# In a subshell, so that it changes nothing, and `set -x` shows none of it.
_TELL = r"""(
    set +eux; unset IFS
    for _name in $(compgen -v); do printf '%s=%s\0' "$_name" "${!_name}"; done
) 2>/dev/null >|"$STEPWELL_VARIABLES" || :"""


def watched_setup(setup: str, space: Workspace) -> tuple[str, dict[str, str]]:
    """A script that runs `setup` and then, also if that fails, leaves its variables to be read."""
    script = (
        f'trap "$STEPWELL_TELL" EXIT; {setup}\n[ $? = 0 ]\n'
        '{ eval "$STEPWELL_TELL"; [[ $(trap -p EXIT) != *STEPWELL_* ]] || trap - EXIT; '
        ': >"$STEPWELL_READY"; } 2>/dev/null'
    )
    files = {"STEPWELL_READY": space.root / READY, "STEPWELL_VARIABLES": space.root / _VARIABLES}
    return script, {"STEPWELL_TELL": _TELL} | {name: str(path) for name, path in files.items()}


def may_set_variables(setup: str) -> bool:
    commands = _SEPARATOR.split(setup.replace("\\\n", " "))
    return bool(re.search(r"\$\{\w+:?=", setup)) or not all(map(_PROGRAM.match, commands))


class MaskedOutput:
    """That of a train.setup that may set a secret waits in a file: only its end tells which."""

    def __init__(self, space: Workspace, masker: Masker, to: Callable[[bytes], object]) -> None:
        self._root, self._masker, self._to = space.root, masker, to
        self._stream = MaskedStream(masker)
        self._is_waiting = may_set_variables(space.run.spec.train.setup or "")
        self._explain_at = time.monotonic() + _SECONDS_OF_SILENCE

    def write(self, output: bytes) -> None:
        self.poll()
        if self._is_waiting:
            with (self._root / _HELD).open("ab") as held:
                held.write(output)
        elif masked := self._stream.feed(output):
            self._to(masked)

    def poll(self) -> None:
        if self._is_waiting and (self._root / READY).exists():
            self._release()
        elif self._is_waiting and time.monotonic() > self._explain_at:
            self._explain_at = math.inf
            self._to(b"stepwell: train.setup is running. Its output follows when it has ended.\n")

    def close(self) -> None:
        if self._is_waiting:
            self._release()
        if rest := self._stream.flush():
            self._to(rest)

    def _release(self) -> None:
        variables, held = self._root / _VARIABLES, self._root / _HELD
        with suppress(FileNotFoundError):
            self._learn(os.fsdecode(variables.read_bytes()).split("\0"))
            variables.unlink()
        with held.open("a+b") as file:
            for words in _traced(file):  # it may have been killed, or have unset them again
                self._learn(words)
            self._is_waiting, self._stream = False, MaskedStream(self._masker)
            file.seek(0)
            while output := file.read(_CHUNK):
                self.write(output)
        held.unlink()

    def _learn(self, assignments: list[str]) -> None:
        pairs = (each.partition("=") for each in assignments)
        scripts = ("BASH", "STEPWELL_")
        self._masker.learn(
            {name: value for name, _, value in pairs if not name.startswith(scripts)}
        )


def _traced(output: BinaryIO) -> Iterator[list[str]]:
    """The words of each assignment that `set -x` has shown."""
    output.seek(0)
    for line in filter(_TRACED.match, iter(partial(output.readline, _CHUNK), b"")):
        with suppress(ValueError):
            yield shlex.split(os.fsdecode(line))
