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


def job_label(step: str, element: int | None) -> str:
    """As in the names of a job's log, and of its folder in the store."""
    return step if element is None else f"{step}.{element}"


class BatchJob(Part):
    """A step's own job, or one of the array before it, as it was last seen."""

    step: str
    element: int | None = None  # its index in that array
    log: str  # a path
    id: str | None = None
    state: JobState = "unsubmitted"
    reason: str | None = None  # why it is pending
    note: str | None = None  # why its stage is packed, or is an array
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
    def label(self) -> str:
        return job_label(self.step, self.element)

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
    by_hand: bool = False  # with the script of a dry run
    jobs: list[BatchJob]
