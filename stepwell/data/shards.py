"""HDF5 shards: written contiguous and uncompressed, so that they can be read by mapping them."""

import hashlib
import mmap
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

from stepwell.errors import StepwellError
from stepwell.records.dataset import Shard, SplitContents
from stepwell.storage import Store

SHARD_BYTES = 128 << 20
SHARD_FORMAT = 1


class Rows(NamedTuple):
    """The datasets of a shard. docs/formats.md describes them."""

    x: NDArray[Any]
    y: NDArray[Any]
    key: NDArray[np.uint64]
    row: NDArray[np.int64]

    def take(self, which: NDArray[Any] | slice) -> "Rows":
        return Rows(self.x[which], self.y[which], self.key[which], self.row[which])


class ShardWriter:
    """Gathers one split's rows, and stores a shard whenever one is full."""

    def __init__(self, store: Store, prefix: str, scratch: Path, classes: int | None) -> None:
        self._store, self._prefix, self._scratch = store, prefix, scratch
        self._class_counts = None if classes is None else np.zeros(classes, np.int64)
        self._waiting: list[Rows] = []
        self._shards: list[Shard] = []

    def add(self, rows: Rows) -> None:
        if self._class_counts is not None:
            self._class_counts += np.bincount(rows.y, minlength=len(self._class_counts))
        while len(rows.x):
            capacity = max(SHARD_BYTES // sum(array[0].nbytes for array in rows), 1)
            room = capacity - self._waiting_rows
            self._waiting.append(rows.take(slice(room)))
            rows = rows.take(slice(room, None))
            if self._waiting_rows == capacity:
                self._flush()

    def finish(self) -> SplitContents:
        if self._waiting:
            self._flush()
        counts = None if self._class_counts is None else self._class_counts.tolist()
        return SplitContents(shards=self._shards, class_counts=counts)

    @property
    def _waiting_rows(self) -> int:
        return sum(len(rows.x) for rows in self._waiting)

    def _flush(self) -> None:
        path = self._scratch / "shard.h5"
        with h5py.File(path, "w", locking=False, alignment_interval=64) as file:
            file.attrs["format"] = SHARD_FORMAT
            for name, parts in zip(Rows._fields, zip(*self._waiting, strict=True), strict=True):
                file.create_dataset(name, data=np.concatenate(parts), track_times=False)
        with path.open("rb") as written:
            digest = hashlib.file_digest(written, "sha256").hexdigest()
        key = f"{self._prefix}/{len(self._shards):05}.h5"
        self._store.upload(key, path)
        size = path.stat().st_size
        self._shards.append(Shard(key=key, rows=self._waiting_rows, bytes=size, sha256=digest))
        self._waiting = []


class Shards:
    """One split, mapped into memory. Trials on one machine share its pages."""

    def __init__(self, store: Store, contents: SplitContents) -> None:
        self._parts = [_map(store, shard) for shard in contents.shards]
        self._starts = np.cumsum([0, *(shard.rows for shard in contents.shards)])
        self.y = np.concatenate([part.y for part in self._parts])

    def __len__(self) -> int:
        return int(self._starts[-1])

    @property
    def keys(self) -> NDArray[np.uint64]:
        return np.concatenate([part.key for part in self._parts])

    def shuffled(self, batches: int, random: np.random.Generator) -> Iterator[NDArray[np.int64]]:
        """One epoch's rows, in batches of equal size. Each is sorted, as `inputs` needs."""
        return map(np.sort, np.array_split(random.permutation(len(self)), batches))

    def inputs(self, rows: NDArray[np.int64]) -> NDArray[Any]:
        """A copy of these rows' inputs, with one gather from each shard. `rows` must be sorted."""
        first = self._parts[0].x
        batch = np.empty((len(rows), *first.shape[1:]), first.dtype)
        cuts = np.searchsorted(rows, self._starts)
        for shard in np.flatnonzero(np.diff(cuts)):
            span = slice(cuts[shard], cuts[shard + 1])
            local = rows[span] - self._starts[shard]
            # "clip" spares numpy a buffer, which it would use to undo a bad index.
            self._parts[shard].x.take(local, axis=0, out=batch[span], mode="clip")
        return batch


def _map(store: Store, shard: Shard) -> Rows:
    if store.size(shard.key) != shard.bytes:
        raise StepwellError(
            f"{store.uri(shard.key)} is missing or cut short. A new run rebuilds it."
        )
    path = store.fetch(shard.key)
    with h5py.File(path, "r", locking=False) as file, path.open("rb") as raw:
        memory = mmap.mmap(raw.fileno(), 0, access=mmap.ACCESS_READ)
        datasets = [file[name] for name in Rows._fields]
        return Rows(*(np.ndarray(d.shape, d.dtype, memory, d.id.get_offset()) for d in datasets))
