"""A shard as a local file. The runner comes here, so it needs no HDF5."""

import os
from pathlib import Path

from stepwell.errors import StorageError
from stepwell.storage import Store
from stepwell.storage.files import file_lock, replacing, sha256_of
from stepwell.storage.records.dataset import Shard

VERIFIED_AT = 1_000_000_000  # the time of a file that has passed its checksum


def local_path(store: Store, copies: Path | None, shard: Shard) -> Path:
    """A copy is made once, however many trials ask for it at the same time."""
    if copies is None:
        _require_whole(store, shard)
        in_place = store.path(shard.key)
        assert in_place is not None
        return in_place
    with file_lock(path := copies / f"{shard.sha256}.h5"):
        if not path.exists():
            _require_whole(store, shard)
            _copy(store, shard, path)
    return path


def _require_whole(store: Store, shard: Shard) -> None:
    if store.size(shard.key) != shard.bytes:
        raise StorageError(
            f"{store.uri(shard.key)} is missing or cut short. A new run rebuilds it."
        )


def _copy(store: Store, shard: Shard, path: Path) -> None:
    with replacing(path) as draft:
        for _ in range(2):  # the fault may lie on the way, and not in the store
            store.download(shard.key, draft)
            if sha256_of(draft) == shard.sha256:
                os.utime(draft, (VERIFIED_AT, VERIFIED_AT))
                return
        uri = store.uri(shard.key)
        raise StorageError(f"{uri} fails its checksum. Delete it: a new run rebuilds it.")
