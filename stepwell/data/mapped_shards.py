"""Reading HDF5 shards through memory maps. It is lent to commands, so it needs only NumPy."""

from __future__ import annotations

import mmap
import resource
import struct
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepwell.data.codes import expand
from stepwell.data.epochs import BlockShuffle, Positions, is_large, rebatch
from stepwell.data.hdf5_layout import layouts
from stepwell.errors import StorageError

_READ_AHEAD = 128 << 10  # Linux may prefetch no more than this for one madvise


class Rows(NamedTuple):
    """The datasets of a shard. docs/formats.md describes them."""

    x: NDArray[Any]
    y: NDArray[Any]
    key: NDArray[np.uint64]
    row: NDArray[np.int64]
    weight: NDArray[np.float32] | None = None
    group: NDArray[np.uint64] | None = None
    time: NDArray[np.float64] | None = None
    codes: NDArray[Any] | None = None  # with these, x has only the numbers, and not the flags

    @property
    def arrays(self) -> dict[str, NDArray[Any]]:
        return {name: array for name, array in self._asdict().items() if array is not None}

    def take(self, which: NDArray[Any] | slice) -> Rows:
        return Rows(**{name: array[which] for name, array in self.arrays.items()})

    @classmethod
    def join(cls, parts: list[Rows]) -> Rows:
        arrays = [part.arrays for part in parts]
        return cls(**{name: np.concatenate([each[name] for each in arrays]) for name in arrays[0]})


class MappedShards:
    """One split, mapped into memory. Trials on one machine share its pages."""

    def __init__(self, paths: Sequence[Path]) -> None:
        _allow_open_files(len(paths))
        self._files = [_MappedFile(path) for path in paths]
        self._parts = [file.rows for file in self._files]
        self._starts = np.cumsum([0, *(len(part.x) for part in self._parts)])
        self._bytes = sum(path.stat().st_size for path in paths)
        self._x, self._y = [part.x for part in self._parts], [part.y for part in self._parts]
        self._codes = [part.codes for part in self._parts if part.codes is not None]

    def __len__(self) -> int:
        return int(self._starts[-1])

    @cached_property
    def y(self) -> NDArray[Any]:
        """All targets, read into memory."""
        return np.concatenate(self._y)

    @cached_property
    def weights(self) -> NDArray[np.float32] | None:
        return self.optional("weight")

    def optional(self, name: str) -> NDArray[Any] | None:
        """The whole of a dataset that only some shards have."""
        arrays = [part.arrays[name] for part in self._parts if name in part.arrays]
        return np.concatenate(arrays) if arrays else None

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
        x = self._gather(self._x, rows)
        if self._codes:
            return expand(x, self._gather(self._codes, rows), self._files[0].widths)
        return x

    def rows(self, rows: Positions) -> Rows:
        arrays = [part.arrays for part in self._parts]
        others = arrays[0].keys() - {"x", "codes"}
        gathered = {name: self._gather([each[name] for each in arrays], rows) for name in others}
        return Rows(self.inputs(rows), **gathered)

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
        try:
            with path.open("rb") as file:
                self._memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            self._layouts = layouts(self._memory)
            views = {
                name: np.ndarray(shape, dtype, self._memory, offset)
                for name, (shape, dtype, offset) in self._layouts.items()
            }
            self.widths: list[int] = views.pop("widths").tolist() if "codes" in views else []
            if self.widths:
                views["x"] = views.pop("numbers", np.empty((len(views["codes"]), 0), np.float32))
            self.rows = Rows(**views)
        except (ValueError, KeyError, TypeError, OverflowError, struct.error) as error:
            raise StorageError(f"{path} is no shard, or is damaged: {error}.") from None

    def read_ahead(self, start: int, stop: int) -> None:
        x = self.rows.x
        read = {"x": x, "numbers": x, "codes": self.rows.codes, "y": self.rows.y}
        for name, array in read.items():
            if array is None or name not in self._layouts:
                continue
            first = self._layouts[name].offset + start * array.strides[0]
            end = first + array[start:stop].nbytes
            for at in range(first - first % mmap.PAGESIZE, end, _READ_AHEAD):
                self._memory.madvise(mmap.MADV_WILLNEED, at, min(_READ_AHEAD, end - at))


def _allow_open_files(more: int) -> None:
    """Each map holds a descriptor, and 200 GB are more shards than the usual limit of 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = len(list(Path("/dev/fd").iterdir())) + more + 256
    if 0 <= soft < wanted:
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard)
        )
