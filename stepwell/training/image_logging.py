"""Logging the images of the `stepwell_pictures` hook to TensorBoard, after each epoch."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from stepwell.training.networks.hooks import Hooks

_CHANNELS = (1, 3, 4)


class ImageLogger:
    def __init__(self, hooks: Hooks, folder: Path, first_epoch: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        # `purge_step` hides an earlier attempt's images from this epoch on. TensorBoard ignores
        # the first purge that it sees, so a fresh training writes one too.
        self._hooks, self._writer = hooks, SummaryWriter(str(folder), purge_step=first_epoch)

    def log(self, epoch: int, inputs: Tensor, targets: Tensor) -> None:
        for name, image in self._hooks.pictures(inputs, targets).items():
            try:
                pixels = _to_array(image)
            except ValueError as error:
                raise self._hooks.error(
                    "pictures",
                    f"gave {error} as {name!r}. A picture is a PIL image, a matplotlib figure, "
                    "or an array of (height, width), with 1, 3 or 4 channels first or last",
                ) from None
            self._writer.add_image(name, pixels, epoch, dataformats="HWC")
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()


def _to_array(image: object) -> NDArray[Any]:
    """An array of (height, width, channels), as uint8 or as floats from 0 to 1."""
    if hasattr(image, "savefig"):
        image.savefig(file := io.BytesIO(), format="png")
        image = Image.open(file)
    if isinstance(image, Image.Image):
        return np.asarray(image.convert("RGBA"))
    if isinstance(image, Tensor):
        image = image.detach().cpu()
        image = (image.float() if image.is_floating_point() else image).numpy()
    if not isinstance(image, np.ndarray):
        raise ValueError(f"a {type(image).__name__}")
    pixels = image[..., None] if image.ndim == 2 else image
    if pixels.ndim == 3 and pixels.shape[2] not in _CHANNELS:
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim != 3 or pixels.shape[2] not in _CHANNELS or not pixels.size:
        raise ValueError(f"the shape {image.shape}")
    return pixels.clip(0, 255).astype(np.uint8) if pixels.dtype.kind in "iu" else pixels
