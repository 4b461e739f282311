"""Metrics by step, in bounded memory however many are reported."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Self

from stepwell.storage.records.trial import Point, Scores

MAX_POINTS = 500
_MAX_SERIES = 16
_MAX_NAMES = 100
_MAX_NAME_LENGTH = 200


class _Series:
    """Every `stride`-th report, and the last."""

    def __init__(self) -> None:
        self.count, self._stride = 0, 1
        self._kept: list[tuple[int, float | None]] = []
        self._last: tuple[int, float | None] | None = None

    def add(self, step: int | None, value: float | None) -> None:
        """A repeated step replaces its value. One that is missing or falls is counted on."""
        before = self._last[0] if self._last else None
        if step is None or (before is not None and step < before):
            step = (before or 0) + 1
        if step != before:
            if self._last and self.count % self._stride == 0:
                self._kept.append(self._last)
            if len(self._kept) == MAX_POINTS:
                self._kept, self._stride = self._kept[1::2], 2 * self._stride
            self.count += 1
        self._last = step, value

    def __iter__(self) -> Iterator[tuple[int, float | None]]:
        yield from self._kept
        yield from [self._last] if self._last else []


class Curve:
    def __init__(self, objective: str, earlier: Sequence[Point] = ()) -> None:
        self.objective, self._earlier = objective, earlier
        self._series: dict[str, _Series] = {}
        self.latest: Scores = {}

    @classmethod
    def of(cls, objective: str, points: Sequence[Point]) -> Self:
        curve = cls(objective)
        for point in points:
            curve.add(point.step, point.metrics)
        return curve

    def add(self, step: int | None, metrics: Mapping[str, float | None]) -> None:
        for name, given in metrics.items():
            value = self.set_latest(name, given)
            if name not in self._series and name in self.latest:
                self._begin(name, step)
            if name in self._series:
                self._series[name].add(step, value)

    def set_latest(self, name: str, given: float | None) -> float | None:
        """Note a metric's latest value, without a point on the curve."""
        value = given if given is not None and math.isfinite(given) else None
        has_room = len(self.latest) < _MAX_NAMES and len(name) <= _MAX_NAME_LENGTH
        if has_room or name in self.latest or name == self.objective:
            self.latest[name] = value
        return value

    def _begin(self, name: str, step: int | None) -> None:
        """What was reported after the checkpoint is reported anew, and so is dropped."""
        if len(self._series) < _MAX_SERIES or name == self.objective:
            series = self._series[name] = _Series()
            for point in self._earlier:
                if name in point.metrics and (step is None or point.step < step):
                    series.add(point.step, point.metrics[name])

    @property
    def reports(self) -> int:
        """Of the objective."""
        return self._series[self.objective].count if self.objective in self._series else 0

    @property
    def value(self) -> float | None:
        return self.latest.get(self.objective)

    def values(self) -> list[float | None]:
        return [value for _, value in self._series.get(self.objective, ())]

    def points(self) -> list[Point]:
        by_step: dict[int, Scores] = {}
        for name, series in self._series.items():
            for step, value in series:
                by_step.setdefault(step, {})[name] = value
        return [Point(step=step, metrics=by_step[step]) for step in sorted(by_step)]
