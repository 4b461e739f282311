"""What a look at pictures or arrays says about the spec: its mistakes, and keys left open."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from stepwell.data.archives import is_litter, members
from stepwell.data.arrays.roles import lay_out
from stepwell.data.arrays.source import require_format
from stepwell.data.images import tables
from stepwell.data.images.folders import label_images
from stepwell.data.images.pixels import ALL_SUFFIXES, is_picture, list_images
from stepwell.data.images.remote import RemotePictures
from stepwell.data.reading.table import Table
from stepwell.errors import InputError, renaming
from stepwell.spec import Data, Mistake
from stepwell.spec.paths import is_url
from stepwell.storage import Access, open_store

_FEW_PICTURES = 4  # a table may come with a logo or a plot


def check_class_folders(data: Data) -> None:
    label_images(list_images(Path(data.source)))


def array_mistakes(data: Data) -> Iterator[Mistake]:
    if is_url(data.source):
        if data.format is None:  # the model depends on it
            origin = open_store(data.source, Access.to_source(data.endpoint))
            with origin.fetched("") as copy, renaming(copy, data.source):
                yield from array_mistakes(data.model_copy(update={"source": str(copy)}))
        return
    layout = lay_out(data)
    if data.format is None and layout.holds != data.holds:
        message = f"set it to {layout.holds}, which is what the arrays are."
        yield Mistake(("data", "format"), message, mend=layout.holds)
    else:
        require_format(layout, data)


def is_for_pictures(data: Data) -> bool:
    """Whether an archive is, and not for a table. Only the start of a tar is read."""
    if is_url(data.source) or data.format == "table":
        return data.holds == "images"
    visible = (m.parts for m in members(Path(data.source)) if not any(map(is_litter, m.parts)))
    found = (parts for parts in visible if is_picture(parts[-1], ALL_SUFFIXES))
    count = len(list(islice(found, _FEW_PICTURES + 1)))
    return count > (_FEW_PICTURES if data.holds == "table" else 0) or data.format == "images"


def archive_mistakes(data: Data) -> Iterator[Mistake]:
    if data.holds == "table":
        message = "set it to images for the archive's pictures, or to table for its table alone."
        yield Mistake(("data", "format"), message, mend="images")


def path_mistakes(table: Table, data: Data) -> Iterator[Mistake]:
    if data.holds == "images":
        tables.locate_images(data)
    elif not data.format and (column := tables.sole_input_of_pictures(table, data)):
        message = f"set it to {column!r}, the column that names pictures."
        yield Mistake(("data", "images"), message, mend=column)


def check_remote_pictures(data: Data) -> None:
    pictures = RemotePictures(data.source, data.image_folder, Access.to_source(data.endpoint))
    if not pictures.entries():
        raise InputError(f"data.image_folder: there are no pictures below {pictures.url}.")
