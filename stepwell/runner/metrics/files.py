"""Metrics in the file behind `stepwell.log`, and in val_dict_list.json."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from stepwell.runner.metrics.source import MetricSource

_MAX_LIST_BYTES = 32 << 20
_STEP_KEYS = ("steps", "step", "epoch")


class LoggedLines(MetricSource):
    _offset = 0

    def read(self) -> None:
        with suppress(FileNotFoundError), self.space.reports.open("rb") as file:
            end = file.seek(0, 2)  # a fast writer must not keep the harness here
            file.seek(self._offset)
            while self._offset < end and (line := file.readline()).endswith(b"\n"):
                self._offset += len(line)
                with suppress(ValueError):  # two processes wrote at once
                    step, values = json.loads(line)
                    self.table("stepwell.log").add(step, values, is_declared=True)


class DictList(MetricSource):
    """Scripts rewrite the whole list, so it is read anew whenever it has changed."""

    _read_as: tuple[int, int] | None = None

    @property
    def _path(self) -> Path:
        return self.space.result / "val_dict_list.json"

    def read(self) -> None:
        try:
            status = self._path.stat()
            if (status.st_size, status.st_mtime_ns) != self._read_as:
                self._read_as = status.st_size, status.st_mtime_ns
                self._parse(status.st_size)
                self.hint = None
        except FileNotFoundError:
            pass
        except (OSError, ValueError, RecursionError) as error:  # it may be half written
            self.hint = f"{self._path.name} cannot be read: {error}"

    def _parse(self, size: int) -> None:
        if size > _MAX_LIST_BYTES:
            raise ValueError(f"it is over {_MAX_LIST_BYTES >> 20} MiB")
        found = json.loads(self._path.read_bytes())
        entries = found if isinstance(found, list) else [found]
        if not all(isinstance(entry, dict) for entry in entries):
            raise ValueError('it should be a list such as [{"steps": 1, "accuracy": 0.7}]')
        table = self.table(self._path, anew=True)
        for entry in entries:
            numbers = numbers_in(entry)
            steps = [numbers.pop(key) for key in _STEP_KEYS if key in numbers]
            step = int(steps[0]) if steps and steps[0].is_integer() else None
            table.add(step, numbers, is_declared=True)


def numbers_in(row: dict[str, Any]) -> dict[str, float]:
    """Also those in text: scripts put str() around numpy's numbers, which JSON refuses."""
    numbers: dict[str, float] = {}
    for name, value in row.items():
        with suppress(ValueError, TypeError, OverflowError):
            numbers |= {} if isinstance(value, bool) else {name: float(value)}
    return numbers


def flattened(name: str, value: Any) -> Iterator[tuple[str, float]]:
    """The numbers in nested dicts. One with a `_type` is a histogram or a picture of W&B's."""
    if isinstance(value, dict):
        for key, each in value.items() if "_type" not in value else ():
            yield from flattened(f"{name}/{key}" if name else key, each)
    else:
        yield from numbers_in({name: value}).items()
