"""Search spaces: each parameter is a range or a list of choices."""

import json
import math
import sys
from decimal import Decimal
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Discriminator, JsonValue, PlainValidator, Tag, model_validator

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

    @model_validator(mode="before")
    @classmethod
    def _is_no_list(cls, keys: Any) -> Any:
        """As other tools write one."""
        if isinstance(keys, dict) and keys.keys().isdisjoint(cls.model_fields):
            if (listed := keys.get("values", keys.get("choices"))) is not None:
                raise ValueError(f"write its choices as a plain list: {listed!r:.60}.")
            if "value" in keys:
                raise ValueError("has one value. Put that in train.params.")
        return keys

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


RANGE_TAG, CHOICES_TAG = "<range>", "<choices>"


def _shape(value: Any) -> str | None:
    if isinstance(value, dict | Range):
        return RANGE_TAG
    return CHOICES_TAG if isinstance(value, list | tuple) else None


Dimension = Annotated[
    Annotated[Range, Tag(RANGE_TAG)]
    | Annotated[list[JsonValue], AfterValidator(distinct), Tag(CHOICES_TAG)],
    Discriminator(
        _shape,
        custom_error_type="dimension",
        custom_error_message="should be a list of choices or a range such as {min: 1, max: 4}",
    ),
]
Space = dict[str, Dimension]
# How other tools write a dimension. These must not pass for a group's parameters.
_FOREIGN_KEYS = {"values", "value", "choices", "distribution", "parameters", "type", "low", "high"}


def is_group(keys: dict[str, Any]) -> bool:
    """Whether a mapping in a space holds further parameters, and is not meant as a range."""
    single = {key for key, value in keys.items() if not isinstance(value, list | dict)}
    is_foreign = keys.keys() <= _FOREIGN_KEYS and keys.keys() != {"type"}
    return not (single & Range.model_fields.keys() or is_foreign)


# For each parameter with a `when`, the values that others must have for it to be active.
Conditions = dict[str, dict[str, list[JsonValue]]]


def active(params: Params, conditions: Conditions) -> Params:
    def is_active(name: str) -> bool:
        return all(
            parent in params and holds(values, params[parent]) and is_active(parent)
            for parent, values in conditions.get(name, {}).items()
        )

    return {name: value for name, value in params.items() if is_active(name)}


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


def count_points(space: Space) -> int | None:
    """How many different points a space holds, or None if it is continuous."""
    sizes = [len(each) if isinstance(each, list) else each.points for each in space.values()]
    return math.prod(size or 0 for size in sizes) or None
