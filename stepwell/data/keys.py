"""The row keys of a dataset, and those of the rows that a model was trained on."""

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load, save

from stepwell.data.datasets import are_stored
from stepwell.data.shards import row_keys
from stepwell.data.splitting import Keys
from stepwell.errors import StorageError
from stepwell.storage import Store
from stepwell.storage.records.dataset import Manifest, keys_key, manifest_key
from stepwell.storage.run import Run
from stepwell.storage.runs import get_run
from stepwell.storage.status import RunState

KeysBySplit = dict[str, Keys]


def dataset_keys(store: Store, manifest: Manifest) -> KeysBySplit:
    """The keys of each split. They are cached in the store, and survive deleting the shards."""
    key = keys_key(manifest.id)
    if store.size(key) is None:
        splits = manifest.splits.items()
        write_keys(store, key, {name: np.unique(row_keys(store, split)) for name, split in splits})
    return read_keys(store, key)


def learnt_keys(run: Run) -> KeysBySplit:
    """The run's training and validation keys, and those of the run in `train.start_from`."""
    own = dataset_keys(run.store, run.manifest)
    learnt = {split: own[split] for split in ("train", "validation")}
    origin = (run.spec.train.start_from or "").partition("/")[0]
    if not (earlier := origin and run_with_keys(run.store, origin)):
        return learnt
    inherited = learnt_keys(earlier)
    return {split: np.union1d(keys, inherited[split]) for split, keys in learnt.items()}


def run_with_keys(store: Store, id: str) -> Run | None:
    """The run, or None if it is gone, has no dataset, or has lost both its keys and its shards."""
    run = get_run(store, id)
    prepared = RunState.of(run).preprocessed if run else None
    manifest = (
        prepared and prepared.dataset and Manifest.find(store, manifest_key(prepared.dataset))
    )
    return run if manifest and has_keys(store, manifest) else None


def has_keys(store: Store, manifest: Manifest) -> bool:
    return bool(store.size(keys_key(manifest.id))) or are_stored(manifest.shards, store)


def write_keys(store: Store, key: str, keys: KeysBySplit) -> None:
    store.write(key, save(keys, metadata={"format": "1"}))


def read_keys(store: Store, key: str) -> KeysBySplit:
    try:
        return load(store.read(key) or b"")
    except SafetensorError:
        raise StorageError(f"{store.uri(key)} is missing or damaged.") from None


def among(keys: Keys, known: KeysBySplit) -> NDArray[np.bool_]:
    return np.isin(keys, np.concatenate(list(known.values())))
