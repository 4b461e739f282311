"""Requirements on a metric, such as `latency_ms: "< 5"`."""

import operator
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, NamedTuple

from stepwell.spec.values import Text, parsed_by

_COMPARISONS: dict[str, Callable[[float, float], bool]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
}


def _parse(text: str) -> tuple[str, float]:
    match = re.fullmatch(r"\s*([<>]=?)\s*([-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?)\s*", text)
    if not match:
        raise ValueError(f'should be a comparison such as "< 60000" or ">= 0.9", not {text!r}.')
    return match[1], float(match[2])


Requirements = dict[Text, Annotated[str, parsed_by(_parse)]]


class Constraint(NamedTuple):
    metric: str
    relation: str
    bound: float
    is_strict: bool = True  # whether a trial that does not report the metric misses it

    def holds(self, scores: Mapping[str, float | None]) -> bool:
        """A value that is not finite meets nothing."""
        if (value := scores.get(self.metric)) is None:
            return not self.is_strict and self.metric not in scores
        return _COMPARISONS[self.relation](value, self.bound)

    def violation(self, value: float) -> float:
        """How far the value lies on the wrong side. It is negative on the right one."""
        return value - self.bound if self.relation[0] == "<" else self.bound - value

    def __str__(self) -> str:
        return f"{self.metric} {self.relation} {self.bound:.12g}"


def constraints_in(requirements: Mapping[str, str], is_strict: bool = True) -> list[Constraint]:
    return [Constraint(name, *_parse(text), is_strict) for name, text in requirements.items()]


def is_feasible(scores: Mapping[str, float | None], constraints: Iterable[Constraint]) -> bool:
    return all(constraint.holds(scores) for constraint in constraints)
