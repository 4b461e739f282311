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

from stepwell.data.images import DECODING_ERRORS, list_images, open_image, read_pixels
from stepwell.data.shards import Rows
from stepwell.data.sources import Encoded, Progress, Sink
from stepwell.data.splitting import TEST, TRAIN, VALIDATION, assign, require_rows
from stepwell.data.targets import rare_classes
from stepwell.errors import InputError, counted, listing
from stepwell.records.base import Finding, note, warning
from stepwell.records.dataset import SPLITS
from stepwell.records.transform import Classes, ImageInputs, Transform
from stepwell.spec import Data

_SPLIT_FOLDERS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation"), VALIDATION),
    **dict.fromkeys(("test", "testing"), TEST),
}
_LARGEST_DEFAULT_SIZE = 64
_MOST_DAMAGED = 0.05
_FILES_AT_ONCE = 128

Result = TypeVar("Result")


class _File(NamedTuple):
    path: Path
    label: str
    split: int


class _Look(NamedTuple):
    short_side: int
    grey: bool


class ImageSource:
    def __init__(self, data: Data, progress: Progress) -> None:
        self._data, self._progress = data, progress
        self._root = Path(data.source)
        images, others = list_images(self._root)
        self._files = _labelled(self._root, images)
        self._opened_as = self._stamp()
        self._findings: list[Finding] = []
        if passed_over := others + len(images) - len(self._files):
            things = counted(passed_over, "item")
            message = f"Left out {things}: hidden, not an image, or not in a class folder."
            self._findings.append(note("files-ignored", message))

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
        usual_side = int(np.median([look.short_side for look in seen]))
        self._size = self._data.image_size or min(max(usual_side, 4), _LARGEST_DEFAULT_SIZE)
        self._channels = 1 if all(look.grey for look in seen) else 3
        self._classes = Classes(column=None, labels=labels.tolist())
        return self._classes

    def encode(self, sink: Sink) -> Encoded:
        read = partial(read_pixels, size=self._size, channels=self._channels)
        histogram = np.zeros((self._channels, 256), np.int64)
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
        inputs = ImageInputs(size=self._size, mean=mean.tolist(), std=std.tolist())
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

    def _report_damaged(self, damaged: list[_File]) -> None:
        names = listing(map(self._name, damaged), 5)
        if len(damaged) > max(_MOST_DAMAGED * len(self._files), 1):
            raise InputError(
                f"{len(damaged):,} of the {len(self._files):,} images in {self._root} cannot be "
                f"read: {names}. Replace or remove them."
            )
        if damaged:
            message = f"Left out {counted(len(damaged), 'image')} that cannot be read: {names}."
            self._findings.append(warning("unreadable-images", message))

    def _name(self, file: _File) -> str:
        return file.path.relative_to(self._root).as_posix()

    def _each(
        self, work: Callable[[Path], Result], files: Sequence[_File], activity: str
    ) -> Iterator[list[Result]]:
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as threads:
            for start in range(0, len(files), _FILES_AT_ONCE):
                part = files[start : start + _FILES_AT_ONCE]
                yield list(threads.map(work, (file.path for file in part)))
                self._progress(activity, (start + len(part)) / len(files))


def _labelled(root: Path, images: list[Path]) -> list[_File]:
    """The images that lie in a class folder."""
    inside = {path: path.relative_to(root).parts[:-1] for path in images}
    tops = {folders[0].lower() for folders in inside.values() if folders}
    if any(_SPLIT_FOLDERS.get(top) == TRAIN for top in tops) and (
        len(tops) == 1 or len(tops & set(_SPLIT_FOLDERS)) > 1
    ):
        files = [
            _File(path, _label(folders[1]), _SPLIT_FOLDERS[folders[0].lower()])
            for path, folders in inside.items()
            if len(folders) > 1 and folders[0].lower() in _SPLIT_FOLDERS
        ]
    else:
        files = [_File(path, _label(parts[0]), TRAIN) for path, parts in inside.items() if parts]
    if not files:
        raise InputError(
            f"{root} has no stepwell.yaml, and no images in class folders such as cats/1.jpg. "
            "For a table, name its file."
        )
    return files


def _label(folder: str) -> str:
    return os.fsencode(folder).decode(errors="backslashreplace")


def _digest(path: Path) -> bytes:
    try:
        return hashlib.sha256(path.read_bytes()).digest()
    except OSError:  # reported with the other files that cannot be read
        return bytes(32)


def _look(path: Path) -> _Look | None:
    try:
        with open_image(path) as image:
            look = _Look(
                min(image.size), Image.getmodebase(image.mode) == "L" and image.mode != "P"
            )
            image.draft(None, (1, 1))  # a JPEG is still read to its end, at a fraction of the cost
            image.load()
    except DECODING_ERRORS:
        return None
    return look
