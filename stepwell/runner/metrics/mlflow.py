"""What MLflow writes when it has no server: a database, or a folder such as mlruns."""

import math
import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from stepwell.runner.metrics.new_files import Tail
from stepwell.runner.metrics.source import MetricSource
from stepwell.storage.files import files_below

_ROWS = """
SELECT rowid, run_uuid, key, value, is_nan, step, EXISTS (
    SELECT * FROM tags WHERE tags.run_uuid = metrics.run_uuid AND tags.key = 'mlflow.parentRunId'
) FROM metrics WHERE rowid > ? ORDER BY rowid
"""
_CURE = "--set train.env.MLFLOW_TRACKING_URI=sqlite:///mlflow.db"
_NESTED = "nested/"  # so that a fold's run does not pass for its parent
_LARGEST = 1.7976931348623157e308  # it stands for infinity


class MlflowDatabases(MetricSource):
    def start(self) -> None:
        old = {path: _rows(path, 0) for path in self.new_files.old if _is_database(path)}
        if os.environ.get("MLFLOW_TRACKING_URI"):
            self.hint = f"if it logs to $MLFLOW_TRACKING_URI, which Stepwell does not read: {_CURE}"
        self._last_row = {path: rows[-1][0] for path, rows in old.items() if rows}

    def read(self) -> None:
        for path in self.new_files.matching(_is_database):
            for row, run, name, value, is_nan, step, is_nested in _rows(
                path, self._last_row.get(path, 0)
            ):
                value = math.nan if is_nan or abs(value) == _LARGEST else value
                table = self.table(f"{self.new_files.shown(path)}, run {run[:8]}")
                table.add(step, {_NESTED * is_nested + name: value})
                self._last_row[path] = row
                self.files.add(path)


def _is_database(path: Path) -> bool:
    return path.suffix in (".db", ".sqlite")


def _rows(path: Path, after: int) -> list[tuple[int, str, str, float, bool, int, bool]]:
    """It has none while it is locked, or if it is not MLflow's."""
    address = f"{path.absolute().as_uri()}?mode=ro"
    with suppress(sqlite3.Error), closing(sqlite3.connect(address, timeout=0, uri=True)) as opened:
        return opened.execute(_ROWS, [after]).fetchall()
    return []


class MlflowFolders(MetricSource):
    """A run's folder has a file for each metric, with a line for each time, value and step."""

    def start(self) -> None:
        self._tails = {
            path: Tail(path, is_old=True) for path in filter(_run_of, self.new_files.old)
        }

    def read(self) -> None:
        for path in self.new_files.matching(_run_of):
            run = _run_of(path) or path
            name = path.relative_to(run / "metrics").as_posix()
            new, _ = self._tails.setdefault(path, Tail(path)).read(is_final=False)
            if new and (run / "tags/mlflow.parentRunId").exists():
                name = _NESTED + name
            for line in new.splitlines():
                with suppress(ValueError):
                    _, value, step = line.split()[:3]
                    self.table(run).add(int(step), {name: float(value)})

    def finish(self, log: bytes) -> None:
        self.read()
        for run in filter(None, set(map(_run_of, self.new_files.matching(_run_of)))):
            self.files |= {run.parent / "meta.yaml", *files_below(run, ("artifacts",))}


def _run_of(path: Path) -> Path | None:
    """Its id has 32 hexadecimal digits."""
    runs = (each.parent for each in path.parents if each.name == "metrics")
    return next((run for run in runs if len(run.name) == 32), None)
