"""A source in object storage. It is copied here only if its listing is new."""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from stepwell.data.checks import require_data
from stepwell.data.sources import Encoded, Progress, Sink, Source
from stepwell.errors import InputError
from stepwell.records.transform import Classes, Values
from stepwell.spec import Data
from stepwell.storage import Access, open_store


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
        self._origin = open_store(data.source, Access.to_source(data.endpoint))
        self._opened_as = self._listing()

    def fingerprint(self) -> str:
        return hashlib.sha256(json.dumps(self._opened_as).encode()).hexdigest()

    def changed(self) -> bool:
        return self._listing() != self._opened_as

    def survey(self) -> Classes | Values:
        self._progress("downloading", 0)
        self._path = str(self._cleanup.enter_context(self._origin.fetched("")))
        copy = self._data.model_copy(update={"source": self._path})
        with self._named_by_url():
            require_data(copy)
            self._copy = self._open_copy(copy, self._progress)
            return self._copy.survey()

    def encode(self, sink: Sink) -> Encoded:
        with self._named_by_url():
            return self._copy.encode(sink)

    def _listing(self) -> list[tuple[str, int, str]]:
        return [(entry.key, entry.size, entry.tag) for entry in self._origin.entries("")]

    @contextmanager
    def _named_by_url(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise type(error)(str(error).replace(self._path, self._data.source)) from None
