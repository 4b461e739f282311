"""Parallel coordinates: an axis for each metric and parameter, and a line for each training."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from stepwell.reporting.html.charts import Axis

Positions = Mapping[str, float]  # by the trainings' prefixes. One that has no value is left out

_WIDTH, _MARGIN, _LEAST_GAP, _LETTER = 1114, 72, 110, 7
_KINDS = ("best", "baseline", "infeasible", "pruned", "failed")


class Column(NamedTuple):
    name: str
    x: int
    bottom: int
    ticks: list[tuple[float, str]]


class Line(NamedTuple):
    label: str
    style: str
    tooltip: str
    points: str


class Coordinates:
    """A failed trial has no metric, and an inactive parameter no value. They lie below the axis."""

    TOP, BOTTOM, NONE, HEIGHT = 48, 318, 346, 364

    def __init__(self, axes: Sequence[tuple[str, Axis, Positions]], trainings: int) -> None:
        gap = max((_WIDTH - 2 * _MARGIN) // (len(axes) - 1), _LEAST_GAP)
        self.width = 2 * _MARGIN + gap * (len(axes) - 1)
        self.least_width = 3 * self.width // 4  # a narrower page scrolls, or none could be read
        self.letters = min(gap, 2 * _MARGIN) // _LETTER
        self.opacity = round(min(max(6 / trainings**0.5, 0.25), 0.8), 2)
        self.lines: list[Line] = []
        self.columns: list[Column] = []
        self._axes = axes
        for place, (name, axis, positions) in enumerate(axes):
            ticks = [(self._height(axis, value), label) for value, label in axis.ticks.items()]
            has_gaps = len(positions) < trainings
            ticks += [(self.NONE, "none")] * has_gaps
            bottom = self.NONE if has_gaps else self.BOTTOM
            self.columns.append(Column(name, _MARGIN + place * gap, bottom, ticks))

    def add(self, prefix: str, label: str, style: str, tooltip: str) -> None:
        heights = (self._height(axis, positions.get(prefix)) for _, axis, positions in self._axes)
        points = (f"{column.x},{y}" for column, y in zip(self.columns, heights, strict=True))
        self.lines.append(Line(label, style, tooltip, " ".join(points)))

    @property
    def legend(self) -> list[str]:
        styles = {line.style for line in self.lines}
        return [kind for kind in _KINDS if kind in styles]

    def _height(self, axis: Axis, value: float | None) -> float:
        if value is None:
            return self.NONE
        return round(self.BOTTOM - axis.fraction(value) * (self.BOTTOM - self.TOP), 1)
