"""Early stopping: the median rule and ASHA, on the standings that the tuner stores.

Trials are compared after the same number of reports, since their steps may mean other things.
"""

import math
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from datetime import timedelta
from statistics import median, median_low
from typing import NamedTuple, Self

from stepwell.errors import StorageError
from stepwell.runner.metrics.curve import Curve
from stepwell.spec import Objective
from stepwell.storage import retry
from stepwell.storage.records.base import now
from stepwell.storage.records.standings import Standings
from stepwell.storage.records.trial import TrialKind
from stepwell.storage.run import Run
from stepwell.storage.trial import Trial, progress_interval

_MIN_SIBLINGS = 3
_MAX_SIBLINGS = 64  # so that a trial costs no more in a long search
_MAX_IN_RUNG = 12  # of ASHA's: a search improves, and most new trials would beat the old ones
_MIN_REPORTS = 4
_REDUCTION = 3
_TUNERS_MAX_SECONDS = 120  # between two writes of the standings
_SECONDS_TO_READ = 1  # after which the harness turns to its program again


class History(NamedTuple):
    values: Sequence[float | None]  # an even sample of the reports, if there were many
    reports: int

    @classmethod
    def of(cls, trial: Trial, objective: Objective) -> Self:
        values = trial.values(objective.metric)
        return cls(values, (trial.attempt and trial.attempt.reports) or len(values))

    def best_after(self, reports: int, objective: Objective) -> float | None:
        """As a loss. None if it did not get so far."""
        if self.reports < reports:
            return None
        seen = self.values[: math.ceil(reports * len(self.values) / self.reports)]
        return min((objective.loss(value) for value in seen if value is not None), default=None)


def rungs(method: str, length: int) -> list[int]:
    """After how many of its `length` reports a trial is judged."""
    if method == "none" or length < _MIN_REPORTS:
        return []
    if method == "median":
        return list(range(max(math.ceil(length / 4), 2), length, math.ceil(length / 10)))
    first = max(math.ceil(length / _REDUCTION**2), 2)
    return [rung for rung in (first, first * _REDUCTION) if rung < length]


def should_prune(method: str, loss: float | None, others: Sequence[float]) -> bool:
    """By the best losses at one rung, the newest last. `loss` is None if none was finite."""
    if len(others) < _MIN_SIBLINGS:
        return False
    if loss is None:
        return True
    if method == "median":
        return loss > median(others)
    rung = sorted([*others[-_MAX_IN_RUNG:], loss])
    return loss > rung[len(rung) // _REDUCTION - 1]


def standings_of(
    run: Run,
    stage: int,
    baseline: Trial | None,
    trials: Sequence[Trial],
    valid_seconds: float = _TUNERS_MAX_SECONDS,
) -> Standings:
    siblings = [t for t in (baseline, *trials[-_MAX_SIBLINGS:]) if t and t.state != "failed"]
    histories = {trial.label: History.of(trial, run.objective) for trial in siblings}
    whole = [histories[trial.label].reports for trial in siblings if trial.state == "succeeded"]
    length = run.spec.workload.steps(run.epochs) or median_low(whole or [0])

    def losses(rung: int) -> dict[str, float]:
        found = {label: each.best_after(rung, run.objective) for label, each in histories.items()}
        return {label: loss for label, loss in found.items() if loss is not None}

    by_rung = {rung: losses(rung) for rung in rungs(run.spec.early_stopping, length)}
    expires = now() + timedelta(seconds=valid_seconds)
    return Standings(stage=stage, expires=expires, length=length, rungs=by_rung)


class Pruner:
    """It reads in a thread. While the store is away, it judges by what it has read before."""

    def __init__(self, run: Run, trial: Trial) -> None:
        self._run, self._label, self._stage = run, trial.label, trial.record.stage
        self._judged = History.of(trial, run.objective).reports  # more than 0 after a restart
        self._method = run.spec.early_stopping if trial.kind == TrialKind.SEARCH else "none"
        self._standings: Standings | None = None
        self._thread, self._stale_at = ThreadPoolExecutor(1), 0.0
        self._reading: Future[None] | None = None
        self._began = time.monotonic()

    def __call__(self, curve: Curve) -> bool:
        """Whether to stop the trial now."""
        if self._method == "none" or not curve.reports:
            return False
        if (self._standings is None or self._rung(curve)) and not self._refresh():
            return False
        if not (self._standings and (rung := self._rung(curve))):
            return False
        self._judged = rung
        loss = History(curve.values(), curve.reports).best_after(rung, self._run.objective)
        losses = self._standings.rungs[rung]
        return should_prune(self._method, loss, [losses[n] for n in losses if n != self._label])

    def _rung(self, curve: Curve) -> int | None:
        """The one at which it is due to be judged."""
        if self._standings is None or curve.reports >= self._standings.length:
            return None
        due = (rung for rung in self._standings.rungs if self._judged < rung <= curve.reports)
        return max(due, default=None)

    def _refresh(self) -> bool:
        """Whether the standings are as new as they can be."""
        if self._reading is None or (self._reading.done() and time.monotonic() > self._stale_at):
            self._reading = self._thread.submit(self._read)
            wait([self._reading], _SECONDS_TO_READ)
        return self._reading.done()

    def _read(self) -> None:
        run = self._run
        with suppress(StorageError, OSError), retry.once():
            kept = Standings.find(run.store, run.standings_key)
            if kept and kept.stage >= self._stage and now() < kept.expires:
                self._standings = kept
            else:
                self._work_out()
        self._stale_at = time.monotonic() + progress_interval(run.store)

    def _work_out(self) -> None:
        """An array has no tuner, so whichever trial finds the standings stale renews them."""
        run, trials = self._run, self._run.trials
        seconds = progress_interval(run.store, time.monotonic() - self._began)
        self._standings = standings_of(
            run, self._stage, trials.baseline(), trials.search(), seconds
        )
        run.store.write(run.standings_key, self._standings.encode())
