"""A project's code as one zip file, named by its content, without its data source or secrets."""

import hashlib
import io
import os
import warnings
import zipfile
from collections.abc import Sequence
from pathlib import Path

from stepwell.errors import InputError, StorageError
from stepwell.spec import Spec
from stepwell.spec.loading import SPEC_FILE, source_named_in
from stepwell.spec.paths import existing_path, is_url
from stepwell.spec.secrets import secrets_in_shell
from stepwell.storage import Store, open_store
from stepwell.storage.snapshots.secrets import holds_secret
from stepwell.storage.snapshots.selection import IGNORE_FILES, files_for_command, files_for_network
from stepwell.text import listing

MAX_BYTES = 50 << 20
UNPACKED_AT = 1_000_000_000  # the time of each unpacked file, which tells it from one that is new

SOURCE_PATH = ".stepwell-source"  # a member that says where raw data lay, from the project
_LEFT_OUT = (
    "so it is left out. If a training needs the file, have it read the secret from a variable that "
    "you export, or that kubeflow.env_secrets gives."
)


def store_code(spec: Spec, dry_run: bool = False) -> str | None:
    """The key of the spec's code in its store, or None if the model is built in."""
    if spec.train.code is None or not spec.has_code:
        return None
    if spec.train.code.endswith(".zip") or is_url(spec.train.code):
        snapshot = _read_snapshot(spec.train.code)
    elif spec.train.command:
        snapshot = _pack_for_command(existing_path(spec.train.code), spec)
    else:
        snapshot = pack(existing_path(spec.train.code), [spec.data.source, spec.store])
    file = spec.entry and spec.entry.partition(":")[0]
    if file and file not in zipfile.ZipFile(io.BytesIO(snapshot)).namelist():
        raise InputError(
            f"train.model: the code in {spec.train.code} has no {file}. It is missing, or is left "
            f"out because {' or '.join(IGNORE_FILES)} names it or it holds a secret."
        )
    key = f"code/{hashlib.sha256(snapshot).hexdigest()[:32]}.zip"
    if not dry_run and (store := open_store(spec.store)).size(key) != len(snapshot):
        store.write(key, snapshot)
    return key


def is_same_code(store: Store, one: str | None, other: str | None) -> bool:
    """The spec's file is no code, and a key that is not known fits any."""
    if not one or not other or one == other:
        return True

    def contents(key: str) -> list[tuple[str, int]] | None:
        if (snapshot := store.read(key)) is None:
            return None
        members = zipfile.ZipFile(io.BytesIO(snapshot)).infolist()
        return [(each.filename, each.CRC) for each in members if each.filename != SPEC_FILE]

    return contents(one) == contents(other)


def pack(folder: Path, excluded: Sequence[str] = ()) -> bytes:
    root = folder.resolve()
    return _archive(root, files_for_network(root, excluded))


def _pack_for_command(folder: Path, spec: Spec) -> bytes:
    """A script knows its data by the place that it has in the project, wherever it is by now."""
    root, named = folder.resolve(), (source_named_in(folder), spec.data.source)
    sources = [source for source in named if source and not is_url(source)]
    places = (os.path.relpath(source, folder) for source in sources if not spec.has_shards)
    near = (p for p in places if Path(p).name not in ("", "..") and not p.startswith("../.."))
    return _archive(root, files_for_command(root, spec, sources), next(near, None))


def unpack(store: Store, key: str, folder: Path) -> str | None:
    """Returns where in the project its raw data lay, if it lay there."""
    if (snapshot := store.read(key)) is None:
        raise StorageError(f"{store.uri(key)} does not exist.")
    with zipfile.ZipFile(io.BytesIO(snapshot)) as archive:
        for member in archive.infolist():
            path = Path(archive.extract(member, folder))
            if member.external_attr >> 16 & 0o100:
                path.chmod(0o755)
            os.utime(path, (UNPACKED_AT, UNPACKED_AT))
    return os.fsdecode(mark.read_bytes()) if (mark := folder / SOURCE_PATH).exists() else None


def _archive(root: Path, paths: set[Path], source_place: str | None = None) -> bytes:
    """The same files give the same bytes, whenever they were saved."""
    sizes: dict[str, int] = {}
    buffer, total, in_shell = io.BytesIO(), 0, secrets_in_shell()
    with zipfile.ZipFile(buffer, "w") as archive:
        if source_place:
            archive.writestr(zipfile.ZipInfo(SOURCE_PATH), os.fsencode(source_place))
        for path in sorted(paths):
            name, status = path.relative_to(root).as_posix(), path.stat()
            if path.is_dir():
                archive.writestr(zipfile.ZipInfo(f"{name}/"), b"")
                continue
            sizes[name] = status.st_size
            if (total := total + status.st_size) > MAX_BYTES:
                largest = listing(sorted(sizes, key=sizes.__getitem__, reverse=True)[:3])
                raise InputError(
                    f"The code in {root} is over the limit of {MAX_BYTES >> 20} MiB, with "
                    f"{largest}. Name what it can do without in .stepwellignore, and its data as "
                    "data.source. A file that the command names is kept all the same: move it out, "
                    "and name it by its absolute path."
                )
            if holds_secret(path, content := path.read_bytes(), in_shell):
                warnings.warn(f"{name} seems to hold a secret, {_LEFT_OUT}", stacklevel=1)
            else:
                member = zipfile.ZipInfo(name)
                member.external_attr = (0o100755 if status.st_mode & 0o100 else 0o100644) << 16
                archive.writestr(member, content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _read_snapshot(location: str) -> bytes:
    folder, _, name = location.rpartition("/")
    snapshot = open_store(folder).read(name)
    if snapshot is None or not zipfile.is_zipfile(io.BytesIO(snapshot)):
        raise InputError(
            f"train.code: there is no snapshot at {location}. "
            "Name the project's folder, with --set train.code=FOLDER."
        )
    return snapshot
