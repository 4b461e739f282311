"""The objects that a URL names: one, those below it, or those of a glob."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from stepwell.errors import StorageError, renaming
from stepwell.spec.globs import key_matches, split_glob
from stepwell.storage import Access, Entry, in_parallel, open_store


class RemoteFiles:
    def __init__(self, url: str, endpoint: str | None = None) -> None:
        access = Access.to_source(endpoint)
        self.folder, self.pattern = split_glob(url)
        if self.pattern and open_store(url, access).entries(""):
            self.folder, self.pattern = url, ""
        self.origin = open_store(self.folder, access)

    def entries(self) -> list[Entry]:
        """By their keys below the folder. A URL that names one object has the key ""."""
        found = self.origin.entries("")
        return [e for e in found if key_matches(e.key, self.pattern)] if self.pattern else found

    @contextmanager
    def fetched(self) -> Iterator[Path]:
        """A path or a glob for a copy, which lasts for the block. Errors name the URL."""
        fetching = self._matches() if self.pattern else self.origin.fetched("")
        with fetching as copy, renaming(copy, self.folder):
            yield copy / self.pattern

    @contextmanager
    def _matches(self) -> Iterator[Path]:
        keys = [entry.key for entry in self.entries()]
        if outside := [key for key in keys if key.startswith("/") or ".." in key.split("/")]:
            raise StorageError(f"{self.origin.uri(outside[0])} has a name that no file can have.")
        with TemporaryDirectory(prefix="stepwell-") as scratch:
            in_parallel(lambda key: self.origin.download(key, Path(scratch, key)), keys)
            yield Path(scratch)
