"""Shards in a command's workspace. Other trainings, and other runs, read the same files."""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path

from stepwell.data.shard_files import VERIFIED_AT, local_path
from stepwell.errors import DataChangedError
from stepwell.runner.data_view import Tree, View, is_writable
from stepwell.runner.workspace import Workspace
from stepwell.script import MANIFEST_FILE
from stepwell.spec import Spec
from stepwell.storage import in_parallel
from stepwell.storage.files import sha256_of
from stepwell.storage.records.dataset import Manifest, SplitName, manifest_key


class ShardInputs:
    def __init__(self, space: Workspace) -> None:
        places: dict[SplitName, Path] = {n: space.data / n for n in ("train", "validation")}
        if space.is_scoring:
            places["test"] = space.test
        store, other = space.run.store, space.trial.record.data
        manifest = Manifest.read(store, other) if other else space.run.manifest
        copies = space.request.copies or (None if store.path() else space.root / "copies")
        stored = None if copies else store.path(other or manifest_key(manifest.id))
        self._written_by = stored.stat().st_mtime if stored else VERIFIED_AT
        self._checksums: dict[Path, str] = {}
        trees = []
        for split, folder in places.items():
            shards = manifest.splits[split].shards
            paths = [p.resolve() for p in in_parallel(partial(local_path, store, copies), shards)]
            self._checksums |= {p: shard.sha256 for p, shard in zip(paths, shards, strict=True)}
            sources = {f"{place:05}.h5": str(path) for place, path in enumerate(paths)}
            sizes = {name: shard.bytes for name, shard in zip(sources, shards, strict=True)}
            trees.append(Tree(folder, sizes, sources))
        for path in self._checksums:
            with suppress(OSError):  # it may be another user's
                path.chmod(path.stat().st_mode & ~0o222)
        self.require_unchanged()
        self.view = View(space, trees, is_writable(self._checksums), _originals(space.run.spec))
        self.view.build()
        listed = manifest.replace(splits={name: manifest.splits[name] for name in places})
        (space.data / MANIFEST_FILE).write_bytes(listed.encode())

    def require_unchanged(self) -> None:
        """Where nothing guards them, root can write to them. Then they must not be read again."""
        if spoilt := [path for path in self._checksums if not self._is_intact(path)]:
            for path in spoilt:
                with suppress(OSError):
                    path.unlink()
            raise DataChangedError(
                "A shard that trainings share was written to or removed. Have the script open "
                "shards only for reading, and start a new run, which rebuilds it."
            )

    def _is_intact(self, path: Path) -> bool:
        if not path.exists():
            return False
        if path.stat().st_mtime <= self._written_by:
            return True
        if is_intact := sha256_of(path) == self._checksums[path]:
            with suppress(OSError):
                os.utime(path, (VERIFIED_AT, VERIFIED_AT))
        return is_intact


def _originals(spec: Spec) -> list[str]:
    """The shards' source, if it is a file or a folder here and does not hold the project."""
    source = Path(spec.data.source)
    is_project = Path(spec.train.code or "").is_relative_to(source)
    return [os.path.realpath(source)] if os.access(source, os.F_OK) and not is_project else []
