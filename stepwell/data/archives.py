"""Unpacking zip and tar files, and limiting how far any compressed file may expand.

Only plain files are written, and only below the given folder, so no member can lead out of it.
"""

import lzma
import os
import re
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any, NamedTuple, Self

from stepwell.charsets import encoding_of
from stepwell.errors import InputError, renaming

MAX_BYTES = 4 * 10**12
MAX_RATIO = 200
RATIO_EXEMPT_BYTES = 250 * 10**6
MAX_MEMBERS = 20_000_000
# What the standard library raises for a compressed stream that is damaged or cut short.
CORRUPTION_ERRORS = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError)

_UNPACK = "unpack it yourself"
_ARCHIVE_SUFFIX = re.compile(r"\.(zip|tar|tgz|tbz2?|txz|tar\.(gz|bz2|xz))$", re.IGNORECASE)
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")
_MIN_FILE_BYTES = 1024  # what even an empty file takes on disk
_MAX_DEPTH = 100
_MAX_HEADER_BYTES = 1 << 24
# zipfile puts no bound on how far a block of bzip2 or LZMA expands in memory.
_BOUNDED_CODECS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_ENCRYPTED, _UTF8_NAME = 0x1, 0x800


class Member(NamedTuple):
    parts: tuple[str, ...]
    size: int
    open: Callable[[], IO[bytes] | None]  # in a tar, only until the next member is taken


def is_archive(location: str | os.PathLike[str]) -> bool:
    """Judged by the name, because workbooks and NPZ files are zips too."""
    return bool(_ARCHIVE_SUFFIX.search(str(location))) and not Path(location).is_dir()


def is_junk(name: str) -> bool:
    """Whether a file or folder is hidden, or one that an operating system leaves behind."""
    return name.startswith(".") or name in _SYSTEM_FOLDERS


def check_expansion(
    path: Path, unpacked_bytes: int, members: int = 1, remedy: str = _UNPACK
) -> None:
    """Refuse a file that unpacks to too many bytes or too many files."""
    if members > MAX_MEMBERS:
        excess = f"holds over {MAX_MEMBERS:,} files"
    elif unpacked_bytes > MAX_BYTES:
        excess = f"expands to over {MAX_BYTES // 10**12} TB"
    elif unpacked_bytes > RATIO_EXEMPT_BYTES and unpacked_bytes > MAX_RATIO * path.stat().st_size:
        excess = f"expands to over {MAX_RATIO} times its size"
    else:
        return
    raise InputError(f"{path} {excess}, which is the limit. If you trust it, {remedy}.")


@contextmanager
def unpacked(archive: Path, encoding: str | None = None) -> Iterator[Path]:
    """Unpack into a temporary folder. Errors in the block name the archive, not the folder."""
    with TemporaryDirectory(prefix="stepwell-") as scratch:
        folder = Path(scratch, "unpacked")
        folder.mkdir()
        with _input_errors(archive):
            for member in members(archive, encoding):
                _write(member, str(folder), archive)
        with renaming(folder, archive):
            yield folder


def members(archive: Path, encoding: str | None = None) -> Iterator[Member]:
    """The archive's files, in order. `encoding` decodes names that are not UTF-8."""
    with _input_errors(archive):
        with archive.open("rb") as file:
            is_zip = file.read(4) in (b"PK\x03\x04", b"PK\x05\x06")
        yield from (_zip_members if is_zip else _tar_members)(archive, encoding)


def zip_entries(
    archive: zipfile.ZipFile, path: Path, remedy: str = _UNPACK
) -> list[zipfile.ZipInfo]:
    """The zip's entries, after checking that they are safe to open."""
    entries = archive.infolist()
    size = sum(max(entry.file_size, _MIN_FILE_BYTES) for entry in entries)
    check_expansion(path, size, len(entries), remedy)
    if any(entry.flag_bits & _ENCRYPTED for entry in entries):
        raise InputError(f"{path} is encrypted. Unpack it with its password first.")
    if any(entry.compress_type not in _BOUNDED_CODECS for entry in entries):
        raise InputError(
            f"{path} is not compressed with Deflate, the usual method of zip. "
            f"Pack it again with that, or {remedy}."
        )
    return entries


def _zip_members(path: Path, encoding: str | None) -> Iterator[Member]:
    with zipfile.ZipFile(path) as archive:
        found = []
        for entry in zip_entries(archive, path):
            raw = entry.filename.encode("utf-8" if entry.flag_bits & _UTF8_NAME else "cp437")
            name = _decode_name(raw, encoding or "cp437")
            parts = _safe_parts(name, path)
            if stat.S_ISLNK(entry.external_attr >> 16):
                raise _not_a_file(name, path)
            if parts and not name.endswith(("/", "\\")):
                found.append(Member(parts, entry.file_size, partial(archive.open, entry)))
        yield from found


