"""A folder of images as a source: a folder for each class, perhaps inside train, val and test."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from stepwell.data.image_folders import Labelled, label_images
from stepwell.data.images import DECODING_ERRORS, deep_values, open_image, read_pixels
from stepwell.data.shards import Rows
from stepwell.data.sources import Encoded, Progress, Sink
from stepwell.data.splitting import TRAIN, assign, require_rows
from stepwell.data.targets import rare_classes
from stepwell.errors import InputError
from stepwell.records.base import note, warning
from stepwell.records.dataset import SPLITS
from stepwell.records.transform import Classes, ImageInputs, Transform
from stepwell.spec import Data
from stepwell.text import counted, listing

_LARGEST_DEFAULT_SIZE = 64
_MOST_DAMAGED = 0.05
_FILES_AT_ONCE = 128

Result = TypeVar("Result")


class _Look(NamedTuple):
    short_side: int
    grey: bool
    levels: tuple[float, ...]  # the least and greatest value, if it has over 8 bits


class ImageSource:
    def __init__(self, data: Data, progress: Progress) -> None:
        self._data, self._progress = data, progress
        self._root = Path(data.source)
        self._files, self._findings = label_images(self._root)
        self._opened_as = self._stamp()

    def fingerprint(self) -> str:
        whole = hashlib.sha256()
        for file, digest in zip(self._files, self._digests, strict=True):
            whole.update(os.fsencode(self._name(file)) + b"\0" + digest)
        return whole.hexdigest()

    def changed(self) -> bool:
        return self._stamp() != self._opened_as

    def _stamp(self) -> list[int | None]:
        paths = (file.path for file in self._files)
        return [path.stat().st_mtime_ns if path.exists() else None for path in paths]

    @cached_property
    def _digests(self) -> list[bytes]:
        return [each for part in self._each(_digest, self._files, "checking") for each in part]

    def survey(self) -> Classes:
        looks = [each for part in self._each(_look, self._files, "reading") for each in part]
        self._rows = np.flatnonzero([look is not None for look in looks])
        self._report_damaged([f for f, look in zip(self._files, looks, strict=True) if not look])
        files = [self._files[row] for row in self._rows]
        labels, self._y = np.unique([file.label for file in files], return_inverse=True)
        if len(labels) < 2:
            raise InputError(
                f"{self._root} has images of only one class, so there is nothing to learn. "
                "Name the folder that holds a folder for each class."
            )
        self._keys = np.array([int.from_bytes(self._digests[r][:8]) for r in self._rows], np.uint64)
        self._splits = self._place(np.array([file.split for file in files]), labels)
        seen = [look for row in self._rows[self._splits == TRAIN] if (look := looks[row])]
        self._inputs = _fit_inputs(seen, self._data.image_size)
        self._classes = Classes(column=None, labels=labels.tolist())
        return self._classes

    def encode(self, sink: Sink) -> Encoded:
        read = partial(read_pixels, inputs=self._inputs)
        histogram = np.zeros((self._inputs.channels, 256), np.int64)
        start = 0
        for part in self._each(read, [self._files[row] for row in self._rows], "writing shards"):
            x, span = np.stack(part), slice(start, start + len(part))
            start = span.stop
            sink(Rows(x, self._y[span], self._keys[span], self._rows[span]), self._splits[span])
            for channel, values in enumerate(x[self._splits[span] == TRAIN].swapaxes(0, 1)):
                histogram[channel] += np.bincount(values.ravel(), minlength=256)
        levels, shares = np.linspace(0, 1, 256), histogram / histogram[0].sum()
        mean = shares @ levels
        std = np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(axis=1)).clip(min=1 / 255)
        inputs = self._inputs.model_copy(update={"mean": mean.tolist(), "std": std.tolist()})
        return Encoded(Transform(inputs=inputs, target=self._classes), self._findings)

    def _place(self, folders: NDArray[np.int64], labels: NDArray[np.str_]) -> NDArray[np.int64]:
        """Keep the splits that the folders give, and take the others out of training."""
        drawn = assign(self._keys, self._data.split)
        splits = np.where((folders == TRAIN) & ~np.isin(drawn, folders), drawn, folders)
        if folders.any() and (taken := sorted(set(splits) - set(folders))):
            message = f"The {SPLITS[taken[0]]} images are taken from the training folder."
            self._findings.append(note("split-added", message))
        if len(untrained := np.setdiff1d(self._y, self._y[splits == TRAIN])):
            splits[np.isin(self._y, untrained)] = TRAIN
            self._findings.append(rare_classes(labels[untrained].tolist()))
        if copies := int(np.isin(self._keys[splits != TRAIN], self._keys[splits == TRAIN]).sum()):
            message = f"Training holds a copy of {counted(copies, 'held-out image')}."
            self._findings.append(warning("duplicates", f"{message} That flatters the scores."))
        require_rows(np.bincount(splits, minlength=3), "images", "Add more.")
        return splits

    def _report_damaged(self, damaged: list[Labelled]) -> None:
        names = listing(map(self._name, damaged), 5)
        if len(damaged) > max(_MOST_DAMAGED * len(self._files), 1):
            raise InputError(
                f"{len(damaged):,} of the {len(self._files):,} images in {self._root} cannot be "
                f"read: {names}. Replace or remove them."
            )
        if damaged:
            message = f"Left out {counted(len(damaged), 'image')} that cannot be read: {names}."
            self._findings.append(warning("unreadable-images", message))

    def _name(self, file: Labelled) -> str:
        return file.path.relative_to(self._root).as_posix()

    def _each(
        self, work: Callable[[Path], Result], files: Sequence[Labelled], activity: str
    ) -> Iterator[list[Result]]:
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as threads:
            for start in range(0, len(files), _FILES_AT_ONCE):
                part = files[start : start + _FILES_AT_ONCE]
                yield list(threads.map(work, (file.path for file in part)))
                self._progress(activity, (start + len(part)) / len(files))


def _digest(path: Path) -> bytes:
    try:
        return hashlib.sha256(path.read_bytes()).digest()
    except OSError:  # reported with the other files that cannot be read
        return bytes(32)


def _look(path: Path) -> _Look | None:
    try:
        with open_image(path) as image:
            side, grey = min(image.size), image.mode != "P" and Image.getmodebase(image.mode) == "L"
            image.draft(None, (1, 1))  # a JPEG is still read to its end, at a fraction of the cost
            image.load()
            deep = deep_values(image)
    except DECODING_ERRORS:
        return None
    return _Look(side, grey, () if deep is None else (deep.min(), deep.max()))


def _fit_inputs(training: list[_Look], size: int | None) -> ImageInputs:
    """All but the mean and std, which are measured as the shards are written."""
    usual_side = int(np.median([look.short_side for look in training]))
    channels = 1 if all(look.grey for look in training) else 3
    levels = [level for look in training for level in look.levels]
    return ImageInputs(
        size=size or min(max(usual_side, 4), _LARGEST_DEFAULT_SIZE),
        mean=[0] * channels,
        std=[1] * channels,
        levels=(min(levels), max(levels)) if levels else None,
    )
