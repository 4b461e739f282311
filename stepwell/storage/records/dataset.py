"""A dataset: shards, and the manifest that is written once they are all there."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from stepwell.spec.builtins import Problem
from stepwell.storage.records.base import Finding, Part, Record, now
from stepwell.storage.records.transform import Dialect, Transform

SplitName = Literal["train", "validation", "test"]
SPLITS: tuple[SplitName, ...] = ("train", "validation", "test")
PARTS = "parts"


class Shard(Part):
    key: str  # from the root of the store
    rows: int
    bytes: int
    sha256: str


class SplitContents(Part):
    shards: list[Shard]
    class_counts: list[int] | None = None

    @property
    def rows(self) -> int:
        return sum(shard.rows for shard in self.shards)


class Counted(Finding):
    """A finding about so many rows, cells, columns or files."""

    count: int


def counting(count: int, finding: Finding) -> Counted:
    return Counted(count=count, **finding.model_dump())


class Manifest(Record):
    KIND = "dataset"
    FORMAT, OLDEST_FORMAT = 3, 2

    id: str
    created: datetime = Field(default_factory=now)
    fingerprint: str
    settings: dict[str, Any]
    transform: Transform
    input_names: list[str] | None  # what each column of a table's x holds
    splits: dict[SplitName, SplitContents]
    test_rows: str | None = None  # the key of a table's test rows, as the source had them
    parts: list[str] = Field(default_factory=list)  # the ids of those that it was made from
    findings: list[Finding]
    counts: dict[str, int] = Field(default_factory=dict)  # by the findings' codes

    @property
    def problem(self) -> Problem:
        inputs = self.transform.inputs
        side = inputs.size if inputs.kind == "images" else 0
        return Problem(self.splits["train"].rows, self.transform.target.task, side)

    @property
    def shards(self) -> list[Shard]:
        return [shard for split in self.splits.values() for shard in split.shards]


class Piece(Part):
    rows: int
    bytes: int
    sha256: str


class PartRecord(Record):
    """One file of a table, parsed. It is written once its pieces are all there."""

    KIND = "part"

    columns: list[str]
    types: str | None  # a Parquet file's Arrow schema, in base64
    dialect: Dialect
    encoding: str | None
    other_sheets: list[str]
    skipped: list[str]  # a zip's other files
    last_cells: list[str]  # the last column's values in the first rows
    counts: dict[str, int]  # of the rows that were left out, by the findings' codes
    pieces: list[Piece]


def part_key(part: str) -> str:
    return f"{PARTS}/{part}/part.json"


def piece_key(part: str, piece: Piece) -> str:
    return f"{PARTS}/{part}/{piece.sha256}.arrows"


def dataset_prefix(dataset: str) -> str:
    return f"datasets/{dataset}"


def keys_key(dataset: str) -> str:
    return f"{dataset_prefix(dataset)}/keys.safetensors"


def source_prefix(digest: str) -> str:
    """Of local data that was uploaded for a cluster."""
    return f"sources/{digest}"


def manifest_key(dataset: str) -> str:
    return f"{dataset_prefix(dataset)}/manifest.json"