def _tar_members(path: Path, encoding: str | None) -> Iterator[Member]:
    total = 0
    earlier: dict[str, tarfile.TarInfo] = {}
    with tarfile.open(path, tarinfo=_StrictHeader, encoding="utf-8") as archive:
        for count, entry in enumerate(archive, 1):
            name = _decode_name(entry.name.encode(errors="surrogateescape"), encoding or "utf-8")
            parts = _safe_parts(name, path)
            # tar saves a file's second name as a hard link, which is read as a copy.
            content = earlier.get(entry.linkname, entry) if entry.islnk() else entry
            earlier[entry.name] = content
            total += max(content.size, _MIN_FILE_BYTES)
            check_expansion(path, total, count)
            if content.isfile() and parts:
                yield Member(parts, content.size, partial(archive.extractfile, content))
            elif not content.isdir():
                raise _not_a_file(name, path)
        while rest := archive.fileobj.read(1 << 20):  # the checksum comes last
            check_expansion(path, total := total + len(rest))


class _StrictHeader(tarfile.TarInfo):
    """Raises for a damaged or missing header, which tarfile would take for the archive's end."""

    __slots__ = ()

    @classmethod
    def frombuf(cls, buf: bytes | bytearray, encoding: str, errors: str) -> Self:
        return cls._checked(buf, partial(super().frombuf, buf, encoding, errors))

    @classmethod
    def _frombuf(cls, buf: bytes, *arguments: Any, **options: Any) -> Self:
        """Later Pythons call this instead of `frombuf`."""
        parse = super()._frombuf  # type: ignore[misc]
        return cls._checked(buf, partial(parse, buf, *arguments, **options))

    @classmethod
    def _checked(cls, buf: bytes | bytearray, parse: Callable[[], Self]) -> Self:
        try:
            header = parse()
        except tarfile.HeaderError as error:
            if buf == bytes(tarfile.BLOCKSIZE):  # the true end
                raise
            raise tarfile.ReadError(str(error)) from None
        if header.size < 0 or (header.size > _MAX_HEADER_BYTES and not header.isfile()):
            raise tarfile.ReadError("invalid header")
        return header


def _decode_name(name: bytes, legacy: str) -> str:
    """macOS and Linux write UTF-8 without saying so, and Windows writes its own code page."""
    encoding = "ascii" if name.isascii() else encoding_of(name, [legacy])
    return name.decode(encoding, "surrogateescape")


def _safe_parts(name: str, archive: Path) -> tuple[str, ...]:
    parts = re.split(r"[/\\]", name)
    if ".." in parts or re.match(r"[/\\]+[^/\\]|[A-Za-z]:[/\\]", name):
        raise InputError(
            f"{archive} holds {name!r}, which lies outside its folder. "
            "Pack it again, with paths below one folder."
        )
    if len(parts) > _MAX_DEPTH:
        raise InputError(f"{archive} has folders over {_MAX_DEPTH} deep, which is the limit.")
    return tuple(part for part in parts if part not in ("", "."))


def _not_a_file(name: str, archive: Path) -> InputError:
    return InputError(
        f"{archive} holds {name!r}, which is a link or a device. "
        "Pack it again with the files themselves, as tar --dereference does."
    )


def _write(member: Member, folder: str, archive: Path) -> None:
    path = Path(folder, *member.parts)
    try:
        if not path.parent.is_dir():
            path.parent.mkdir(parents=True)
        with path.open("xb") as file:
            if content := member.open():
                shutil.copyfileobj(content, file)
    except (FileExistsError, NotADirectoryError):
        name = "/".join(member.parts)
        raise InputError(f"{archive} holds the name {name!r} twice. Pack it again.") from None


@contextmanager
def _input_errors(archive: Path) -> Iterator[None]:
    try:
        yield
    except NotImplementedError as error:  # such as a later version of zip
        raise InputError(f"{archive} cannot be read: {error}. Unpack it yourself.") from None
    except (*CORRUPTION_ERRORS, OSError, ValueError) as error:
        if reason := getattr(error, "strerror", None):  # no permission, or a full disk
            raise InputError(f"{archive} cannot be unpacked: {reason}.") from None
        raise InputError(
            f"{archive} is cut short, damaged, or no zip or tar file. Copy or download it again."
        ) from None
