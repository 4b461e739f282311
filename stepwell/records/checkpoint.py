"""A trial's state, as it stood at one moment."""

from datetime import datetime

from pydantic import Field

from stepwell.records.base import Part, Record, now


class CheckpointFile(Part):
    name: str  # below checkpoint/ or, for the model so far, result/model/ or work/
    sha256: str  # which also names its object
    modified: int  # in nanoseconds: scripts choose the newest file


class Checkpoint(Record):
    """Created once its files are stored."""

    KIND = "checkpoint"

    number: int
    created: datetime = Field(default_factory=now)
    files: list[CheckpointFile]
