"""The search space as the unit cube, in which a point is a row and each parameter a column."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

from stepwell.spec import Params, Range, Spec
from stepwell.spec.space import Dimension, identity, reachable

Array = NDArray[np.float64]

_DIGITS = 3  # after the first of a range's width. No training tells finer values apart
_FARTHEST = 0.5  # outside the cube


class Axis(ABC):
    @abstractmethod
    def places(self, values: Sequence[JsonValue]) -> Array:
        """NaN for a value that has none."""

    @abstractmethod
    def value(self, place: float) -> JsonValue: ...

    @abstractmethod
    def snap(self, places: Array) -> Array:
        """To the nearest places that have a value."""


class Categories(Axis):
    """Each has an equal part of the axis, but their order means nothing."""

    def __init__(self, choices: Sequence[JsonValue]) -> None:
        self._choices = choices
        self._centres = (np.arange(len(choices)) + 0.5) / len(choices)
        self._places = dict(zip(map(identity, choices), self._centres, strict=True))

    def places(self, values: Sequence[JsonValue]) -> Array:
        return np.array([self._places.get(identity(value), math.nan) for value in values])

    def value(self, place: float) -> JsonValue:
        return self._choices[int(self._index(place))]

    def snap(self, places: Array) -> Array:
        return np.asarray(self._centres[self._index(places)])

    def _index(self, places: Array | float) -> Any:
        return np.clip(places * len(self._choices), 0, len(self._choices) - 1).astype(int)


class Levels(Categories):
    """A list of numbers, evenly spaced in their order."""

    def places(self, values: Sequence[JsonValue]) -> Array:
        numbers = _numbers(values)
        return np.asarray(np.interp(numbers, _numbers(self._choices), self._centres, 0, 1))


class Interval(Axis):
    def __init__(self, span: Range) -> None:
        self._span, self._step = span, (span.step or 1) if span.points else 0
        last = span.point(span.points - 1) if span.points else span.max
        self._ends = float(span.min), float(last)
        # Half a step beyond each end, so that the ends are as likely as their neighbours.
        self._low, self._high = self._scaled(
            np.array(self._ends) + np.array([-0.5, 0.5]) * self._step
        )

    def places(self, values: Sequence[JsonValue]) -> Array:
        return self._place(_numbers(values))

    def value(self, place: float) -> JsonValue:
        span, number = self._span, float(self._number(np.array(place)))
        if span.points:
            return span.point(min(round((number - span.min) / self._step), span.points - 1))
        if not 0 < place < 1:
            return self._ends[place >= 1]
        width = min(self._high - self._low, 1) * number if span.log else self._high - self._low
        rounded = round(number, _DIGITS - math.floor(math.log10(width)))
        return min(max(rounded, self._ends[0]), self._ends[1]) + 0.0  # not -0.0

    def snap(self, places: Array) -> Array:
        if not self._step:
            return places
        steps = np.rint((self._number(places) - self._ends[0]) / self._step)
        return self._place(np.minimum(self._ends[0] + steps * self._step, self._ends[1]))

    def _scaled(self, numbers: Array) -> Array:
        return np.log(np.maximum(numbers, math.ulp(0))) if self._span.log else numbers

    def _place(self, numbers: Array) -> Array:
        places = (self._scaled(numbers) - self._low) / (self._high - self._low)
        return np.asarray(np.clip(places, -_FARTHEST, 1 + _FARTHEST))

    def _number(self, places: Array) -> Array:
        scaled = self._low + places * (self._high - self._low)
        return np.asarray(np.clip(np.exp(scaled) if self._span.log else scaled, *self._ends))


class Cube:
    """A parameter that is inactive or unknown is NaN."""

    def __init__(self, spec: Spec) -> None:
        space = reachable(spec.space, conditions := spec.conditions)
        self._axes = {name: _axis(space[name]) for name in sorted(space)}
        self._conditions = {name: conditions[name] for name in conditions if name in space}
        self.is_category = np.array([type(axis) is Categories for axis in self._axes.values()])

    def encode(self, points: Sequence[Params]) -> Array:
        rows = np.full((len(points), len(self._axes)), math.nan)
        for column, (name, axis) in enumerate(self._axes.items()):
            given = [row for row, point in enumerate(points) if name in point]
            rows[given, column] = axis.places([points[row][name] for row in given])
        return self._mask(rows)

    def decode(self, row: Array) -> Params:
        places = zip(self._axes.items(), row.tolist(), strict=True)
        return {name: axis.value(place) for (name, axis), place in places if not math.isnan(place)}

    def snap(self, rows: Array) -> Array:
        """The points of the space that lie nearest to these rows, which hold no NaN."""
        columns = zip(self._axes.values(), np.clip(rows, 0, 1).T, strict=True)
        return self._mask(np.column_stack([axis.snap(column) for axis, column in columns]))

    def filled(self, rows: Array) -> Array:
        """A number that is absent lies in the middle, and a category is one of its own."""
        return np.where(np.isnan(rows), np.where(self.is_category, -1, 0.5), rows)

    def lacks_parameters(self, rows: Array) -> NDArray[np.bool_]:
        """Of those that are active."""
        is_active = ~np.isnan(self._mask(np.nan_to_num(rows, nan=0.5)))
        return np.asarray((np.isnan(rows) & is_active).any(axis=1))

    def _mask(self, rows: Array) -> Array:
        """A parent that is inactive has no value, so this is repeated down to the last child."""
        columns = dict(zip(self._axes, rows.T, strict=True))
        blanks = None
        while self._conditions and blanks != (blanks := np.isnan(rows).sum()):
            for child, parents in self._conditions.items():
                for parent, values in parents.items():
                    gaps = columns[parent][:, None] - self._axes[parent].places(values)
                    columns[child][~(abs(gaps) < 1e-12).any(axis=1)] = math.nan
        return rows


def _axis(dimension: Dimension) -> Axis:
    if isinstance(dimension, Range):
        return Interval(dimension)
    numbers = sorted({each for each in dimension if _is_number(each)})
    return Levels(numbers) if len(numbers) == len(dimension) else Categories(dimension)


def _is_number(value: JsonValue) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e308


def _numbers(values: Sequence[JsonValue]) -> Array:
    return np.array([value if _is_number(value) else math.nan for value in values], dtype=float)
