"""Raw data: a file or a folder that a command reads as it is. It is not copied into the store."""

import hashlib
import json
import secrets
import shutil
from pathlib import Path, PurePosixPath

from stepwell.data.remote_files import RemoteFiles
from stepwell.errors import InputError, StorageError
from stepwell.spec import Data
from stepwell.spec.globs import matching, split_glob
from stepwell.spec.paths import is_url
from stepwell.storage import Entry, Store, in_parallel
from stepwell.storage.files import file_lock, files_below
from stepwell.storage.records.step import Files

TEST_FOLDER = "test"
NO_DATA = (".stepwell", ".git", ".venv", "__pycache__")  # where the source is the project itself


def listing(data: Data) -> list[Entry]:
    """Its files, by their paths below it or its glob's folder. One file has the key ""."""
    if is_url(data.source):
        return RemoteFiles(data.source, data.endpoint).entries()
    source = Path(split_glob(data.source)[0])
    found = {p: p.stat() for place in matching(data.source) for p in files_below(place, NO_DATA)}
    return sorted(
        Entry(_key(path, source), status.st_size, str(status.st_mtime_ns), status.st_mtime)
        for path, status in found.items()
    )


def fingerprint(data: Data) -> Files:
    """Of names, sizes and times: reading it all would take an epoch's time."""
    if not (entries := listing(data)):
        raise InputError(f"data.source: there is no file at {data.source}.")
    digest = hashlib.sha256(json.dumps([entry[:3] for entry in entries]).encode()).hexdigest()
    return Files(count=len(entries), bytes=sum(e.size for e in entries), fingerprint=digest)


def copy_of(data: Data, copies: Path, with_test: bool) -> Path:
    """Made once, for all the trials that share `copies`."""
    remote = RemoteFiles(data.source, data.endpoint) if is_url(data.source) else None
    source = remote.folder if remote else split_glob(data.source)[0]
    whole, name = copies / ("whole" if with_test else "training"), PurePosixPath(source).name
    with file_lock(whole):
        if whole.exists():
            return whole / name
        draft = copies / f".{secrets.token_hex(6)}"
        keys = [entry.key for entry in listing(data)]
        if not keys:
            raise StorageError(f"There is nothing at {data.source}.")
        (draft / name if keys != [""] else draft).mkdir(parents=True)
        wanted = [key for key in keys if with_test or not key.startswith(f"{TEST_FOLDER}/")]
        origin = remote.origin if remote else None
        in_parallel(lambda key: _fetch(origin, source, key, draft / name), wanted)
        try:
            draft.rename(whole)
        except OSError:  # on a disk without locks, another trial was quicker
            shutil.rmtree(draft)
    return whole / name


def _fetch(origin: Store | None, source: str, key: str, folder: Path) -> None:
    if ".." in key.split("/"):
        raise StorageError(f"{source}/{key} has a name that no file can have.")
    if origin:
        origin.download(key, folder / key)
    else:
        (folder / key).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(Path(source, key), folder / key)


def _key(path: Path, source: Path) -> str:
    return "" if path == source else path.relative_to(source).as_posix()
