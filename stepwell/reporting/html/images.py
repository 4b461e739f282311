"""Thumbnails of the last images that each training logged, to embed in the report."""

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

_MAX_NAMES = 4
_THUMBNAIL_SIZE = 320
_MAX_FILE_BYTES = 256 << 20


class Thumbnail(NamedTuple):
    trial: Trial
    source: str  # a data: URL
    is_tiny: bool


def galleries(trainings: Sequence[Trial]) -> dict[str, list[Thumbnail]]:
    """For each image name, every training's thumbnail."""
    by_name: dict[str, list[Thumbnail]] = {}
    for thumbnails in in_parallel(_thumbnails, trainings):
        for name, thumbnail in thumbnails.items():
            by_name.setdefault(name, []).append(thumbnail)
    return dict(sorted(by_name.items())[:_MAX_NAMES])


def _thumbnails(trial: Trial) -> dict[str, Thumbnail]:
    latest = sorted(dict(_logged_images(trial)).items())[:_MAX_NAMES]
    return {name: small for name, encoded in latest if (small := _thumbnail(trial, encoded))}


def _logged_images(trial: Trial) -> Iterator[tuple[str, bytes]]:
    """The images in TensorBoard's event files, and the last file of each numbered series."""
    files: dict[str, list[str]] = {}
    for entry in trial.logged_files():
        path = Path(entry.key.removeprefix(f"{trial.logs_key}/"))
        if "tfevents" in path.name and entry.size < _MAX_FILE_BYTES:
            with trial.store.fetched(entry.key) as file:
                yield from images_in(file)
        elif path.suffix.lower() in (".png", ".jpg", ".jpeg"):
            # epoch-9.png and epoch-10.png belong to one series.
            series = re.sub(r"\d+", "#", path.as_posix())
            files.setdefault(series, []).append(entry.key)
    for series, keys in sorted(files.items())[:_MAX_NAMES]:
        yield series, trial.store.read(max(keys, key=lambda key: (len(key), key))) or b""


def _thumbnail(trial: Trial, encoded: bytes) -> Thumbnail | None:
    from PIL import Image

    with suppress(OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        image = Image.open(io.BytesIO(encoded), formats=("PNG", "JPEG", "GIF")).convert("RGBA")
        image.thumbnail((_THUMBNAIL_SIZE, _THUMBNAIL_SIZE))
        is_tiny = max(image.size) <= 64
        image.save(file := io.BytesIO(), "WEBP", quality=90, lossless=max(image.size) <= 128)
        source = f"data:image/webp;base64,{base64.b64encode(file.getvalue()).decode()}"
        return Thumbnail(trial, source, is_tiny)
    return None
