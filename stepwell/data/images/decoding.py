"""Hashing and decoding image files in parallel. Workers import this module, so it is light."""

import hashlib
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple, TypeVar

import joblib
from joblib.externals.loky import ProcessPoolExecutor
from PIL import Image

from stepwell.data.images.pixels import DECODING_ERRORS, high_depth_values, open_image, pixels
from stepwell.storage.records.transform import ImageInputs

# Decoding small images holds the GIL, but processes are slow to start, so few files use threads.
MIN_FILES_FOR_PROCESSES = 10_000
_MAX_BATCH = 500
_IDLE_SECONDS = 30  # after which a worker ends, even if its parent was killed

Result = TypeVar("Result")


class ImageInfo(NamedTuple):
    short_side: int
    grey: bool
    levels: tuple[float, ...] = ()  # the least and greatest value, if it has over 8 bits
    multi_frame: bool = False


def map_files(
    work: Callable[[Sequence[str], int], list[Result]], paths: Sequence[str], processes: bool
) -> Iterator[list[Result]]:
    """Call `work` with each batch of paths and its first index. Results come in order."""
    cores = joblib.cpu_count()
    step = min(len(paths) // (16 * cores) + 1, _MAX_BATCH)
    starts = range(0, len(paths), step)
    workers: Executor = ThreadPoolExecutor(cores)
    if cores > 1 and processes:
        # Unlike multiprocessing, loky neither forks our threads nor runs the user's script again.
        ignore_sigint = {"initializer": signal.signal, "initargs": (signal.SIGINT, signal.SIG_IGN)}
        workers = ProcessPoolExecutor(cores, timeout=_IDLE_SECONDS, **ignore_sigint)
    with workers:
        yield from workers.map(work, (paths[start : start + step] for start in starts), starts)


def digests(paths: Sequence[str], first: int) -> list[bytes]:
    return [_digest(path) for path in paths]


def _digest(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return hashlib.sha256(file.read()).digest()
    except (OSError, ValueError):  # reported with the other files that cannot be read
        return bytes(32)


def read_header(path: str) -> ImageInfo | None:
    """None if the file is damaged."""
    with suppress(*DECODING_ERRORS), open_image(path) as image:
        return _info(image)
    return None


def decode(
    inputs: ImageInputs, cache: str, paths: Sequence[str], first: int
) -> list[ImageInfo | None]:
    """Write each image's pixels at its offset in the file `cache`. A damaged image gives None."""
    size = inputs.channels * inputs.size**2
    infos: list[ImageInfo | None] = []
    with open(cache, "r+b") as file:  # noqa: PTH123
        file.seek(first * size)
        for path in paths:
            info, square = _decoded(path, inputs) or (None, bytes(size))
            infos.append(info)
            file.write(square)
    return infos


def _decoded(path: str, inputs: ImageInputs) -> tuple[ImageInfo, bytes] | None:
    with suppress(*DECODING_ERRORS), open_image(path) as image:
        info = _info(image)
        if (deep := high_depth_values(image)) is not None:
            info = info._replace(levels=(float(deep.min()), float(deep.max())))
        return info, pixels(image, inputs).tobytes()
    return None


def _info(image: Image.Image) -> ImageInfo:
    grey = image.mode != "P" and Image.getmodebase(image.mode) == "L"
    # A phone's JPEG has a second frame, for its preview or its depth.
    frames = image.format != "MPO" and getattr(image, "is_animated", False)
    return ImageInfo(min(image.size), grey, (), frames)
