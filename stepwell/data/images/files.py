"""Images in files. Each is decoded once, into a scratch file, before the splits are known."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import TypeVar

import numpy as np

from stepwell.data.epochs import Positions
from stepwell.data.images import decoding
from stepwell.data.images.decoding import ImageInfo
from stepwell.data.images.pixels import UNSUPPORTED_SUFFIXES, Pixels, is_image
from stepwell.data.images.source import BLOCK_BYTES, initial_inputs, rescaled_note
from stepwell.data.sources import Progress
from stepwell.data.splitting import Keys
from stepwell.errors import InputError
from stepwell.spec import Data
from stepwell.storage.records.base import Finding, note, warning
from stepwell.storage.records.dataset import counting
from stepwell.storage.records.transform import ImageInputs
from stepwell.text import counted, listing

_MAX_UNREADABLE_SHARE = 0.05
_HEADER_SAMPLES = 200

Result = TypeVar("Result")


def too_many_unreadable(lost: int, total: int) -> bool:
    return lost > max(_MAX_UNREADABLE_SHARE * total, 1) or lost == total


class ImageFiles:
    def __init__(
        self, folder: Path, names: list[str], data: Data, progress: Progress, scratch: Path
    ) -> None:
        self._folder, self._names, self._data, self._progress = folder, names, data, progress
        self._paths = [os.path.join(folder, name) for name in names]  # noqa: PTH118
        self._cache = scratch / "pixels"
        self._stamps = self._mtimes()
        self.findings: list[Finding] = []

    def fingerprint(self) -> str:
        whole = hashlib.sha256()
        for name, digest in zip(self._names, self._digests, strict=True):
            whole.update(os.fsencode(name) + b"\0" + digest)
        return whole.hexdigest()

    def changed(self) -> bool:
        return self._mtimes() != self._stamps

    def scan(self) -> tuple[Positions, Keys]:
        sample = map(decoding.read_header, self._paths[:: len(self._paths) // _HEADER_SAMPLES + 1])
        self._decode(self._inputs_for([info for info in sample if info] or [ImageInfo(1, True)]))
        self._readable = np.array([info is not None for info in self._infos])
        self._report_damaged(np.flatnonzero(~self._readable))
        keys = np.frombuffer(b"".join(self._digests), ">u8")[::4].astype(np.uint64)
        return np.flatnonzero(self._readable), keys[self._readable]

    def fit(self, training: Positions) -> ImageInputs:
        inputs = self._inputs_for([info for at in training if (info := self._infos[at])])
        if inputs != self._inputs:  # the sampled headers were not representative
            self._decode(inputs)
        infos = list(filter(None, self._infos))
        if deep := sum(bool(info.levels) for info in infos):
            self.findings.append(rescaled_note(deep, inputs.levels or (0, 65535)))
        if multi_frame := sum(info.multi_frame for info in infos):
            message = f"Only the first frame or page is used of {counted(multi_frame, 'image')}."
            self.findings.append(counting(multi_frame, note("frames-ignored", message)))
        if inputs.channels == 1 and (coloured := sum(not info.grey for info in infos)):
            message = (
                f"Made {counted(coloured, 'held-out image')} grey, as all training images are."
            )
            self.findings.append(counting(coloured, note("made-grey", message)))
        return inputs

    def blocks(self) -> Iterator[Pixels]:
        channels, size = self._inputs.channels, self._inputs.size
        rows = BLOCK_BYTES // (channels * size**2) + 1
        with self._cache.open("rb") as file:
            for start in range(0, len(self._paths), rows):
                block = np.frombuffer(file.read(rows * channels * size**2), np.uint8)
                yield block.reshape(-1, channels, size, size)[self._readable[start : start + rows]]

    @cached_property
    def _digests(self) -> list[bytes]:
        return self._map(decoding.digests, "checking", processes=False)

    def _mtimes(self) -> list[int | None]:
        return [_modified(path) for path in self._paths]

    def _decode(self, inputs: ImageInputs) -> None:
        self._cache.write_bytes(b"")
        many = len(self._paths) >= decoding.MIN_FILES_FOR_PROCESSES
        work = partial(decoding.decode, inputs, str(self._cache))
        self._inputs, self._infos = inputs, self._map(work, "reading", processes=many)

    def _inputs_for(self, infos: list[ImageInfo]) -> ImageInputs:
        levels = list(chain.from_iterable(info.levels for info in infos))
        return initial_inputs(
            self._data.image_size,
            int(np.median([info.short_side for info in infos])),
            all(info.grey for info in infos),
            (min(levels), max(levels)) if levels else None,
        )

    def _report_damaged(self, damaged: Positions) -> None:
        names = listing((self._names[at] for at in damaged), 5)
        absent = sum(self._stamps[at] is None for at in damaged)
        fault = f"cannot be read ({absent:,} missing)" if absent else "cannot be read"
        if too_many_unreadable(len(damaged), len(self._paths)):
            remedy = "Put whole copies there"
            if any(is_image(self._names[at], UNSUPPORTED_SUFFIXES) for at in damaged):
                remedy = "Convert them to JPEG or PNG and name those in the table"
            raise InputError(
                f"{len(damaged):,} of the {len(self._paths):,} images in {self._folder} "
                f"{fault}: {names}. {remedy}, or leave them out."
            )
        if len(damaged):
            message = f"Left out {counted(len(damaged), 'image')} that {fault}: {names}."
            self.findings.append(counting(len(damaged), warning("unreadable-images", message)))

    def _map(
        self, work: Callable[[Sequence[str], int], list[Result]], activity: str, processes: bool
    ) -> list[Result]:
        results: list[Result] = []
        for part in decoding.map_files(work, self._paths, processes):
            results += part
            self._progress(activity, len(results) / len(self._paths))
        return results


def _modified(path: str) -> int | None:
    try:
        return os.stat(path).st_mtime_ns  # noqa: PTH116
    except (OSError, ValueError):
        return None
