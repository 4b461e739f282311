"""A trial is a set of parameters. Each process that runs it is an attempt, with its own keys."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal, Self

from pydantic import Field

from stepwell.spec import Objective, Params, Resources, Spec
from stepwell.storage import Store
from stepwell.storage.records.base import Part, Record, now, numbers_in
from stepwell.storage.records.heartbeat import Process
from stepwell.text import counted

Scores = dict[str, float | None]
Interval = tuple[float, float]
# "interrupted" was ended from outside, and runs again.
TrialState = Literal["running", "succeeded", "pruned", "failed", "cancelled", "interrupted"]
# Causes that are no verdict on a trial's parameters.
FAULTS_OF_ALL = ("cannot-start", "storage", "queue-timeout")


def stage_step(stage: int) -> str:
    """The step that runs a stage. Stage 0 is the baseline's."""
    return f"tune-{stage}" if stage else "train"


class TrialRecord(Record):
    """Created once, which is how a trial takes its number."""

    KIND = "trial"

    number: int | None  # None for the baseline
    stage: int  # 0 for the baseline
    params: Params
    job: str | None = None  # the searcher's own name for it
    created: datetime = Field(default_factory=now)
    # These two make it a scoring: a turn of evaluate.command, and no part of the search.
    model: str | None = None  # the prefix of the files to score
    code: str | None = None  # the key of a snapshot
    data: str | None = None  # the key of a manifest, if it is scored on other shards than the run's


class Point(Part):
    step: int
    metrics: Scores  # None for a value that was not finite


class Usage(Part):
    """What an attempt used, on its first node."""

    cpu: float  # cores, on average
    memory: int  # bytes, at the peak
    mapped: int = 0  # and apart from them, those of shards and other mapped files
    # The rest is there if NVML could be asked. A shared GPU counts its other trials too.
    gpu: float | None = None  # the share of the time that its GPUs were busy
    gpu_memory: int | None = None  # bytes at the peak, on its fullest GPU
    gpu_capacity: int | None = None  # the bytes that this GPU has
    gpu_samples: int = 0


class Attempt(Record):
    """Written by the attempt's harness alone or, if that dies, by whoever launched it."""

    KIND = "attempt"
    FORMAT = OLDEST_FORMAT = 2

    number: int
    state: TrialState = "running"
    started: datetime = Field(default_factory=now)
    updated: datetime | None = None
    ended: datetime | None = None
    resume: int = 0  # which of the run's resumes it ran under
    restart: int = 0  # how many attempts came before it since then
    requeued: bool = False  # it had got further when its job ended, so the next is no restart
    earlier_seconds: float = 0  # the time of all attempts before it
    checkpoint: int | None = None  # the one from which it went on
    given_up: list[int] = Field(default_factory=list)  # checkpoints of no use under this resume
    host: str | None = None
    harness: Process | None = None
    scratch: str | None = None  # the name of its temporary folder
    device: str | None = None
    usage: Usage | None = None
    curve: list[Point] = Field(default_factory=list)
    reports: int | None = None  # of the objective. A long curve keeps an even sample of them
    # These three describe the saved model, on the validation split.
    value: float | None = None
    metrics: Scores = Field(default_factory=dict)
    best_step: int | None = None
    has_model: bool = True
    unwritten: list[str] = Field(default_factory=list)  # of train.outputs
    cause: str | None = None  # if it was interrupted, what it fails with once no restart is left
    error: str | None = None


