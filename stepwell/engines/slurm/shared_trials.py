"""How a job of an array learns what the others have done: in one request, however many they are.

Each job adds its news to one record. Two may write at once, so a gap sends it to the originals.
"""

import time
from collections.abc import Iterable
from datetime import datetime
from heapq import nlargest

from stepwell.storage.records.base import Record
from stepwell.storage.records.trial import Attempt, TrialRecord
from stepwell.storage.run import Run
from stepwell.storage.trial import Trial

_RESULTS_PER_JOB = 4  # in that record. The run's `Finished` has the older ones
_SECONDS_TO_LIST_AGAIN = 0.5


class Recent(Record):
    KIND = "recent"

    trials: dict[int, tuple[TrialRecord, Attempt | None]]
    jobs: dict[int, tuple[int, int]]  # of a trial that runs: its attempt, and its job's index


class SharedTrials:
    def __init__(self, run: Run, key: str, index: int) -> None:
        self._trials, self._store, self._key = run.trials, run.store, key
        self._window = _RESULTS_PER_JOB * run.spec.tune.parallel_on_cluster
        self._finished: dict[int, Trial] = {}
        self._unfinished: dict[int, Trial] = {}
        self._index, self._jobs = index, dict[int, tuple[int, int]]()
        self._count, self._has_news = 0, False

    def read(self) -> list[Trial]:
        """An unfinished trial may have gone on, or been preempted, since it was copied."""
        if (recent := Recent.find(self._store, self._key)) is None:
            return self.read_originals()
        self._merge(self._trials.from_copies(recent.trials))
        self._jobs |= {n: max(job, self._jobs.get(n, job)) for n, job in recent.jobs.items()}
        if self._has_gap(recent):
            self._merge(self._trials.read_finished())
        if self._has_gap(recent):
            return self.read_originals()
        return [self._finished.get(n) or self._unfinished[n] for n in range(self._count)]

    def read_originals(self) -> list[Trial]:
        """A network's disk may show a trial before an earlier one."""
        while (trials := self._trials.search()) and int(trials[-1].label) >= len(trials):
            time.sleep(_SECONDS_TO_LIST_AGAIN)
        self._count = 0
        self._merge(trials)
        return trials

    def is_running_elsewhere(self, trial: Trial) -> bool:
        attempt, index = self._jobs.get(int(trial.label), (0, self._index))
        return index != self._index and _progress(trial) <= (attempt, False)

    def expect(self, number: int) -> None:
        self._count = max(self._count, number + 1)

    def add(self, trial: Trial) -> None:
        self._merge([trial])
        self._has_news = True

    def add_started(self, trial: Trial) -> None:
        self.add(trial)
        self._jobs[int(trial.label)] = trial.attempts + 1, self._index
        if (int(trial.label) + 1) % (self._window // 2) == 0:
            self._trials.save_finished()

    def save(self) -> None:
        if self._has_news:
            newest = nlargest(self._window, self._finished.values(), key=_end)
            trials = [*newest, *self._unfinished.values()]
            copies = {int(trial.label): (trial.record, trial.attempt) for trial in trials}
            jobs = {n: job for n, job in self._jobs.items() if n in self._unfinished}
            self._store.write(self._key, Recent(trials=copies, jobs=jobs).encode())
        self._has_news = False

    def _merge(self, trials: Iterable[Trial]) -> None:
        for trial in trials:
            self.expect(number := int(trial.label))
            known = self._unfinished.pop(number, trial)
            if trial.finished:
                self._finished[number] = trial
            elif number not in self._finished:
                self._unfinished[number] = max(trial, known, key=_progress)
        self._trials.remember([*self._finished.values(), *self._unfinished.values()])

    def _has_gap(self, recent: Recent) -> bool:
        return any(n not in recent.trials and n not in self._finished for n in range(self._count))


def _progress(trial: Trial) -> tuple[int, bool]:
    return trial.attempts, trial.state != "running"


def _end(trial: Trial) -> datetime:
    return (trial.attempt and trial.attempt.ended) or trial.record.created
