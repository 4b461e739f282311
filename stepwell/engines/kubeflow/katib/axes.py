"""A space as Katib's parameters, such that it means what it means locally.

Katib pastes values unescaped into the Job's JSON, and its algorithms come from three libraries
with faults of their own. A parameter keeps its name and its values wherever they survive that.
"""

import json
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pydantic import JsonValue

from stepwell.spec import Params, Range, Spec, grid_values
from stepwell.spec.space import Dimension

_LONGEST_LIST = 1000
_LEAST_LOG = 1e-10  # Katib's Optuna service raises a lower bound to this
# goptuna ignores log scales, and moves through numbers only.
_GOPTUNA = ("cmaes", "sobol")


class Axis(NamedTuple):
    label: str  # its name in Katib
    kind: str
    feasible: dict[str, Any]
    decode: Callable[[str], JsonValue]


class Axes:
    def __init__(self, spec: Spec) -> None:
        self._names = sorted(spec.space)
        algorithm = spec.tune.algorithm
        axes = [_axis(name, spec.space[name], algorithm) for name in self._names]
        numeric = sum(axis.kind in ("int", "double") for axis in axes)
        if algorithm == "cmaes":  # it refuses fewer than two
            axes += [_numbers("unused", "double", 0, 1, float)] * max(2 - numeric, 0)
        labels = _tokens([axis.label for axis in axes])
        self._axes = [axis._replace(label=label) for axis, label in zip(axes, labels, strict=True)]

    @property
    def labels(self) -> list[str]:
        return [axis.label for axis in self._axes]

    def parameters(self) -> list[dict[str, Any]]:
        return [
            {"name": axis.label, "parameterType": axis.kind, "feasibleSpace": axis.feasible}
            for axis in self._axes
        ]

    def decode(self, values: Sequence[str]) -> Params:
        """From one of Katib's values for each label."""
        together = zip(self._names, self._axes, values, strict=False)
        return {name: axis.decode(value) for name, axis, value in together}


def _axis(name: str, dimension: Dimension, algorithm: str) -> Axis:
    if not isinstance(dimension, Range):
        if algorithm in _GOPTUNA and len(dimension) > 1:
            return _by_index(name, len(dimension), dimension.__getitem__)
        return _by_list(name, dimension)
    if dimension.points is None or (dimension.log and algorithm != "grid"):
        return _continuous(name, dimension, algorithm)
    return _stepped(name, dimension, dimension.points, algorithm)


def _continuous(name: str, span: Range, algorithm: str) -> Axis:
    def fit(value: float) -> JsonValue:
        return min(max(round(value) if span.whole else value, span.min), span.max)

    if not span.log:
        return _numbers(name, "double", span.min, span.max, fit)
    if span.whole and algorithm == "tpe":
        return _numbers(name, "int", span.min, span.max, fit, distribution="logUniform")
    # The half steps give each end of a whole range its full share.
    least, most = (span.min - 0.5, span.max + 0.5) if span.whole else (span.min, span.max)
    if algorithm not in _GOPTUNA and least >= _LEAST_LOG:
        return _numbers(name, "double", least, most, fit, distribution="logUniform")
    exponents = math.log10(least), math.log10(most)
    return _numbers(f"log10_{name}", "double", *exponents, lambda power: fit(10**power))


def _stepped(name: str, span: Range, points: int, algorithm: str) -> Axis:
    # hyperopt counts steps from 0 and halves the ends' chances, and a grid of floats loses its end.
    if algorithm in ("random", "grid") and points <= _LONGEST_LIST:
        return _by_list(name, grid_values(span))
    step = span.step or 1
    if algorithm != "tpe" and not (span.whole and step == 1):
        return _by_index(name, points, span.point)

    def snap(value: float) -> JsonValue:
        return span.point(min(max(round((value - span.min) / step), 0), points - 1))

    kind = "int" if span.whole else "double"
    steps = {} if span.whole and step == 1 else {"step": repr(step)}
    return _numbers(name, kind, span.min, span.point(points - 1), snap, **steps)


def _numbers(
    label: str,
    kind: str,
    least: float,
    most: float,
    decode: Callable[[float], JsonValue],
    **more: str,
) -> Axis:
    feasible = {"min": repr(least), "max": repr(most), **more}
    return Axis(label, kind, feasible, lambda text: decode(float(text)))


def _by_index(name: str, count: int, pick: Callable[[int], JsonValue]) -> Axis:
    return _numbers(f"{name}_index", "int", 0, count - 1, lambda index: pick(round(index)))


def _by_list(name: str, choices: list[JsonValue]) -> Axis:
    tokens = _tokens([each if isinstance(each, str) else json.dumps(each) for each in choices])
    by_token = dict(zip(tokens, choices, strict=True))
    return Axis(name, "categorical", {"list": tokens}, by_token.__getitem__)


def _tokens(texts: list[str]) -> list[str]:
    """Distinct words that survive JSON and a shell. They are numbered only if they have to be."""
    words = [re.sub(r"[^\w.+-]+", "_", text, flags=re.ASCII).strip("_")[:40] for text in texts]
    if all(words) and len(set(words)) == len(words):
        return words
    return [f"{place}_{word}" for place, word in enumerate(words)]
