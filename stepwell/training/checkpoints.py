"""The loop's checkpoint files. Each is named after its number and its own checksum."""

import hashlib
import math
import re
import time
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from stepwell.errors import CannotStartError
from stepwell.storage.files import replacing
from stepwell.storage.records.model import MODEL_FILE, WEIGHTS_FILE
from stepwell.training.networks import load_model
from stepwell.training.serialization import deserialize

_NAME = re.compile(r"checkpoint-(\d+)-([0-9a-f]{16})\.safetensors")


class Checkpoints:
    """A folder that holds the newest checkpoint, and the one before it."""

    def __init__(self, folder: Path, every_seconds: float = math.inf) -> None:
        self._folder, self._interval = folder, every_seconds
        self._last_time = time.monotonic()
        self._last_good: Path | None = None

    def start_clock(self) -> None:
        self._last_time = time.monotonic()

    @property
    def due(self) -> bool:
        return time.monotonic() - self._last_time >= self._interval

    def newest(self) -> bytes:
        """The newest checkpoint that passes its checksum, or no bytes if there is none."""
        for _, checksum, path in sorted(self._files(), reverse=True):
            try:
                data = path.read_bytes()
                if _checksum(data) == checksum:
                    self._last_good = path
                    return data
                reason = "it fails its checksum"
            except OSError as error:
                reason = str(error.strerror)
            print(f"{path.name} is unreadable ({reason}). Falling back to what came before it.")
        return b""

    def write(self, data: bytes) -> None:
        """If the write fails, as on a full disk, print a message and let training continue."""
        older = self._files()
        number = 1 + max((number for number, *_ in older), default=0)
        path = self._folder / f"checkpoint-{number:06}-{_checksum(data)}.safetensors"
        try:
            with replacing(path) as temporary:
                temporary.write_bytes(data)
        except OSError as error:
            print(f"A checkpoint could not be written to {self._folder}: {error.strerror}.")
        else:
            for stale in {each for *_, each in older} - {self._last_good}:
                stale.unlink(missing_ok=True)
            self._last_good = path
        self.start_clock()

    def _files(self) -> list[tuple[int, str, Path]]:
        named = ((_NAME.fullmatch(path.name), path) for path in self._folder.glob("checkpoint-*"))
        return [(int(match[1]), match[2], path) for match, path in named if match]


def load_start_weights(folder: Path) -> dict[str, Tensor]:
    """The weights of the saved model in the folder, or else of its newest checkpoint."""
    if (folder / WEIGHTS_FILE).exists():
        try:
            return load_file(folder / WEIGHTS_FILE)
        except SafetensorError as error:
            raise CannotStartError(f"the model of train.start_from is damaged ({error})") from error
    if (folder / MODEL_FILE).exists():  # a pretrained model is saved in the Hub's format
        return load_model(folder)[1].state_dict()
    if data := Checkpoints(folder).newest():
        weights: dict[str, Tensor] = deserialize(data)["network"]
        return weights
    raise CannotStartError(
        "train.start_from names a trial that left no model or checkpoint of the built-in loop. "
        "Name another trial, or none"
    )


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
