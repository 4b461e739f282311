"""Preparing a command's workspace: its own copy of the code, and the data."""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from stepwell.data import raw
from stepwell.data.shard_files import local_path
from stepwell.errors import StorageError
from stepwell.runner.outputs import copy_outputs
from stepwell.runner.workspace import Workspace
from stepwell.script import MANIFEST_FILE
from stepwell.spec.globs import split_glob
from stepwell.spec.paths import is_url
from stepwell.storage import in_parallel, snapshots
from stepwell.storage.files import files_below, sha256_of
from stepwell.storage.records.dataset import Manifest, SplitName

_MAX_FILES_LINKED = 100_000  # some seconds' work


class SharedShard(NamedTuple):
    """Other trainings, and in a folder store other runs, read the same file."""

    path: Path
    sha256: str
    modified: int


class Inputs:
    def __init__(self, space: Workspace) -> None:
        run, record = space.run, space.trial.record
        assert space.code is not None
        usual_place = snapshots.unpack(run.store, space.code, space.work)
        self._shards = _link_shards(space) if run.spec.has_shards else []
        if run.spec.data.source and not run.spec.has_shards:
            _link_raw_data(space, usual_place)
        if record.model:
            space.test.mkdir(exist_ok=True)
            run.store.download(record.model, space.scored)
            # A test script looks for the model where the training saved it.
            copy_outputs(run.spec.train.outputs, space.scored, space.work)

    def protect(self, arguments: list[str]) -> list[str]:
        """Called in the command's process, with what that is about to execute."""
        return arguments

    def require_unchanged(self, log: bytes) -> None:
        """Root may write to a read-only file. What it has changed must not be read again."""
        touched = (
            s for s in self._shards if s.path.exists() and s.path.stat().st_mtime_ns != s.modified
        )
        if changed := [shard.path for shard in touched if sha256_of(shard.path) != shard.sha256]:
            for path in changed:
                path.unlink(missing_ok=True)
            raise StorageError("a shard in $DATA_DIR was written to, and so has been discarded")


def _link_shards(space: Workspace) -> list[SharedShard]:
    places: dict[SplitName, Path] = {name: space.data / name for name in ("train", "validation")}
    if space.is_scoring:
        places["test"] = space.test
    store, other = space.run.store, space.trial.record.data
    manifest = Manifest.read(store, other) if other else space.run.manifest
    copies = space.request.copies or (None if store.path() else space.root / "copies")
    shared = []
    for split, folder in places.items():
        folder.mkdir()
        shards = manifest.splits[split].shards
        for place, path in enumerate(in_parallel(partial(local_path, store, copies), shards)):
            with suppress(OSError):  # it may be another user's
                path.chmod(path.stat().st_mode & ~0o222)
            _link(path, folder / f"{place:05}.h5")
            shared.append(SharedShard(path, shards[place].sha256, path.stat().st_mtime_ns))
    listed = manifest.replace(splits={name: manifest.splits[name] for name in places})
    (space.data / MANIFEST_FILE).write_bytes(listed.encode())
    return shared


def _link_raw_data(space: Workspace, usual_place: str | None) -> None:
    """Also to where it lies in the project, so that a script finds it without being changed."""
    run, scoring = space.run, space.is_scoring
    data, files = run.spec.data, run.preprocessed.files
    source = Path(data.source)
    pattern = split_glob(data.source)[1]
    if is_url(data.source) or pattern or space.request.copies:
        source = raw.copy_of(data, space.request.copies or space.root / "copies", scoring)
    link = _link_each_file if files and files.count <= _MAX_FILES_LINKED else _link
    for path in source.iterdir() if source.is_dir() else [source]:
        if path.name == raw.TEST_FOLDER and path.is_dir():
            if scoring:
                link(path, space.test)
                (space.data / path.name).symlink_to(space.test)
        elif path.name not in raw.NO_DATA:
            link(path, space.data / path.name)
    matched = source.name != Path(data.source).name  # in a bucket, only a listing can tell
    if usual_place and matched and usual_place.endswith(pattern):
        _link_matches(space.data, space.work / usual_place.removesuffix(pattern))
    elif usual_place and not (usual := Path(os.path.normpath(space.work / usual_place))).exists():
        usual.parent.mkdir(parents=True, exist_ok=True)
        usual.symlink_to(space.data if source.is_dir() else space.data / source.name)


def _link_matches(data: Path, folder: Path) -> None:
    """A glob's folder may hold the project's own files too."""
    for path in files_below(data):
        if not (usual := Path(os.path.normpath(folder / path.relative_to(data)))).exists():
            usual.parent.mkdir(parents=True, exist_ok=True)
            usual.symlink_to(path)


def _link_each_file(source: Path, target: Path) -> None:
    """In folders of the trial's own: os.walk, rglob and find pass over links to folders."""
    if source.is_dir():
        target.mkdir()
    for path in files_below(source, raw.NO_DATA):
        link = target / path.relative_to(source)
        link.parent.mkdir(parents=True, exist_ok=True)
        try:
            link.hardlink_to(path.resolve())
        except OSError:  # it is on another disk, or another user's
            _link(path, link)


def _link(source: Path, link: Path) -> None:
    """By its real path, which is the one that a container is shown."""
    link.symlink_to(source.resolve())
