"""Which kind of source the spec names."""

from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from stepwell.data.archives import is_archive, unpacked
from stepwell.data.arrays.source import ArraySource
from stepwell.data.images.folders import ImageFolder
from stepwell.data.images.tables import ImageTable
from stepwell.data.packed_source import PackedSource, labels_in
from stepwell.data.sources import Progress, Source
from stepwell.data.tables.source import TableSource
from stepwell.errors import renaming
from stepwell.spec import Data


def open_source(data: Data, progress: Progress, cleanup: ExitStack) -> Source:
    """One on this machine. Its scratch files last as long as `cleanup`."""
    path = Path(data.source)
    if data.holds == "table" and not data.in_arrays:
        return TableSource(data, progress)
    scratch = Path(cleanup.enter_context(TemporaryDirectory(prefix="stepwell-")))

    def arrays() -> ArraySource:
        rows = scratch / "rows.parquet"
        cleanup.enter_context(renaming(rows, path))
        return ArraySource(data, progress, rows)

    def images(source: Path) -> ImageFolder | ImageTable:
        kind = ImageFolder if data.in_class_folders else ImageTable
        return kind(data.model_copy(update={"source": str(source)}), progress, scratch)

    def archive() -> ImageFolder | ImageTable:
        progress("unpacking", 0)
        folder = cleanup.enter_context(unpacked(path, data.encoding))
        return images(folder if data.in_class_folders else labels_in(folder))

    if data.in_arrays and path.is_file():
        return PackedSource(path, arrays)
    return PackedSource(path, archive) if is_archive(path) else images(path)
