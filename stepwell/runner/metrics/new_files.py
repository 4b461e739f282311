"""The files that a program writes, as against those that came with the project or a checkpoint."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from stat import S_ISREG

from stepwell.runner.workspace import Workspace

_SUFFIXES = (".csv", ".tsv", ".log", ".txt", ".json", ".jsonl", ".wandb", ".db", ".sqlite")
_MAX_FILES = 2000
_OVERLAP = 256


class NewFiles:
    """Only those in which a logger may keep metrics."""

    def __init__(self, space: Workspace) -> None:
        self._roots = {space.logs: "$LOG_DIR/", space.result: "$RESULT_DIR/", space.work: ""}
        self.old = dict(self._walk())
        self._found: list[Path] = []
        self._next_search = 0.0

    def search(self, now: bool = False) -> None:
        if (began := time.monotonic()) >= self._next_search or now:
            new = ((path, status) for path, status in self._walk() if self._is_new(path, status))
            by_age = sorted(new, key=lambda found: found[1].st_mtime_ns)
            self._found = [path for path, _ in by_age[-_MAX_FILES:]]
            # A script may have unpacked a million files here.
            self._next_search = began + max(0.5, 50 * (time.monotonic() - began))

    def matching(self, is_wanted: Callable[[Path], object]) -> list[Path]:
        """The one that was written last comes last."""
        return list(filter(is_wanted, self._found))

    def shown(self, path: Path) -> str:
        """As the script names it."""
        for root, prefix in self._roots.items():
            if f"{path}/".startswith(f"{root}/"):
                return (prefix + str(path)[len(str(root)) + 1 :]).rstrip("/") or "."
        return str(path)

    def _is_new(self, path: Path, status: os.stat_result) -> bool:
        return path not in self.old or self.old[path].st_mtime_ns != status.st_mtime_ns

    def _walk(self) -> Iterator[tuple[Path, os.stat_result]]:
        for root in self._roots:
            for folder, _, names in os.walk(root):
                in_mlflow = "/metrics/" in f"{folder}/".removeprefix(str(root))
                for name in names:
                    if in_mlflow or name.endswith(_SUFFIXES) or "tfevents" in name:
                        with suppress(OSError):
                            if S_ISREG((status := Path(folder, name).lstat()).st_mode):
                                yield Path(folder, name), status


class Tail:
    """Follows a text file that grows, or that its logger writes anew."""

    def __init__(self, path: Path, is_old: bool = False) -> None:
        self._path, self._offset, self._edges = path, 0, b""
        self._modified: tuple[int, int] | None = None
        if is_old:
            self.read(is_final=True)

    def read(self, is_final: bool) -> tuple[bytes, bool]:
        """Its new whole lines, and whether they replace all that came before."""
        with suppress(OSError), self._path.open("rb") as file:
            status = os.fstat(file.fileno())
            modified, before = (status.st_size, status.st_mtime_ns), self._modified
            if not status.st_size or (modified == before and not is_final):
                return b"", False
            self._modified = modified
            is_rewritten = modified != before and status.st_size <= self._offset
            if replaces := is_rewritten or self._read_edges(file.fileno()) != self._edges:
                self._offset = 0
            file.seek(self._offset)
            new = file.read(status.st_size - self._offset)
            new = new if is_final else new[: new.rfind(b"\n") + 1]
            self._offset += len(new)
            self._edges = self._read_edges(file.fileno())
            return new, replaces
        return b"", False

    def _read_edges(self, file: int) -> bytes:
        """The start and the end of what has been read."""
        size = min(_OVERLAP, self._offset)
        return os.pread(file, size, 0) + os.pread(file, size, self._offset - size)
