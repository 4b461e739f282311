"""Starting trials at a site, and learning how they ended."""

import math
import signal
from collections.abc import Iterator
from typing import Protocol

from stepwell.runner.exits import explain_exit
from stepwell.runner.messages import Ended
from stepwell.storage.records.base import now
from stepwell.storage.records.run import Run
from stepwell.storage.records.trial import Trial


class Site(Protocol):
    """Where harnesses run: this machine, or the tasks of a Slurm job."""

    @property
    def capacity(self) -> int:
        """How many trials the search runs at once, at most."""

    @property
    def has_room(self) -> bool: ...

    @property
    def image(self) -> str | None:
        """The container's, if they run in one."""

    def start(self, trial: Trial) -> None: ...

    def interrupt(self, label: str) -> None: ...

    def next_ended(self, seconds: float) -> Ended | None:
        """None if no harness ends in this time."""


class Launcher:
    def __init__(self, run: Run, site: Site) -> None:
        self._run, self._site = run, site
        self._running: dict[str, Trial] = {}

    def start(self, trial: Trial) -> None:
        self._running[trial.label] = trial
        self._site.start(trial)

    def wait(self, seconds: float = math.inf) -> Trial | None:
        """The next trial whose attempt ends in this time. If it was interrupted, it may restart."""
        if (ended := self._site.next_ended(seconds)) is None:
            return None
        trial, exit_code = self._as_left(ended), ended.exit_code
        assert trial.attempt is not None
        if trial.finished or trial.attempt.cause:
            return trial
        error = f"its harness {explain_exit(exit_code)}"
        if exit_code > 0:
            return trial.update(state="failed", ended=now(), cause="crashed", error=error)
        cause = "out-of-memory" if exit_code == -signal.SIGKILL else "evicted"
        error = error if exit_code else "it was ended from outside"
        return trial.interrupted(cause, error, self._run.spec.train.restarts)

    def cancel_all(self) -> Iterator[Trial]:
        for label in self._running:
            self._site.interrupt(label)
        while self._running:
            if ended := self._site.next_ended(math.inf):
                trial = self._as_left(ended)
                yield trial if trial.finished else trial.cancel()

    def _as_left(self, ended: Ended) -> Trial:
        launched = self._running.pop(ended.trial)
        trial = launched.reread()
        if trial.attempts == launched.attempts and not trial.finished:
            return trial.begin_attempt(self._run.resumes)  # its harness died before it could
        return trial
