"""Recognising the champion's rows by their values, where an edit has given them other keys.

A row that was edited has left the data under its old key, and come back under a new one. So only
the champion's rows that are gone are searched, and only for test rows that its dataset lacked.
"""

from collections.abc import Iterable, Iterator
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from stepwell.data.shards import Rows, Shards
from stepwell.data.splitting import Keys, mix
from stepwell.storage import Store
from stepwell.storage.records.dataset import Manifest, SplitContents
from stepwell.storage.records.transform import Categorical, TableInputs

_VALUES_PER_BATCH = 1 << 22
_MAX_GROUPS = 8  # of columns. An edit may be anywhere within one group or, of many groups, two
_MANY_GROUPS = 6


def rewritten(new: Iterable[Rows], gone: Keys, store: Store, theirs: Manifest) -> NDArray[np.bool_]:
    """Which `new` rows, as the champion encodes them, it has learnt under a key in `gone`.

    Those have all the inputs of such a row, or its target and all but one or two of its inputs.
    If several rows are as near, the likeness is chance, as in a table of a few categories.
    """
    inputs = theirs.transform.inputs
    assert isinstance(inputs, TableInputs)
    groups = _groups(inputs)
    ours = np.concatenate([_signatures(rows, groups) for rows in new])
    wanted, places = np.unique(ours.ravel(), return_inverse=True)
    matches = np.zeros(len(wanted), np.int64)
    for rows in _learnt_rows(store, theirs, gone):
        learnt = _signatures(rows, groups).ravel()
        at = wanted.searchsorted(learnt).clip(max=len(wanted) - 1)
        np.add.at(matches, at[wanted[at] == learnt], 1)
    counts = matches[places].reshape(ours.shape)
    return np.asarray((counts[:, 0] > 0) | (counts[:, 1:] == 1).any(axis=1))


def _learnt_rows(store: Store, theirs: Manifest, keys: Keys) -> Iterator[Rows]:
    for shard in (*theirs.splits["train"].shards, *theirs.splits["validation"].shards):
        rows = Shards(store, SplitContents(shards=[shard]))
        distinct, firsts = np.unique(rows.keys, return_index=True)
        positions = np.sort(firsts[np.isin(distinct, keys)])
        step = max(_VALUES_PER_BATCH // (rows.inputs(np.arange(1)).size + _MAX_GROUPS**2), 1)
        for start in range(0, len(positions), step):
            yield rows.rows(positions[start : start + step])


def _groups(inputs: TableInputs) -> NDArray[np.int64]:
    """The group of each input. A column's numbers and flags are in the same one."""
    names = [name for name, _ in inputs.scales]
    for column in inputs.features:
        levels = len(column.levels) if isinstance(column, Categorical) else 0
        names += [column.name] * (levels + column.flag_missing)
    return np.unique(names, return_inverse=True)[1] % _MAX_GROUPS


def _signatures(rows: Rows, groups: NDArray[np.int64]) -> Keys:
    """For each row a hash of its inputs, and then those with its target, leaving groups out."""
    salts = mix(np.arange(len(groups), dtype=np.uint64))
    cells = mix((rows.x + 0.0).view(np.uint32) ^ salts)  # no negative zero
    parts = [cells[:, groups == group].sum(axis=1) for group in range(groups.max() + 1)]
    target = mix((rows.y.reshape(len(cells), -1) + 0.0).view(np.uint64)).sum(axis=1)
    whole, edited = cells.sum(axis=1), 2 if len(parts) >= _MANY_GROUPS else 1
    near = (whole + target - sum(left_out) for left_out in combinations(parts, edited))
    return np.column_stack([whole, *near])
