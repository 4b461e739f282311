"""Keeping what an attempt has left: its model, its other results and its logs."""

import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from stepwell.runner.masked_files import Files, MaskedFiles
from stepwell.runner.weights import missing_weights, spare_trainer_files
from stepwell.runner.workspace import Workspace
from stepwell.spec.outputs import excluded_by, inclusions
from stepwell.storage.files import files_below
from stepwell.storage.snapshots import UNPACKED_AT

_GLOB_TRIES = 20
_SECONDS_BETWEEN_EVENTS = 5.0


class Model(NamedTuple):
    files: Files
    is_whole: bool
    unwritten: list[str]


def matches(patterns: Sequence[str], folder: Path) -> Iterator[Path]:
    for files in _matches_of_each(patterns, folder).values():
        yield from files


def _matches_of_each(patterns: Sequence[str], folder: Path) -> dict[str, list[Path]]:
    is_excluded = excluded_by(patterns, folder)

    def files(pattern: str) -> Iterator[Path]:
        found = (p for p in _glob(folder, pattern) if p == folder / pattern or not _is_data(p))
        return (path for each in found for path in files_below(each))

    return {each: list(filterfalse(is_excluded, files(each))) for each in inclusions(patterns)}


def is_new(path: Path) -> bool:
    """Whether it was written here, and did not come with the project."""
    return path.stat().st_mtime != UNPACKED_AT


def _is_data(path: Path) -> bool:
    """Its link in the project, which *.h5 matches as well as a model."""
    with suppress(FileNotFoundError):
        return path.is_symlink() and path.lstat().st_mtime == UNPACKED_AT
    return False


def copy_outputs(patterns: Sequence[str], source: Path, target: Path) -> None:
    for path in list(matches(patterns, source)):
        _copy(path, target / path.relative_to(source))


def collect_model(space: Workspace, say: Callable[[str], object]) -> Model:
    matched = _matches_of_each(space.outputs, space.work)
    files = saved_in_result(space)
    files |= _named((path for paths in matched.values() for path in paths), space.work)
    asked_for = {p for each, paths in matched.items() if "checkpoint-" in each for p in paths}
    if spare := spare_trainer_files(set(files.values())) - asked_for:
        say("The model is kept without what the Trainer's checkpoints hold only for going on.")
        files = {name: path for name, path in files.items() if path not in spare}
    parameters = space.work / "config.json"
    own = {path: name for name, path in files.items() if is_new(path) and path != parameters}
    empty = [own[path] for path in missing_weights(own)]
    unwritten = [pattern for pattern, paths in matched.items() if not any(map(is_new, paths))]
    return Model(files, bool(own) and not empty, unwritten + empty)


def saved_in_result(space: Workspace) -> Files:
    if space.model.is_file():  # it was taken for a file's name
        return {"model": space.model}
    saved = filterfalse(excluded_by(space.outputs, space.model), files_below(space.model))
    return _named(saved, space.model)


def upload(
    space: Workspace, model: Model | None, metric_files: Iterable[Path], masked: MaskedFiles
) -> bool:
    """Returns whether there were logs. Loggers' files in the working folder go with those."""
    results = (p for p in files_below(space.result) if not p.is_relative_to(space.model))
    logged = (path for path in metric_files if path.is_relative_to(space.work) and path.is_file())
    logs = _named(files_below(space.logs), space.logs) | _named(logged, space.work)
    trial, saved = space.trial, model.files if model else saved_in_result(space)
    folders = {
        trial.model_key: masked.of_model(saved, space.root),
        trial.result_key: masked.of_others(_named(results, space.result), space.root),
        trial.logs_key: masked.of_others(logs, space.root),
    }
    trial.store.upload_files(
        {f"{key}/{name}": path for key, files in folders.items() for name, path in files.items()}
    )
    return bool(logs)


def _named(paths: Iterable[Path], folder: Path) -> Files:
    return {path.relative_to(folder).as_posix(): path for path in paths if path != folder}


class EventSync:
    """Uploads event files while the program trains, for `stepwell board`."""

    def __init__(self, space: Workspace, masked: MaskedFiles) -> None:
        self._space, self._masked, self._due = space, masked, _SECONDS_BETWEEN_EVENTS
        self.has_copied = False

    def poll(self, seconds: float, elsewhere: Iterable[Path]) -> None:
        if seconds < self._due:
            return
        space = self._space
        own = (path for path in files_below(space.logs) if "tfevents" in path.name)
        events = (path for path in elsewhere if "tfevents" in path.name)
        files = _named(own, space.logs)
        files |= _named((path for path in events if path.is_relative_to(space.work)), space.work)
        self.has_copied |= bool(files)
        for name, path in files.items():
            with suppress(OSError), TemporaryDirectory(dir=space.root) as scratch:
                copy = shutil.copyfile(path, Path(scratch, path.name))  # the original may grow
                for key, file in self._masked.of_others({name: copy}, Path(scratch)).items():
                    space.trial.store.upload(f"{space.trial.logs_key}/{key}", file)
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
