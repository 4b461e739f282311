"""Finding image files, and turning a picture into pixels. Prediction comes here too."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from stepwell.errors import InputError
from stepwell.records.transform import ImageInputs

SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}
)
# What Pillow raises for a damaged file depends on the format and on where the damage is.
DECODING_ERRORS = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


class Listing(NamedTuple):
    images: list[Path]
    others: int  # files and hidden folders that were passed over


def list_images(folder: Path) -> Listing:
    """Every image below `folder`, sorted."""
    images, others = [], 0

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}.")

    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        here = Path(parent)
        visible = [name for name in folders if _is_visible(name) and not _leads_back(here / name)]
        pictures = [n for n in files if _is_visible(n) and Path(n).suffix.lower() in SUFFIXES]
        others += len(folders) - len(visible) + len(files) - len(pictures)
        folders[:] = visible
        images += [here / name for name in pictures]
    return Listing(sorted(images), others)


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name not in _SYSTEM_FOLDERS


def _leads_back(folder: Path) -> bool:
    return folder.is_symlink() and folder.resolve() in {each.resolve() for each in folder.parents}


def open_image(path: Path) -> Image.Image:
    return Image.open(path, formats=_FORMATS)


def read_pixels(path: Path, inputs: ImageInputs) -> NDArray[np.uint8]:
    try:
        with open_image(path) as image:
            return pixels(image, inputs)
    except DECODING_ERRORS as error:
        raise InputError(f"{path} cannot be read as an image: {error}") from None


def pixels(image: Image.Image, inputs: ImageInputs) -> NDArray[np.uint8]:
    """The upright picture's central square, as (channels, size, size)."""
    image = ImageOps.exif_transpose(image)
    if (values := deep_values(image)) is not None:  # Pillow's own conversion would clip them
        black, white = inputs.levels or (0, 1 if image.mode == "F" else 65535)
        shares = ((values - black) / (white - black or 1)).clip(0, 1)
        image = Image.fromarray((shares * 255).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("L" if inputs.channels == 1 else "RGB")
    square = ImageOps.fit(image, (inputs.size, inputs.size), Image.Resampling.BILINEAR)
    return np.asarray(square).reshape(inputs.size, inputs.size, -1).transpose(2, 0, 1)


def deep_values(image: Image.Image) -> NDArray[np.float64] | None:
    """The pixels of a grey picture with more than 8 bits, whose range its format does not fix."""
    if not image.mode.startswith(("I", "F")):
        return None
    return np.nan_to_num(np.asarray(image, dtype=np.float64), posinf=0, neginf=0)
