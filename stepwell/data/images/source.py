"""From pictures and their labels to rows, wherever each comes from."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from stepwell.data.epochs import Positions
from stepwell.data.images.pixels import Pixels
from stepwell.data.reading.table import Chunk
from stepwell.data.shards import Rows
from stepwell.data.sources import Encoded, Progress, Sink
from stepwell.data.splitting import TRAIN, Keys, copies_in_training, row_keys
from stepwell.data.tables import targets
from stepwell.data.tables.splitters import splitter_for
from stepwell.data.tables.usable import LeftOut, target_cells, usable, weights
from stepwell.spec import Data
from stepwell.storage.records.base import Finding, note
from stepwell.storage.records.dataset import counting
from stepwell.storage.records.transform import Classes, ImageInputs, Transform, Values
from stepwell.text import counted

BLOCK_BYTES = 1 << 22
_LARGEST_DEFAULT_SIZE = 64


class Placed(NamedTuple):
    """What a source's labels say of the pictures that can be read."""

    target: Classes | Values
    y: NDArray[Any]
    keys: Keys
    rows: Positions
    splits: Positions
    weights: NDArray[np.float32] | None = None


class Pictures(Protocol):
    findings: list[Finding]

    def survey(self) -> tuple[Positions, Keys]:
        """Those that can be read, and a hash of each."""

    def fit(self, training: Positions) -> ImageInputs:
        """All but the mean and std, which are measured as the shards are written."""

    def blocks(self) -> Iterator[Pixels]:
        """Those that can be read, in order, as they were fitted."""


class Labels(Protocol):
    findings: list[Finding]

    def place(self, readable: Positions, keys: Keys) -> Placed: ...


class ImageSource:
    def __init__(
        self, pictures: Pictures, labels: Labels, progress: Progress, column: str | None = None
    ) -> None:
        self._pictures, self._labels, self._progress = pictures, labels, progress
        self._column = column  # or the array, in which prediction looks for the images

    def survey(self) -> Classes | Values:
        readable, self._contents = self._pictures.survey()
        self._placed = self._labels.place(readable, self._contents)
        self._inputs = self._pictures.fit(readable[self._placed.splits == TRAIN])
        return self._placed.target

    def encode(self, sink: Sink) -> Encoded:
        target, y, keys, rows, splits, weights = self._placed
        histogram = np.zeros((self._inputs.channels, 256), np.int64)
        start = 0
        for x in self._pictures.blocks():
            span = slice(start, start := start + len(x))
            weight = None if weights is None else weights[span]
            sink(Rows(x, y[span], keys[span], rows[span], weight), splits[span])
            for channel, values in enumerate(x[splits[span] == TRAIN].swapaxes(0, 1)):
                histogram[channel] += np.bincount(values.ravel(), minlength=256)
            self._progress("writing shards", start / len(y))
        inputs = self._inputs.model_copy(update={**_moments(histogram), "column": self._column})
        copies = _copies(self._contents, splits == TRAIN)
        findings = [*self._labels.findings, *self._pictures.findings, *copies]
        return Encoded(Transform(inputs=inputs, target=target), findings)


def unmeasured(
    size: int | None, short_side: int, grey: bool, levels: tuple[float, float] | None
) -> ImageInputs:
    """The inputs for pictures that are usually like this."""
    channels = 1 if grey else 3
    size = size or min(max(short_side, 4), _LARGEST_DEFAULT_SIZE)
    return ImageInputs(size=size, mean=[0] * channels, std=[1] * channels, levels=levels)


def keep_for_training(splits: Positions, rows: NDArray[np.bool_], labels: list[str]) -> Finding:
    """Move these rows, which are those of the classes that training lacks."""
    splits[rows] = TRAIN
    return counting(int(rows.sum()), targets.rare_classes(labels))


def stretched(count: int, levels: tuple[float, float]) -> Finding:
    message = (
        f"The pixels of {counted(count, 'image')} are stored in 8 bits, with {levels[0]:g} as "
        f"black and {levels[1]:g} as white."
    )
    return counting(count, note("pixels-rescaled", message))


def _moments(histogram: NDArray[np.int64]) -> dict[str, list[float]]:
    levels, shares = np.linspace(0, 1, 256), histogram / histogram[0].sum()
    mean = shares @ levels
    std = np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(axis=1)).clip(min=1 / 255)
    return {"mean": mean.tolist(), "std": std.tolist()}


def _copies(contents: Keys, training: NDArray[np.bool_]) -> Iterator[Finding]:
    if repeats := len(contents) - len(np.unique(contents)):
        message = f"Kept {counted(repeats, 'copy', 'copies')} of other images."
        yield counting(repeats, note("repeated-images", message))
    if leaked := int(np.isin(contents[~training], contents[training]).sum()):
        yield copies_in_training(leaked, "image")


class TableLabels:
    """Labels from a table, with its targets, weights and ways of splitting."""

    def __init__(self, whole: Chunk, data: Data, typed: bool) -> None:
        self._data, self._typed = data, typed
        left_out = LeftOut(data)
        left_out.add(part := usable(whole, data))
        left_out.require_rows()
        self.chunk = part.chunk  # a row for each picture
        self.findings: list[Finding] = list(left_out.notices())

    def place(self, readable: Positions, keys: Keys) -> Placed:
        data, chunk = self._data, self.chunk.take(readable)
        keys = row_keys(chunk, [data.id]) if data.id else keys
        splitter = splitter_for(data, [chunk])
        splits = splitter.place(chunk, keys)
        self.findings += splitter.findings
        cells = target_cells(chunk, data)
        surveys = [targets.TargetSurvey(name, self._typed) for name in data.targets]
        for survey, each in zip(surveys, cells, strict=True):
            survey.add(each, chunk.rows, splits == TRAIN)
        task, first = data.task, surveys[0]
        if inferred := targets.numbered_classes(data, cells[0]):
            task = "classification"
            self.findings.append(inferred)
        if classifying := targets.is_classification(surveys, task):
            self.findings += first.notices(task)
            if rare := first.untrained:
                self.findings.append(keep_for_training(splits, cells[0].positions(rare) >= 0, rare))
        splitter.require_rows(np.bincount(splits, minlength=3))
        training = chunk.take(np.flatnonzero(splits == TRAIN))
        target = first.classes() if classifying else targets.fit_values(data.targets, training)
        y = targets.encode_targets(cells, first.levels if classifying else None)
        return Placed(target, y, keys, chunk.rows, splits, weights(chunk, data))
