"""A trial's checkpoint folder: copied to the store as it changes, and put back before a restart.

The store keeps its last two states. A file that did not change between them is stored once.
"""

import os
import shutil
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from stepwell.errors import StepwellError, StorageError
from stepwell.records.base import numbers_in
from stepwell.records.checkpoint import Checkpoint, CheckpointFile
from stepwell.records.trial import Trial
from stepwell.storage.files import sha256_of

_KEPT = 2
_QUIET_NANOSECONDS = 50_000_000  # between the files of one checkpoint, less than this passes
_STALLED_SECONDS = 5  # a file that is open but unchanged for so long is a log, and no draft

Listing = dict[str, tuple[int, int]]  # each file's size and time


class Checkpoints:
    """Those of one trial, in the store."""

    def __init__(self, trial: Trial) -> None:
        self._store, self._prefix = trial.store, f"{trial.prefix}/checkpoints"

    def numbers(self) -> list[int]:
        return numbers_in(self._store, self._prefix)

    def restore(self, folder: Path, say: Callable[[str], object]) -> Checkpoint | None:
        """Put back the newest that is whole."""
        for number in reversed(self.numbers()):
            try:
                return self._fetch(number, folder)
            except StorageError:
                raise  # the store is out of reach, which says nothing against the checkpoint
            except StepwellError as error:
                say(f"Checkpoint {number} is passed over: {error}")
                shutil.rmtree(folder)
                folder.mkdir()
        return None

    def add(self, files: list[CheckpointFile], copies: dict[str, Path]) -> None:
        """`copies` holds, by their checksums, the files that are not stored yet."""
        self._store.upload_files({self._file_key(sha): path for sha, path in copies.items()})
        checkpoint = Checkpoint(number=max(self.numbers(), default=0) + 1, files=files)
        self._store.create(self._key(checkpoint.number), checkpoint.encode())
        self.discard(self.numbers()[:-_KEPT])

    def discard(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            self._store.remove(f"{self._prefix}/{number}")
        needed: set[str] = set()
        for number in self.numbers():
            if (data := self._store.read(self._key(number))) is not None:
                with suppress(StepwellError):
                    needed |= {file.sha256 for file in Checkpoint.decode(data, "").files}
        for sha in set(self._store.children(f"{self._prefix}/files")) - needed:
            self._store.remove(f"{self._prefix}/files/{sha}")

    def _fetch(self, number: int, folder: Path) -> Checkpoint:
        checkpoint = Checkpoint.read(self._store, self._key(number))
        for file in checkpoint.files:
            path, key = folder / file.name, self._file_key(file.sha256)
            if not path.resolve().is_relative_to(folder.resolve()) or self._store.size(key) is None:
                raise StepwellError(f"its {file.name} is missing.")
            self._store.download(key, path)
            if sha256_of(path) != file.sha256:
                raise StepwellError(f"its {file.name} fails its checksum.")
            os.utime(path, ns=(file.modified, file.modified))
        return checkpoint

    def _key(self, number: int) -> str:
        return f"{self._prefix}/{number}/checkpoint.json"

    def _file_key(self, sha: str) -> str:
        return f"{self._prefix}/files/{sha}/data"


class Mirror:
    """Follows the folder, in a thread, so that a slow store never holds up the program's output."""

    def __init__(
        self, checkpoints: Checkpoints, folder: Path, restored: Checkpoint | None, pause: float
    ) -> None:
        self._checkpoints, self._folder, self._pause = checkpoints, folder, pause
        self._first = self._mirrored = self._listing()
        self._stored = {file.name: file for file in restored.files} if restored else {}
        self._thread = ThreadPoolExecutor(1)
        self._copying: Future[None] | None = None
        self._next = 0.0

    @property
    def changed(self) -> bool:
        """Whether the program has written a checkpoint of its own."""
        return self._listing() != self._first

    def follow(self, writers: Callable[[], list[psutil.Process]]) -> None:
        if time.monotonic() < self._next or (self._copying and not self._copying.done()):
            return
        found = self._listing()
        if not found or found == self._mirrored:
            return
        age = time.time_ns() - max(modified for _, modified in found.values())
        if not 0 <= age < _QUIET_NANOSECONDS and not self._is_open_for_writing(writers()):
            self._copying = self._thread.submit(self._copy, found)  # a failure is tried again

    def finish(self, wanted: bool) -> None:
        """Call it once the program has ended."""
        self._thread.shutdown()
        if wanted and (found := self._listing()) and found != self._mirrored:
            self._copy(found)

    def _copy(self, found: Listing) -> None:
        began = time.monotonic()
        self._next = began + self._pause
        new = [n for n in found if found[n] != self._mirrored.get(n) or n not in self._stored]
        with TemporaryDirectory(dir=self._folder.parent) as scratch:
            copies = {name: Path(scratch, str(place)) for place, name in enumerate(new)}
            for name, copy in copies.items():
                shutil.copyfile(self._folder / name, copy)
            if self._listing() != found:  # the program began the next one meanwhile
                self._next = began
                return
            files = {name: self._stored[name] for name in found.keys() - copies.keys()}
            for name, copy in copies.items():
                sha = sha256_of(copy)
                files[name] = CheckpointFile(name=name, sha256=sha, modified=found[name][1])
            by_sum = {files[name].sha256: copy for name, copy in copies.items()}
            self._checkpoints.add([files[name] for name in sorted(files)], by_sum)
        self._mirrored, self._stored = found, files
        self._next = began + max(self._pause, 4 * (time.monotonic() - began))

    def _listing(self) -> Listing:
        found = {}
        for folder, _, names in os.walk(self._folder):
            for path in (Path(folder, name) for name in names if not name.endswith(".partial")):
                with suppress(OSError):
                    if path.is_file():
                        status, name = path.stat(), path.relative_to(self._folder).as_posix()
                        found[name] = status.st_size, status.st_mtime_ns
        return found

    def _is_open_for_writing(self, processes: list[psutil.Process]) -> bool:
        for process in processes:
            with suppress(psutil.Error):
                for file in process.open_files():
                    path, mode = Path(file.path), getattr(file, "mode", "w")
                    if mode in ("w", "r+") and path.is_relative_to(self._folder.resolve()):
                        with suppress(OSError):
                            if time.time() - path.stat().st_mtime < _STALLED_SECONDS:
                                return True
        return False
