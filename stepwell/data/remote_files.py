"""The objects that a URL names: a single one, all below a prefix, or those that match a glob."""

import hashlib
import json
from collections.abc import Iterable, Iterator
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
        """Keys are relative to the folder. If the URL names one object, its key is empty."""
        found = self.origin.entries("")
        return [e for e in found if key_matches(e.key, self.pattern)] if self.pattern else found

    @contextmanager
    def fetched(self) -> Iterator[Path]:
        """Download to a temporary path or glob. Errors in the block name the URL."""
        fetching = self._matches() if self.pattern else self.origin.fetched("")
        with fetching as copy, renaming(copy, self.folder):
            yield copy / self.pattern

    def place_of(self, entry: Entry, folder: Path) -> Path:
        if entry.key.startswith("/") or ".." in entry.key.split("/"):
            raise StorageError(f"{self.origin.uri(entry.key)} has a name that no file can have.")
        return folder / entry.key

    @contextmanager
    def _matches(self) -> Iterator[Path]:
        with TemporaryDirectory(prefix="stepwell-") as scratch:
            places = {entry.key: self.place_of(entry, Path(scratch)) for entry in self.entries()}
            in_parallel(lambda key: self.origin.download(key, places[key]), places)
            yield Path(scratch)


def listing_fingerprint(entries: Iterable[Entry]) -> str:
    listed = [(entry.key, entry.size, entry.tag) for entry in entries]
    return hashlib.sha256(json.dumps(listed).encode()).hexdigest()
