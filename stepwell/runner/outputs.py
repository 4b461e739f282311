"""Keeping what an attempt has left: its model, its other results and its logs."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from stepwell.runner.workspace import Workspace
from stepwell.storage.files import files_below
from stepwell.storage.snapshots import UNPACKED_AT

_GLOB_TRIES = 20
_SECONDS_BETWEEN_EVENTS = 5.0


class ModelFiles(NamedTuple):
    """Fields of the attempt."""

    has_model: bool
    unwritten: list[str]


def matches(patterns: Sequence[str], folder: Path) -> Iterator[Path]:
    for pattern in patterns:
        for found in _glob(folder, pattern):
            yield from files_below(found)


def is_new(path: Path) -> bool:
    """Whether it was written here, and did not come with the project."""
    return path.stat().st_mtime != UNPACKED_AT


def copy_outputs(patterns: Sequence[str], source: Path, target: Path) -> None:
    for path in list(matches(patterns, source)):
        _copy(path, target / path.relative_to(source))


def collect_model(space: Workspace) -> ModelFiles:
    if space.model.is_file():  # it was taken for a file's name
        _copy(space.model.replace(space.tmp / "model"), space.model / "model")
    written = {
        pattern: [path.name for path in matches([pattern], space.work) if is_new(path)]
        for pattern in space.outputs
    }
    own = [name for names in written.values() for name in names if name != "config.json"]
    has_model = bool(own) or any(files_below(space.model))
    copy_outputs(space.outputs, space.work, space.model)
    return ModelFiles(has_model, [pattern for pattern, names in written.items() if not names])


def upload(space: Workspace, metric_files: Iterable[Path]) -> None:
    """Metrics in the working folder, where loggers put them by default, go with the logs."""
    for path in metric_files:
        if path.is_relative_to(space.work) and path.is_file():
            _copy(path, space.logs / path.relative_to(space.work))
    trial = space.trial
    for key, folder in ((trial.result_key, space.result), (trial.logs_key, space.logs)):
        if folder.is_dir():
            trial.store.upload(key, folder)


class EventSync:
    """Uploads event files while the program trains, for `stepwell board`."""

    def __init__(self, space: Workspace) -> None:
        self._space, self._due = space, _SECONDS_BETWEEN_EVENTS
        self.has_copied = False

    def poll(self, seconds: float, elsewhere: Iterable[Path]) -> None:
        if seconds < self._due:
            return
        space = self._space
        own = (path for path in files_below(space.logs) if "tfevents" in path.name)
        files = {path.relative_to(space.logs): path for path in own}
        events = (path for path in elsewhere if "tfevents" in path.name)
        files |= {p.relative_to(space.work): p for p in events if p.is_relative_to(space.work)}
        self.has_copied |= bool(files)
        for name, path in files.items():
            with suppress(OSError), TemporaryDirectory(dir=space.root) as scratch:
                copy = shutil.copyfile(path, Path(scratch, "events"))  # the original may grow
                space.trial.store.upload(f"{space.trial.logs_key}/{name.as_posix()}", copy)
        # Whole files are sent each time, so the intervals grow with the training.
        self._due = 1.1 * seconds + _SECONDS_BETWEEN_EVENTS


def _glob(folder: Path, pattern: str) -> list[Path]:
    for _ in range(_GLOB_TRIES - 1):
        with suppress(FileNotFoundError):  # a running script may be removing an old checkpoint
            return sorted(folder.glob(pattern))
    return sorted(folder.glob(pattern))


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)  # it may be a link to the user's data
    shutil.copyfile(source, target)
