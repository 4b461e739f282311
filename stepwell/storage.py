"""The store: whole objects under slash-separated keys.

It offers only what object storage offers too: no append, no rename, no lock. A reader sees an
object whole or not at all, and `create` is the one way in which writers can race.
"""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TextIO

from stepwell.errors import InputError
from stepwell.paths import user_path

_NO_HARD_LINKS = {errno.EPERM, errno.ENOTSUP, errno.ENOSYS}


class Store:
    """A store in a folder, local or shared."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        if "://" in str(location):
            raise InputError("The store must be a folder: object storage is not supported yet.")
        self._root = user_path(location).resolve()
        if self._root.exists() and not self._root.is_dir():
            raise InputError(f"The store {self._root} is a file. Name a folder.")

    def uri(self, key: str = "") -> str:
        return str(self._root / key)

    def read(self, key: str) -> bytes | None:
        """The object's bytes, or None if there is no such object."""
        try:
            return (self._root / key).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def size(self, key: str) -> int | None:
        path = self._root / key
        return path.stat().st_size if path.is_file() else None

    def fetch(self, key: str) -> Path:
        """A local path from which to read an object, or the objects under a prefix."""
        return self._root / key

    def children(self, prefix: str) -> list[str]:
        """The sorted names one level below `prefix`."""
        folder = self._root / prefix
        if not folder.is_dir():
            return []
        return sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))

    def write(self, key: str, data: bytes) -> None:
        with replacing(self._root / key) as draft:
            draft.write_bytes(data)

    def upload(self, key: str, source: Path) -> None:
        """Copy in a file, or every file below a folder."""
        if source.is_dir():
            for path in sorted(source.iterdir()):
                self.upload(f"{key}/{path.name}", path)
        else:
            with replacing(self._root / key) as draft:
                shutil.copyfile(source, draft)

    def create(self, key: str, data: bytes) -> bool:
        """Write the object unless it exists. Of several racing writers, one gets True."""
        path = self._root / key
        with _draft_of(path) as draft:
            draft.write_bytes(data)
            _flush(draft)
            try:
                _publish_once(draft, path)
            except FileExistsError:
                return False
        return True

    def remove(self, prefix: str) -> None:
        """Delete every object under `prefix`."""
        folder = self._root / prefix
        shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):  # an object store has no empty folders either
            folder.parent.rmdir()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a path to write to, which becomes `path` only if the block completes."""
    with _draft_of(path) as draft:
        yield draft
        _flush(draft)
        draft.replace(path)


@contextmanager
def output_file(path: Path) -> Iterator[TextIO]:
    """Open a text file that the user named. It appears whole, or stays as it was."""
    path = user_path(path)
    is_stream = path.is_char_device() or path.is_fifo()  # such as /dev/stdout
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    try:
        with (
            nullcontext(path) if is_stream else replacing(path.resolve()) as draft,
            draft.open("w", encoding="utf-8", newline="") as file,
        ):
            yield file
    except (PermissionError, FileExistsError, NotADirectoryError, FileNotFoundError) as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from error


@contextmanager
def _draft_of(path: Path) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def _flush(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


def _publish_once(draft: Path, path: Path) -> None:
    try:
        path.hardlink_to(draft)
    except OSError as error:
        if error.errno not in _NO_HARD_LINKS:
            raise
        # FUSE and FAT mounts: still one winner, though the object is empty for a moment.
        path.touch(exist_ok=False)
        draft.replace(path)
