"""Local files: their checksums, and writing them so that they appear whole or not at all."""

import errno
import fcntl
import hashlib
import os
import secrets
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TextIO

from stepwell.errors import InputError
from stepwell.spec.paths import user_path

_NO_HARD_LINKS = {errno.EPERM, errno.ENOTSUP, errno.ENOSYS}


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_tail(path: Path, count: int = 1 << 16) -> str:
    """The last bytes of a log, or nothing if it cannot be read."""
    with suppress(OSError), path.open("rb") as file:
        file.seek(max(path.stat().st_size - count, 0))
        return file.read().decode(errors="replace")
    return ""


@contextmanager
def file_lock(path: Path) -> Iterator[None]:
    """One process at a time, so that what several need is made once. Without locks, all go on."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_name(f".{path.name}.lock").open("a") as lock:
        with suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def files_below(place: Path, skipped: Collection[str] = ()) -> Iterator[Path]:
    """The file itself, or those in the folder. Links are followed, except in circles."""

    def walk(path: Path, above: frozenset[Path]) -> Iterator[Path]:
        with suppress(FileNotFoundError):  # it may be changing
            if path.is_file():
                yield path
            elif path.is_dir() and (real := path.resolve()) not in above:
                for child in sorted(path.iterdir()):
                    yield from () if child.name in skipped else walk(child, above | {real})

    return walk(place, frozenset())


def write_once(path: Path, data: bytes) -> bool:
    """Write the file unless it exists. Of several racing writers, one gets True."""
    with temporary_file(path) as temporary:
        temporary.write_bytes(data)
        _flush(temporary)
        try:
            _publish_once(temporary, path)
        except FileExistsError:
            return False
    return True


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a path to write to, which becomes `path` only if the block completes."""
    with temporary_file(path) as temporary:
        yield temporary
        _flush(temporary)
        temporary.replace(path)


@contextmanager
def output_file(path: Path) -> Iterator[TextIO]:
    """Open a text file that the user named. It appears whole, or stays as it was."""
    path = user_path(path)
    is_stream = path.is_char_device() or path.is_fifo()  # such as /dev/stdout
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    try:
        with (
            nullcontext(path) if is_stream else replacing(path.resolve()) as temporary,
            temporary.open("w", encoding="utf-8", newline="") as file,
        ):
            yield file
    except (PermissionError, FileExistsError, NotADirectoryError, FileNotFoundError) as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from error


@contextmanager
def temporary_file(path: Path) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        yield temporary
    finally:
        temporary.unlink(missing_ok=True)


def _flush(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


def _publish_once(temporary: Path, path: Path) -> None:
    try:
        path.hardlink_to(temporary)
    except OSError as error:
        if error.errno not in _NO_HARD_LINKS:
            raise
        # FUSE and FAT mounts: still one winner, though the object is empty for a moment.
        path.touch(exist_ok=False)
        temporary.replace(path)
