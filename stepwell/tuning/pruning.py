"""Early stopping: Optuna's pruners, fed with the curves that a trial's siblings have stored.

Trials are compared after the same number of reports, since their steps may mean other things.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from statistics import median_low
from typing import NamedTuple

from stepwell.spec import Objective
from stepwell.storage import in_parallel
from stepwell.storage.records.run import Run
from stepwell.storage.records.trial import Trial
from stepwell.tuning.optuna_logging import optuna_quietly

_FEWEST_SIBLINGS = 3
_NEWEST_SIBLINGS = 64  # so that a trial costs no more in a long search
_NEWEST_RIVALS = 12  # of ASHA's: a search improves, and most new trials would beat the old ones
_FEWEST_REPORTS = 4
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


def checks(method: str, length: int) -> list[int]:
    """After how many of its `length` reports a trial is judged."""
    if method == "none" or length < _FEWEST_REPORTS:
        return []
    if method == "median":
        return list(range(max(math.ceil(length / 4), 2), length, math.ceil(length / 10)))
    first = max(math.ceil(length / _REDUCTION**2), 2)
    return [rung for rung in (first, first * _REDUCTION) if rung < length]


def is_hopeless(
    method: str, own: History, siblings: Sequence[History], check: int, objective: Objective
) -> bool:
    import optuna

    rivals = [each for each in siblings if each.best_after(check, objective) is not None]
    if len(rivals) < _FEWEST_SIBLINGS:
        return False
    if own.best_after(check, objective) is None:
        return own.reports >= check  # and none was finite
    pruner: optuna.pruners.BasePruner = optuna.pruners.MedianPruner(n_startup_trials=0)
    if method == "asha":
        rivals = rivals[-_NEWEST_RIVALS:]
        # One rung at a time: the earlier ones have had their say.
        pruner = optuna.pruners.SuccessiveHalvingPruner(check, reduction_factor=_REDUCTION)
    with optuna_quietly():
        study = optuna.create_study(pruner=pruner, sampler=optuna.samplers.RandomSampler())
        for history in (*rivals, own):
            trial, loss = study.ask(), history.best_after(check, objective)
            assert loss is not None
            trial.report(loss, check)
            # ASHA enters a trial in its rung when it is asked about it.
            verdict = (method == "asha" or history is own) and trial.should_prune()
            study.tell(trial, loss)
    return verdict


class Pruner:
    def __init__(self, run: Run, trial: Trial) -> None:
        self._run, self._trial = run, trial
        self._judged = self._history(trial).reports  # more than 0 after a restart
        searched = trial.record.number is not None
        self._method = run.spec.early_stopping if searched else "none"

    def should_stop(self, own: History) -> bool:
        if self._method == "none" or own.reports >= self._length:
            return False
        due = [at for at in checks(self._method, self._length) if self._judged < at <= own.reports]
        if not due:
            return False
        self._judged = due[-1]
        siblings = [self._history(trial) for trial in self._siblings()]
        return is_hopeless(self._method, own, siblings, due[-1], self._run.objective)

    @cached_property
    def _length(self) -> int:
        """How often a whole training reports."""
        if not self._run.spec.train.command:
            return self._run.epochs
        whole = [self._history(t).reports for t in self._siblings() if t.state == "succeeded"]
        return median_low(whole or [0])

    def _siblings(self) -> list[Trial]:
        numbers = sorted(int(label) for label in self._run.trial_labels() if label.isdecimal())
        others = [n for n in numbers if n != self._trial.record.number][-_NEWEST_SIBLINGS:]
        found = in_parallel(self._run.trial, [None, *others])
        return [trial for trial in found if trial and trial.state != "failed"]

    def _history(self, trial: Trial) -> History:
        values = trial.values(self._run.objective.metric)
        return History(values, (trial.attempt and trial.attempt.reports) or len(values))
