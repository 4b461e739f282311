"""Raw data: a file or a folder that a command reads as it is. It is not copied into the store."""

import gzip
import hashlib
import json
import os
import stat
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from stepwell.data.remote_files import RemoteFiles
from stepwell.errors import InputError
from stepwell.spec import Data
from stepwell.spec.globs import matching, split_glob
from stepwell.spec.paths import is_url
from stepwell.storage import Entry
from stepwell.storage.records.step import Files

TEST_FOLDER = "test"
NO_DATA = (".stepwell", ".git", ".venv", "__pycache__")  # where the source is the project itself
SMALL_BYTES, FEW_FILES = 64 << 20, 2_000  # so much is copied or read in a moment


@dataclass
class Listing:
    """Keys are paths below `top`. A source that is one file has the key "".

    A run keeps it, so that no trial has to walk a shared disk.
    """

    source: str
    top: str  # the source, or its glob's folder
    files: list[Entry] = field(default_factory=list)
    folders: dict[str, int] = field(default_factory=dict)  # each with its time
    linked: list[str] = field(default_factory=list)  # files to which a symbolic link leads
    skipped: list[str] = field(default_factory=list)  # what lies there itself, and is no data
    by_rights: list[str] = field(default_factory=list)  # one file for each disk, owner and mode
    checksums: dict[str, str] = field(default_factory=dict)  # of small data

    @property
    def is_glob(self) -> bool:
        return self.top != self.source

    def summary(self) -> Files:
        """The fingerprint is of names, sizes and times: to read all would take an epoch's time."""
        digest = hashlib.sha256(json.dumps([file[:3] for file in self.files]).encode()).hexdigest()
        return Files(
            count=len(self.files), bytes=sum(f.size for f in self.files), fingerprint=digest
        )

    def path(self, key: str) -> str:
        return f"{self.top}/{key}" if key else self.top

    def encode(self) -> bytes:
        return gzip.compress(json.dumps(vars(self)).encode(), compresslevel=1)

    @classmethod
    def decode(cls, data: bytes) -> Self:
        fields = json.loads(gzip.decompress(data))
        return cls(**fields | {"files": list(map(Entry._make, fields["files"]))})


def listing(data: Data) -> list[Entry]:
    return scan(data).files


def scan(data: Data, store: str = "") -> Listing:
    """Links are followed, except in circles. The `store` is no data, though it may lie there."""
    if is_url(data.source):
        remote = RemoteFiles(data.source, data.endpoint)
        return Listing(data.source, remote.folder, remote.entries())
    top, pattern = split_glob(data.source)
    walk, real = _Walk(Listing(data.source, top), store), Path(top).resolve()
    for path in matching(data.source):
        key = path.relative_to(top).as_posix() if pattern else ""
        walk.visit(key, is_linked=path.resolve() != real / key)
    return walk.finish()


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _is_scratch(folder: str, name: str) -> bool:
    """$TMPDIR, in which Stepwell has its workspaces, may lie in the data."""
    return name.startswith("stepwell-") and Path(folder).samefile(tempfile.gettempdir())


class _Walk:
    """With strings, since a Path costs more than a stat."""

    def __init__(self, found: Listing, store: str) -> None:
        self._found, self._store = found, store and _identity(Path(store).stat())
        self._files: dict[str, Entry] = {}  # a glob may match a folder, and its files too
        self._by_rights: dict[tuple[int, ...], str] = {}
        self._linked_folders: set[str] = set()

    def visit(self, key: str, is_linked: bool, above: tuple[object, ...] = ()) -> None:
        found = self._found
        try:
            status = os.stat(found.path(key))  # noqa: PTH116
        except PermissionError as error:
            raise InputError(f"data.source: {error.filename} cannot be read.") from None
        except OSError:  # a link to nothing, or it has just gone
            self._skip(key)
            return
        if stat.S_ISREG(status.st_mode):
            self._files[key] = Entry(key, status.st_size, str(status.st_mtime_ns), status.st_mtime)
            self._by_rights[status.st_dev, status.st_uid, status.st_gid, status.st_mode] = key
            found.linked += [key] * is_linked
        elif not stat.S_ISDIR(status.st_mode) or _identity(status) in (*above, self._store):
            self._skip(key)
        elif key not in found.folders:
            found.folders[key] = status.st_mtime_ns
            self._linked_folders.update([key] * is_linked)
            self._visit_children(key, is_linked, (*above, _identity(status)))

    def _visit_children(self, folder: str, is_linked: bool, above: tuple[object, ...]) -> None:
        with os.scandir(self._found.path(folder)) as children:
            links = {child.name: child.is_symlink() for child in children}
        for name, is_link in links.items():
            key = f"{folder}/{name}" if folder else name
            if name in NO_DATA or _is_scratch(self._found.path(folder), name):
                self._skip(key)
            else:
                self.visit(key, is_linked or is_link, above)

    def _skip(self, key: str) -> None:
        if key.rpartition("/")[0] not in self._linked_folders:
            self._found.skipped.append(key)

    def finish(self) -> Listing:
        self._found.files = sorted(self._files.values())
        self._found.by_rights = list(self._by_rights.values())
        return self._found
