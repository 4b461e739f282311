"""TensorBoard's event files: their scalars, read as they grow, and their pictures."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from stepwell.runner.metrics.source import MetricSource

_HEADER, _FOOTER = 12, 4  # a record's length with its checksum, and the data's checksum
_MAX_EVENT_BYTES = 1 << 20  # a larger one is a picture or a graph
_MAX_IMAGE_BYTES = 16 << 20
_FLOAT_FORMATS = {1: "<f", 2: "<d"}  # by TensorFlow's number for the type


class EventFiles(MetricSource):
    """Each folder is a table of its own, as it is a run of its own in TensorBoard."""

    def start(self) -> None:
        self._offsets: dict[Path, int] = {}

    def read(self) -> None:
        for path in self.new_files.matching(lambda path: "tfevents" in path.name):
            self.files.add(path)
            with suppress(OSError):
                for record in self._new_records(path):
                    table = self.table(path.parent)
                    table.name_by_path(table.origin)
                    table.add(*_scalars(record))

    def _new_records(self, path: Path) -> Iterator[bytes]:
        for record, end in _records(path, self._offsets.get(path, 0), _MAX_EVENT_BYTES):
            self._offsets[path] = end
            if record:
                yield record


def images_in(path: Path) -> Iterator[tuple[str, bytes]]:
    """Each tag and encoded picture, in the order in which PyTorch or TensorFlow wrote them."""
    for record, _ in _records(path, 0, _MAX_IMAGE_BYTES):
        for value in event.summary.value if (event := _event(record)) else []:
            if value.HasField("image"):
                yield value.tag, value.image.encoded_image_string
            elif value.metadata.plugin_data.plugin_name == "images":
                yield from ((value.tag, each) for each in value.tensor.string_val[2:3])


def _records(path: Path, start: int, largest: int) -> Iterator[tuple[bytes, int]]:
    """Each whole one, and where it ends. One that is too large comes empty."""
    # TensorBoard's own reader sums every picture's checksum in pure Python.
    size = path.stat().st_size
    with path.open("rb") as file:
        while start + _HEADER <= size:
            file.seek(start)
            length = int.from_bytes(file.read(_HEADER)[:8], "little")
            if (start := start + _HEADER + length + _FOOTER) > size:
                return
            yield file.read(length) if length <= largest else b"", start


def _event(record: bytes) -> Any:
    from google.protobuf.message import DecodeError
    from tensorboard.compat.proto.event_pb2 import Event

    try:
        return Event.FromString(record)
    except DecodeError:
        return None


def _scalars(record: bytes) -> tuple[int | None, dict[str, float]]:
    if (event := _event(record)) is None:
        return None, {}
    found = {value.tag: _scalar(value) for value in event.summary.value}
    return event.step, {tag: number for tag, number in found.items() if number is not None}


def _scalar(value: Any) -> float | None:
    """PyTorch writes a simple value, and TensorFlow a tensor without dimensions."""
    if value.HasField("simple_value"):
        return float(value.simple_value)
    tensor = value.tensor
    if tensor.tensor_shape.dim or tensor.dtype not in _FLOAT_FORMATS:
        return None
    with suppress(struct.error):
        numbers = tensor.float_val or tensor.double_val
        numbers = numbers or struct.unpack(_FLOAT_FORMATS[tensor.dtype], tensor.tensor_content)
        return float(numbers[0])
    return None
