"""Reading HDF5 shards by mapping them."""

import mmap
import resource
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import h5py
import numpy as np
import psutil
from numpy.typing import NDArray

from stepwell.errors import StorageError
from stepwell.records.dataset import Shard, SplitContents
from stepwell.storage import Store, in_parallel
from stepwell.storage.files import replacing, sha256_of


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
            self._parts = [_map(path) for path in paths]
        self._starts = np.cumsum([0, *(shard.rows for shard in contents.shards)])
        self.y = np.concatenate([part.y for part in self._parts])
        weights = [part.weight for part in self._parts if part.weight is not None]
        self.weights = np.concatenate(weights) if weights else None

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


def row_keys(store: Store, contents: SplitContents) -> NDArray[np.uint64]:
    """A shard at a time, so that it takes little disk."""
    alone = (SplitContents(shards=[shard]) for shard in contents.shards)
    return np.concatenate([Shards(store, each).keys for each in alone])


def local_path(store: Store, copies: Path | None, shard: Shard) -> Path:
    path = copies / f"{shard.sha256}.h5" if copies else store.path(shard.key)
    assert path is not None
    if copies and path.exists():
        return path
    uri = store.uri(shard.key)
    if store.size(shard.key) != shard.bytes:
        raise StorageError(f"{uri} is missing or cut short. A new run rebuilds it.")
    if copies:
        with replacing(path) as draft:
            for _ in range(2):  # the fault may lie on the way, and not in the store
                store.download(shard.key, draft)
                if sha256_of(draft) == shard.sha256:
                    break
            else:
                raise StorageError(f"{uri} fails its checksum. Delete it: a new run rebuilds it.")
    return path


def _allow_open_files(more: int) -> None:
    """Each map holds a descriptor, and 200 GB are more shards than the usual limit of 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = psutil.Process().num_fds() + more + 256
    if 0 <= soft < wanted:
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard)
        )


def _map(path: Path) -> Rows:
    with h5py.File(path, "r", locking=False) as file, path.open("rb") as raw:
        memory = mmap.mmap(raw.fileno(), 0, access=mmap.ACCESS_READ)
        datasets = [file[name] for name in Rows._fields if name in file]
        return Rows(*(np.ndarray(d.shape, d.dtype, memory, d.id.get_offset()) for d in datasets))
