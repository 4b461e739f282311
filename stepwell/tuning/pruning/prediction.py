"""`predicted`, which stops a trial that even at best will not beat the leader.

A trial may yet gain more than the best finished trainings did from that report on, or it may keep
up its own pace. The first allows for a schedule of the learning rate, the second for a slow start.
"""

import math
from collections.abc import Iterable, Sequence
from statistics import median
from typing import NamedTuple

from stepwell.spec import Objective, Spec
from stepwell.storage.records.standings import Bar
from stepwell.storage.trial import Trial, ranked
from stepwell.tuning.pruning.progress import Progress

EXAMPLES = 4
_FIRST_RUNG = 4
_FIRST_SHARE, _LAST_SHARE = 0.05, 0.8  # of a whole training, between which a trial is judged
_RUNGS_PER_DOUBLING = 3
_MARGIN = 1.5  # a trial may gain so many times what the examples did


class Example(NamedTuple):
    """A training that ran to its end."""

    progress: Progress
    loss: float


def examples_among(trials: Iterable[Trial | None], objective: Objective) -> list[Example]:
    """The best, with the leader first."""
    best = ranked(trials, objective)[:EXAMPLES]
    return [Example(Progress.of(each, objective), objective.loss(each.value or 0)) for each in best]


class Predictor:
    """`length` is the number of reports in a whole training. All values are losses."""

    def __init__(self, spec: Spec, objective: Objective, length: int) -> None:
        self._objective, self._length = objective, length
        self._keeps_best = spec.workload.keeps_best

    def bars(self, examples: Sequence[Example]) -> dict[int, Bar]:
        """For each number of reports at which a trial is judged."""
        gains = {rung: self._gains(examples, rung) for rung in self._rungs()}
        if not any(gains.values()):
            return {}
        loss = examples[0].loss + median(_jitter(each.progress) for each in examples)
        most = {rung: _MARGIN * median(each) for rung, each in gains.items() if each}
        return {
            n: Bar(loss=loss, gain=gain) for n, gain in most.items() if math.isfinite(loss + gain)
        }

    def falls_short(self, progress: Progress, reports: int, bar: Bar) -> bool:
        if (level := self._level(progress, reports)) is None:
            return True
        return level - max(bar.gain, self._gain_at_pace(progress, reports, level)) > bar.loss

    def final_loss(self, progress: Progress, examples: Sequence[Example]) -> float | None:
        """The likeliest, and not the best that it may reach. None while nothing can be said."""
        reports = progress.reports
        if (level := self._level(progress, reports)) is None or not examples:
            return level
        gain = median(self._gains(examples, reports) or [0])
        share_left = max(1 - reports / max(self._length, 1), 0)
        own = share_left * self._gain_at_pace(progress, reports, level) if share_left else 0
        # Only a result can take the lead.
        return max(level - (gain + own) / 2, min(level, examples[0].loss))

    def _rungs(self) -> list[int]:
        steps = range(_RUNGS_PER_DOUBLING * self._length.bit_length())
        ladder = {round(_FIRST_RUNG * 2 ** (step / _RUNGS_PER_DOUBLING)) for step in steps}
        return sorted(rung for rung in ladder if _FIRST_SHARE <= rung / self._length <= _LAST_SHARE)

    def _level(self, progress: Progress, reports: int) -> float | None:
        """The best loss that still counts. One poor report does not move it."""
        since = 0 if self._keeps_best else reports // 2
        return progress.best_after(reports, self._objective, since)

    def _gains(self, examples: Sequence[Example], reports: int) -> list[float]:
        going_on = (each for each in examples if each.progress.reports > reports)
        levels = ((self._level(progress, reports), loss) for progress, loss in going_on)
        return [max(level - loss, 0) for level, loss in levels if level is not None]

    def _gain_at_pace(self, progress: Progress, reports: int, level: float) -> float:
        """If each doubling of its time brings as much as now. It may be longer than the others."""
        earlier = reports * 3 // 4
        if (before := self._level(progress, earlier)) is None:
            return 0
        pace = max(before - level, 0) / math.log2(reports / earlier)
        return pace * max(math.log2(self._length / reports), 1)


def _jitter(progress: Progress) -> float:
    """The deviation of the noise in the later half of a curve, from its second differences."""
    late = [value for value in progress.values[len(progress.values) // 2 :] if value is not None]
    bends = [abs(a - 2 * b + c) for a, b, c in zip(late, late[1:], late[2:], strict=False)]
    return median(bends or [0]) / (0.6745 * math.sqrt(6))
