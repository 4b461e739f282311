"""The last pictures that trainings logged, small enough to lie inside a page."""

import base64
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from stepwell.runner.metrics.events import images_in
from stepwell.storage import in_parallel
from stepwell.storage.trial import Trial

_MOST_NAMES = 4
_SIDE = 320
_LARGEST_FILE = 256 << 20


class Picture(NamedTuple):
    trial: Trial
    source: str  # a data: URL
    is_tiny: bool


def galleries(trainings: Sequence[Trial]) -> dict[str, list[Picture]]:
    """For each name, every training's picture of that name."""
    found: dict[str, list[Picture]] = {}
    for own in in_parallel(_pictures, trainings):
        for name, picture in own.items():
            found.setdefault(name, []).append(picture)
    return dict(sorted(found.items())[:_MOST_NAMES])


def _pictures(trial: Trial) -> dict[str, Picture]:
    latest = sorted(dict(_logged(trial)).items())[:_MOST_NAMES]
    return {name: small for name, encoded in latest if (small := _thumbnail(trial, encoded))}


def _logged(trial: Trial) -> Iterator[tuple[str, bytes]]:
    """From TensorBoard's events, and the last of each series of picture files."""
    files: dict[str, list[str]] = {}
    for entry in trial.store.entries(trial.logs_key):
        path = Path(entry.key.removeprefix(f"{trial.logs_key}/"))
        if "tfevents" in path.name and entry.size < _LARGEST_FILE:
            with trial.store.fetched(entry.key) as file:
                yield from images_in(file)
        elif path.suffix.lower() in (".png", ".jpg", ".jpeg"):
            # epoch-9.png and epoch-10.png are one picture, at two times.
            series = re.sub(r"\d+", "#", path.as_posix())
            files.setdefault(series, []).append(entry.key)
    for series, keys in sorted(files.items())[:_MOST_NAMES]:
        yield series, trial.store.read(max(keys, key=lambda key: (len(key), key))) or b""


def _thumbnail(trial: Trial, encoded: bytes) -> Picture | None:
    from PIL import Image

    with suppress(OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        image = Image.open(io.BytesIO(encoded), formats=("PNG", "JPEG", "GIF")).convert("RGBA")
        image.thumbnail((_SIDE, _SIDE))
        is_tiny = max(image.size) <= 64
        image.save(file := io.BytesIO(), "WEBP", quality=90, lossless=max(image.size) <= 128)
        source = f"data:image/webp;base64,{base64.b64encode(file.getvalue()).decode()}"
        return Picture(trial, source, is_tiny)
    return None
