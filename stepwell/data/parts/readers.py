"""Sharing a table's files among a cluster's jobs. What they leave unread, preprocess reads."""

from contextlib import ExitStack

from stepwell.data.parts.files import several_files
from stepwell.data.parts.keeping import Parts
from stepwell.data.sources import Progress
from stepwell.spec import Data
from stepwell.storage import Store

BYTES_PER_READER = 2 << 30  # less is parsed before another job would have started
_MAX_READERS = 16


def readers_needed(data: Data, store: Store) -> int:
    """How many should read before preprocess begins. One would only make it wait, so that is 0."""
    with ExitStack() as cleanup:
        if not (files := several_files(data, cleanup)):
            return 0
        unread = Parts(data, files, store).unread()
        worthwhile = min(sum(map(files.size_of, unread)) // BYTES_PER_READER, _MAX_READERS)
        readers = min(data.readers or worthwhile, len(unread))
        return readers if readers > 1 else 0


def read_share(data: Data, store: Store, reader: int, readers: int, progress: Progress) -> None:
    """They take turns, so that files which were added under similar names are shared too."""
    with ExitStack() as cleanup:
        if files := several_files(data, cleanup):
            Parts(data, files, store).of(files.listed.tables[reader::readers], progress)
