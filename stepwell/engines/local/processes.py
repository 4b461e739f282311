"""The base of executors that learn of an attempt's end by its harness's exit code."""

import math
import os
import signal
from abc import abstractmethod
from typing import NamedTuple

from stepwell.errors import Cause
from stepwell.runner.diagnosis import explain_exit
from stepwell.storage.run import Run
from stepwell.storage.trial import Failure, Trial
from stepwell.tuning.executor import Executor


class Exited(NamedTuple):
    trial: str  # its label
    code: int


class ProcessExecutor(Executor):
    STAYS_WARM = True

    def __init__(self, run: Run) -> None:
        self._run = run
        self._running: dict[str, Trial] = {}

    @abstractmethod
    def _launch(self, trial: Trial) -> None: ...

    @abstractmethod
    def _interrupt(self, label: str) -> None: ...

    @abstractmethod
    def _next_exit(self, timeout: float) -> Exited | None: ...

    def start(self, trial: Trial) -> None:
        self._launch(trial)
        self._running[trial.label] = trial

    def poll(self, timeout: float) -> list[Trial]:
        if (exited := self._next_exit(timeout)) is None:
            return []
        launched = self._running.pop(exited.trial)
        trial = launched.reread()
        if trial.attempts > launched.attempts + 1:  # another job of an array has taken it up
            return [trial]
        if trial.attempts == launched.attempts and not trial.finished:
            trial = trial.begin_attempt(self._run.resumes)  # its harness died before it could
        elif exited.code == 0 and trial.state == "running":  # it has recorded its end
            trial = trial.reread_until(lambda latest: latest.state != "running")
        if trial.finished or (trial.attempt and trial.attempt.cause):
            return [trial]
        return [trial.fail(_failure(exited.code), self._run.spec.train.restarts)]

    def image(self) -> str | None:
        return self._run.image

    def cancel(self) -> None:
        for label in self._running:
            self._interrupt(label)
        while self._running:
            if exited := self._next_exit(math.inf):
                del self._running[exited.trial]


def _failure(code: int) -> Failure:
    """Of a harness that has recorded no verdict."""
    error = f"its harness {explain_exit(code)}" if code else "it was ended from outside"
    if code == os.EX_IOERR:
        return Failure(Cause.STORAGE, "its harness could not write to the store", from_outside=True)
    if code > 0:
        return Failure(Cause.CRASHED, error)
    cause = Cause.OUT_OF_MEMORY if code == -signal.SIGKILL else Cause.EVICTED
    return Failure(cause, error, from_outside=True)
