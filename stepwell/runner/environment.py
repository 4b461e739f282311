"""Recording the software with which a run trains, so that two runs can be compared."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from stepwell.errors import StorageError
from stepwell.runner.image_variables import is_in_image
from stepwell.runner.masked_output import READY
from stepwell.runner.process_tree import ProcessTree
from stepwell.runner.workspace import Workspace
from stepwell.storage import retry
from stepwell.storage.records.run import Environment
from stepwell.storage.records.trial import TrialKind
from stepwell.version import VERSION

_PYTHON = re.compile(r"python[\d.]*")
_QUESTION = "import json, sys; print(json.dumps([sys.version.split()[0], sys.path]))"
_INSTALLED = re.compile(r"([^-]+)-([^-]+)(?:-py[\d.]+)?\.(?:dist|egg)-info")
_SECONDS_TO_ANSWER = 20


class _Python(NamedTuple):
    program: str
    variables: dict[str, str]


class EnvironmentRecorder:
    """The baseline records it, and so does the first training after each resume.

    Only its processes tell which Python a command uses, after a setup, `uv run` or a shell script.
    """

    def __init__(self, space: Workspace) -> None:
        run, self._space = space.run, space
        self._key = run.environment_key(run.resumes)
        self._python: _Python | None = None
        self._is_wanted = space.trial.kind == TrialKind.BASELINE or bool(
            run.resumes and not space.is_scoring and run.store.size(self._key) is None
        )
        is_out_of_reach = run.spec.train.image and not is_in_image()  # in a container of its own
        self._watches = self._is_wanted and run.spec.train.command and not is_out_of_reach
        self._next = 0.0

    def sample(self, tree: ProcessTree, seconds: float) -> None:
        if not self._watches or seconds < self._next:
            return
        if not self._space.run.spec.train.setup or (self._space.root / READY).exists():
            self._next = 1.2 * seconds
            self._python = next(filter(None, map(_python_of, tree.processes()[::-1])), self._python)

    def save(self) -> None:
        """It is not worth a training's result, so it gives way to any trouble with the store."""
        if not self._is_wanted:
            return
        python, folders = self._python_and_its_path()
        environment = Environment(
            stepwell=VERSION,
            system=f"{platform.system()} {platform.machine()}",
            python=python,
            packages=_packages_in(folders),
        )
        with suppress(StorageError, OSError), retry.once():
            self._space.run.store.write(self._key, environment.encode())

    def _python_and_its_path(self) -> tuple[str | None, list[str]]:
        if self._space.run.spec.workload.is_network:
            return platform.python_version(), sys.path
        with suppress(OSError, ValueError, IndexError, subprocess.SubprocessError):
            if self._python:
                answer = subprocess.check_output(
                    [self._python.program, "-c", _QUESTION],
                    env=self._python.variables,
                    cwd="/",  # where no file of the project is taken for a module
                    stdin=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    timeout=_SECONDS_TO_ANSWER,
                )
                version, folders = json.loads(answer.splitlines()[-1])
                return version, folders
        return None, []


def _python_of(process: psutil.Process) -> _Python | None:
    """By the name that it was called by, since a virtual environment's Python is a link."""
    with suppress(psutil.Error):
        words = process.cmdline()
        is_our_fork = words == psutil.Process().cmdline()
        if words and _PYTHON.fullmatch(Path(words[0]).name) and not is_our_fork:
            variables = process.environ()
            name = str(Path(process.cwd(), words[0])) if os.sep in words[0] else words[0]
            if program := shutil.which(name, path=variables.get("PATH", "")):
                return _Python(program, variables)
    return None


def _packages_in(folders: Iterable[str]) -> dict[str, str]:
    """From the names of their metadata's folders. To read each would take half a second."""
    packages: dict[str, str] = {}
    for folder in filter(os.path.isabs, folders):
        with suppress(OSError):
            for found in filter(None, map(_INSTALLED.fullmatch, os.listdir(folder))):  # noqa: PTH208
                packages.setdefault(re.sub(r"[_.]+", "-", found[1]).lower(), found[2])
    return dict(sorted(packages.items()))
