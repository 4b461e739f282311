"""What is looked for among all that a program reports."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

from stepwell.runner.metrics.names import Name, parse_name, words_in
from stepwell.runner.workspace import Workspace
from stepwell.spec.objective import Goal
from stepwell.storage.records.trial import SeriesName


@dataclass(frozen=True)
class Query:
    metric: str
    goal: Goal = "minimize"
    takes_best: bool = False
    is_scoring: bool = False
    series: str | None = None  # tune.series
    pinned: SeriesName | None = None  # what the baseline was measured by
    patterns: tuple[str, ...] = ()
    file: str | None = None
    params: tuple[str, ...] = ()  # a script may print them, but they are no metrics
    required: tuple[str, ...] = ()  # the other metrics that the spec names

    @classmethod
    def of(cls, space: Workspace) -> Self:
        spec, is_scoring = space.run.spec, space.is_scoring
        own_metric = spec.evaluate.metric if is_scoring else None
        return cls(
            metric=own_metric or space.run.objective.metric,
            goal=space.run.objective.goal,
            takes_best=spec.tune.value == "best" and not is_scoring,
            is_scoring=is_scoring,
            series=None if is_scoring else spec.tune.series,
            pinned=space.trial.record.series,
            patterns=() if own_metric else tuple(spec.tune.pattern or ()),
            file=spec.tune.metrics_file,
            params=tuple(space.params),
            required=(*spec.tune.require, *spec.tune.tradeoff, *spec.registration.require),
        )

    @cached_property
    def wanted(self) -> Name:
        return self.name(self.series or self.metric)

    @cached_property
    def words(self) -> frozenset[str]:
        return frozenset(words_in(self.series or self.metric))

    def name(self, text: str) -> Name:
        """A filler counts if it is asked for, as in "Final loss" for final_loss."""
        return parse_name(text, self.words)
