"""A folder store as a run's work uses it: a shared disk may fail, or be gone, for a while."""

import errno
import os
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path
from typing import TypeVar

from stepwell.errors import StorageError, explaining_no_room
from stepwell.storage import retry
from stepwell.storage.base import Entry, Store
from stepwell.storage.folder import FolderStore

# What NFS, Lustre and FUSE mounts answer while their server is away.
_AWAY = {errno.EIO, errno.ESTALE, errno.ENOTCONN, errno.ETIMEDOUT, errno.ESHUTDOWN}
_AWAY |= {errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.ENETUNREACH, errno.ECONNABORTED}

Result = TypeVar("Result")


class RunFolder(FolderStore):
    """An unmounted disk looks empty, so no answer counts unless the run's own folder is there."""

    def __init__(self, location: str, prefix: str) -> None:
        super().__init__(location)
        self._own_folder = self.uri(prefix)

    def read(self, key: str) -> bytes | None:
        return self._request("read", key, partial(super().read, key))

    def size(self, key: str) -> int | None:
        return self._request("read", key, partial(super().size, key))

    def children(self, prefix: str) -> list[str]:
        return self._request("list", prefix, partial(super().children, prefix))

    def entries(self, key: str) -> list[Entry]:
        return self._request("list", key, partial(super().entries, key))

    def write(self, key: str, data: bytes) -> None:
        self._request("write", key, partial(super().write, key, data))

    def create(self, key: str, data: bytes) -> bool:
        create, read, tries = super().create, super().read, count()

        def request() -> bool:
            is_repeat = next(tries) > 0  # the file may be ours, from a try that failed late
            return create(key, data) or (is_repeat and read(key) == data)

        return self._request("write", key, request)

    def _send(self, key: str, source: Path) -> None:
        self._request("write", key, partial(super()._send, key, source))

    def _receive(self, entry: Entry, target: Path) -> None:
        self._request("read", entry.key, partial(super()._receive, entry, target))

    def is_away(self) -> bool:
        try:
            os.listdir(self._own_folder)  # noqa: PTH208 - unlike a stat, it reaches the server
        except OSError:
            return True
        return False

    def _request(self, verb: str, key: str, request: Callable[[], Result]) -> Result:
        if not retry.is_at_work():
            return request()

        def checked() -> Result:
            self._require_own_folder()
            answer = request()
            self._require_own_folder()
            return answer

        def is_transient(error: BaseException) -> bool:
            return isinstance(error, OSError) and (error.errno in _AWAY or self.is_away())

        try:
            with explaining_no_room(f"the store {self.uri()}" if verb == "write" else None):
                return retry.with_retries(checked, is_transient)
        except OSError as error:
            gave_up = f" {retry.timeout_message()}" if is_transient(error) else ""
            failure = f"Cannot {verb} {self.uri(key)}: {error.strerror}.{gave_up}"
            raise StorageError(failure) from error

    def _require_own_folder(self) -> None:
        if not os.path.exists(self._own_folder):  # noqa: PTH110 - Path's may raise
            raise OSError(errno.ENOTCONN, "the run's folder is out of reach")


def is_away(store: Store, error: object = "") -> bool:
    """Whether an outage may have caused this error, in whatever read the store's files in place."""
    if not isinstance(store, RunFolder):
        return False
    if isinstance(error, OSError) and str(error.filename).startswith(store.uri()):
        return error.errno in _AWAY or store.is_away()
    signs = (os.strerror(errno.ESTALE), os.strerror(errno.ENOTCONN))
    return any(sign in str(error) for sign in signs) or store.is_away()
