"""An archive or a file of arrays as a source. It is unpacked only if its content is new."""

import re
from collections.abc import Callable
from pathlib import Path

from stepwell.data.archives import is_litter
from stepwell.data.sources import Contents, Encoded, Sink
from stepwell.errors import InputError
from stepwell.storage.files import sha256_of
from stepwell.storage.records.transform import Classes, Values
from stepwell.text import listing

_TABLE = re.compile(r"\.(csv|tsv|parquet|jsonl|xlsx)(\.gz)?$", re.IGNORECASE)
_LABELS = re.compile(r"train|label", re.IGNORECASE)


class PackedSource:
    def __init__(self, path: Path, unpack: Callable[[], Contents]) -> None:
        self._path, self._unpack = path, unpack
        self._opened_as = self._stamp()

    def fingerprint(self) -> str:
        return sha256_of(self._path)

    def changed(self) -> bool:
        return self._stamp() != self._opened_as

    def survey(self) -> Classes | Values:
        self._contents = self._unpack()
        return self._contents.survey()

    def encode(self, sink: Sink) -> Encoded:
        return self._contents.encode(sink)

    def _stamp(self) -> tuple[int, int]:
        status = self._path.stat()
        return status.st_size, status.st_mtime_ns


def labels_in(folder: Path) -> Path:
    """The only table among an archive's pictures, or the only one named for training or labels."""
    found = (path.relative_to(folder) for path in folder.rglob("*") if _TABLE.search(path.name))
    tables = sorted(path for path in found if not any(map(is_litter, path.parts)))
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
