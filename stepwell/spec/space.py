"""Search spaces: each parameter is a range or a list of choices."""

import json
import math
import sys
from collections.abc import Iterator
from decimal import Decimal
from itertools import product
from typing import Annotated, Any, Self

from pydantic import AfterValidator, JsonValue, PlainValidator, model_validator

from stepwell.spec.section import Section
from stepwell.spec.values import unquoted

Params = dict[str, JsonValue]


def _number(value: Any) -> int | float:
    number = unquoted(value)
    if isinstance(number, bool) or not isinstance(number, int | float):
        raise ValueError(f"should be a number, not {value!r:.60}.")
    if not abs(number) <= sys.float_info.max:
        raise ValueError("should be a finite number, of less than 1e308.")
    return number


Number = Annotated[int | float, PlainValidator(_number)]


class Range(Section):
    """Both ends are included. Whole ends and a whole step give whole numbers."""

    min: Number
    max: Number
    log: bool = False
    step: Number | None = None

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if self.min >= self.max:
            cure = "Swap them." if self.min > self.max else "Put a fixed value in train.params."
            raise ValueError(f"min ({self.min:g}) must be below max ({self.max:g}). {cure}")
        if self.log and self.min <= 0:
            raise ValueError(f"a log range needs min above 0, not {self.min:g}.")
        if self.log and self.step is not None:
            raise ValueError("a range takes log or step, not both.")
        if self.step is not None and not 0 < _exact(self.step) <= self._width:
            raise ValueError(f"step must be above 0 and at most max - min, not {self.step:g}.")
        return self

    @property
    def whole(self) -> bool:
        return all(isinstance(number, int) for number in (self.min, self.max, self.step or 1))

    @property
    def points(self) -> int | None:
        """How many values the range holds, or None if it is continuous."""
        if self.step is None and not self.whole:
            return None
        return int(self._width / _exact(self.step or 1)) + 1

    def point(self, index: int) -> int | float:
        value = _exact(self.min) + index * _exact(self.step or 1)
        return int(value) if self.whole else float(value)

    @property
    def _width(self) -> Decimal:
        return _exact(self.max) - _exact(self.min)


def _exact(number: float) -> Decimal:
    """The number as it was typed, so that three steps of 0.1 reach 0.3."""
    return Decimal(str(number))


def identity(value: object) -> str:
    """To Python, 1, 1.0 and True are equal. To a script they are three values."""
    return json.dumps(value, sort_keys=True)


def distinct(choices: list[JsonValue]) -> list[JsonValue]:
    if not choices:
        raise ValueError("needs at least one choice.")
    seen = set()
    for choice in choices:
        if (key := identity(choice)) in seen:
            raise ValueError(f"lists {choice!r:.60} twice.")
        seen.add(key)
    return choices


Listed = Annotated[list[JsonValue], AfterValidator(distinct)]
Dimension = Range | Listed
Space = dict[str, Dimension]
# For each parameter with a `when`, the values that others must have for it to be active.
Conditions = dict[str, dict[str, list[JsonValue]]]


def grid_values(dimension: Dimension) -> list[JsonValue]:
    """Every value of a dimension that is not continuous."""
    if isinstance(dimension, list):
        return dimension
    return [dimension.point(index) for index in range(dimension.points or 0)]


def holds(dimension: Dimension, value: JsonValue) -> bool:
    if isinstance(dimension, list):
        return identity(value) in map(identity, dimension)
    if isinstance(value, bool) or not isinstance(value, int if dimension.whole else int | float):
        return False
    return dimension.min <= value <= dimension.max


def takes(dimension: Dimension, value: JsonValue) -> bool:
    """Whether a search can propose it: unlike for `holds`, it must also lie on a step."""
    if not holds(dimension, value):
        return False
    if isinstance(dimension, list) or dimension.step is None:
        return True
    assert isinstance(value, int | float)
    index = round((value - dimension.min) / dimension.step)
    return identity(dimension.point(index)) == identity(value)


