"""Writing HDF5 shards: contiguous and uncompressed, so that they can be read by mapping them."""

from pathlib import Path

import h5py
import numpy as np

from stepwell.data.shards import Rows
from stepwell.storage import Store
from stepwell.storage.files import sha256_of
from stepwell.storage.records.dataset import Shard, SplitContents

SHARD_BYTES = 128 << 20
SHARD_FORMAT = 1
_COPY_BLOCK_BYTES = 4 << 20
_EARLIEST = {"libver": "earliest", "track_order": False}  # the format that `hdf5_layout` reads


class ShardWriter:
    """Collects one split's rows, and uploads a shard whenever one is full.

    A contiguous HDF5 dataset cannot grow, so rows are buffered on disk until their number is known.
    """

    def __init__(self, store: Store, prefix: str, scratch: Path, classes: int | None) -> None:
        self._store, self._prefix, self._scratch = store, prefix, scratch
        self._class_counts = None if classes is None else np.zeros(classes, np.int64)
        self._row_types: dict[str, np.dtype[np.generic]] = {}
        self._buffered = 0
        self._shards: list[Shard] = []
        scratch.mkdir()

    def add(self, rows: Rows) -> None:
        if self._class_counts is not None:
            self._class_counts += np.bincount(rows.y, minlength=len(self._class_counts))
        self._row_types = {
            name: np.dtype((a.dtype, a.shape[1:])) for name, a in rows.arrays.items()
        }
        capacity = max(SHARD_BYTES // sum(each.itemsize for each in self._row_types.values()), 1)
        while len(rows.x):
            room = min(capacity - self._buffered, len(rows.x))
            for name, array in rows.arrays.items():
                with (self._scratch / name).open("ab") as file:
                    file.write(np.ascontiguousarray(array[:room]).data)
            rows = rows.take(slice(room, None))
            self._buffered += room
            if self._buffered == capacity:
                self._flush()

    def finish(self) -> SplitContents:
        if self._buffered:
            self._flush()
        counts = None if self._class_counts is None else self._class_counts.tolist()
        return SplitContents(shards=self._shards, class_counts=counts)

    def _flush(self) -> None:
        path = self._scratch / "shard.h5"
        with h5py.File(path, "w", locking=False, alignment_interval=64, **_EARLIEST) as file:
            file.attrs["format"] = SHARD_FORMAT
            for name in self._row_types:
                self._write_dataset(name, file)
        key, size = f"{self._prefix}/{len(self._shards):05}.h5", path.stat().st_size
        self._store.upload(key, path)
        self._shards.append(Shard(key=key, rows=self._buffered, bytes=size, sha256=sha256_of(path)))
        self._buffered = 0
        path.unlink()

    def _write_dataset(self, name: str, file: h5py.File) -> None:
        row, path = self._row_types[name], self._scratch / name
        dataset = file.create_dataset(
            name, (self._buffered, *row.shape), row.base, track_times=False, track_order=False
        )
        step = max(_COPY_BLOCK_BYTES // row.itemsize, 1)
        with path.open("rb") as buffer:
            for start in range(0, self._buffered, step):
                dataset[start : start + step] = np.fromfile(buffer, row, step)
        path.unlink()
