"""What every store offers: only what object storage does. No append, no rename, no lock.

A reader sees an object whole or not at all, and `create` is the one way in which writers can race.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, TypeVar

from stepwell.errors import StorageError
from stepwell.storage.files import files_below, replacing

THREADS = 8

Item = TypeVar("Item")
Result = TypeVar("Result")


class Entry(NamedTuple):
    """An object in a listing."""

    key: str
    size: int
    tag: str  # changes when the content does
    modified: float


class Store(ABC):
    @abstractmethod
    def uri(self, key: str = "") -> str: ...

    @abstractmethod
    def read(self, key: str) -> bytes | None:
        """The object's bytes, or None if there is no such object."""

    @abstractmethod
    def size(self, key: str) -> int | None: ...

    @abstractmethod
    def children(self, prefix: str) -> list[str]:
        """The sorted names one level below `prefix`, except hidden ones."""

    @abstractmethod
    def entries(self, key: str) -> list[Entry]:
        """The object with this key or else all objects below it, sorted."""

    @abstractmethod
    def write(self, key: str, data: bytes) -> None: ...

    @abstractmethod
    def create(self, key: str, data: bytes) -> bool:
        """Write the object unless it exists. Of several racing writers, one gets True."""

    @abstractmethod
    def remove(self, prefix: str) -> None:
        """Delete every object below `prefix`."""

    @abstractmethod
    def _send(self, key: str, source: Path) -> None: ...

    @abstractmethod
    def _receive(self, entry: Entry, target: Path) -> None: ...

    def path(self, key: str = "") -> Path | None:
        """Where the object can be read in place, if the store is a folder."""
        return None

    @cached_property
    def honours_conditions(self) -> bool:
        """Whether the store itself decides a race of `create`, in one request."""
        return True

    def lists_no_empty_folders(self) -> bool:
        """Whether, by its answers so far, a name in `children` is sure to have an object below."""
        return False

    def upload(self, key: str, source: Path) -> None:
        """Copy in a file, or every file below a folder."""
        files = {key: source}
        if source.is_dir():
            below = files_below(source)
            files = {f"{key}/{path.relative_to(source).as_posix()}": path for path in below}
        self.upload_files(files)

    def move_in(self, key: str, source: Path) -> None:
        """Store a file that is no longer needed where it is."""
        self._send(key, source)
        source.unlink()

    def upload_files(self, files: dict[str, Path]) -> None:
        in_parallel(lambda key: self._send(key, files[key]), files)

    def download(self, key: str, target: Path, only: list[Entry] | None = None) -> None:
        """Copy out an object as a file, or those below a prefix, or `only` some, as a folder."""

        def receive(entry: Entry) -> None:
            parts = entry.key.removeprefix(key).split("/")
            if ".." in parts:
                raise StorageError(f"{self.uri(entry.key)} has a name that no file can have.")
            with replacing(target.joinpath(*parts)) as draft:
                self._receive(entry, draft)

        entries = self.entries(key) if only is None else only
        if not entries and only is None:
            raise StorageError(f"{self.uri(key)} does not exist.")
        in_parallel(receive, entries)

    @contextmanager
    def fetched(self, key: str) -> Iterator[Path]:
        """A local path for an object or a prefix: in place, or a copy that lasts for the block."""
        if in_place := self.path(key):
            yield in_place
            return
        with TemporaryDirectory(prefix="stepwell-") as scratch:
            target = Path(scratch, self.uri(key).rpartition("/")[2].lstrip(".") or "object")
            self.download(key, target)
            yield target


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Requests spend their time waiting, so threads will do."""
    items = list(items)
    if len(items) < 2:
        return [work(item) for item in items]
    caller = copy_context()  # which says for how long to retry
    with ThreadPoolExecutor(THREADS) as threads:
        return list(threads.map(lambda item: caller.copy().run(work, item), items))
