"""Writing HDF5 shards: contiguous and uncompressed, so that they can be read by mapping them."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np
from numpy.typing import NDArray

from stepwell.data.codes import are_coded, code_type, contract
from stepwell.data.shards import Rows
from stepwell.storage import Store
from stepwell.storage.files import sha256_of
from stepwell.storage.records.dataset import Shard, SplitContents
from stepwell.storage.records.transform import Classes, Values

SHARD_BYTES = 128 << 20
_FORMAT, _FORMAT_WITH_CODES = 1, 2
_EARLIEST = {"libver": "earliest", "track_order": False}  # the format that `hdf5_layout` reads


class ShardWriter:
    """Writes one split's rows into shards, and stores each while the next is being written.

    A contiguous HDF5 dataset cannot grow, so the number of rows must be known at the start.
    """

    def __init__(
        self,
        store: Store,
        prefix: str,
        scratch: Path,
        rows: int,
        target: Classes | Values | None = None,
        widths: Sequence[int] = (),
    ) -> None:
        self._store, self._prefix, self._scratch, self._left = store, prefix, scratch, rows
        self._widths = widths if are_coded(widths) else ()
        classes = len(target.labels) if isinstance(target, Classes) else 0
        self._class_counts = np.zeros(classes, np.int64)
        self._draft: _Draft | None = None
        self._shards: list[Future[Shard]] = []
        self._storing = ThreadPoolExecutor(1)
        scratch.mkdir()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._storing.shutdown()

    def add(self, rows: Rows) -> None:
        if classes := len(self._class_counts):
            self._class_counts += np.bincount(rows.y, minlength=classes)
        arrays = self._datasets(rows)
        while count := len(arrays["y"]):
            draft = self._draft = self._draft or self._begin(arrays)
            room = min(draft.rows - draft.filled, count)
            draft.append({name: array[:room] for name, array in arrays.items()})
            arrays = {name: array[room:] for name, array in arrays.items()}
            if draft.filled == draft.rows:
                self._end(draft)

    def finish(self) -> SplitContents:
        assert self._left + bool(self._draft) == 0, "fewer rows came than were announced"
        shards = [shard.result() for shard in self._shards]
        return SplitContents(shards=shards, class_counts=self._class_counts.tolist() or None)

    def _datasets(self, rows: Rows) -> dict[str, NDArray[Any]]:
        arrays = rows.arrays
        if self._widths:
            x = arrays.pop("x")
            coded = contract(x, self._widths) if rows.codes is None else (x, rows.codes)
            arrays["numbers"], arrays["codes"] = coded
            if not arrays["numbers"].shape[1]:  # an empty dataset has no place in the file
                del arrays["numbers"]
        return dict(sorted(arrays.items()))

    def _begin(self, arrays: dict[str, NDArray[Any]]) -> "_Draft":
        assert self._left, "more rows came than were announced"
        capacity = max(SHARD_BYTES // sum(array[:1].nbytes for array in arrays.values()), 1)
        self._left -= (rows := min(capacity, self._left))
        return _Draft(self._scratch / f"{len(self._shards):05}.h5", rows, arrays, self._widths)

    def _end(self, draft: "_Draft") -> None:
        if self._shards:  # so that a slow store does not let drafts fill the disk
            self._shards[-1].result()
        self._shards.append(self._storing.submit(copy_context().run, self._stored, draft))
        self._draft = None

    def _stored(self, draft: "_Draft") -> Shard:
        path, key = draft.path, f"{self._prefix}/{draft.path.name}"
        shard = Shard(key=key, rows=draft.rows, bytes=path.stat().st_size, sha256=sha256_of(path))
        self._store.move_in(key, path)
        return shard


class _Draft:
    """A shard's file. h5py lays it out, and rows are then written straight to their places."""

    def __init__(
        self, path: Path, rows: int, like: dict[str, NDArray[Any]], widths: Sequence[int]
    ) -> None:
        self.path, self.rows, self.filled = path, rows, 0
        self._offsets: dict[str, int] = {}
        plain = {"track_times": False, "track_order": False}
        with h5py.File(path, "w", locking=False, alignment_interval=64, **_EARLIEST) as file:
            file.attrs["format"] = _FORMAT_WITH_CODES if widths else _FORMAT
            if widths:
                file.create_dataset("widths", data=np.array(widths, code_type(widths)), **plain)
            for name, array in like.items():
                dataset = file.create_dataset(name, (rows, *array.shape[1:]), array.dtype, **plain)
                dataset[(0,) * array.ndim] = 0  # which gives it a place
                self._offsets[name] = dataset.id.get_offset()

    def append(self, arrays: dict[str, NDArray[Any]]) -> None:
        with self.path.open("r+b") as file:
            for name, array in arrays.items():
                file.seek(self._offsets[name])
                self._offsets[name] += file.write(np.ascontiguousarray(array).data)
        self.filled += len(arrays["y"])
