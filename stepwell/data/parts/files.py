"""The files of a table that has several, on a disk or in a bucket."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from stepwell.data.reading.files import file_stamp, table_files
from stepwell.data.remote_files import RemoteFiles, listing_fingerprint
from stepwell.errors import InputError, renaming
from stepwell.spec import Data
from stepwell.spec.paths import is_url
from stepwell.storage import Entry, in_parallel
from stepwell.storage.files import sha256_of


class Files(ABC):
    def __init__(self, source: Path) -> None:
        self.source, self.listed = source, table_files(source)

    @abstractmethod
    def size_of(self, file: Path) -> int: ...

    @abstractmethod
    def fingerprint_of(self, file: Path) -> str: ...

    @abstractmethod
    def fingerprint(self) -> str: ...

    @abstractmethod
    def changed(self) -> bool: ...

    @abstractmethod
    def has_changed(self, file: Path) -> bool: ...

    @contextmanager
    def at_hand(self, file: Path) -> Iterator[None]:
        """The file can be read in the block."""
        yield


class _OnDisk(Files):
    def __init__(self, source: Path) -> None:
        super().__init__(source)
        self._stamps = {file: file_stamp(file) for file in self.listed.tables}
        self._digests: dict[Path, str] = {}

    def size_of(self, file: Path) -> int:
        return self._stamps[file][0]

    def fingerprint_of(self, file: Path) -> str:
        if file not in self._digests:
            self._digests[file] = sha256_of(file)
        return self._digests[file]

    def fingerprint(self) -> str:
        return self.listed.fingerprint(in_parallel(self.fingerprint_of, self.listed.tables))

    def changed(self) -> bool:
        return _OnDisk(self.source)._stamps != self._stamps

    def has_changed(self, file: Path) -> bool:
        return file_stamp(file) != self._stamps[file]


class _InBucket(Files):
    """Empty files stand for the objects, so that the same rules tell which of them are tables."""

    def __init__(self, remote: RemoteFiles, entries: list[Entry], folder: Path) -> None:
        self._remote, self._entries = remote, entries
        self._by_path = {remote.place_of(entry, folder): entry for entry in self._entries}
        for path in self._by_path:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        super().__init__(folder / remote.pattern)

    def size_of(self, file: Path) -> int:
        return self._by_path[file].size

    def fingerprint_of(self, file: Path) -> str:
        return listing_fingerprint([self._by_path[file]])

    def fingerprint(self) -> str:
        return listing_fingerprint(self._entries)

    def changed(self) -> bool:
        return listing_fingerprint(self._remote.entries()) != self.fingerprint()

    def has_changed(self, file: Path) -> bool:
        now = self._remote.origin.entries(self._by_path[file].key)
        return listing_fingerprint(now) != self.fingerprint_of(file)

    @contextmanager
    def at_hand(self, file: Path) -> Iterator[None]:
        entry = self._by_path[file]
        self._remote.origin.download(entry.key, file, [entry])
        yield
        file.write_bytes(b"")


def several_files(data: Data, cleanup: ExitStack) -> Files | None:
    """None for any other source, also for one that is wrong: opening it then says why."""
    if not data.may_be_several_tables:
        return None
    with suppress(InputError):
        if is_url(data.source):
            remote = RemoteFiles(data.source, data.endpoint)
            if len(entries := remote.entries()) < 2:
                return None
            scratch = cleanup.enter_context(TemporaryDirectory(prefix="stepwell-"))
            folder = Path(scratch, remote.folder.rstrip("/").rpartition("/")[2].lstrip(".") or "_")
            cleanup.enter_context(renaming(folder, remote.folder))
            files: Files = _InBucket(remote, entries, folder)
        else:
            files = _OnDisk(Path(data.source))
        return files if len(files.listed.tables) > 1 else None
    return None
