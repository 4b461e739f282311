"""A store in a folder, local or shared."""

import errno
import os
import shutil
from contextlib import suppress
from pathlib import Path

from stepwell.errors import InputError
from stepwell.spec.paths import user_path
from stepwell.storage.base import Entry, Store
from stepwell.storage.files import replacing, write_once


class FolderStore(Store):
    def __init__(self, location: str | os.PathLike[str]) -> None:
        self._root = user_path(location).resolve()
        if self._root.exists() and not self._root.is_dir():
            raise InputError(f"The store {self._root} is a file. Name a folder.")

    def uri(self, key: str = "") -> str:
        return str(self._root / key)

    def path(self, key: str = "") -> Path:
        path = self._root / key
        if not os.path.exists(path):  # noqa: PTH110 - Path's raises where rights are lacking
            _forget_failed_lookup(path)
        return path

    def read(self, key: str) -> bytes | None:
        try:
            return self.path(key).read_bytes()
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return None
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
            return self.path(key).read_bytes()  # on NFS, another node has just replaced it

    def size(self, key: str) -> int | None:
        path = self.path(key)
        return path.stat().st_size if path.is_file() else None

    def children(self, prefix: str) -> list[str]:
        folder = self.path(prefix)
        if not folder.is_dir():
            return []
        return sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))

    def entries(self, key: str) -> list[Entry]:
        top = self.path(key)
        paths = [top] if top.is_file() else top.rglob("*")
        files = (path for path in paths if path.is_file() and path.suffix != ".partial")
        return sorted(map(self._entry, files))

    def write(self, key: str, data: bytes) -> None:
        with replacing(self.path(key)) as draft:
            draft.write_bytes(data)

    def create(self, key: str, data: bytes) -> bool:
        return write_once(self.path(key), data)

    def remove(self, prefix: str) -> None:
        folder = self.path(prefix)
        shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):  # an object store has no empty folders either
            folder.parent.rmdir()

    def move_in(self, key: str, source: Path) -> None:
        with replacing(self.path(key)) as draft:
            shutil.move(source, draft)

    def _send(self, key: str, source: Path) -> None:
        with replacing(self.path(key)) as draft:
            shutil.copyfile(source, draft)

    def _receive(self, entry: Entry, target: Path) -> None:
        shutil.copyfile(self.path(entry.key), target)

    def _entry(self, path: Path) -> Entry:
        status, key = path.stat(), path.relative_to(self._root).as_posix()
        return Entry(key, status.st_size, str(status.st_mtime_ns), status.st_mtime)


def _forget_failed_lookup(path: Path) -> None:
    """NFS remembers for a minute that a name was missing, unless its folder is opened anew."""
    for folder in path.parents:
        with suppress(OSError):
            os.close(os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
            return
