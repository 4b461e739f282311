"""The batch jobs of a run whose engine submits one for each step."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from stepwell.storage.records.base import Part, Record, now

JobState = Literal[
    "unsubmitted",
    "pending",
    "running",
    "completed",
    "failed",
    "cancelled",
    "timeout",
    "out-of-memory",
    "node-failure",
    "preempted",
]


class Address(Part):
    host: str
    port: int


class BatchJob(Part):
    """One step's job, as it was last seen."""

    step: str
    log: str  # a path
    id: str | None = None
    state: JobState = "unsubmitted"
    reason: str | None = None  # why it is pending
    requeues: int = 0
    nodes: str | None = None
    seconds: float | None = None  # since it last started
    cpus: int | None = None
    cpu_efficiency: float | None = None  # the share of its cores' time that it used
    memory: int | None = None  # bytes that it was given
    memory_used: int | None = None  # the sum of its tasks' peaks
    memory_efficiency: float | None = None
    board: Address | None = None  # TensorBoard, on that host's loopback

    @property
    def is_queued(self) -> bool:
        return self.state in ("pending", "running")


class Chain(Record):
    """Written at submission, and again by whoever has asked the scheduler about its jobs."""

    KIND = "chain"

    created: datetime = Field(default_factory=now)
    cluster: str
    user: str
    login: str  # the host from which it was submitted
    code: str | None = None  # the key of the project's snapshot at that time
    commit: str | None = None
    jobs: list[BatchJob]
