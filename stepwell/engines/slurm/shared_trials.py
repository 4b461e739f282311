"""How a job of an array learns what the others have done: in one request, however many they are.

Each job adds its news to one record. Two may write at once, so a gap sends it to the originals.
"""

import time
from collections.abc import Iterable
from datetime import datetime
from heapq import nlargest
from typing import NamedTuple

from stepwell.storage.records.base import Record
from stepwell.storage.run import Run
from stepwell.storage.trial import Trial
from stepwell.storage.trials import Copies, copies_of

_RESULTS_PER_JOB = 4  # in that record. The run's `Finished` has the older ones
_SECONDS_TO_LIST_AGAIN = 0.5


class Owner(NamedTuple):
    """Of two, the greater is the later."""

    attempt: int
    job: int  # its index
    has_left: bool = False


class Recent(Record):
    KIND = "recent"

    trials: Copies
    owners: dict[int, Owner]


class SharedTrials:
    def __init__(self, run: Run, key: str, index: int) -> None:
        self._trials, self._store, self._key = run.trials, run.store, key
        self._window = _RESULTS_PER_JOB * run.spec.tune.parallel_on_cluster
        self._finished: dict[int, Trial] = {}
        self._unfinished: dict[int, Trial] = {}
        self._index, self._owners = index, dict[int, Owner]()
        self._count, self._has_news = 0, False

    def read(self) -> list[Trial]:
        """An unfinished trial may have gone on since it was copied."""
        if (recent := Recent.find(self._store, self._key)) is None:
            return self.read_originals()
        self._merge(self._trials.from_copies(recent.trials))
        self._owners |= {n: max(new, self._owners.get(n, new)) for n, new in recent.owners.items()}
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
        owner = self._owners.get(int(trial.label))
        if owner is None or owner.has_left or owner.job == self._index:
            return False
        return _progress(trial) <= (owner.attempt, False)

    def expect(self, number: int) -> None:
        self._count = max(self._count, number + 1)

    def add(self, trial: Trial) -> None:
        self._merge([trial])
        self._has_news = True

    def add_started(self, trial: Trial) -> None:
        self.add(trial)
        self._owners[int(trial.label)] = Owner(trial.attempts + 1, self._index)
        if (int(trial.label) + 1) % (self._window // 2) == 0:
            self._trials.save_finished()

    def release(self) -> None:
        """The others may take up this job's trials, once those have stored their checkpoints."""
        self.read()
        for number, owner in self._owners.items():
            if owner.job == self._index:
                self._owners[number], self._has_news = owner._replace(has_left=True), True
        self.save()

    def save(self) -> None:
        if self._has_news:
            newest = nlargest(self._window, self._finished.values(), key=_end)
            copies = copies_of([*newest, *self._unfinished.values()])
            owners = {n: each for n, each in self._owners.items() if n in self._unfinished}
            self._store.write(self._key, Recent(trials=copies, owners=owners).encode())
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
