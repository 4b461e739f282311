"""What the tasks of one job tell each other, through the store."""

from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from stepwell.storage import Store, in_parallel
from stepwell.storage.jobs import jobs_prefix
from stepwell.storage.records.base import Part, Record, numbers_in
from stepwell.storage.records.jobs import Address
from stepwell.storage.run import Run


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
    """One run of a job on its nodes. After a requeue comes the next."""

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


def job_attempt(run: Run, step: str, job: str, requeues: int) -> JobAttempt:
    return JobAttempt(run.store, f"{jobs_prefix(run)}/{step}/{int(job):010}-{requeues:04}")


def job_attempts(run: Run, step: str) -> list[JobAttempt]:
    """Oldest first."""
    prefix = f"{jobs_prefix(run)}/{step}"
    return [JobAttempt(run.store, f"{prefix}/{name}") for name in run.store.children(prefix)]
