"""Reporting to Katib's metrics collector, which runs beside a trial and reads a file."""

import json
import re
import time
from pathlib import Path

import psutil

from stepwell.spec import Objective, Spec
from stepwell.storage import retry
from stepwell.storage.records.base import now
from stepwell.storage.records.trial import Point, Scores

METRICS_FILE = "/var/log/katib/metrics.log"
_MAX_POINTS = 2000  # all go into Katib's database in one statement


def katib_names(spec: Spec, objective: Objective) -> dict[str, str]:
    """The metrics that Katib gets, the objective first, each with its name there."""
    names = {}
    for metric in spec.workload.metric_names(objective):
        # The collector gets the names in an argument, which it splits at semicolons.
        name = re.sub(r"[^\w./+-]+", "_", metric, flags=re.ASCII).strip("_")[:100]
        names[metric] = "objective" if name in ("", "timestamp") else name
    return names


class Collector:
    def __init__(self, file: Path, job: str, names: dict[str, str]) -> None:
        self._file, self._job, self._names = file, job, names
        self._points = 0

    def report(self, point: Point) -> None:
        if self._points < _MAX_POINTS:
            self._points += self._write(point.metrics)

    def finish(self, metrics: Scores) -> None:
        """The collector starts after this container, and crashes if it finds that one gone."""
        self._write(metrics)
        retry.wait_until(self._is_listening, retry.timeout(), interval=0.2)

    def _write(self, metrics: Scores) -> bool:
        """It reads only values that are strings, and orders them by their time."""
        values = {
            theirs: repr(metrics[ours])
            for ours, theirs in self._names.items()
            if metrics.get(ours) is not None
        }
        if values:
            with self._file.open("a") as file:
                print(json.dumps({"timestamp": now().isoformat(), **values}), file=file)
        return bool(values)

    def _is_listening(self) -> bool:
        """The pod's containers see each other's processes, and it is given `-t` and the name."""
        return any(
            {"-t", self._job}.issubset(process.info["cmdline"] or [])
            and time.time() - (process.info["create_time"] or 0) > 2
            for process in psutil.process_iter(["cmdline", "create_time"])
        )
