"""Shuffled batches from eight shards, beside litdata and a gather from an array in memory."""

import math
import os
import time
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from operator import itemgetter
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from figures import Bench, Figure, UnavailableError

from stepwell.data import shard_writer
from stepwell.data.shards import Rows, Shards
from stepwell.storage import open_store

BATCH, SHARDS, ROUNDS = 256, 8, 5
KINDS = {
    "28x28": ((30_720, 1, 28, 28), np.uint8),
    "128x128x3": ((4_096, 3, 128, 128), np.uint8),
    "50 floats": ((51_200, 50), np.float32),
}
Epoch = Callable[[int], int]  # from an epoch's number to the rows that it loaded


def measure(bench: Bench) -> Iterator[Figure]:
    if not find_spec("litdata"):
        raise UnavailableError("litdata is not installed")
    torch.set_num_threads(1)
    rng = np.random.default_rng(bench.seed)
    for name, (shape, dtype) in KINDS.items():
        x = rng.integers(0, 256, shape, np.uint8).astype(dtype)
        y, folder = rng.integers(0, 10, len(x)), bench.scratch / name
        folder.mkdir()
        loaders = [ours(x, y, folder), litdata(x, y, folder), by_numpy(x, y), by_torch(x, y)]
        own, peer, *gathers = best_rates(loaders)
        for other, rate, least in ("litdata", peer, 5), ("a gather in memory", max(gathers), 1 / 3):
            evidence = f"{own / 1000:,.0f} against {rate / 1000:,.0f} thousand rows a second"
            yield Figure(f"{name}: speed over {other}", own / rate, evidence, at_least=least)


def best_rates(loaders: list[Epoch]) -> list[float]:
    """The loaders take turns, each for whole epochs and at least a tenth of a second."""
    best = [0.0] * len(loaders)
    for turn in range(ROUNDS):
        for place, epoch in enumerate(loaders):
            rows, started = 0, time.perf_counter()
            while (seconds := time.perf_counter() - started) < 0.1:
                rows += epoch(turn)
            best[place] = max(best[place], rows / seconds)
    return best


def ours(x: np.ndarray, y: np.ndarray, folder: Path) -> Epoch:
    store, positions = open_store(folder / "store"), np.arange(len(x))
    rows = Rows(x, y, positions.astype(np.uint64), positions)
    size = sum(array.nbytes for array in rows.arrays.values())
    with patch.object(shard_writer, "SHARD_BYTES", size // SHARDS):
        writer = shard_writer.ShardWriter(store, "train", folder / "scratch", len(x))
        writer.add(rows)
    split = Shards(store, writer.finish())

    def epoch(number: int) -> int:
        batches = split.shuffled(math.ceil(len(x) / BATCH), np.random.default_rng(number))
        return count((split.inputs(rows), split.targets(rows)) for rows in batches)

    return epoch


def litdata(x: np.ndarray, y: np.ndarray, folder: Path) -> Epoch:
    """Raw arrays in as many chunks as we have shards, read in this process."""
    os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"
    from litdata import StreamingDataLoader, StreamingDataset
    from litdata.streaming import Cache

    (chunks := folder / "litdata").mkdir()
    cache = Cache(str(chunks), chunk_size=len(x) // SHARDS)
    for row, label in enumerate(y.tolist()):
        cache[row] = x[row], label
    cache.done()
    cache.merge()
    loader = StreamingDataLoader(StreamingDataset(str(chunks), shuffle=True), batch_size=BATCH)
    return lambda _: count(iter(loader))


def by_numpy(x: np.ndarray, y: np.ndarray) -> Epoch:
    def epoch(number: int) -> int:
        batches = np.random.default_rng(number).permutation(len(x)).reshape(-1, BATCH)
        return count((x.take(rows, axis=0), y.take(rows)) for rows in batches)

    return epoch


def by_torch(x: np.ndarray, y: np.ndarray) -> Epoch:
    inputs, labels = torch.from_numpy(x), torch.from_numpy(y)

    def epoch(_: int) -> int:
        batches = torch.randperm(len(x)).split(BATCH)
        return count(
            (inputs.index_select(0, rows), labels.index_select(0, rows)) for rows in batches
        )

    return epoch


def count(batches: Iterator[tuple]) -> int:
    """As in a training step, a batch is let go before the next is made."""
    return sum(map(len, map(itemgetter(0), batches)))
