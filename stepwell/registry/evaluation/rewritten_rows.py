"""Finding a champion's rows in a table that spells them anew, which gives them other keys."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwell.data.datasets import are_stored
from stepwell.data.keys import among, dataset_keys
from stepwell.data.shards import Shards
from stepwell.data.splitting import Keys, mix
from stepwell.storage import Store
from stepwell.storage.records.dataset import Manifest, SplitContents
from stepwell.storage.run import Run

Array = NDArray[Any]
_VALUES_AT_ONCE = 1 << 22


def may_be_rewritten(run: Run, theirs: Manifest) -> bool:
    """Most of the champion's rows seem to be gone, and its shards are there to tell."""
    if theirs.settings.get("id") or not are_stored(theirs.shards, run.store):
        return False
    before, now = (dataset_keys(run.store, each) for each in (theirs, run.manifest))
    return bool(among(before["train"], now).mean() < 0.5)


def look_learnt(inputs: Iterable[Array], store: Store, theirs: Manifest) -> NDArray[np.bool_]:
    """Which of these rows, as the champion encodes them, it has trained or validated on."""
    return np.isin(_hashes(inputs), _hashes(_learnt_inputs(store, theirs)))


def _learnt_inputs(store: Store, theirs: Manifest) -> Iterator[Array]:
    for shard in (*theirs.splits["train"].shards, *theirs.splits["validation"].shards):
        alone = Shards(store, SplitContents(shards=[shard]))
        step = max(_VALUES_AT_ONCE // alone.inputs(np.arange(1)).size, 1)
        for start in range(0, len(alone), step):
            yield alone.inputs(np.arange(start, min(start + step, len(alone))))


def _hashes(batches: Iterable[Array]) -> Keys:
    def of(x: Array) -> Keys:
        places = mix(np.arange(x.shape[1], dtype=np.uint64))
        return np.asarray(mix((x + 0.0).view(np.uint32) ^ places).sum(axis=1))  # no negative zero

    return np.concatenate([of(x) for x in batches])
