"""Axes and marks for SVG charts. The template chart.html renders them, and escapes their text."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from stepwell.text import number

_MAX_VALUE = 1e300  # so that a difference stays finite
_MAX_TICKS = 6


@dataclass(frozen=True)
class Axis:
    label: str
    low: float
    high: float
    ticks: dict[float, str]
    log: bool = False

    @classmethod
    def for_values(
        cls, label: str, values: Iterable[float], log: bool = False, margin: float = 0.05
    ) -> Self:
        values = [max(-_MAX_VALUE, min(each, _MAX_VALUE)) for each in values] or [0, 1]
        log = log and min(values) > 0
        low, high = (math.log10(end) if log else end for end in (min(values), max(values)))
        if high - low <= 1e-12 * abs(high) or high - low < 1 / _MAX_VALUE:
            low, high = low - (abs(low) / 10 or 1), high + (abs(high) / 10 or 1)
        low, high = low - margin * (high - low), high + margin * (high - low)
        if log:
            return cls(label, low, high, _tick_labels(_log_ticks(low, high)), log)
        integers = all(isinstance(each, int) for each in values)
        return cls(label, low, high, _tick_labels(_ticks(low, high, integers)))

    @classmethod
    def for_categories(cls, label: str, names: Sequence[str], upright: bool = False) -> Self:
        """Each category is placed at its index. An upright axis has room for more names."""
        every = math.ceil(len(names) / (3 * _MAX_TICKS if upright else _MAX_TICKS))
        max_length = 44 if upright else 44 * every // len(names)
        ticks = {float(i): _truncate(names[i], max_length) for i in range(0, len(names), every)}
        return cls(label, -0.5, len(names) - 0.5, ticks)

    def fraction(self, value: float) -> float:
        """The value's position on the axis, clamped to 0 to 1."""
        if self.log:
            value = math.log10(value) if value > 0 else self.low
        return (min(max(value, self.low), self.high) - self.low) / (self.high - self.low)


class Mark(NamedTuple):
    shape: str
    attributes: dict[str, object]
    tooltip: str = ""


@dataclass
class Chart:
    title: str
    x: Axis
    y: Axis
    width: int = 540
    height: int = 280
    legend: dict[str, str] = field(default_factory=dict)  # by the marks' class
    marks: list[Mark] = field(default_factory=list)
    has_failures: bool = False

    LEFT, RIGHT, TOP, BOTTOM = 58, 18, 26, 40

    def x_pixel(self, x: float) -> float:
        return round(self.LEFT + self.x.fraction(x) * (self.width - self.LEFT - self.RIGHT), 1)

    def y_pixel(self, y: float) -> float:
        height = self.height - self.TOP - self.BOTTOM
        return round(self.TOP + (1 - self.y.fraction(y)) * height, 1)

    def line(self, points: Iterable[tuple[float, float]], style: str, tooltip: str = "") -> None:
        path = " ".join(f"{self.x_pixel(x)},{self.y_pixel(y)}" for x, y in points)
        self.marks.append(Mark("polyline", {"class": style, "points": path}, tooltip))

    def vertical_line(self, x: float, style: str, tooltip: str) -> None:
        path = " ".join(f"{self.x_pixel(x)},{y}" for y in (self.TOP, self.height - self.BOTTOM))
        self.marks.append(Mark("polyline", {"class": style, "points": path}, tooltip))

    def dot(self, x: float, y: float, style: str, tooltip: str = "", radius: float = 3.5) -> None:
        position = {"cx": self.x_pixel(x), "cy": self.y_pixel(y), "r": radius}
        self.marks.append(Mark("circle", {"class": style, **position}, tooltip))

    def failure(self, x: float, tooltip: str) -> None:
        """A failed trial has no value, so its cross goes in a strip above the plot."""
        self.has_failures = True
        cross = f"M{self.x_pixel(x) - 3.5:.1f},7l7,7m0,-7l-7,7"
        self.marks.append(Mark("path", {"class": "failed", "d": cross}, tooltip))

    def box(self, xs: Sequence[float], ys: Sequence[float], tooltip: str, opacity: float) -> None:
        (left, right), (bottom, top) = map(self.x_pixel, xs), map(self.y_pixel, ys)
        size = {"width": round(right - left, 1), "height": round(bottom - top, 1)}
        position = {"x": left, "y": top, "fill-opacity": round(opacity, 2)}
        self.marks.append(Mark("rect", {"class": "box", **position, **size}, tooltip))


def _ticks(low: float, high: float, integers: bool = False) -> list[float]:
    power = 10.0 ** math.floor(math.log10((high - low) / _MAX_TICKS))
    step = next(m * power for m in (1, 2, 5, 10, 20) if (high - low) / (m * power) < _MAX_TICKS)
    step = max(step, 1) if integers else step
    return [i * step for i in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _log_ticks(low: float, high: float) -> list[float]:
    if high - low < 0.9:
        return _ticks(10**low, 10**high)
    if high - low > 3:
        return [10.0**power for power in _ticks(low, min(high, 308), integers=True)]
    multiples = (1, 2, 5) if high - low < 1.9 else (1, 3)
    powers = range(math.floor(low), math.ceil(high))
    return [m * 10.0**p for p in powers for m in multiples if low <= p + math.log10(m) <= high]


def _tick_labels(ticks: list[float]) -> dict[float, str]:
    """Use the fewest digits that keep the labels distinct."""
    for digits in range(3, 17):
        labels = [_short_number(tick, digits) for tick in ticks]
        if len(set(labels)) == len(labels):
            break
    return dict(zip(ticks, labels, strict=True))


def _short_number(value: float, digits: int) -> str:
    for size, letter in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if max(size, 1e4) <= abs(value) < 1e12:
            return f"{value / size:.{digits}g}{letter}"
    return number(float(value), digits)


def _truncate(name: str, max_length: int) -> str:
    return name if len(name) <= max_length else f"{name[: max_length - 1]}…"
