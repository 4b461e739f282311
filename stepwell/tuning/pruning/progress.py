"""A training's curve, as early stopping reads it.

Trials are compared after the same number of reports, since their steps may mean other things.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

from stepwell.spec import Objective
from stepwell.storage.trial import Trial


class Progress(NamedTuple):
    values: Sequence[float | None]  # an even sample of the reports, if there were many
    reports: int

    @classmethod
    def of(cls, trial: Trial, objective: Objective) -> Self:
        return cls(trial.values(objective.metric), _reports(trial, objective))

    def best_after(self, reports: int, objective: Objective, since: int = 0) -> float | None:
        """As a loss, without the first `since` reports. None if it got no finite one so far."""
        if not 0 < reports <= self.reports:
            return None
        start, end = (each * len(self.values) / self.reports for each in (since, reports))
        seen = self.values[math.floor(start) : math.ceil(end)]
        return min((objective.loss(value) for value in seen if value is not None), default=None)


def longest(trials: Iterable[Trial], objective: Objective) -> int:
    """The most reports that any has made on the way to its end."""
    whole = (trial for trial in trials if trial.state == "succeeded")
    return max((_reports(trial, objective) for trial in whole), default=0)


def _reports(trial: Trial, objective: Objective) -> int:
    return (trial.attempt and trial.attempt.reports) or len(trial.values(objective.metric))
