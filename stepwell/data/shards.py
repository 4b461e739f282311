"""Reading HDF5 shards through memory maps."""

import mmap
import resource
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import h5py
import numpy as np
import psutil
from numpy.typing import NDArray

from stepwell.data.epochs import BlockShuffle, Positions, is_large, rebatch
from stepwell.data.shard_files import local_path
from stepwell.storage import Store, in_parallel
from stepwell.storage.records.dataset import SplitContents

_READ_AHEAD = 128 << 10  # Linux may prefetch no more than this for one madvise


class Rows(NamedTuple):
    """The datasets of a shard. docs/formats.md describes them."""

    x: NDArray[Any]
    y: NDArray[Any]
    key: NDArray[np.uint64]
    row: NDArray[np.int64]
    weight: NDArray[np.float32] | None = None

    @property
    def arrays(self) -> dict[str, NDArray[Any]]:
        return {name: array for name, array in self._asdict().items() if array is not None}

    def take(self, which: NDArray[Any] | slice) -> "Rows":
        return Rows(**{name: array[which] for name, array in self.arrays.items()})

    @classmethod
    def join(cls, parts: list["Rows"]) -> "Rows":
        arrays = [part.arrays for part in parts]
        return cls(**{name: np.concatenate([each[name] for each in arrays]) for name in arrays[0]})


class Shards:
    """One split, mapped into memory. Trials on one machine share its pages.

    Shards are copied into `copies`, unless they are there already. Without it a folder's shards are
    read in place, and a bucket's are copied to files that last as long as their maps.
    """

    def __init__(self, store: Store, contents: SplitContents, copies: Path | None = None) -> None:
        with TemporaryDirectory(prefix="stepwell-") as scratch:
            folder = copies or (None if store.path() else Path(scratch))
            paths = in_parallel(partial(local_path, store, folder), contents.shards)
            _allow_open_files(len(paths))
            self._files = [_MappedFile(path) for path in paths]
        self._parts = [file.rows for file in self._files]
        self._starts = np.cumsum([0, *(shard.rows for shard in contents.shards)])
        self._bytes = sum(shard.bytes for shard in contents.shards)
        self._x, self._y = [part.x for part in self._parts], [part.y for part in self._parts]

    def __len__(self) -> int:
        return int(self._starts[-1])

    @cached_property
    def y(self) -> NDArray[Any]:
        """All targets, read into memory."""
        return np.concatenate(self._y)

    @cached_property
    def weights(self) -> NDArray[np.float32] | None:
        weights = [part.weight for part in self._parts if part.weight is not None]
        return np.concatenate(weights) if weights else None

    @property
    def keys(self) -> NDArray[np.uint64]:
        return np.concatenate([part.key for part in self._parts])

    @property
    def source_rows(self) -> Positions:
        return np.concatenate([part.row for part in self._parts])

    def shuffled(
        self, batches: int, rng: np.random.Generator, skip: int = 0
    ) -> Iterator[Positions]:
        """An epoch in equal batches, without the first `skip`. Each is sorted, for `inputs`."""
        each, extra = divmod(len(self), batches)
        return self.in_batches((each + (n < extra) for n in range(batches)), rng, skip)

    def in_batches(
        self, sizes: Iterable[int], rng: np.random.Generator, skip: int = 0
    ) -> Iterator[Positions]:
        """A shuffled epoch in batches of these sizes, without the first `skip`."""
        if is_large(self._bytes):
            shuffle = BlockShuffle(len(self), self._bytes, rng)
            batches = shuffle.batches(sizes, skip, self._read_ahead)
        else:
            batches = islice(rebatch([rng.permutation(len(self))], sizes), skip, None)
        return map(np.sort, batches)

    def inputs(self, rows: Positions) -> NDArray[Any]:
        """A copy of these rows' inputs. `rows` must be sorted."""
        return self._gather(self._x, rows)

    def rows(self, rows: Positions) -> Rows:
        arrays = [part.arrays for part in self._parts]
        return Rows(**{name: self._gather([a[name] for a in arrays], rows) for name in arrays[0]})

    def targets(self, rows: Positions) -> NDArray[Any]:
        """`y[rows]`, without loading all the targets of a large split."""
        return self._gather(self._y if is_large(self._bytes) else [self.y], rows)

    def _gather(self, arrays: list[NDArray[Any]], rows: Positions) -> NDArray[Any]:
        if len(arrays) == 1:
            return arrays[0].take(rows, axis=0)
        batch = np.empty((len(rows), *arrays[0].shape[1:]), arrays[0].dtype)
        cuts = rows.searchsorted(self._starts)
        counts = cuts[1:] - cuts[:-1]
        local, bounds = rows - self._starts[:-1].repeat(counts), cuts.tolist()
        for shard in counts.nonzero()[0].tolist():
            span = slice(bounds[shard], bounds[shard + 1])
            # "clip" spares numpy a buffer, which it would use to undo a bad index.
            arrays[shard].take(local[span], 0, batch[span], "clip")
        return batch

    def _read_ahead(self, start: int, stop: int) -> None:
        """Have the kernel fetch these rows into the page cache, without waiting for them."""
        first, last = self._starts.searchsorted([start, stop - 1], "right").tolist()
        for shard in range(first - 1, last):
            begins = int(self._starts[shard])
            self._files[shard].read_ahead(max(start - begins, 0), stop - begins)


class _MappedFile:
    def __init__(self, path: Path) -> None:
        with h5py.File(path, "r", locking=False) as file, path.open("rb") as raw:
            self._memory = mmap.mmap(raw.fileno(), 0, access=mmap.ACCESS_READ)
            found = {name: file[name] for name in Rows._fields if name in file}
            self._offsets = {name: dataset.id.get_offset() for name, dataset in found.items()}
            views = {
                name: np.ndarray(dataset.shape, dataset.dtype, self._memory, self._offsets[name])
                for name, dataset in found.items()
            }
        self.rows = Rows(**views)

    def read_ahead(self, start: int, stop: int) -> None:
        for name, array in ("x", self.rows.x), ("y", self.rows.y):
            first = self._offsets[name] + start * array.strides[0]
            end = first + array[start:stop].nbytes
            for at in range(first - first % mmap.PAGESIZE, end, _READ_AHEAD):
                self._memory.madvise(mmap.MADV_WILLNEED, at, min(_READ_AHEAD, end - at))


def row_keys(store: Store, contents: SplitContents) -> NDArray[np.uint64]:
    """Reads one shard at a time, so that a remote split needs little disk."""
    alone = (SplitContents(shards=[shard]) for shard in contents.shards)
    return np.concatenate([Shards(store, each).keys for each in alone])


def _allow_open_files(more: int) -> None:
    """Each map holds a descriptor, and 200 GB are more shards than the usual limit of 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = psutil.Process().num_fds() + more + 256
    if 0 <= soft < wanted:
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard)
        )
