"""What Katib's table shows of a trial.

It shows the best value that was reported under each name. So a result is reported once, at the
end, and a curve goes under a name of its own.
"""

import re
from typing import NamedTuple, Self

from stepwell.spec import Objective, Spec
from stepwell.storage.records.trial import Point, Scores
from stepwell.storage.trial import Trial

_STOPPED_AT = "stopped_at"
_ONLY_A_CURVE = "train_loss"


class Columns(NamedTuple):
    """Katib's names, by those of the metrics."""

    results: dict[str, str]  # the objective first
    curves: dict[str, str]

    @classmethod
    def of(cls, spec: Spec, objective: Objective) -> Self:
        names = {name: _plain(name) for name in spec.workload.metric_names(objective)}
        results = {n: names[n] for n in names if n != _ONLY_A_CURVE or n == objective.metric}
        drawn = (name for name in names if name in (objective.metric, _ONLY_A_CURVE))
        return cls(results, {n: f"{names[n]}_by_{spec.workload.step_name}" for n in drawn})

    @property
    def names(self) -> list[str]:
        return [*self.results.values(), _STOPPED_AT, *self.curves.values()]

    def of_point(self, point: Point) -> dict[str, str]:
        return _texts(self.curves, point.metrics)

    def of_result(self, trial: Trial) -> dict[str, str]:
        if trial.attempt is None or trial.value is None:
            return {}
        objective, curve = next(iter(self.results)), trial.attempt.curve
        stopped = {_STOPPED_AT: str(curve[-1].step)} if trial.state == "pruned" else {}
        return _texts(self.results, trial.attempt.metrics | {objective: trial.value}) | stopped


def _plain(metric: str) -> str:
    """The table splits its rows at commas."""
    name = re.sub(r"[^\w./+-]+", "_", metric, flags=re.ASCII).strip("_")[:100]
    return "objective" if name in ("", _STOPPED_AT) else name


def _texts(names: dict[str, str], metrics: Scores) -> dict[str, str]:
    return {names[name]: repr(metrics[name]) for name in names if metrics.get(name) is not None}
