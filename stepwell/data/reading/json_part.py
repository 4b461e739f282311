"""JSON Lines, or a JSON array of records. Numbers stay as they were written, as in a CSV file."""

import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

import pyarrow as pa

from stepwell.data.reading.compression import SourceFile
from stepwell.data.reading.csv_blocks import MAX_ROW_LENGTH
from stepwell.data.reading.names import check_column_count, column_names, match_case
from stepwell.data.reading.parts import CHUNK_CELLS, Hints, Part
from stepwell.errors import InputError
from stepwell.storage.records.transform import Dialect

Record = dict[str, str | None]

_COMMENT = r"(?:#|//|```).*+"
_START = re.compile(rf'(?:\s|{_COMMENT})*+(\[\s*)?\{{\s*"')
_SEPARATOR = re.compile(rf"[\s,\[\]\ufeff]+|({_COMMENT})")
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str, strict=False)


def is_json(head: str) -> bool:
    return bool(_START.match(head))


class JsonPart(Part):
    """Opening it reads the whole file, because any record may add a column."""

    def __init__(self, content: SourceFile, hints: Hints) -> None:
        super().__init__(content)
        self.dialect = Dialect(decimal=".", encoding=hints.declared.encoding)
        self._keys: Record = {}
        for record, _ in self._records(Counter()):
            self._keys |= record
            check_column_count(len(self._keys), content.name)
        self.columns = match_case(column_names(list(self._keys), content.name), hints.names)

    def read(self, counts: Counter[str]) -> Iterator[tuple[pa.Table, float]]:
        schema = pa.schema(dict.fromkeys(self._keys, pa.string()))
        records = self._records(counts)
        while batch := list(islice(records, max(CHUNK_CELLS // 4 // len(schema), 1))):
            yield pa.Table.from_pylist([record for record, _ in batch], schema), batch[-1][1]

    def _records(self, counts: Counter[str]) -> Iterator[tuple[Record, float]]:
        with self.content.open() as (raw, share):
            file = io.TextIOWrapper(raw, self.content.encoding)
            text, at, count, done = "", 0, 0, 0.0
            while True:
                if len(text) - at <= MAX_ROW_LENGTH and (more := file.read(2 * MAX_ROW_LENGTH)):
                    text, at, done = text[at:] + more, 0, share()
                if separator := _SEPARATOR.match(text, at):
                    counts["comment-rows"] += bool(separator[1])
                    at = separator.end()
                elif at < len(text):
                    record, at = self._decode(text, at, count := count + 1)
                    yield record, done
                else:
                    return

    def _decode(self, text: str, at: int, number: int) -> tuple[Record, int]:
        try:
            found, end = _DECODER.raw_decode(text, at)
            if not isinstance(found, dict):
                raise json.JSONDecodeError("Expecting an object", text, at)
            if number == 1 and found and all(isinstance(v, dict | list) for v in found.values()):
                self._require_more(text[end:])
            return dict(_flattened(found, "")), end
        except (json.JSONDecodeError, RecursionError) as error:
            reason = getattr(error, "msg", "It is nested too deeply")
            raise InputError(
                f"{self.content.name}: record {number:,} is not valid JSON, or is over 4 MB. "
                f"{reason}. Each row should be an object."
            ) from None

    def _require_more(self, rest: str) -> None:
        if not rest.strip():
            raise InputError(
                f"{self.content.name} holds one JSON object, not a list of rows. Save an object "
                "for each row, as pandas does with orient='records'."
            )


def _flattened(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, str | None]]:
    for key, value in record.items():
        if value is None or type(value) is str:
            yield prefix + key, value
        elif isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, str(value)
