"""How a trial went, as the numbers that Optuna minimizes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from stepwell.errors import OUTAGES
from stepwell.spec import Objective
from stepwell.spec.requirements import Constraint
from stepwell.storage.records.trial import Scores
from stepwell.storage.trial import Trial

_INFEASIBLE = 1e100  # TPE and CMA-ES go by rank, so this puts a trial behind all feasible ones


@dataclass(frozen=True)
class Losses:
    objective: Objective
    second: Objective | None
    constraints: Sequence[Constraint]

    @property
    def worst(self) -> list[float]:
        return [math.inf] * (2 if self.second else 1)

    def of(self, trial: Trial) -> list[float] | None:
        """A failure of its own counts as the worst result, or the sampler would keep returning."""
        if trial.value is None:
            return self.worst if trial.state == "failed" and trial.cause not in OUTAGES else None
        scores = trial.attempt.metrics if trial.attempt else {}
        # A pruned trial did not live to report what comes at the end.
        judged = (c for c in self.constraints if trial.state != "pruned" or c.metric in scores)
        if misses := [_miss(each, scores) for each in judged if not each.holds(scores)]:
            return [_INFEASIBLE * (1 + sum(misses))] * len(self.worst)
        loss = self.objective.loss(trial.value)
        if not self.second:
            return [loss]
        other = scores.get(self.second.metric)
        return self.worst if other is None else [loss, self.second.loss(other)]


def _miss(constraint: Constraint, scores: Scores) -> float:
    """As a share of the bound, so that misses in different units can be added."""
    value = scores.get(constraint.metric)
    return math.inf if value is None else constraint.violation(value) / (abs(constraint.bound) or 1)
