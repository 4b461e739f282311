"""Reading a store's shards."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray

from stepwell.data.mapped_shards import MappedShards, Rows
from stepwell.data.shard_files import local_path
from stepwell.storage import Store, in_parallel
from stepwell.storage.records.dataset import SplitContents

__all__ = ["Rows", "Shards", "row_keys"]


class Shards(MappedShards):
    """One split of a dataset in a store.

    Shards are copied into `copies`, unless they are there already. Without it a folder's shards are
    read in place, and a bucket's are copied to files that last as long as their maps.
    """

    def __init__(self, store: Store, contents: SplitContents, copies: Path | None = None) -> None:
        with TemporaryDirectory(prefix="stepwell-") as scratch:
            folder = copies or (None if store.path() else Path(scratch))
            super().__init__(in_parallel(partial(local_path, store, folder), contents.shards))


def row_keys(store: Store, contents: SplitContents) -> NDArray[np.uint64]:
    """Reads one shard at a time, so that a remote split needs little disk."""
    alone = (SplitContents(shards=[shard]) for shard in contents.shards)
    return np.concatenate([Shards(store, each).keys for each in alone])
