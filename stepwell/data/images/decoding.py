"""Work on many image files, on all cores. Workers import this module, so it imports little."""

import hashlib
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple, TypeVar

import joblib
from joblib.externals.loky import ProcessPoolExecutor
from PIL import Image

from stepwell.data.images.pixels import DECODING_ERRORS, deep_values, open_image, pixels
from stepwell.storage.records.transform import ImageInputs

# A small picture's time is spent in Python, where threads take turns. Processes are slow to start.
FILES_FOR_PROCESSES = 10_000
_MOST_AT_ONCE = 500
_IDLE_SECONDS = 30  # after which a worker ends, even if its parent was killed

Result = TypeVar("Result")


class Look(NamedTuple):
    short_side: int
    grey: bool
    levels: tuple[float, ...] = ()  # the least and greatest value, if it has over 8 bits
    several_frames: bool = False


def on_all_cores(
    work: Callable[[Sequence[str], int], list[Result]], paths: Sequence[str], processes: bool
) -> Iterator[list[Result]]:
    """`work` gets some of the paths, and the place of the first. Results come in order."""
    cores = joblib.cpu_count()
    step = min(len(paths) // (16 * cores) + 1, _MOST_AT_ONCE)
    starts = range(0, len(paths), step)
    workers: Executor = ThreadPoolExecutor(cores)
    if cores > 1 and processes:
        # Unlike multiprocessing, loky neither forks our threads nor runs the user's script again.
        deaf = {"initializer": signal.signal, "initargs": (signal.SIGINT, signal.SIG_IGN)}
        workers = ProcessPoolExecutor(cores, timeout=_IDLE_SECONDS, **deaf)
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


def glance(path: str) -> Look | None:
    """What the header tells."""
    with suppress(*DECODING_ERRORS), open_image(path) as image:
        return _look(image)
    return None


def decode(inputs: ImageInputs, spool: str, paths: Sequence[str], first: int) -> list[Look | None]:
    """Write each picture's pixels to its place in the file `spool`. None for a damaged one."""
    size = inputs.channels * inputs.size**2
    looks: list[Look | None] = []
    with open(spool, "r+b") as file:  # noqa: PTH123
        file.seek(first * size)
        for path in paths:
            look, square = _decoded(path, inputs) or (None, bytes(size))
            looks.append(look)
            file.write(square)
    return looks


def _decoded(path: str, inputs: ImageInputs) -> tuple[Look, bytes] | None:
    with suppress(*DECODING_ERRORS), open_image(path) as image:
        look = _look(image)
        if (deep := deep_values(image)) is not None:
            look = look._replace(levels=(float(deep.min()), float(deep.max())))
        return look, pixels(image, inputs).tobytes()
    return None


def _look(image: Image.Image) -> Look:
    grey = image.mode != "P" and Image.getmodebase(image.mode) == "L"
    # A phone's JPEG has a second frame, for its preview or its depth.
    frames = image.format != "MPO" and getattr(image, "is_animated", False)
    return Look(min(image.size), grey, (), frames)
