"""A command under `apptainer exec`, with its workspace, its data and its variables."""

import os
import re
import shlex
import shutil
from collections.abc import Iterable
from pathlib import Path

from stepwell.errors import CannotStartError
from stepwell.runner.apptainer import NO_APPTAINER, image_file, replacement
from stepwell.runner.diagnosis import last_error
from stepwell.runner.workspace import Workspace
from stepwell.script import REPORTS_VARIABLE

NO_BASH = "has no bash, with which Stepwell runs commands. Add it to the image"

_HOST_SOFTWARE = re.compile(
    r"PYTHON\w+|VIRTUAL_ENV\w*|_?CONDA_\w+|LD_PRELOAD|BASH_ENV|BASH_FUNC_.+|CUDA_(HOME|PATH)|CC|CXX"
)
_MAX_MOUNTS = 64
# Apptainer unmounts the image when this process ends. So after SIGTERM it stays until all that
# hold its pipe have ended: a script may still be saving when its shell has gone.
_FIRST_PROCESS = """
exec 8>&1
trap stopping=1 TERM
while read -r status; do
    [[ $stopping ]] || exit "$status"
done < <(source "$0"; "$@" 9>&1 >&8 8>&-; echo $?)
exit 143
"""


class Container:
    def __init__(self, space: Workspace, image: str) -> None:
        digest = space.run.record.image_digest
        if not (file := image_file(image, digest)).exists():
            raise CannotStartError(f"train.image: this machine sees no image at {file}")
        if error := replacement(image, digest):
            raise CannotStartError(error)
        if not shutil.which("apptainer"):
            raise CannotStartError(NO_APPTAINER)
        self._space, self._image = space, str(file)
        self._entered = space.root / "container-has-started"

    def enter(self, arguments: list[str], variables: dict[str, str], setup: str) -> list[str]:
        """What to execute. `variables` win over the image's own, and `setup` runs after them."""
        space, script = self._space, self._space.root / "variables.sh"
        # Apptainer would expand those that it is given, and any user could read its arguments.
        exports = [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
        lines = [*exports, setup, f": >{shlex.quote(str(self._entered))}"]
        script.write_bytes(os.fsencode("\n".join(lines)))
        for name in filter(_HOST_SOFTWARE.fullmatch, list(os.environ)):
            del os.environ[name]
        os.environ["PYTHONUSERBASE"] = str(space.root / "user")  # ~/.local is for the host's Python
        os.environ |= {"TMPDIR": str(space.tmp), REPORTS_VARIABLE: str(space.reports)}
        return [
            *("apptainer", "--quiet", "exec", f"--pwd={space.work}"),
            *["--nv"] * bool(space.gpus),
            _mount(str(space.root)),
            *(self._image, "bash", "-c", _FIRST_PROCESS, str(script), *arguments),
        ]

    def failure(self, log: bytes) -> str | None:
        """If the command never began."""
        if self._entered.exists():
            return None
        if '"bash": executable file not found' in (error := last_error(log)):
            return f"{self._image} {NO_BASH}"
        return f"Apptainer cannot start {self._image}: {error}"


def with_read_only(arguments: list[str], paths: Iterable[str]) -> list[str]:
    """They come before the workspace's own mount, which may lie below one of them."""
    place = arguments.index("exec") + 1
    mounts = (f"{_mount(path)},readonly" for path in few(paths, _MAX_MOUNTS))
    return [*arguments[:place], *mounts, *arguments[place:]]


def few(paths: Iterable[str], most: int) -> list[str]:
    """A folder stands for its files only if they are many, since its mount takes in much else."""
    chosen = set(paths)
    while len(chosen) > most:
        depth = max(path.count("/") for path in chosen)
        chosen = {path.rpartition("/")[0] if path.count("/") == depth else path for path in chosen}
    return sorted(path for path in chosen if chosen.isdisjoint(map(str, Path(path).parents)))


def _mount(path: str) -> str:
    """Unlike --bind, it takes a path with a comma or a colon."""
    quoted = path.replace('"', '""')
    return f'--mount=type=bind,"source={quoted}","destination={quoted}"'
