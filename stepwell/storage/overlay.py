"""A store that is only read. What its user writes, such as a cache, goes into a folder."""

from pathlib import Path

from stepwell.storage.base import Entry, Store
from stepwell.storage.folder import FolderStore


class Overlay(Store):
    """What was written hides what the store has under the same key or prefix, but in `children`."""

    def __init__(self, store: Store, folder: Path) -> None:
        self._store, self._written = store, FolderStore(folder)

    def uri(self, key: str = "") -> str:
        return self._store.uri(key)

    def path(self, key: str = "") -> Path | None:
        """A new object may be written in place, so its path must not lead into the store."""
        stored = self._holder(key).path(key)
        return stored if stored is None or stored.exists() else self._written.path(key)

    def read(self, key: str) -> bytes | None:
        return self._holder(key).read(key)

    def size(self, key: str) -> int | None:
        return self._holder(key).size(key)

    def children(self, prefix: str) -> list[str]:
        return self._store.children(prefix)

    def entries(self, key: str) -> list[Entry]:
        return self._holder(key).entries(key)

    def write(self, key: str, data: bytes) -> None:
        self._written.write(key, data)

    def create(self, key: str, data: bytes) -> bool:
        return self._store.size(key) is None and self._written.create(key, data)

    def remove(self, prefix: str) -> None:
        self._written.remove(prefix)

    def _send(self, key: str, source: Path) -> None:
        self._written._send(key, source)

    def _receive(self, entry: Entry, target: Path) -> None:
        self._holder(entry.key)._receive(entry, target)

    def _holder(self, key: str) -> Store:
        return self._written if key and self._written.entries(key) else self._store
