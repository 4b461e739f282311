"""`train.timeout`, which holds for all of a trial's attempts together."""

import math
import time

from stepwell.spec import in_seconds
from stepwell.storage.records.base import Part
from stepwell.storage.run import Run
from stepwell.storage.trial import Trial


class _Spent(Part):
    resume: int
    seconds: float


class Timer:
    """It counts only while the program runs, unlike the times in an attempt's record.

    After a resume, a trial gets its time anew if it has none left, or trains from the beginning.
    """

    def __init__(self, run: Run, trial: Trial, has_checkpoint: bool) -> None:
        self._store, self._key, self._resume = run.store, f"{trial.prefix}/timer.json", run.resumes
        self._limit = in_seconds(run.spec.train.timeout) if run.spec.train.timeout else math.inf
        self.earlier = 0.0
        if trial.attempts > 1 and self._is_set and (stored := self._store.read(self._key)):
            spent = _Spent.model_validate_json(stored)
            if spent.resume == run.resumes or (has_checkpoint and spent.seconds < self._limit):
                self.earlier = spent.seconds
        self._started = self._stopped = 0.0

    def start(self) -> None:
        self._started = time.monotonic()

    def stop(self) -> None:
        self._stopped = time.monotonic()

    def refund(self) -> None:
        """This attempt has not trained."""
        self._stopped = self._started

    @property
    def is_up(self) -> bool:
        return self._seconds > self._limit

    def save(self) -> None:
        if self._is_set:
            spent = _Spent(resume=self._resume, seconds=self._seconds)
            self._store.write(self._key, spent.model_dump_json().encode())

    @property
    def _is_set(self) -> bool:
        return self._limit < math.inf

    @property
    def _seconds(self) -> float:
        return self.earlier + (self._stopped or time.monotonic()) - self._started
