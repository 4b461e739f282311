"""`stepwell.shards`, with which a user's own training loop reads the shards.

It is lent to commands, so it needs only NumPy, and reads the manifest as plain JSON.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwell.data.epochs import Positions
from stepwell.data.mapped_shards import MappedShards
from stepwell.errors import InputError
from stepwell.script import MANIFEST_FILE

Array = NDArray[Any]
_FOR_SHARDS = (
    "Name the data in data.source, and set data.format to images or, with a data.target, to table."
)


class Split:
    """What `stepwell.shards` returns. It maps its files, so it may be larger than memory.

    It is also a dataset for torch's DataLoader, with any number of workers.
    """

    def __init__(self, name: str, manifest: dict[str, Any], folder: Path) -> None:
        self._init_args = name, manifest, folder
        count = len(manifest["splits"][name]["shards"])
        self._shards = MappedShards([folder / f"{index:05}.h5" for index in range(count)])
        self.classes: list[Any] | None = manifest["transform"]["target"].get("labels")
        self.input_names: list[str] | None = manifest["input_names"]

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
    if split not in ("train", "validation", "test"):
        raise InputError(f"There is no split {split!r}. Choose 'train', 'validation' or 'test'.")
    if not (data := os.environ.get("DATA_DIR")):
        raise InputError("$DATA_DIR is not set. Shards are given to a spec's train.command.")
    file = Path(data, MANIFEST_FILE)
    manifest = json.loads(file.read_bytes()) if file.exists() else None
    if not (isinstance(manifest, dict) and manifest.get("record") == "dataset"):
        raise InputError(f"{data} has no shards. {_FOR_SHARDS}")
    if split not in manifest["splits"]:
        raise InputError("Trials never see the test split. It is given to evaluate.command.")
    folder = os.environ["TEST_DIR"] if split == "test" else f"{data}/{split}"
    return Split(split, manifest, Path(folder))
