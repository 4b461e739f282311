"""Opening the kind of source that the spec names."""

import re
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from stepwell.data.archives import is_archive, is_junk, unpacked
from stepwell.data.arrays.source import ArraySource
from stepwell.data.checks import require_data
from stepwell.data.content_checks import is_image_archive, table_mistakes
from stepwell.data.images.folders import ImageFolder
from stepwell.data.images.tables import ImageTable, RemoteImages, is_image_table
from stepwell.data.parts.files import Files, several_files
from stepwell.data.parts.joined import JoinedTable
from stepwell.data.reading.files import file_stamp
from stepwell.data.reading.table import open_table
from stepwell.data.remote_files import RemoteFiles, listing_fingerprint
from stepwell.data.sources import Encoded, Fitted, Progress, Reader, Sink, Source
from stepwell.data.tables.source import TableSource
from stepwell.errors import InputError, renaming
from stepwell.spec import Data
from stepwell.spec.paths import is_url
from stepwell.storage import Store
from stepwell.storage.files import sha256_of
from stepwell.text import listing

_TABLE = re.compile(r"\.(csv|tsv|parquet|jsonl|xlsx)(\.gz)?$", re.IGNORECASE)
_LABELS = re.compile(r"train|label", re.IGNORECASE)


def open_source(data: Data, store: Store, progress: Progress, cleanup: ExitStack) -> Source:
    """The source's scratch files are deleted when `cleanup` closes."""
    if files := several_files(data, cleanup):
        return _open_parts(data, files, store, progress)
    if is_url(data.source):
        return _open_remote(data, store, progress, cleanup)
    if data.holds == "table" and not data.in_arrays:
        return TableSource(data, open_table(data), progress)
    path = Path(data.source)
    scratch = Path(cleanup.enter_context(TemporaryDirectory(prefix="stepwell-")))

    def arrays() -> ArraySource:
        rows = scratch / "rows.parquet"
        cleanup.enter_context(renaming(rows, path))
        return ArraySource(data, progress, rows)

    def images(source: Path) -> ImageFolder | ImageTable:
        kind = ImageFolder if data.in_class_folders else ImageTable
        return kind(data.model_copy(update={"source": str(source)}), progress, scratch)

    def archive() -> ImageFolder | ImageTable:
        progress("unpacking", 0)
        folder = cleanup.enter_context(unpacked(path, data.encoding))
        return images(folder if data.in_class_folders else _find_label_table(folder))

    if data.in_arrays and path.is_file():
        return _open_packed(path, arrays)
    packed = is_archive(path) if data.in_class_folders else is_image_archive(data)
    return _open_packed(path, archive) if packed else images(path)


class _LazySource:
    """Downloads or unpacks only in `fit`, so that reusing a stored dataset costs neither."""

    def __init__(
        self, fingerprint: str, changed: Callable[[], bool], load: Callable[[], Reader]
    ) -> None:
        self._fingerprint, self.changed, self._load = fingerprint, changed, load

    def fingerprint(self) -> str:
        return self._fingerprint

    def fit(self, scratch: Path) -> Fitted:
        self._loaded = self._load()
        return self._loaded.fit(scratch)

    def encode(self, sink: Sink) -> Encoded:
        return self._loaded.encode(sink)


def _open_packed(path: Path, unpack: Callable[[], Reader]) -> Source:
    opened = file_stamp(path)
    return _LazySource(sha256_of(path), lambda: file_stamp(path) != opened, unpack)


def _open_parts(data: Data, files: Files, store: Store, progress: Progress) -> Source:
    def join() -> TableSource:
        local = data.model_copy(update={"source": str(files.source)})
        table = JoinedTable(local, files, store, progress)
        if is_url(data.source) and (mistakes := list(table_mistakes(local, table))):
            raise InputError("\n".join(map(str, mistakes)))
        return TableSource(local, table, progress)

    return _LazySource(files.fingerprint(), files.changed, join)


def _open_remote(data: Data, store: Store, progress: Progress, cleanup: ExitStack) -> Source:
    """The fingerprint is a hash of the bucket's listing."""
    remotes: dict[str, RemoteFiles | RemoteImages]  # by the spec's key for their local copy
    remotes = {"source": RemoteFiles(data.source, data.endpoint)}
    if is_image_table(data):
        remotes["image_folder"] = RemoteImages(data.source, data.image_folder, data.endpoint)

    def fingerprint() -> str:
        return listing_fingerprint(e for remote in remotes.values() for e in remote.entries())

    def download() -> Source:
        progress("downloading", 0)
        paths = {key: str(cleanup.enter_context(each.fetched())) for key, each in remotes.items()}
        require_data(local := data.model_copy(update=paths))
        return open_source(local, store, progress, cleanup)

    opened = fingerprint()
    return _LazySource(opened, lambda: fingerprint() != opened, download)


def _find_label_table(folder: Path) -> Path:
    """The only table among an archive's images, or the only one named for training or labels."""
    found = (path.relative_to(folder) for path in folder.rglob("*") if _TABLE.search(path.name))
    tables = sorted(path for path in found if not any(map(is_junk, path.parts)))
    if not tables:
        raise InputError(
            f"{folder} holds no table. If its folders are the classes, drop the target."
        )
    if len(meant := [path for path in tables if _LABELS.search(path.name)] or tables) > 1:
        raise InputError(
            f"{folder} holds several tables: {listing(map(str, meant))}. "
            "Unpack it, and name one as data.source."
        )
    return folder / meant[0]