@dataclass(frozen=True)
class Trial:
    """A trial as it stood when it was read: its record and its latest attempt."""

    store: Store
    prefix: str
    record: TrialRecord
    attempt: Attempt | None = None

    @classmethod
    def claim(cls, store: Store, prefix: str, record: TrialRecord) -> Self | None:
        """Create the trial, or return None if another writer already has."""
        won = store.create(f"{prefix}/trial.json", record.encode())
        return cls(store, prefix, record) if won else None

    @classmethod
    def find(cls, store: Store, prefix: str) -> Self | None:
        record = TrialRecord.find(store, f"{prefix}/trial.json")
        return None if record is None else cls(store, prefix, record).reread()

    def reread(self) -> Self:
        for number in reversed(numbers_in(self.store, f"{self.prefix}/attempts")):
            if attempt := Attempt.find(self.store, self._key(number, "attempt.json")):
                return replace(self, attempt=attempt)
        return self

    def attempt_before(self) -> Attempt | None:
        return Attempt.find(self.store, self._key(self.attempts - 1, "attempt.json"))

    def begin_attempt(self, resume: int | None = None, **fields: Any) -> Self:
        """`resume` is the run's number of resumes, each of which grants its restarts anew."""
        last = self.attempt
        if last:
            resume = last.resume if resume is None else resume
            until = last.ended or last.updated or last.started
            fields["earlier_seconds"] = last.earlier_seconds + _between(last.started, until)
            if last.resume == resume:
                fields |= {"restart": last.restart + (not last.requeued), "given_up": last.given_up}
        attempt = Attempt(number=self.attempts + 1, resume=resume or 0, **fields)
        while not self.store.create(self._key(attempt.number, "attempt.json"), attempt.encode()):
            attempt = attempt.model_copy(update={"number": attempt.number + 1})
        return replace(self, attempt=attempt)

    def update(self, **changes: object) -> Self:
        """Store new values for fields of the latest attempt."""
        assert self.attempt is not None
        attempt = self.attempt.model_copy(update={"updated": now(), **changes})
        self.store.write(self._key(attempt.number, "attempt.json"), attempt.encode())
        return replace(self, attempt=attempt)

    def interrupted(self, cause: str, error: str, restarts: int, **changes: object) -> Self:
        """Record an end that came from outside. It is a failure once no restart is left."""
        assert self.attempt is not None
        state = "interrupted" if self.attempt.restart < restarts else "failed"
        if state == "failed" and restarts:
            error = f"{error.rstrip('.')}, and its {counted(restarts, 'restart')} did no better"
        return self.update(state=state, ended=now(), cause=cause, error=error, **changes)

    def cancel(self) -> Self:
        """In the place of a harness. `resume` takes it up again, unless a user asked for this."""
        begun = self if self.attempt else self.begin_attempt()
        assert begun.attempt is not None
        return begun.update(state="cancelled", ended=begun.attempt.ended or now())

    def ask_to_cancel(self) -> None:
        self.store.write(f"{self.prefix}/cancel", b"asked\n")

    def is_asked_to_cancel(self) -> bool:
        return self.store.size(f"{self.prefix}/cancel") is not None

    def resources(self, spec: Spec) -> Resources:
        """A scoring has those of a training, on one process, unless it names its own."""
        if not self.record.model:
            return spec.train.resources
        alone = spec.train.resources.model_copy(update={"processes": 1, "nodes": 1})
        return spec.evaluate.resources or alone

    def values(self, metric: str) -> list[float | None]:
        """Its curve of one metric."""
        curve = self.attempt.curve if self.attempt else []
        return [point.metrics[metric] for point in curve if metric in point.metrics]

    @property
    def name(self) -> str:
        if self.record.model:
            return f"evaluate.command ({self.label})"
        return "the baseline" if self.record.number is None else f"trial {self.record.number}"

    @property
    def label(self) -> str:
        """As in its folder's name, and on the command line."""
        return self.prefix.rpartition("/")[2]

    @property
    def step(self) -> str:
        return "evaluate" if self.record.model else stage_step(self.record.stage)

    @property
    def attempts(self) -> int:
        return self.attempt.number if self.attempt else 0

    @property
    def given_up(self) -> list[int]:
        return self.attempt.given_up if self.attempt else []

    @property
    def state(self) -> TrialState:
        return self.attempt.state if self.attempt else "running"

    @property
    def finished(self) -> bool:
        return self.state not in ("running", "interrupted")

    @property
    def value(self) -> float | None:
        return self.attempt.value if self.attempt else None

    @property
    def cause(self) -> str | None:
        return self.attempt.cause if self.attempt and self.state == "failed" else None

    @property
    def seconds(self) -> float | None:
        """Of all its attempts."""
        if self.attempt is None:
            return None
        end = now() if self.attempt.state == "running" else self.attempt.ended
        return self.attempt.earlier_seconds + _between(self.attempt.started, end) if end else None

    @property
    def log_key(self) -> str:
        return self._key(self.attempts, "log.txt")

    @property
    def log_keys(self) -> list[str]:
        """Of every attempt."""
        return [self._key(number, "log.txt") for number in range(1, self.attempts + 1)]

    @property
    def logs_key(self) -> str:
        """One for all attempts, so that TensorBoard shows them as one run."""
        return f"{self.prefix}/logs"

    @property
    def result_key(self) -> str:
        return self._key(self.attempts, "result")

    @property
    def model_key(self) -> str:
        return f"{self.result_key}/model"

    def _key(self, attempt: int, name: str) -> str:
        return f"{self.prefix}/attempts/{attempt}/{name}"


def _between(start: datetime, end: datetime) -> float:
    return (end - start).total_seconds()


def ranked(trials: Iterable[Trial | None], objective: Objective) -> list[Trial]:
    """The trials that succeeded, best first. Of equals, the earlier comes first."""
    healthy = (trial for trial in trials if trial and trial.state == "succeeded")
    return sorted(healthy, key=lambda trial: objective.loss(trial.value or 0))
