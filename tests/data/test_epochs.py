"""Shuffled epochs, also over more data than fits in memory."""

import json
import multiprocessing
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from operator import getitem
from pathlib import Path

import h5py
import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepwell.data import epochs, shard_writer
from stepwell.data.epochs import BlockShuffle
from stepwell.data.shards import Shards
from stepwell.data.user_shards import Split
from stepwell.storage import open_store
from stepwell.storage.records.dataset import Shard, SplitContents
from support import Prepared, houses, save

GIB = 1 << 30


def block_shuffled(rows, size, batch, seed=0, skip=0, read_ahead=lambda *_: None):
    sizes = [min(batch, rows - start) for start in range(0, rows, batch)]
    return BlockShuffle(rows, size, np.random.default_rng(seed)).batches(sizes, skip, read_ahead)


def opened(prepared):
    folder = prepared.store.path(prepared.manifest.splits["train"].shards[0].key).parent
    return Split("train", json.loads(prepared.manifest.encode()), folder)


def test_small_data_keeps_the_order_that_stored_checkpoints_count_on(clean):
    train = clean.shards("train")
    expected = np.array_split(np.random.default_rng(3).permutation(len(train)), 7)
    found = train.shuffled(7, np.random.default_rng(3), skip=2)
    assert [rows.tolist() for rows in found] == [sorted(rows) for rows in expected[2:]]


@settings(max_examples=30)
@given(
    st.integers(1, 30_000), st.integers(GIB, 9 * GIB), st.integers(200, 40_000), st.integers(0, 9)
)
def test_a_large_epoch_has_every_row_once_and_resumes_exactly(rows, size, batch, skip):
    whole = [each.tolist() for each in block_shuffled(rows, size, batch)]
    assert sorted(row for each in whole for row in each) == list(range(rows))
    assert [each.tolist() for each in block_shuffled(rows, size, batch, skip=skip)] == whole[skip:]


def test_rows_sorted_by_class_are_mixed_as_by_a_uniform_shuffle():
    rows, classes, batch = 400_000, 100, 1000
    batches = list(block_shuffled(rows, 10 * GIB, batch))
    counts = np.array([np.bincount(each * classes // rows, minlength=classes) for each in batches])
    assert counts.var() == pytest.approx(batch / classes, rel=0.1)  # as a Poisson count's
    other = next(block_shuffled(rows, 10 * GIB, batch, seed=1))
    assert len(np.intersect1d(batches[0], other)) < 20


@pytest.mark.parametrize("skip", [0, 150])
def test_rows_are_fetched_once_in_blocks_and_shortly_before_their_use(skip):
    rows, size = 200_000, 5 * GIB
    window, fetched, used = rows * epochs.WINDOW_BYTES / size, np.zeros(rows, int), 0

    def fetch(start, stop):
        assert (stop - start) * size / rows > epochs.BLOCK_BYTES / 2 or stop == rows
        fetched[start:stop] += 1

    for batch in block_shuffled(rows, size, 1000, skip=skip, read_ahead=fetch):
        used += len(batch)
        assert (fetched[batch] == 1).all()
        assert fetched.sum() - used < (2.1 if skip else 1.1) * window


@pytest.mark.parametrize("large", [False, True])
def test_a_commands_batches_keep_inputs_targets_and_weights_together(monkeypatch, large):
    monkeypatch.setattr(shard_writer, "SHARD_BYTES", 2000)
    if large:
        for name, size in {"CACHED_BYTES": 0, "WINDOW_BYTES": 9000, "BLOCK_BYTES": 700}.items():
            monkeypatch.setattr(epochs, name, size)
    split = opened(Prepared(save(houses().assign(w=range(1, 301))), "price", weight="w"))
    x, y, weights = map(np.concatenate, zip(*split.batches(16, 0, weighted=True), strict=True))
    order = np.argsort(weights)
    assert (np.diff(order) < 0).any()
    for found, expected in (x, split.x), (y, split.y), (weights, split.weights):
        np.testing.assert_array_equal(found[order], expected)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere RLIMIT_DATA limits nothing")
def test_an_epoch_needs_no_memory_for_each_row():
    rows = 1 << 22
    Path("store").mkdir()
    with h5py.File("store/shard.h5", "w") as file:  # sparse, so it takes no disk
        file.create_dataset("x", (rows, 2), "f4")[-1] = 7
        for name in ("y", "key", "row"):
            file.create_dataset(name, (rows,), "i8")[-1] = 7
    shard = Shard(key="shard.h5", rows=rows, bytes=Path("store/shard.h5").stat().st_size, sha256="")
    limits = resource.getrlimit(resource.RLIMIT_DATA)
    allowed = psutil.Process().memory_info().data + GIB // 2
    resource.setrlimit(resource.RLIMIT_DATA, (allowed, limits[1]))
    try:
        split = Shards(open_store("store"), SplitContents(shards=[shard] * 64))
        batch = next(split.shuffled(len(split) // 256, np.random.default_rng(0)))
        assert (split.inputs(batch).shape, split.targets(batch).shape) == ((256, 2), (256,))
        with pytest.raises(MemoryError):
            split.y.sum()
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, limits)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_loaders_worker_opens_the_shards_itself(method, clean):
    split = opened(clean)
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as workers:
        x, y = workers.submit(getitem, split, 5).result()
    assert (x.tolist(), y.tolist()) == (split.x[5].tolist(), split.y[5].tolist())
