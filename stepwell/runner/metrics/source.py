"""What every way of reporting metrics has in common."""

from collections.abc import Sequence
from pathlib import Path

from stepwell.runner.metrics.new_files import NewFiles
from stepwell.runner.metrics.query import Query
from stepwell.runner.metrics.table import Table
from stepwell.runner.workspace import Workspace
from stepwell.storage.records.trial import Point

_MAX_TABLES = 64


class MetricSource:
    """Adds what it finds to its tables. A subclass overrides `feed`, `read` or `finish`."""

    def __init__(
        self, space: Workspace, query: Query, new_files: NewFiles, earlier: Sequence[Point]
    ) -> None:
        self.space, self.query, self.new_files, self._earlier = space, query, new_files, earlier
        self.tables: dict[str, Table] = {}
        self.files: set[Path] = set()  # those to keep with the trial's logs
        self.hint: str | None = None  # why it may have missed the objective
        self.start()

    def start(self) -> None:
        """Called before the program starts."""

    def feed(self, output: bytes) -> None:
        """Called with each piece of the program's output."""

    def read(self) -> None:
        """Called many times a second while the program runs."""

    def finish(self, log: bytes) -> None:
        """Called once the program has ended."""
        self.read()

    def table(self, origin: str | Path, anew: bool = False) -> Table:
        """That of a file or a folder. If there are too many, the oldest makes room."""
        origin = self.new_files.shown(origin) if isinstance(origin, Path) else origin
        if anew or origin not in self.tables:
            self.tables[origin] = Table(self.query, origin, self._earlier)
        if len(self.tables) > _MAX_TABLES:
            del self.tables[next(iter(self.tables))]
        return self.tables[origin]
