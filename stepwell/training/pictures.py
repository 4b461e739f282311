"""What a project's hook draws after each epoch, written for TensorBoard."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from stepwell.training.networks.hooks import Hooks

_CHANNELS = (1, 3, 4)


class Gallery:
    def __init__(self, hooks: Hooks, folder: Path, first_epoch: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        # TensorBoard hides what an earlier attempt drew from this epoch on. It does so only at
        # the second such mark, so a fresh training sets one too.
        self._hooks, self._writer = hooks, SummaryWriter(str(folder), purge_step=first_epoch)

    def draw(self, epoch: int, inputs: Tensor, targets: Tensor) -> None:
        for name, picture in self._hooks.pictures(inputs, targets).items():
            try:
                pixels = _pixels(picture)
            except ValueError as error:
                raise self._hooks.mistake(
                    "pictures",
                    f"gave {error} as {name!r}. A picture is a PIL image, a matplotlib figure, "
                    "or an array of (height, width), with 1, 3 or 4 channels first or last",
                ) from None
            self._writer.add_image(name, pixels, epoch, dataformats="HWC")
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()


def _pixels(picture: object) -> NDArray[Any]:
    """(height, width, channels), in bytes or from 0 to 1."""
    if hasattr(picture, "savefig"):
        picture.savefig(file := io.BytesIO(), format="png")
        picture = Image.open(file)
    if isinstance(picture, Image.Image):
        return np.asarray(picture.convert("RGBA"))
    if isinstance(picture, Tensor):
        picture = picture.detach().cpu()
        picture = (picture.float() if picture.is_floating_point() else picture).numpy()
    if not isinstance(picture, np.ndarray):
        raise ValueError(f"a {type(picture).__name__}")
    pixels = picture[..., None] if picture.ndim == 2 else picture
    if pixels.ndim == 3 and pixels.shape[2] not in _CHANNELS:
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim != 3 or pixels.shape[2] not in _CHANNELS or not pixels.size:
        raise ValueError(f"the shape {picture.shape}")
    return pixels.clip(0, 255).astype(np.uint8) if pixels.dtype.kind in "iu" else pixels