def middle(dimension: Dimension) -> JsonValue:
    """Of choices that are not numbers, the first."""
    if isinstance(dimension, list):
        numbers = [each for each in dimension if type(each) in (int, float)]
        return dimension[(len(dimension) - 1) // 2 if len(numbers) == len(dimension) else 0]
    if dimension.log:
        value = math.sqrt(dimension.min) * math.sqrt(dimension.max)
        return round(value) if dimension.whole else float(f"{value:.12g}")
    if dimension.points:
        return dimension.point((dimension.points - 1) // 2)
    return float((_exact(dimension.min) + _exact(dimension.max)) / 2)


def active(params: Params, conditions: Conditions) -> Params:
    """Without those that have a parent which is missing, inactive, or of another value."""
    found = params.keys() - conditions.keys()

    def is_met(name: str) -> bool:
        when = conditions[name].items()
        return all(parent in found and holds(values, params[parent]) for parent, values in when)

    while more := set(filter(is_met, params.keys() - found)):
        found |= more
    return {name: value for name, value in params.items() if name in found}


def prerequisites(space: Space, conditions: Conditions) -> Conditions:
    """What each parameter needs of all its ancestors. One that is never active is left out."""
    needs: Conditions = {}
    while ready := [
        name for name in space if name not in needs and conditions.get(name, {}).keys() <= {*needs}
    ]:
        for name in ready:
            own = needs[name] = {}
            for parent, values in conditions.get(name, {}).items():
                possible = [value for value in values if takes(space[parent], value)]
                for ancestor, allowed in (*needs[parent].items(), (parent, possible)):
                    own[ancestor] = [v for v in own.get(ancestor, allowed) if holds(allowed, v)]
    return {name: needs[name] for name in space if name in needs and all(needs[name].values())}


def reachable(space: Space, conditions: Conditions) -> Space:
    """The part of the space that is active at some point. A parent outside it meets nothing."""
    return {name: space[name] for name in prerequisites(space, conditions)}


def grid_points(space: Space, conditions: Conditions) -> Iterator[Params]:
    """Each different point of a space that is not continuous, with its active parameters only."""
    space = reachable(space, conditions)
    parents = (parent for name in space for parent in conditions.get(name, {}))
    root = next((parent for parent in parents if not conditions.get(parent)), None)
    if root is None:
        for values in product(*map(grid_values, space.values())):
            yield dict(zip(space, values, strict=True))
        return
    for value in grid_values(space[root]):
        for point in grid_points(*_given(space, conditions, root, value)):
            yield {root: value} | point


def count_points(space: Space, conditions: Conditions | None = None) -> int | None:
    """How many different points a space holds, or None if it is continuous."""
    conditions = conditions or {}
    return (
        _count(space, conditions)
        if all(map(_size, reachable(space, conditions).values()))
        else None
    )


def _size(dimension: Dimension) -> int:
    return len(dimension) if isinstance(dimension, list) else dimension.points or 0


def _count(space: Space, conditions: Conditions) -> int:
    """A parent's values count alike unless a condition names them, so no range is walked."""
    total = 1
    for family in _families(reachable(space, conditions), conditions):
        root = next(name for name in family if not conditions.get(name))
        listed = (value for name in family for value in conditions.get(name, {}).get(root, []))
        named = {identity(value): value for value in listed if takes(family[root], value)}
        rest = {name: each for name, each in family.items() if name != root}
        total *= (_size(family[root]) - len(named)) * _count(rest, conditions) + sum(
            _count(*_given(family, conditions, root, value)) for value in named.values()
        )
    return total


def _families(space: Space, conditions: Conditions) -> list[Space]:
    """The parts of the space that no condition joins."""
    families = {name: {name: dimension} for name, dimension in space.items()}
    for name in space:
        for parent in conditions.get(name, {}):
            joined = families[name] | families[parent]
            families |= dict.fromkeys(joined, joined)
    return [family for name, family in families.items() if name == next(iter(family))]


def _given(
    space: Space, conditions: Conditions, name: str, value: JsonValue
) -> tuple[Space, Conditions]:
    """What is left to choose once a parameter has this value."""
    return {other: each for other, each in space.items() if other != name}, {
        child: {p: values for p, values in when.items() if p != name or not holds(values, value)}
        for child, when in conditions.items()
    }
