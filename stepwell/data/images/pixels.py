"""Listing image files and converting an image to pixels, in preprocessing and in prediction."""

import os
import struct
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from stepwell.data.archives import is_junk
from stepwell.errors import InputError
from stepwell.storage.records.transform import ImageInputs
from stepwell.text import counted, listing

SUFFIXES = (
    *(".jpg", ".jpeg", ".png", ".jfif", ".bmp", ".gif"),
    *(".tif", ".tiff", ".webp", ".ppm", ".pgm"),
)
UNSUPPORTED_SUFFIXES = (
    *(".heic", ".heif", ".avif", ".jxl", ".jp2", ".psd", ".svg", ".tga", ".exr", ".pbm"),
    *(".dcm", ".nii", ".nii.gz", ".fits", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf"),
)
ALL_SUFFIXES = SUFFIXES + UNSUPPORTED_SUFFIXES
MAX_PIXELS = 178_956_970  # Pillow's own limit
# What Pillow raises for a damaged file depends on the format and on where the damage is.
DECODING_ERRORS = (OSError, ValueError, SyntaxError, EOFError, TypeError, struct.error)
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")

Pixels = NDArray[np.uint8]


class UnreadableImage(InputError):
    pass


class Listing(NamedTuple):
    """Paths are strings relative to the folder, because a million Path objects sort slowly."""

    folder: Path
    names: list[str]
    unsupported: list[str]  # images in other formats, unless a readable one has the same name
    others: int  # files and hidden folders that were passed over


def list_images(folder: Path) -> Listing:
    """Every image below `folder`, sorted."""
    names, unsupported, others = [], [], 0

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}.")

    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        here = Path(parent)
        inside = "".join(f"{part}/" for part in here.relative_to(folder).parts)
        others += len(folders) + len(files)
        folders[:] = [n for n in folders if not is_junk(n) and not _is_link_cycle(here / n)]
        images = [name for name in files if is_image(name)]
        stems = {name.rpartition(".")[0] for name in images}
        other_formats = [n for n in files if is_image(n, UNSUPPORTED_SUFFIXES)]
        other_formats = [name for name in other_formats if stems.isdisjoint(_stems(name))]
        others -= len(folders) + len(images) + len(other_formats)
        names += [inside + name for name in images]
        unsupported += [inside + name for name in other_formats]
    names.sort(key=lambda name: name.replace("/", "\0"))  # folder by folder
    return Listing(folder, names, sorted(unsupported), others)


def _stems(name: str) -> tuple[str, str]:
    """A converter turns a.nii.gz into a.png, or into a.nii.gz.png."""
    return name.removesuffix(".gz").rpartition(".")[0], name


def is_image(name: str, suffixes: tuple[str, ...] = SUFFIXES) -> bool:
    return name.lower().endswith(suffixes) and not is_junk(name)


def as_text(path: str | Path) -> str:
    """Escape the bytes of a name that are not UTF-8, so that it can be stored and printed."""
    return os.fsencode(path).decode(errors="backslashreplace")


def unsupported_message(names: list[str]) -> str:
    return (
        f"{counted(len(names), 'picture')} in a format that Stepwell does not read: "
        f"{listing(names, 3)}. Convert them to JPEG or PNG."
    )


def _is_link_cycle(folder: Path) -> bool:
    return folder.is_symlink() and folder.resolve() in {each.resolve() for each in folder.parents}


def open_image(path: str | Path | BinaryIO) -> Image.Image:
    """Open an image within the size limit. Only its header is read."""
    try:
        image = Image.open(path, formats=_FORMATS)
    except Image.DecompressionBombError:
        raise too_many_pixels(path) from None
    if image.width * image.height > MAX_PIXELS:  # a program may have lifted Pillow's limit
        image.close()
        raise too_many_pixels(path)
    return image


def too_many_pixels(image: object) -> InputError:
    return InputError(
        f"{image} has over {MAX_PIXELS:,} pixels, which is the limit. Shrink or remove it."
    )


def read_pixels(path: str | Path | BinaryIO, inputs: ImageInputs) -> Pixels:
    try:
        with open_image(path) as image:
            return pixels(image, inputs)
    except DECODING_ERRORS as error:
        raise UnreadableImage(f"{path} cannot be read as an image: {error}") from None


def pixels(image: Image.Image, inputs: ImageInputs) -> Pixels:
    """The upright image's central square, as (channels, size, size)."""
    image.load()
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if (values := high_depth_values(image)) is not None:  # Pillow's own conversion would clip them
        usual = (0, 1 if image.mode == "F" else 65535)
        image = Image.fromarray(to_uint8(values, inputs.levels or usual))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode != (mode := "L" if inputs.channels == 1 else "RGB"):
        image = image.convert(mode)
    if image.size != (square := (inputs.size, inputs.size)):
        image = ImageOps.fit(image, square, Image.Resampling.BILINEAR)
    return np.asarray(image).reshape(*square, -1).transpose(2, 0, 1)


def to_uint8(values: NDArray[np.float64], levels: tuple[float, float]) -> Pixels:
    black, white = levels
    shares = ((values - black) / (white - black or 1)).clip(0, 1)
    return np.asarray((shares * 255).round(), np.uint8)


def high_depth_values(image: Image.Image) -> NDArray[np.float64] | None:
    """The pixels of a grey image with more than 8 bits, or None for any other image."""
    if not image.mode.startswith(("I", "F")):
        return None
    return np.nan_to_num(np.asarray(image, dtype=np.float64), posinf=0, neginf=0)
