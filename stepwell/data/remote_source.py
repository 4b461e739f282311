"""A source in object storage. It is copied here only if its listing is new."""

import hashlib
import json
from collections.abc import Callable
from contextlib import ExitStack

from stepwell.data.checks import require_data
from stepwell.data.images.remote import RemotePictures
from stepwell.data.images.tables import is_image_table
from stepwell.data.remote_files import RemoteFiles
from stepwell.data.sources import Encoded, Progress, Sink, Source
from stepwell.spec import Data
from stepwell.storage import Access
from stepwell.storage.records.transform import Classes, Values


class RemoteSource:
    def __init__(
        self,
        data: Data,
        progress: Progress,
        open_copy: Callable[[Data, Progress], Source],
        cleanup: ExitStack,
    ) -> None:
        self._data, self._progress = data, progress
        self._open_copy, self._cleanup = open_copy, cleanup
        access = Access.to_source(data.endpoint)
        self._files = RemoteFiles(data.source, data.endpoint)
        beside = is_image_table(data)
        self._pictures = RemotePictures(data.source, data.image_folder, access) if beside else None
        self._opened_as = self._listing()

    def fingerprint(self) -> str:
        return hashlib.sha256(json.dumps(self._opened_as).encode()).hexdigest()

    def changed(self) -> bool:
        return self._listing() != self._opened_as

    def survey(self) -> Classes | Values:
        self._progress("downloading", 0)
        enter = self._cleanup.enter_context
        places = {"source": str(enter(self._files.fetched()))}
        if self._pictures:
            places["image_folder"] = str(enter(self._pictures.fetched()))
        copy = self._data.model_copy(update=places)
        require_data(copy)
        self._copy = self._open_copy(copy, self._progress)
        return self._copy.survey()

    def encode(self, sink: Sink) -> Encoded:
        return self._copy.encode(sink)

    def _listing(self) -> list[tuple[str, int, str]]:
        entries = self._files.entries() + (self._pictures.entries() if self._pictures else [])
        return [(entry.key, entry.size, entry.tag) for entry in entries]
