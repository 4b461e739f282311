"""One trial in the store: its attempts, how they end, and where their files are."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, NamedTuple, Self

from stepwell.errors import Cause, StorageError
from stepwell.spec import Objective, Resources, Spec
from stepwell.spec.steps import stage_step
from stepwell.storage import Entry, Store
from stepwell.storage.records.base import now, numbers_in
from stepwell.storage.records.trial import Attempt, Scores, TrialKind, TrialRecord, TrialState
from stepwell.storage.retry import wait_until
from stepwell.text import counted

_BY_USER, _UNTIL_RESUMED = b"asked\n", b"until resumed\n"
_STALE_SECONDS = 90  # NFS shows another node's write up to a minute late
_INTERVAL_IN_FOLDER, _INTERVAL_IN_BUCKET, _MAX_INTERVAL = 0.5, 5, 30


class Success(NamedTuple):
    value: float | None
    metrics: Scores
    best_step: int | None


class Failure(NamedTuple):
    cause: Cause
    error: str
    from_outside: bool = False  # then it says nothing of the parameters, and the trial restarts

    def as_fields(self, attempt: Attempt, restarts: int) -> dict[str, Any]:
        """A failure from outside is final only once no restart is left."""
        state, error = "failed", self.error
        if self.from_outside and attempt.restart < restarts:
            state = "interrupted"
        elif self.from_outside and restarts:
            error = f"{error.rstrip('.')}, and its {counted(restarts, 'restart')} did no better"
        return {"state": state, "ended": now(), "cause": self.cause, "error": error}


@dataclass(frozen=True)
class Trial:
    """A trial as it stood when it was read: its record and its latest attempt."""

    store: Store
    prefix: str
    record: TrialRecord
    attempt: Attempt | None = None

    def reread(self) -> Self:
        """One request will do, as a rule, since no attempt follows one that has a result."""
        number = max(self.attempts, 1)
        if (attempt := Attempt.find(self.store, self._key(number, "attempt.json"))) is None:
            return self
        if not (known := replace(self, attempt=attempt)).has_result:
            later = (n for n in numbers_in(self.store, f"{self.prefix}/attempts") if n > number)
            for each in sorted(later, reverse=True):
                if attempt := Attempt.find(self.store, self._key(each, "attempt.json")):
                    return replace(self, attempt=attempt)
        return known

    def reread_until(self, is_current: Callable[[Self], object]) -> Self:
        """For a write that is known to have been made, and that a shared folder may yet hide."""
        wait_until(lambda: is_current(self.reread()), _STALE_SECONDS, interval=0.5)
        return self.reread()

    def attempt_before(self) -> Attempt | None:
        return Attempt.find(self.store, self._key(self.attempts - 1, "attempt.json"))

    def begin_attempt(self, resume: int | None = None, **fields: Any) -> Self:
        """Unless it turns out to have `finished`: then it is returned as the store has it.

        `resume` is the run's number of resumes, each of which grants its restarts anew.
        """
        trial = self.reread() if self.attempt else self
        if trial.finished:
            return trial
        attempt = _attempt_after(trial.attempt, resume, fields)
        key = self._key(attempt.number, "attempt.json")
        if self.store.create(key, attempt.encode()):
            return replace(self, attempt=attempt)
        trial = trial.reread_until(lambda latest: latest.attempts >= attempt.number)
        if trial.attempts < attempt.number:
            raise StorageError(f"{self.store.uri(key)} exists, but cannot be read.")
        return trial.begin_attempt(resume, **fields)

    def save(self, **changes: object) -> Self:
        """Store new values for fields of the latest attempt. Only its harness may do so unseen."""
        assert self.attempt is not None
        attempt = self.attempt.replace(updated=now(), **changes)
        self.store.write(self._key(attempt.number, "attempt.json"), attempt.encode())
        return replace(self, attempt=attempt)

    def update(self, **changes: object) -> Self:
        """As `save`, unless the trial has finished, or begun anew, since it was read."""
        latest = self.reread()
        has_moved_on = latest.attempts > self.attempts or (latest.finished and not self.finished)
        return latest if has_moved_on else latest.save(**changes)

    def fail(self, failure: Failure, restarts: int = 0) -> Self:
        """End the latest attempt in the place of its harness, unless the trial has finished."""
        assert self.attempt is not None
        return self if self.finished else self.update(**failure.as_fields(self.attempt, restarts))

    def cancel(self) -> Self:
        """In the place of a harness. `resume` takes it up again, unless a user asked for this."""
        begun = self if self.attempt else self.begin_attempt()
        assert begun.attempt is not None
        if begun.finished:
            return begun
        return begun.update(state="cancelled", ended=begun.attempt.ended or now())

    def ask_to_cancel(self) -> None:
        """For a user, and for good."""
        self.store.write(self._cancel_key, _BY_USER)

    def ask_to_cancel_until_resumed(self) -> None:
        if not self.is_asked_to_cancel():
            self.store.write(self._cancel_key, _UNTIL_RESUMED)

    def withdraw_cancel(self) -> None:
        """Unless a user has asked for it."""
        if self.is_asked_to_cancel() and not self.is_cancelled_by_user():
            self.store.write(self._cancel_key, b"")

    def is_asked_to_cancel(self) -> bool:
        return bool(self.store.size(self._cancel_key))

    def is_cancelled_by_user(self) -> bool:
        return self.is_asked_to_cancel() and self.store.read(self._cancel_key) == _BY_USER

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
        if original := self.record.confirms:
            return f"{training_name(original)} with seed {self.record.seed}"
        return training_name(self.record.number)

    @property
    def label(self) -> str:
        """As in its folder's name, and on the command line."""
        return self.prefix.rpartition("/")[2]

    @property
    def step(self) -> str:
        steps = {TrialKind.SCORING: "evaluate", TrialKind.CONFIRMATION: "confirm"}
        return steps.get(self.kind) or stage_step(self.record.stage)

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
    def has_result(self) -> bool:
        """Not even a resume changes it then."""
        return self.state in ("succeeded", "pruned")

    @property
    def value(self) -> float | None:
        return self.attempt.value if self.attempt else None

    @property
    def metrics(self) -> Scores:
        return self.attempt.metrics if self.attempt else {}

    def has_stored_model(self) -> bool:
        """It may have saved none, or lost it to `clean`."""
        return self.state == "succeeded" and bool(self.store.entries(self.model_key))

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

    def logged_files(self) -> list[Entry]:
        has_none = self.attempt and not self.attempt.has_logs
        return [] if has_none else self.store.entries(self.logs_key)

    @property
    def result_key(self) -> str:
        return self._key(self.attempts, "result")

    @property
    def model_key(self) -> str:
        return f"{self.result_key}/model"

    @property
    def _cancel_key(self) -> str:
        return f"{self.prefix}/cancel"

    def _key(self, attempt: int, name: str) -> str:
        return f"{self.prefix}/attempts/{attempt}/{name}"


