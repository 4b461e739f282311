"""What the processes of one machine tell each other. None of it is stored."""

from pathlib import Path
from typing import NamedTuple

from stepwell.records.trial import Scores


class Job(NamedTuple):
    """Asks for one attempt at a trial."""

    run: str  # its URI
    trial: int | None  # None for the baseline
    device: str
    copies: Path | None = None  # where shards are copied to, if they are not read in place


class Interrupt(NamedTuple):
    job: Job


class Ended(NamedTuple):
    job: Job
    exit_code: int


class Trained(NamedTuple):
    value: float | None
    metrics: Scores
    best_step: int


class Failed(NamedTuple):
    cause: str
    error: str
