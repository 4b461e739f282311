"""Recognising the champion's rows by their encoded values, when reformatting changed their keys."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from stepwell.data.datasets import are_stored
from stepwell.data.keys import among, dataset_keys
from stepwell.data.shards import Shards
from stepwell.data.splitting import Keys, mix
from stepwell.storage import Store
from stepwell.storage.records.dataset import Manifest, SplitContents
from stepwell.storage.run import Run
from stepwell.training.metrics import Array

_VALUES_PER_BATCH = 1 << 22


def may_be_rewritten(run: Run, theirs: Manifest) -> bool:
    """Whether most of the champion's keys are gone, and its shards are still there to check."""
    if theirs.settings.get("id") or not are_stored(theirs.shards, run.store):
        return False
    before, now = (dataset_keys(run.store, each) for each in (theirs, run.manifest))
    return bool(among(before["train"], now).mean() < 0.5)


def seen_inputs(inputs: Iterable[Array], store: Store, theirs: Manifest) -> NDArray[np.bool_]:
    """Which of these rows, as the champion encodes them, it has trained or validated on."""
    return np.isin(_hashes(inputs), _hashes(_training_inputs(store, theirs)))


def _training_inputs(store: Store, theirs: Manifest) -> Iterator[Array]:
    for shard in (*theirs.splits["train"].shards, *theirs.splits["validation"].shards):
        rows = Shards(store, SplitContents(shards=[shard]))
        step = max(_VALUES_PER_BATCH // rows.inputs(np.arange(1)).size, 1)
        for start in range(0, len(rows), step):
            yield rows.inputs(np.arange(start, min(start + step, len(rows))))


def _hashes(batches: Iterable[Array]) -> Keys:
    def hash_rows(x: Array) -> Keys:
        salts = mix(np.arange(x.shape[1], dtype=np.uint64))
        return np.asarray(mix((x + 0.0).view(np.uint32) ^ salts).sum(axis=1))  # no negative zero

    return np.concatenate([hash_rows(x) for x in batches])
