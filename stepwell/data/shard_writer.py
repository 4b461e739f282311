"""Writing HDF5 shards: contiguous and uncompressed, so that they can be read by mapping them."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np
from numpy.typing import NDArray

from stepwell.data.codes import are_coded, code_type, contract, expand
from stepwell.data.shards import Rows
from stepwell.storage import Store
from stepwell.storage.files import sha256_of
from stepwell.storage.records.dataset import Shard, SplitContents
from stepwell.storage.records.transform import Classes, Values

SHARD_BYTES = 128 << 20
_THREADS = 2  # for writing, and for storing: one computes while the other waits for the disk
_PIECE_ROWS = 8192  # their flags are still in the processor's cache when they are written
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
        self._widths = widths
        classes = len(target.labels) if isinstance(target, Classes) else 0
        self._class_counts = np.zeros(classes, np.int64)
        self._draft: _Draft | None = None
        self._shards: list[Future[Shard]] = []
        self._writes: deque[Future[None]] = deque()
        self._writing, self._storing = (ThreadPoolExecutor(_THREADS) for _ in range(2))
        scratch.mkdir()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._writing.shutdown()
        self._storing.shutdown()

    def add(self, rows: Rows) -> None:
        if classes := len(self._class_counts):
            self._class_counts += np.bincount(rows.y, minlength=classes)
        while count := len(rows.y):
            draft = self._draft = self._draft or self._begin(rows)
            room = min(draft.rows - draft.filled, count)
            if len(self._writes) == _THREADS:
                self._writes.popleft().result()
            self._writes.append(
                self._writing.submit(self._write, draft, draft.filled, rows.take(slice(room)))
            )
            draft.filled, rows = draft.filled + room, rows.take(slice(room, None))
            if draft.filled == draft.rows:
                self._end(draft)

    def finish(self) -> SplitContents:
        assert self._left + bool(self._draft) == 0, "fewer rows came than were announced"
        shards = [shard.result() for shard in self._shards]
        return SplitContents(shards=shards, class_counts=self._class_counts.tolist() or None)

    def _write(self, draft: "_Draft", start: int, rows: Rows) -> None:
        for at in range(0, len(rows.y), _PIECE_ROWS):
            draft.write(start + at, self._datasets(rows.take(slice(at, at + _PIECE_ROWS))))

    def _datasets(self, rows: Rows) -> dict[str, NDArray[Any]]:
        arrays = rows.arrays
        if are_coded(self._widths):
            x = arrays.pop("x")
            coded = contract(x, self._widths) if rows.codes is None else (x, rows.codes)
            arrays["numbers"], arrays["codes"] = coded
            if not arrays["numbers"].shape[1]:  # an empty dataset has no place in the file
                del arrays["numbers"]
        elif rows.codes is not None:
            arrays["x"] = expand(rows.x, arrays.pop("codes"), self._widths)
        return dict(sorted(arrays.items()))

    def _begin(self, first: Rows) -> "_Draft":
        assert self._left, "more rows came than were announced"
        arrays = self._datasets(first.take(slice(1)))
        capacity = max(SHARD_BYTES // sum(array.nbytes for array in arrays.values()), 1)
        self._left -= (rows := min(capacity, self._left))
        widths = self._widths if "codes" in arrays else ()
        return _Draft(self._scratch / f"{len(self._shards):05}.h5", rows, arrays, widths)

    def _end(self, draft: "_Draft") -> None:
        if len(self._shards) >= _THREADS:  # so that a slow store does not let drafts fill the disk
            self._shards[-_THREADS].result()
        stored = self._storing.submit(copy_context().run, self._stored, draft, list(self._writes))
        self._shards.append(stored)
        self._draft = None

    def _stored(self, draft: "_Draft", last_writes: list[Future[None]]) -> Shard:
        for write in last_writes:
            write.result()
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

    def write(self, start: int, arrays: dict[str, NDArray[Any]]) -> None:
        with self.path.open("r+b") as file:
            for name, array in arrays.items():
                file.seek(self._offsets[name] + start * array[:1].nbytes)
                file.write(np.ascontiguousarray(array).data)
