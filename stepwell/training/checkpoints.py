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
from stepwell.training.packing import unpack

_NAME = re.compile(r"checkpoint-(\d+)-([0-9a-f]{16})\.safetensors")


class Checkpoints:
    """A folder that holds the newest checkpoint, and the one before it."""

    def __init__(self, folder: Path, every_seconds: float = math.inf) -> None:
        self._folder, self._every = folder, every_seconds
        self._since = time.monotonic()
        self._sound: Path | None = None

    def start_clock(self) -> None:
        self._since = time.monotonic()

    @property
    def due(self) -> bool:
        return time.monotonic() - self._since >= self._every

    def newest(self) -> bytes:
        """The newest that is whole. Empty if there is none."""
        for _, checksum, path in sorted(self._files(), reverse=True):
            try:
                data = path.read_bytes()
                if _checksum(data) == checksum:
                    self._sound = path
                    return data
                fault = "it fails its checksum"
            except OSError as error:
                fault = str(error.strerror)
            print(f"{path.name} is unreadable ({fault}). Falling back to what came before it.")
        return b""

    def write(self, data: bytes) -> None:
        """A full disk costs the checkpoint, and not the training."""
        older = self._files()
        number = 1 + max((number for number, *_ in older), default=0)
        path = self._folder / f"checkpoint-{number:06}-{_checksum(data)}.safetensors"
        try:
            with replacing(path) as draft:
                draft.write_bytes(data)
        except OSError as error:
            print(f"A checkpoint could not be written to {self._folder}: {error.strerror}.")
        else:
            for stale in {each for *_, each in older} - {self._sound}:
                stale.unlink(missing_ok=True)
            self._sound = path
        self.start_clock()

    def _files(self) -> list[tuple[int, str, Path]]:
        named = ((_NAME.fullmatch(path.name), path) for path in self._folder.glob("checkpoint-*"))
        return [(int(match[1]), match[2], path) for match, path in named if match]


def earlier_weights(folder: Path) -> dict[str, Tensor]:
    """Those of the saved model in the folder, or else of its newest checkpoint."""
    if (folder / WEIGHTS_FILE).exists():
        try:
            return load_file(folder / WEIGHTS_FILE)
        except SafetensorError as error:
            raise CannotStartError(f"the model of train.start_from is damaged ({error})") from error
    if (folder / MODEL_FILE).exists():  # a backbone's files have the Hub's names
        return load_model(folder)[1].state_dict()
    if data := Checkpoints(folder).newest():
        weights: dict[str, Tensor] = unpack(data)["network"]
        return weights
    raise CannotStartError(
        "train.start_from names a trial that left no model or checkpoint of the built-in loop. "
        "Name another trial, or none"
    )


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