def training_name(which: int | str | None) -> str:
    """By its label, or as results name one: by its number, or None for the baseline."""
    return "the baseline" if which in (None, "baseline") else f"trial {which}"


def progress_interval(store: Store, seconds: float = 0) -> float:
    """Between two saves of a training's progress, or two looks at it. It grows as time passes."""
    least = _INTERVAL_IN_FOLDER if store.path() else _INTERVAL_IN_BUCKET
    return max(least, min(seconds / 100, _MAX_INTERVAL))


def _attempt_after(last: Attempt | None, resume: int | None, fields: dict[str, Any]) -> Attempt:
    if last is None:
        return Attempt(number=1, resume=resume or 0, **fields)
    resume = last.resume if resume is None else resume
    seconds = _between(last.started, last.ended or last.updated or last.started)
    fields = fields | {"earlier_seconds": last.earlier_seconds + seconds}
    if last.resume == resume:
        fields |= {"restart": last.restart + (not last.requeued), "given_up": last.given_up}
    return Attempt(number=last.number + 1, resume=resume, **fields)


def _between(start: datetime, end: datetime) -> float:
    return (end - start).total_seconds()


def ranked(trials: Iterable[Trial | None], objective: Objective) -> list[Trial]:
    """The trials that succeeded, best first. Of equals, the earlier comes first."""
    healthy = (trial for trial in trials if trial and trial.state == "succeeded")
    return sorted(healthy, key=lambda trial: objective.loss(trial.value or 0))
