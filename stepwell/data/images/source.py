"""Combining images, from files or arrays, with labels, from folders or a table."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from stepwell.data.epochs import Positions
from stepwell.data.images.pixels import Pixels
from stepwell.data.reading.chunks import Chunk
from stepwell.data.shards import Rows
from stepwell.data.sources import Encoded, Fitted, Progress, Sink, by_split
from stepwell.data.splitting import TRAIN, Keys, copies_in_training, row_keys
from stepwell.data.tables import targets
from stepwell.data.tables.filtering import DroppedRows, filter_rows, target_cells, weights
from stepwell.data.tables.spelling import find_spelling
from stepwell.data.tables.splitters import splitter_for
from stepwell.spec import Data
from stepwell.storage.records.base import Finding, note
from stepwell.storage.records.dataset import counting
from stepwell.storage.records.transform import Classes, ImageInputs, Transform, Values
from stepwell.text import counted

BLOCK_BYTES = 1 << 22
_MAX_DEFAULT_SIZE = 64


class Assignment(NamedTuple):
    """The target, key, source row, split and weight of each readable image."""

    target: Classes | Values
    y: NDArray[Any]
    keys: Keys
    rows: Positions
    splits: Positions
    weights: NDArray[np.float32] | None = None
    group: Keys | None = None
    time: NDArray[np.float64] | None = None


class Images(Protocol):
    findings: list[Finding]

    def scan(self) -> tuple[Positions, Keys]:
        """The indices of the readable images, and a hash of each."""

    def fit(self, training: Positions) -> ImageInputs:
        """Choose the size, channels and value range. The mean and std are measured later."""

    def blocks(self) -> Iterator[Pixels]:
        """The readable images, in order and converted as `fit` chose."""


class Labels(Protocol):
    findings: list[Finding]

    def assign(self, readable: Positions, keys: Keys) -> Assignment: ...


class ImageSource:
    def __init__(
        self, images: Images, labels: Labels, progress: Progress, column: str | None = None
    ) -> None:
        self._images, self._labels, self._progress = images, labels, progress
        self._column = column  # the column or array in which prediction looks for images

    def fit(self, scratch: Path) -> Fitted:
        readable, self._hashes = self._images.scan()
        self._assigned = self._labels.assign(readable, self._hashes)
        self._inputs = self._images.fit(readable[self._assigned.splits == TRAIN])
        return Fitted(self._assigned.target, np.bincount(self._assigned.splits).tolist())

    def encode(self, sink: Sink) -> Encoded:
        target, y, keys, rows, splits, *optional = self._assigned
        histogram = np.zeros((self._inputs.channels, 256), np.int64)
        start = 0
        for x in self._images.blocks():
            span = slice(start, start := start + len(x))
            more: list[Any] = [None if each is None else each[span] for each in optional]
            sink(by_split(Rows(x, y[span], keys[span], rows[span], *more), splits[span]))
            for channel, values in enumerate(x[splits[span] == TRAIN].swapaxes(0, 1)):
                histogram[channel] += np.bincount(values.ravel(), minlength=256)
            self._progress("writing shards", start / len(y))
        inputs = self._inputs.model_copy(update=_moments(histogram) | {"column": self._column})
        copies = _duplicate_findings(self._hashes, splits == TRAIN)
        findings = [*self._labels.findings, *self._images.findings, *copies]
        return Encoded(Transform(inputs=inputs, target=target), findings)


def initial_inputs(
    size: int | None, short_side: int, grey: bool, levels: tuple[float, float] | None
) -> ImageInputs:
    """Inputs for images of this typical size, with a mean and std that are not yet measured."""
    channels = 1 if grey else 3
    size = size or min(max(short_side, 4), _MAX_DEFAULT_SIZE)
    return ImageInputs(size=size, mean=[0] * channels, std=[1] * channels, levels=levels)


def move_to_training(splits: Positions, rows: NDArray[np.bool_], labels: list[str]) -> Finding:
    """Move the rows of classes that training lacks into it, and return the warning."""
    splits[rows] = TRAIN
    return counting(int(rows.sum()), targets.rare_class_warning(labels))


def rescaled_note(count: int, levels: tuple[float, float]) -> Finding:
    message = (
        f"The pixels of {counted(count, 'image')} are stored in 8 bits, with {levels[0]:g} as "
        f"black and {levels[1]:g} as white."
    )
    return counting(count, note("pixels-rescaled", message))


def _moments(histogram: NDArray[np.int64]) -> dict[str, Any]:
    levels, shares = np.linspace(0, 1, 256), histogram / histogram[0].sum()
    mean = shares @ levels
    std = np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(axis=1)).clip(min=1 / 255)
    return {"mean": mean.tolist(), "std": std.tolist()}


def _duplicate_findings(hashes: Keys, training: NDArray[np.bool_]) -> Iterator[Finding]:
    if repeats := len(hashes) - len(np.unique(hashes)):
        message = f"Kept {counted(repeats, 'copy', 'copies')} of other images."
        yield counting(repeats, note("repeated-images", message))
    if leaked := int(np.isin(hashes[~training], hashes[training]).sum()):
        yield copies_in_training(leaked, "image")


class TableLabels:
    """Labels from a table, with its targets, weights and ways of splitting."""

    def __init__(self, whole: Chunk, data: Data, typed: bool) -> None:
        unused = {*whole.table.column_names} - {*data.targets, *data.roles.values()}
        spelling = find_spelling([whole], data.model_copy(update={"drop": [*data.drop, *unused]}))
        whole = replace(whole, spelling=spelling)
        dropped_rows = DroppedRows(data)
        dropped_rows.add(part := filter_rows(whole, data))
        if kept := dropped_rows.with_classes_kept(part.chunk):
            data, dropped_rows = kept, DroppedRows(kept)
            dropped_rows.add(part := filter_rows(whole, data))
        dropped_rows.require_rows()
        self._data, self._typed = data, typed
        self.chunk = part.chunk  # a row for each image
        self.findings: list[Finding] = list(dropped_rows.findings())

    def assign(self, readable: Positions, keys: Keys) -> Assignment:
        data, chunk = self._data, self.chunk.take(readable)
        keys = row_keys(chunk, [data.id]) if data.id else keys
        splitter = splitter_for(data, [chunk])
        splits = splitter.assign(chunk, keys)
        self.findings += splitter.findings
        cells = target_cells(chunk, data)
        target_stats = [
            targets.TargetStats(n, self._typed, n in data.match_case) for n in data.targets
        ]
        for stats, each in zip(target_stats, cells, strict=True):
            stats.add(each, chunk.rows, splits == TRAIN)
        task, first = data.task, target_stats[0]
        if inferred := targets.numbered_classes(data, cells[0]):
            task = "classification"
            self.findings.append(inferred)
        if classifying := targets.is_classification(target_stats, task):
            self.findings += first.findings(task)
            if rare := first.not_in_training:
                self.findings.append(move_to_training(splits, cells[0].among(rare), rare))
        splitter.require_rows(np.bincount(splits, minlength=3))
        training = chunk.take(np.flatnonzero(splits == TRAIN))
        target = first.classes() if classifying else targets.fit_values(data.targets, training)
        y = targets.encode_targets(cells, first.levels if classifying else None)
        dependence = splitter.dependence(chunk)
        return Assignment(target, y, keys, chunk.rows, splits, weights(chunk, data), **dependence)
