"""`stepwell.shards`, with which a user's own training loop reads the shards."""

import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwell.data.epochs import Positions
from stepwell.data.shards import Shards
from stepwell.errors import InputError
from stepwell.script import MANIFEST_FILE
from stepwell.storage import open_store
from stepwell.storage.records.dataset import SPLITS, Manifest, SplitContents, SplitName
from stepwell.storage.records.transform import Classes, Label
from stepwell.text import suggest

Array = NDArray[Any]


class Split:
    """What `stepwell.shards` returns. It maps its files, so it may be larger than memory.

    It is also a dataset for torch's DataLoader, with any number of workers.
    """

    def __init__(self, name: SplitName, manifest: Manifest, folder: Path) -> None:
        self._init_args = name, manifest, folder
        shards = enumerate(manifest.splits[name].shards)
        local = [shard.model_copy(update={"key": f"{index:05}.h5"}) for index, shard in shards]
        self._shards = Shards(open_store(folder), SplitContents(shards=local))
        target = manifest.transform.target
        self.classes: list[Label] | None = target.labels if isinstance(target, Classes) else None
        self.input_names: list[str] | None = manifest.input_names

    def __len__(self) -> int:
        return len(self._shards)

    def __getitem__(self, row: int) -> tuple[Array, Array]:
        return self._shards.inputs(np.array([range(len(self))[row]]))[0], self.y[row]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._init_args  # a spawned worker maps the files itself

    @property
    def x(self) -> Array:
        """All inputs, read into memory."""
        return self._shards.inputs(np.arange(len(self)))

    @cached_property
    def y(self) -> Array:
        """All targets, read into memory."""
        return self._typed(self._shards.y)

    @property
    def weights(self) -> Array | None:
        """Each row's `data.weight`, if the spec names one."""
        return self._shards.weights

    def batches(
        self, size: int, seed: int | None = None, *, weighted: bool = False
    ) -> Iterator[tuple[Array, ...]]:
        """Every row once: in order or, with a seed such as the epoch's number, shuffled.

        A batch is inputs and targets, and if `weighted` also weights, which default to 1.
        """
        if size < 1:
            raise InputError(f"A batch needs at least one row, not {size}.")
        for rows in self._order(size, seed):
            batch = self._shards.inputs(rows), self._typed(self._shards.targets(rows))
            yield (*batch, self._weights_of(rows)) if weighted else batch

    def _order(self, size: int, seed: int | None) -> Iterator[Positions]:
        spans = (range(len(self))[start : start + size] for start in range(0, len(self), size))
        if seed is None:
            return (np.arange(span.start, span.stop) for span in spans)
        return self._shards.in_batches(map(len, spans), np.random.default_rng(seed))

    def _weights_of(self, rows: Positions) -> Array:
        return np.ones(len(rows), np.float32) if self.weights is None else self.weights[rows]

    def _typed(self, targets: Array) -> Array:
        return targets if self.classes else targets.astype(np.float32)


def shards(split: str = "train") -> Split:
    """Open "train" or "validation" from a trial's command, or "test" from evaluate.command."""
    name = next((each for each in SPLITS if each == split), None)
    if name is None:
        raise InputError(f"There is no split {split!r}. {suggest(split, SPLITS)}")
    if not (data := os.environ.get("DATA_DIR")):
        raise InputError("$DATA_DIR is not set. Shards are given to a spec's train.command.")
    manifest = Manifest.find(open_store(data), MANIFEST_FILE)
    if manifest is None:
        raise InputError(f"{data} has no shards. Set data.target, or data.format: images.")
    if name not in manifest.splits:
        raise InputError("Trials never see the test split. It is given to evaluate.command.")
    return Split(
        name, manifest, Path(os.environ["TEST_DIR"] if name == "test" else f"{data}/{name}")
    )
