"""Early stopping: the median rule and ASHA, on the curves that a trial's siblings have stored.

Trials are compared after the same number of reports, since their steps may mean other things.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from statistics import median, median_low
from typing import NamedTuple

from stepwell.runner.metrics.curve import Curve
from stepwell.spec import Objective
from stepwell.storage import in_parallel
from stepwell.storage.records.trial import TrialKind
from stepwell.storage.run import Run
from stepwell.storage.trial import Trial

_MIN_SIBLINGS = 3
_MAX_SIBLINGS = 64  # so that a trial costs no more in a long search
_MAX_IN_RUNG = 12  # of ASHA's: a search improves, and most new trials would beat the old ones
_MIN_REPORTS = 4
_REDUCTION = 3


class History(NamedTuple):
    values: Sequence[float | None]  # an even sample of the reports, if there were many
    reports: int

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


def should_prune(
    method: str, own: History, siblings: Sequence[History], check: int, objective: Objective
) -> bool:
    losses = [each.best_after(check, objective) for each in siblings]
    others = [loss for loss in losses if loss is not None]
    if len(others) < _MIN_SIBLINGS:
        return False
    if (loss := own.best_after(check, objective)) is None:
        return own.reports >= check  # and none was finite
    if method == "median":
        return loss > median(others)
    rung = sorted([*others[-_MAX_IN_RUNG:], loss])
    return loss > rung[len(rung) // _REDUCTION - 1]


class Pruner:
    def __init__(self, run: Run, trial: Trial) -> None:
        self._run, self._trial = run, trial
        self._judged = self._history(trial).reports  # more than 0 after a restart
        searched = trial.kind == TrialKind.SEARCH
        self._method = run.spec.early_stopping if searched else "none"

    def __call__(self, curve: Curve) -> bool:
        """Whether to stop the trial now."""
        own = History(curve.values(), curve.reports)
        if self._method == "none" or own.reports >= self._length:
            return False
        due = [at for at in rungs(self._method, self._length) if self._judged < at <= own.reports]
        if not due:
            return False
        self._judged = due[-1]
        siblings = [self._history(trial) for trial in self._siblings()]
        return should_prune(self._method, own, siblings, due[-1], self._run.objective)

    @cached_property
    def _length(self) -> int:
        """How often a whole training reports."""
        if steps := self._run.spec.workload.steps(self._run.epochs):
            return steps
        whole = [self._history(t).reports for t in self._siblings() if t.state == "succeeded"]
        return median_low(whole or [0])

    def _siblings(self) -> list[Trial]:
        numbers = sorted(int(label) for label in self._run.trials.labels() if label.isdecimal())
        others = [n for n in numbers if n != self._trial.record.number][-_MAX_SIBLINGS:]
        found = [self._run.trials.baseline(), *in_parallel(self._run.trials.get, others)]
        return [trial for trial in found if trial and trial.state != "failed"]

    def _history(self, trial: Trial) -> History:
        values = trial.values(self._run.objective.metric)
        return History(values, (trial.attempt and trial.attempt.reports) or len(values))
