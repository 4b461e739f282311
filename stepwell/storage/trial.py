"""One trial in the store: its attempts, how they end, and where their files are."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, NamedTuple, Self

from stepwell.errors import Cause
from stepwell.spec import Objective, Resources, Spec
from stepwell.spec.steps import stage_step
from stepwell.storage import Store
from stepwell.storage.records.base import now, numbers_in
from stepwell.storage.records.trial import Attempt, Scores, TrialKind, TrialRecord, TrialState
from stepwell.text import counted


class Success(NamedTuple):
    value: float | None
    metrics: Scores
    best_step: int | None


class Failure(NamedTuple):
    cause: Cause
    error: str
    from_outside: bool = False  # then it says nothing of the parameters, and the trial restarts


@dataclass(frozen=True)
class Trial:
    """A trial as it stood when it was read: its record and its latest attempt."""

    store: Store
    prefix: str
    record: TrialRecord
    attempt: Attempt | None = None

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
            attempt = attempt.replace(number=attempt.number + 1)
        return replace(self, attempt=attempt)

    def update(self, **changes: object) -> Self:
        """Store new values for fields of the latest attempt."""
        assert self.attempt is not None
        attempt = self.attempt.replace(updated=now(), **changes)
        self.store.write(self._key(attempt.number, "attempt.json"), attempt.encode())
        return replace(self, attempt=attempt)

    def fail(self, failure: Failure, restarts: int = 0) -> Self:
        """End the latest attempt. A failure from outside is final only once no restart is left."""
        assert self.attempt is not None
        state, error = "failed", failure.error
        if failure.from_outside and self.attempt.restart < restarts:
            state = "interrupted"
        elif failure.from_outside and restarts:
            error = f"{error.rstrip('.')}, and its {counted(restarts, 'restart')} did no better"
        return self.update(state=state, ended=now(), cause=failure.cause, error=error)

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
        if self.kind != TrialKind.SCORING:
            return spec.train.resources
        alone = spec.train.resources.model_copy(update={"processes": 1, "nodes": 1})
        return spec.evaluate.resources or alone

    def values(self, metric: str) -> list[float | None]:
        """Its curve of one metric."""
        curve = self.attempt.curve if self.attempt else []
        return [point.metrics[metric] for point in curve if metric in point.metrics]

    @property
    def kind(self) -> TrialKind:
        return self.record.kind

    @property
    def name(self) -> str:
        if self.kind == TrialKind.SCORING:
            return f"evaluate.command ({self.label})"
        return "the baseline" if self.kind == TrialKind.BASELINE else f"trial {self.label}"

    @property
    def label(self) -> str:
        """As in its folder's name, and on the command line."""
        return self.prefix.rpartition("/")[2]

    @property
    def step(self) -> str:
        return "evaluate" if self.kind == TrialKind.SCORING else stage_step(self.record.stage)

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
    def cause(self) -> Cause | None:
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
