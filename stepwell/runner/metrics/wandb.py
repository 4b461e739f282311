"""The log that W&B keeps of each run, online or offline: protobuf records in LevelDB's framing."""

import json
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from stepwell.runner.metrics.files import flattened
from stepwell.runner.metrics.source import MetricSource
from stepwell.runner.metrics.table import Table

_BLOCK = 1 << 15
_HEADER = struct.Struct("<IHB")  # checksum, length and kind. The file's own is as long
_ENDS_A_RECORD = (1, 4)
# Field numbers in wandb_internal.proto.
_HISTORY, _SUMMARY = 2, 3
_ITEM, _KEY, _NESTED_KEY, _FROM_HISTORY, _JSON = 1, 1, 2, 3, 16


class WandbRuns(MetricSource):
    def start(self) -> None:
        self._offsets: dict[Path, int] = {}

    def read(self) -> None:
        for path in self.new_files.matching(lambda path: path.suffix == ".wandb"):
            self.files.add(path)
            with suppress(OSError):
                for record, end in _records(path, self._offsets.get(path, 0)):
                    self._offsets[path] = end
                    _add(self.table(path), _fields(record))


def _add(table: Table, record: dict[int, list[Any]]) -> None:
    for history in record.get(_HISTORY, []):
        values = dict(_values(history))
        step = values.get("epoch", values.get("_step"))
        step = int(step) if step is not None and float(step).is_integer() else None
        table.add(step, {name: value for name, value in values.items() if name[0] != "_"})
    for summary in record.get(_SUMMARY, []):  # the script may have set it, as to its best value
        for name, value in _values(summary):
            known = table.series.get(table.query.name(name).key)
            if name[0] != "_" and not (known and known.last.value == value):
                table.add(None, {name: value})


def _values(message: bytes) -> Iterator[tuple[str, float]]:
    for item in map(_fields, _fields(message).get(_ITEM, [])):
        if _FROM_HISTORY not in item:
            with suppress(KeyError, ValueError):
                name = b"/".join(item.get(_NESTED_KEY) or item[_KEY]).decode()
                yield from flattened(name or "?", json.loads(item[_JSON][0]))


def _fields(message: bytes) -> dict[int, list[Any]]:
    """By their numbers, since the runner does not have W&B's own classes."""
    from google.protobuf.empty_pb2 import Empty
    from google.protobuf.message import DecodeError
    from google.protobuf.unknown_fields import UnknownFieldSet

    fields: dict[int, list[Any]] = {}
    with suppress(DecodeError):
        parsed = Empty.FromString(message)
        for field in UnknownFieldSet(parsed):
            fields.setdefault(field.field_number, []).append(field.data)
    return fields


def _records(path: Path, start: int) -> Iterator[tuple[bytes, int]]:
    """Each whole one, and where it ends. One that does not fit its block comes in pieces."""
    at, record = max(start, _HEADER.size), b""
    with path.open("rb") as file:
        while True:
            if (room := -at % _BLOCK) < _HEADER.size:
                at += room
            file.seek(at)
            if len(header := file.read(_HEADER.size)) < _HEADER.size:
                return
            _, length, kind = _HEADER.unpack(header)
            if len(piece := file.read(length)) < length:
                return
            at, record = at + _HEADER.size + length, record + piece
            if kind in _ENDS_A_RECORD:
                yield record, at
                record = b""
