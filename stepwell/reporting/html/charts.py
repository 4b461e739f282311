"""Axes and marks, as the shapes of an SVG picture. A template writes them out, escaped."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from stepwell.text import number

_LARGEST = 1e300  # so that a difference stays finite
_MOST_TICKS = 6


@dataclass(frozen=True)
class Axis:
    label: str
    low: float
    high: float
    ticks: dict[float, str]
    log: bool = False

    @classmethod
    def over(
        cls, label: str, values: Iterable[float], log: bool = False, margin: float = 0.05
    ) -> Self:
        values = [max(-_LARGEST, min(each, _LARGEST)) for each in values] or [0, 1]
        log = log and min(values) > 0
        low, high = (math.log10(end) if log else end for end in (min(values), max(values)))
        if high - low <= 1e-12 * abs(high) or high - low < 1 / _LARGEST:
            low, high = low - (abs(low) / 10 or 1), high + (abs(high) / 10 or 1)
        low, high = low - margin * (high - low), high + margin * (high - low)
        if log:
            return cls(label, low, high, _labelled(_log_ticks(low, high)), log)
        whole = all(isinstance(each, int) for each in values)
        return cls(label, low, high, _labelled(_ticks(low, high, whole)))

    @classmethod
    def of_names(cls, label: str, names: Sequence[str]) -> Self:
        """Each name lies at its index."""
        every = math.ceil(len(names) / _MOST_TICKS)
        room = 44 * every // len(names)
        ticks = {float(at): _shortened(names[at], room) for at in range(0, len(names), every)}
        return cls(label, -0.5, len(names) - 0.5, ticks)

    def share(self, value: float) -> float:
        """What lies beyond an end is drawn at that end."""
        if self.log:
            value = math.log10(value) if value > 0 else self.low
        return (min(max(value, self.low), self.high) - self.low) / (self.high - self.low)


class Mark(NamedTuple):
    shape: str
    attributes: dict[str, object]
    tip: str = ""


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

    def across(self, x: float) -> float:
        return round(self.LEFT + self.x.share(x) * (self.width - self.LEFT - self.RIGHT), 1)

    def up(self, y: float) -> float:
        return round(self.TOP + (1 - self.y.share(y)) * (self.height - self.TOP - self.BOTTOM), 1)

    def line(self, points: Iterable[tuple[float, float]], kind: str, tip: str = "") -> None:
        path = " ".join(f"{self.across(x)},{self.up(y)}" for x, y in points)
        self.marks.append(Mark("polyline", {"class": kind, "points": path}, tip))

    def dot(self, x: float, y: float, kind: str, tip: str = "", radius: float = 3.5) -> None:
        place = {"cx": self.across(x), "cy": self.up(y), "r": radius}
        self.marks.append(Mark("circle", {"class": kind, **place}, tip))

    def failure(self, x: float, tip: str) -> None:
        """It has no value, so it lies in a strip above the others."""
        self.has_failures = True
        cross = f"M{self.across(x) - 3.5:.1f},7l7,7m0,-7l-7,7"
        self.marks.append(Mark("path", {"class": "failed", "d": cross}, tip))

    def box(self, xs: Sequence[float], ys: Sequence[float], tip: str, strength: float) -> None:
        (left, right), (bottom, top) = map(self.across, xs), map(self.up, ys)
        size = {"width": round(right - left, 1), "height": round(bottom - top, 1)}
        place = {"x": left, "y": top, "fill-opacity": round(strength, 2)}
        self.marks.append(Mark("rect", {"class": "box", **place, **size}, tip))


def _ticks(low: float, high: float, whole: bool = False) -> list[float]:
    power = 10.0 ** math.floor(math.log10((high - low) / _MOST_TICKS))
    step = next(m * power for m in (1, 2, 5, 10, 20) if (high - low) / (m * power) < _MOST_TICKS)
    step = max(step, 1) if whole else step
    return [at * step for at in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _log_ticks(low: float, high: float) -> list[float]:
    if high - low < 0.9:
        return _ticks(10**low, 10**high)
    if high - low > 3:
        return [10.0**power for power in _ticks(low, min(high, 308), whole=True)]
    multiples = (1, 2, 5) if high - low < 1.9 else (1, 3)
    powers = range(math.floor(low), math.ceil(high))
    return [m * 10.0**p for p in powers for m in multiples if low <= p + math.log10(m) <= high]


def _labelled(ticks: list[float]) -> dict[float, str]:
    """With as few digits as tell them apart."""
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


def _shortened(name: str, room: int) -> str:
    return name if len(name) <= room else f"{name[: room - 1]}…"
