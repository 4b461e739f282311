"""What a job's tasks leave in the store: how they ended, and what they used."""

from dataclasses import dataclass
from typing import Literal

from stepwell.engines.slurm.requests import Request
from stepwell.storage import Store, in_parallel
from stepwell.storage.jobs import jobs_prefix
from stepwell.storage.records.base import Record, numbers_in
from stepwell.storage.records.jobs import Address
from stepwell.storage.run import Run

# Why a job ends before its step does. In a "handover" it has other jobs take its place. A job of an
# array finds the stage "complete", or that it must "stop", or is "spare" while the others finish.
Ending = Literal["handover", "complete", "stop", "spare"]


class Task(Record):
    """One of srun's tasks. It alone writes this."""

    KIND = "task"

    state: Literal["running", "dismissed", "signalled", "failed"] = "running"
    error: str | None = None
    ending: Ending | None = None  # only the first task has one
    board: Address | None = None
    cpus: int
    memory: int | None = None
    seconds: float = 0
    cpu_seconds: float = 0
    memory_used: int = 0


@dataclass(frozen=True)
class JobAttempt:
    """One run of a job on its nodes. After a requeue comes the next."""

    store: Store
    prefix: str

    def task_key(self, task: int) -> str:
        return f"{self.prefix}/tasks/{task}.json"

    def tasks(self) -> list[Task]:
        numbers = numbers_in(self.store, f"{self.prefix}/tasks")
        return in_parallel(lambda number: Task.read(self.store, self.task_key(number)), numbers)

    def ending(self) -> Ending | None:
        first = Task.find(self.store, self.task_key(0))
        return first.ending if first else None

    @property
    def job(self) -> str:
        """Its id. That of a job in an array is a plain number too."""
        return str(int(self.prefix.rpartition("/")[2].partition("-")[0]))


@dataclass(frozen=True)
class Job:
    """The one in which this process runs."""

    run: Run
    request: Request
    attempt: JobAttempt
    element: int | None  # its index in an array
    can_submit: bool  # whether sbatch works on its node
    queued: str | None  # the outline of the jobs after it


def job_attempt(run: Run, label: str, job: str, requeues: int) -> JobAttempt:
    """`label` is that of a BatchJob."""
    return JobAttempt(run.store, f"{jobs_prefix(run)}/{label}/{int(job):010}-{requeues:04}")


def job_attempts(run: Run, label: str) -> list[JobAttempt]:
    """Oldest first."""
    prefix = f"{jobs_prefix(run)}/{label}"
    return [JobAttempt(run.store, f"{prefix}/{each}") for each in run.store.children(prefix)]


def started_elements(run: Run) -> list[tuple[str, int]]:
    """The step and the index of each job of an array that has ever started."""
    names = (name.partition(".") for name in run.store.children(jobs_prefix(run)))
    return [(step, int(element)) for step, _, element in names if element.isdecimal()]
