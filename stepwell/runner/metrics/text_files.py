"""Metrics in text files: CSV logs, as Lightning and Keras write them, and `tune.metrics_file`."""

from pathlib import Path
from string import Template

from stepwell.errors import CannotStartError
from stepwell.runner.image_variables import is_in_image
from stepwell.runner.metrics.lines import TextReader
from stepwell.runner.metrics.new_files import Tail
from stepwell.runner.metrics.printed import plain
from stepwell.runner.metrics.rows import CsvReader, JsonReader, csv_header, step_column
from stepwell.runner.metrics.source import MetricSource
from stepwell.runner.metrics.table import Table

Reader = CsvReader | JsonReader | TextReader


class _TextFiles(MetricSource):
    def start(self) -> None:
        self._tails: dict[Path, Tail] = {}
        self._readers: dict[Path, Reader] = {}

    def read(self) -> None:
        self._follow(is_final=False)

    def finish(self, log: bytes) -> None:
        self._follow(is_final=True)

    def _paths(self) -> list[Path]:
        raise NotImplementedError

    def _reader(self, path: Path, table: Table) -> Reader:
        return CsvReader(path, table)

    def _follow(self, is_final: bool) -> None:
        for path in self._paths():
            new, replaces = self._tails.setdefault(path, Tail(path)).read(is_final)
            reader = self._readers.get(path)
            if new and isinstance(reader, CsvReader) and reader.header != csv_header(path):
                self._tails[path] = Tail(path)  # what was read as its header is a title
                new, replaces = self._tails[path].read(is_final)[0], True
            if new and (replaces or path not in self._readers):
                self._readers[path] = self._reader(path, self.table(path, anew=True))
                self.files.add(path)
            if new:
                self._readers[path].read(plain(new))


class CsvLogs(_TextFiles):
    def start(self) -> None:
        super().start()
        self._is_log: dict[Path, bool] = {}
        old_logs = filter(self._has_a_logs_header, self.new_files.old)
        self._tails |= {path: Tail(path, is_old=True) for path in old_logs}

    def finish(self, log: bytes) -> None:
        """A file may have held only its title when it was first seen."""
        self._is_log = {path: True for path, is_log in self._is_log.items() if is_log}
        super().finish(log)

    def _paths(self) -> list[Path]:
        return self.new_files.matching(self._has_a_logs_header)

    def _has_a_logs_header(self, path: Path) -> bool:
        """Data and predictions have no column for the step."""
        is_new = path not in self._is_log and path.suffix in (".csv", ".tsv", ".log")
        if is_new and (columns := csv_header(path).columns):
            self._is_log[path] = len(columns) > 1 and bool(step_column(columns))
        return self._is_log.get(path, False)


class MetricsFile(_TextFiles):
    """A table, or lines that are read as the output is. A logger's folder is left to its source."""

    def start(self) -> None:
        super().start()
        self._named: list[Path] = []
        if not (named := self.query.file):
            return
        if Path(named).is_absolute() and not is_in_image():
            raise CannotStartError(
                f"tune.metrics_file is {named}, which all trials on this machine would share. "
                f"Have the script write to $LOG_DIR/{Path(named).name}, and name that"
            )
        folders = {"LOG_DIR": self.space.logs, "RESULT_DIR": self.space.result}
        path = self.space.work / Template(named).safe_substitute(folders)
        if "*" not in named:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._named, self._tails[path] = [path], Tail(path, is_old=True)

    def finish(self, log: bytes) -> None:
        super().finish(log)
        if any(not path.exists() for path in self._named):
            self.hint = f"it did not write tune.metrics_file, {self.query.file}"

    def _paths(self) -> list[Path]:
        return self._named

    def _reader(self, path: Path, table: Table) -> Reader:
        if path.suffix in (".csv", ".tsv"):
            return CsvReader(path, table)
        if path.suffix in (".json", ".jsonl") and not self.query.patterns:
            return JsonReader(table)
        return TextReader(table, f"{table.origin}, at ")
