"""The pictures of a table in a bucket: all below its folder, or below `data.image_folder`."""

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from stepwell.data.archives import is_litter
from stepwell.data.images.pixels import is_picture
from stepwell.errors import renaming
from stepwell.spec.paths import bucket_url
from stepwell.storage import Access, Entry, open_store


class RemotePictures:
    def __init__(self, table: str, folder: str | None, access: Access) -> None:
        scheme, bucket, key = bucket_url(table)
        prefix = posixpath.normpath(posixpath.join("/", posixpath.dirname(key), folder or ""))
        self.url = f"{scheme}://{bucket}{prefix}".rstrip("/")
        self._origin = open_store(self.url, access)

    def entries(self) -> list[Entry]:
        found = (entry for entry in self._origin.entries("") if is_picture(entry.key))
        return [entry for entry in found if not any(map(is_litter, entry.key.split("/")))]

    @contextmanager
    def fetched(self) -> Iterator[Path]:
        """A folder with copies, which lasts for the block. Errors name the bucket."""
        with TemporaryDirectory(prefix="stepwell-") as scratch:
            self._origin.download("", Path(scratch), self.entries())
            with renaming(scratch, self.url):
                yield Path(scratch)
