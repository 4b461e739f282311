"""Furnishing a command's workspace: its own copy of the code, its parameters, and the data."""

import json
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from stepwell import snapshots
from stepwell.data import raw
from stepwell.paths import is_url
from stepwell.records.dataset import SplitName
from stepwell.script import MANIFEST_FILE
from stepwell.storage import in_parallel
from stepwell.storage.files import files_below
from stepwell.trials.results import copy_outputs
from stepwell.trials.workspace import Workspace

_MOST_FILES_LINKED = 100_000  # some seconds' work


def furnish(space: Workspace, say: Callable[[str], object]) -> None:
    run, record = space.run, space.trial.record
    assert space.code is not None
    with run.store.fetched(space.code) as snapshot:
        usual_place = snapshots.unpack(snapshot, space.work)
    _write_config(space, say)
    if run.spec.has_shards:
        _link_shards(space)
    elif run.spec.data.source:
        _link_raw_data(space, usual_place)
    if record.model:
        space.test.mkdir(exist_ok=True)
        run.store.download(record.model, space.scored)
        # A test script looks for the model where the training saved it.
        copy_outputs(run.spec.train.outputs, space.scored, space.work)


def _write_config(space: Workspace, say: Callable[[str], object]) -> None:
    """A config.json of the project's own keeps its other keys."""
    path = space.work / "config.json"
    try:
        own = json.loads(path.read_bytes()) if path.exists() else {}
        path.write_text(json.dumps({**own, **space.params}, indent=1))
    except (ValueError, TypeError):
        say("The project's config.json is no JSON object, so the parameters are not put into it.")


def _link_shards(space: Workspace) -> None:
    from stepwell.data.shards import local_path

    places: dict[SplitName, Path] = {name: space.data / name for name in ("train", "validation")}
    if space.trial.record.model:
        places["test"] = space.test
    manifest, store = space.run.manifest, space.run.store
    copies = space.job.copies or (None if store.path() else space.root / "copies")
    for split, folder in places.items():
        folder.mkdir()
        paths = in_parallel(partial(local_path, store, copies), manifest.splits[split].shards)
        for place, path in enumerate(paths):
            (folder / f"{place:05}.h5").symlink_to(path)
    told = manifest.model_copy(update={"splits": {name: manifest.splits[name] for name in places}})
    (space.data / MANIFEST_FILE).write_bytes(told.encode())


def _link_raw_data(space: Workspace, usual_place: str | None) -> None:
    """Also to where it lies in the project, so that a script finds it without being changed."""
    run, scoring = space.run, bool(space.trial.record.model)
    data, files = run.spec.data, run.finished_step("preprocess").files
    source = Path(data.source)
    if is_url(data.source) or not (data.access == "mount" or run.record.engine == "local"):
        source = raw.copy_of(data, space.job.copies or space.root / "copies", scoring)
    link = _link_each_file if files and files.count <= _MOST_FILES_LINKED else os.symlink
    for path in source.iterdir() if source.is_dir() else [source]:
        if path.name == raw.TEST_FOLDER and path.is_dir():
            if scoring:
                link(path, space.test)
                (space.data / path.name).symlink_to(space.test)
        elif path.name not in raw.NO_DATA:
            link(path, space.data / path.name)
    if usual_place and not (usual := Path(os.path.normpath(space.work / usual_place))).exists():
        usual.parent.mkdir(parents=True, exist_ok=True)
        usual.symlink_to(space.data if source.is_dir() else space.data / source.name)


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
            link.symlink_to(path)
