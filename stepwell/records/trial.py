"""A trial is a set of parameters. Each process that runs it is an attempt, with its own keys."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal, Self

from pydantic import Field

from stepwell.records.base import Part, Record, now, numbers_in
from stepwell.spec import Objective, Params
from stepwell.storage import Store

Scores = dict[str, float | None]
# "interrupted" was ended from outside and may run again. "cancelled" is final.
TrialState = Literal["running", "succeeded", "failed", "cancelled", "interrupted"]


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


class Point(Part):
    step: int
    metrics: Scores


class Attempt(Record):
    """Written by the attempt's harness alone or, if that dies, by whoever launched it."""

    KIND = "attempt"

    number: int
    state: TrialState = "running"
    started: datetime = Field(default_factory=now)
    ended: datetime | None = None
    host: str | None = None
    device: str | None = None
    curve: list[Point] = Field(default_factory=list)
    # These three describe the saved model, on the validation split.
    value: float | None = None
    metrics: Scores = Field(default_factory=dict)
    best_step: int | None = None
    cause: str | None = None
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

    def begin_attempt(self, host: str | None = None, device: str | None = None) -> Self:
        attempt = Attempt(number=self.attempts + 1, host=host, device=device)
        while not self.store.create(self._key(attempt.number, "attempt.json"), attempt.encode()):
            attempt = attempt.model_copy(update={"number": attempt.number + 1})
        return replace(self, attempt=attempt)

    def update(self, **changes: object) -> Self:
        """Store new values for fields of the latest attempt."""
        assert self.attempt is not None
        attempt = self.attempt.model_copy(update=changes)
        self.store.write(self._key(attempt.number, "attempt.json"), attempt.encode())
        return replace(self, attempt=attempt)

    @property
    def name(self) -> str:
        return "the baseline" if self.record.number is None else f"trial {self.record.number}"

    @property
    def label(self) -> str:
        """As in its folder's name, and on the command line."""
        return self.prefix.rpartition("/")[2]

    @property
    def step(self) -> str:
        return stage_step(self.record.stage)

    @property
    def attempts(self) -> int:
        return self.attempt.number if self.attempt else 0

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
        return self.attempt.cause if self.attempt else None

    @property
    def seconds(self) -> float | None:
        if self.attempt is None:
            return None
        end = now() if self.attempt.state == "running" else self.attempt.ended
        return (end - self.attempt.started).total_seconds() if end else None

    @property
    def log_key(self) -> str:
        return self._key(self.attempts, "log.txt")

    @property
    def result_key(self) -> str:
        return self._key(self.attempts, "result")

    @property
    def model_key(self) -> str:
        return f"{self.result_key}/model"

    def _key(self, attempt: int, name: str) -> str:
        return f"{self.prefix}/attempts/{attempt}/{name}"


def ranked(trials: Iterable[Trial | None], objective: Objective) -> list[Trial]:
    """The trials that succeeded, best first. Of equals, the earlier comes first."""
    healthy = (trial for trial in trials if trial and trial.state == "succeeded")
    return sorted(healthy, key=lambda trial: objective.loss(trial.value or 0))
