"""Metrics by step, in bounded memory however many are reported."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Self

from stepwell.spec.objective import Goal
from stepwell.storage.records.trial import Point, Scores

MAX_POINTS = 500
_MAX_CURVES = 16


class Report(NamedTuple):
    step: int
    value: float | None  # None if it was not finite
    origin: str = ""  # the line or the file


class Series:
    """It keeps every `stride`-th report, the last, the lowest and the highest."""

    def __init__(self) -> None:
        self.count, self._stride = 0, 1
        self._kept: list[Report] = []
        self.last = Report(0, None)
        self.best: dict[Goal, Report] = {}

    def add(self, step: int | None, value: float | None, origin: str = "") -> None:
        """Each report is a step. One that is missing, repeats or falls is counted on."""
        if step is None or (self.count and step <= self.last.step):
            step = self.last.step + 1
        if self.count and self.count % self._stride == 0:
            self._kept.append(self.last)
        if len(self._kept) == MAX_POINTS:
            self._kept, self._stride = self._kept[1::2], 2 * self._stride
        self.count += 1
        self.last = Report(
            step, value if value is not None and math.isfinite(value) else None, origin
        )
        if (finite := self.last.value) is not None:
            lowest, highest = (self.best.get(goal) for goal in ("minimize", "maximize"))
            if lowest is None or finite < (lowest.value or 0):
                self.best["minimize"] = self.last
            if highest is None or finite > (highest.value or 0):
                self.best["maximize"] = self.last

    def beside(self, report: Report, of: "Series") -> Report | None:
        """Its own report of that moment. What was reported only once holds for every moment."""
        if self.count == 1:
            return self.last
        if self.count == of.count:
            return next((own for own, other in zip(self, of, strict=True) if other is report), None)
        return next(
            (own for own in self if own.origin == report.origin and own.step == report.step), None
        )

    def __iter__(self) -> Iterator[Report]:
        yield from self._kept
        yield from [self.last] if self.count else []


class Curve:
    """The series of one training, by the names under which they are recorded."""

    def __init__(self, objective: str, series: Mapping[str, Series]) -> None:
        self.objective, self.series = objective, series

    @classmethod
    def of(cls, objective: str, points: Sequence[Point]) -> Self:
        series: dict[str, Series] = {}
        for point in points:
            for name, value in point.metrics.items():
                series.setdefault(name, Series()).add(point.step, value)
        return cls(objective, series)

    @property
    def reports(self) -> int:
        """Of the objective."""
        return self.series[self.objective].count if self.objective in self.series else 0

    @property
    def latest(self) -> Scores:
        return {name: series.last.value for name, series in self.series.items()}

    @property
    def value(self) -> float | None:
        return self.series[self.objective].last.value if self.reports else None

    def values(self) -> list[float | None]:
        return [report.value for report in self.series.get(self.objective, ())]

    def points(self) -> list[Point]:
        by_step: dict[int, Scores] = {}
        for name, series in list(self.series.items())[:_MAX_CURVES]:
            for report in series:
                by_step.setdefault(report.step, {})[name] = report.value
        return [Point(step=step, metrics=by_step[step]) for step in sorted(by_step)]
