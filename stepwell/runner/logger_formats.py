"""Masking in the binary files of TensorBoard, W&B and MLflow, such that they can still be read."""

import shutil
import sqlite3
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import BinaryIO

from stepwell.runner.masking import Masker

JOURNALS = ("-wal", "-shm", "-journal")  # beside an SQLite database

# Writes a masked copy, and returns whether it could.
Rewrite = Callable[[Path, Path, Masker], bool]

_EVENT_HEADER, _EVENT_FOOTER = 12, 4
_WANDB_START, _WANDB_BLOCK = 7, 1 << 15
_FRAGMENT = struct.Struct("<IHB")  # its checksum, its length and its kind
_WHOLE, _LAST = 1, 4
_COLUMNS = """
    SELECT printf('"%w"', t.name), printf('"%w"', c.name)
    FROM sqlite_master AS t, pragma_table_info(t.name) AS c
    WHERE t.type = 'table' AND t.name NOT LIKE 'sqlite_%'
"""


def with_journals(path: Path) -> list[Path]:
    return [part for ending in ("", *JOURNALS) if (part := Path(f"{path}{ending}")).exists()]


def rewriter_of(path: Path) -> Rewrite | None:
    with path.open("rb") as file:
        start = file.read(16)
    if start.startswith(b":W&B"):
        return _rewrite_wandb
    if start == b"SQLite format 3\0":
        return _rewrite_database
    return _rewrite_events if "tfevents" in path.name else None


def _rewrite_events(path: Path, copy: Path, masker: Masker) -> bool:
    size = path.stat().st_size
    with path.open("rb") as source, copy.open("wb") as target:
        while header := source.read(_EVENT_HEADER):
            length = int.from_bytes(header[:8], "little")
            if source.tell() + length + _EVENT_FOOTER > size:  # its writer was cut short
                break
            record, checksum = source.read(length), source.read(_EVENT_FOOTER)
            if (masked := masker.overwrite(record)) != record:
                checksum = _event_checksum(masked)
            target.write(header + masked + checksum)
    return True


def _event_checksum(record: bytes) -> bytes:
    import google_crc32c  # type: ignore[import-untyped,unused-ignore]

    crc: int = google_crc32c.value(record)
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little")


def _rewrite_wandb(path: Path, copy: Path, masker: Masker) -> bool:
    with path.open("rb") as source, shutil.copyfile(path, copy).open("r+b") as target:
        for fragments in _wandb_records(source):
            record = b"".join(data for _, _, data in fragments)
            if (masked := masker.overwrite(record)) == record:
                continue
            for place, kind, data in fragments:
                part, masked = masked[: len(data)], masked[len(data) :]
                target.seek(place)
                target.write(_FRAGMENT.pack(zlib.crc32(bytes([kind]) + part), len(part), kind))
                target.write(part)
    return True


def _wandb_records(file: BinaryIO) -> Iterator[list[tuple[int, int, bytes]]]:
    """It is LevelDB's log, which cuts a record into fragments at the end of each block."""
    place, fragments = file.seek(_WANDB_START), []
    while len(header := file.read(_FRAGMENT.size)) == _FRAGMENT.size:
        _, length, kind = _FRAGMENT.unpack(header)
        fragments.append((place, kind, file.read(length)))
        if kind in (_WHOLE, _LAST):
            yield fragments
            fragments = []
        left = -file.tell() % _WANDB_BLOCK
        place = file.seek(left if left < _FRAGMENT.size else 0, 1)
    yield fragments


def _rewrite_database(path: Path, copy: Path, masker: Masker) -> bool:
    """Through SQL, since an index is ordered by the values. No deleted row stays either."""
    for part in with_journals(path):
        shutil.copyfile(part, f"{copy}{part.name.removeprefix(path.name)}")
    try:
        with closing(sqlite3.connect(copy, isolation_level=None)) as database:
            database.execute("PRAGMA journal_mode = DELETE")
            database.create_function("mask", 1, masker.mask_text)
            for table, column in database.execute(_COLUMNS).fetchall():
                differs = f"CASE typeof({column}) WHEN 'text' THEN mask({column}) != {column} END"
                database.execute(f"UPDATE {table} SET {column} = mask({column}) WHERE {differs}")
            database.execute("VACUUM")
    except sqlite3.Error:
        return False
    return True
