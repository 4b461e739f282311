"""Copying a program's checkpoint to the store as it changes, but never while it is being written.

The model that it has saved so far goes along: a script that keeps its best would not save it again.
"""

import shutil
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from stepwell.runner.masked_files import MaskedFiles
from stepwell.runner.outputs import is_new, matches, saved_in_result
from stepwell.runner.workspace import Workspace
from stepwell.storage.files import files_below, sha256_of
from stepwell.storage.records.checkpoint import STATE, Checkpoint, CheckpointFile

_QUIET_NANOSECONDS = 50_000_000  # between the files of one checkpoint, less than this passes
_STALLED_SECONDS = 5  # a file that is open but unchanged for so long is a log, and no draft

Listing = dict[str, tuple[int, int]]  # each file's size and time


class CheckpointSync:
    """It copies in a thread, so that a slow store never holds up the program's output."""

    def __init__(
        self, space: Workspace, restored: Checkpoint | None, interval: float, masked: MaskedFiles
    ) -> None:
        self._space, self._interval, self._masked = space, interval, masked
        self._first, self._synced = self._listing(with_model=False), self._listing()
        self._stored = {file.name: file for file in restored.files} if restored else {}
        self._thread = ThreadPoolExecutor(1)
        self._copying: Future[None] | None = None
        self._next, self.has_copied = 0.0, False

    @property
    def changed(self) -> bool:
        """Whether the program has written a checkpoint of its own."""
        return self._listing(with_model=False) != self._first

    def poll(self, writers: Callable[[], list[psutil.Process]]) -> bool:
        """Returns whether a copy has begun. One that fails is tried again."""
        if time.monotonic() < self._next or (self._copying and not self._copying.done()):
            return False
        found = self._listing()
        if not found or found == self._synced:
            return False
        age = time.time_ns() - max(modified for _, modified in found.values())
        if 0 <= age < _QUIET_NANOSECONDS or self._is_being_written(found, writers()):
            return False
        self._copying = self._thread.submit(self._copy, self._listing, found)
        return True

    def close(self) -> None:
        self._thread.shutdown()

    def copy_last(self, with_model: bool) -> None:
        """Once the program has ended."""
        listing = partial(self._listing, with_model)
        if (found := listing()) and found != self._synced:
            self._copy(listing, found)

    def _copy(self, listing: Callable[[], Listing], found: Listing) -> None:
        began, root = time.monotonic(), self._space.root
        self._next = began + self._interval
        new = [n for n in found if found[n] != self._synced.get(n) or n not in self._stored]
        with TemporaryDirectory(dir=root) as scratch:
            copies = {name: Path(scratch, str(place)) for place, name in enumerate(new)}
            for name, copy in copies.items():
                shutil.copyfile(root / name, copy)
            if listing() != found:  # the program began the next one meanwhile
                self._next = began
                return
            state = {name: copy for name, copy in copies.items() if name.startswith(STATE)}
            self._masked.inspect(state)
            model = {name: copy for name, copy in copies.items() if name not in state}
            copies |= self._masked.of_model(model, Path(scratch))
            files = {name: self._stored[name] for name in found.keys() - copies.keys()}
            for name, copy in copies.items():
                sha = sha256_of(copy)
                files[name] = CheckpointFile(name=name, sha256=sha, modified=found[name][1])
            by_sum = {files[name].sha256: copy for name, copy in copies.items()}
            listed = [files[name] for name in sorted(files)]
            self.has_copied = True
            self._space.checkpoints.add(listed, by_sum, self._space.code)
        self._synced, self._stored = found, files
        self._next = began + max(self._interval, 4 * (time.monotonic() - began))

    def _listing(self, with_model: bool = True) -> Listing:
        space, found = self._space, {}
        paths = list(files_below(space.checkpoint))
        if paths and with_model:
            paths += [*saved_in_result(space).values(), *matches(space.outputs, space.work)]
        for path in paths:
            with suppress(OSError):
                if path.suffix != ".partial" and is_new(path):
                    status, name = path.stat(), path.relative_to(space.root).as_posix()
                    found[name] = status.st_size, status.st_mtime_ns
        return found

    def _is_being_written(self, found: Listing, processes: list[psutil.Process]) -> bool:
        root, recently = self._space.root.resolve(), time.time_ns() - _STALLED_SECONDS * 10**9
        fresh = {str(root / name) for name, (_, modified) in found.items() if modified > recently}
        for process in processes:
            with suppress(psutil.Error):
                for file in process.open_files():
                    if file.path in fresh and getattr(file, "mode", "w") in ("w", "r+"):
                        return True
        return False
