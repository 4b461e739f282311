"""A trial's state, as it stood at one moment."""

from datetime import datetime
from typing import Self

from pydantic import Field

from stepwell.storage.records.base import Part, Record, now

STATE = "checkpoint/"  # the start of the names of the files in $CHECKPOINT_DIR


class CheckpointFile(Part):
    name: str  # below checkpoint/ or, for the model so far, result/model/ or work/
    sha256: str  # which also names its object
    modified: int  # in nanoseconds: scripts choose the newest file


class Checkpoint(Record):
    """Created once its files are stored."""

    KIND = "checkpoint"

    number: int
    created: datetime = Field(default_factory=now)
    code: str | None = None  # the key of the snapshot that wrote it
    files: list[CheckpointFile]

    @property
    def state(self) -> list[tuple[str, str]]:
        """What tells it from another, whatever became of the model meanwhile."""
        return [(file.name, file.sha256) for file in self.files if file.name.startswith(STATE)]

    def is_draft_of(self, later: Self) -> bool:
        """Whether its newest folder, such as checkpoint-500/, was still being filled."""
        own = (file for file in self.files if file.name.startswith(STATE))
        newest = max(own, key=lambda file: file.modified, default=None)
        folder = (newest.name.rpartition("/")[0] + "/") if newest else STATE
        then, afterwards = (
            {name for name, _ in each.state if name.startswith(folder)} for each in (self, later)
        )
        return folder != STATE and then < afterwards
