"""A run on Slurm: its chain of batch jobs, and what the tasks of one job tell each other."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from pydantic import Field

from stepwell.storage import Store, in_parallel
from stepwell.storage.records.base import Part, Record, now, numbers_in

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
    """Written at submission, and again by whoever has asked Slurm about its jobs."""

    KIND = "chain"

    created: datetime = Field(default_factory=now)
    cluster: str
    user: str
    login: str  # the host from which it was submitted
    code: str | None = None  # the key of the project's snapshot at that time
    commit: str | None = None
    jobs: list[BatchJob]


class Task(Record):
    """One of srun's tasks. It alone writes this."""

    KIND = "task"

    state: Literal["running", "dismissed", "signalled", "failed"] = "running"
    error: str | None = None
    rendezvous: Address  # for a trial of which it is the first node
    board: Address | None = None
    exit_codes: dict[int, int] = Field(default_factory=dict)  # by the numbers of its orders
    cpus: int
    memory: int | None = None
    seconds: float = 0
    cpu_seconds: float = 0
    memory_used: int = 0


class Order(Part):
    """Asks a task for its part in one attempt at a trial."""

    number: int
    trial: str
    nodes: int = 1
    rank: int = 0
    rendezvous: Address | None = None
    interrupted: bool = False


class Orders(Record):
    """All that a task has to do now. The job's first task writes it."""

    KIND = "orders"

    open: list[Order] = Field(default_factory=list)
    dismissed: bool = False


@dataclass(frozen=True)
class JobAttempt:
    """One stay of a job on its nodes. After a requeue comes the next."""

    store: Store
    prefix: str

    def task_key(self, task: int) -> str:
        return f"{self.prefix}/tasks/{task}.json"

    def orders_key(self, task: int) -> str:
        return f"{self.prefix}/orders/{task}.json"

    def tasks(self) -> list[Task]:
        numbers = numbers_in(self.store, f"{self.prefix}/tasks")
        return in_parallel(lambda number: Task.read(self.store, self.task_key(number)), numbers)

    def discard_orders(self) -> None:
        self.store.remove(f"{self.prefix}/orders")


@dataclass(frozen=True)
class Batch:
    """The folder of one submission."""

    store: Store
    prefix: str

    def chain(self) -> Chain | None:
        return Chain.find(self.store, f"{self.prefix}/chain.json")

    def save(self, chain: Chain) -> None:
        self.store.write(f"{self.prefix}/chain.json", chain.encode())

    def jobs(self) -> list[BatchJob]:
        return chain.jobs if (chain := self.chain()) else []

    def stint(self, step: str, job: str, requeues: int) -> JobAttempt:
        return JobAttempt(self.store, f"{self.prefix}/{step}/{int(job):010}-{requeues:04}")

    def stints(self, step: str) -> list[JobAttempt]:
        """Oldest first."""
        names = self.store.children(f"{self.prefix}/{step}")
        return [JobAttempt(self.store, f"{self.prefix}/{step}/{name}") for name in names]
